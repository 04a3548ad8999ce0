//! Accepts connections, or resumes an old agent's, and hands each request to its handler.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use safetimer_client::{Reply, Request, VERSION, Versioned, line};
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::Instant;

use super::client::{Client, Handles, PATIENCE, parse_name};
use super::connection::Phase;
use super::{application, orders, questions, role, session};
use crate::inbox::{Feed, Message};
use crate::mailbox::Latest;
use crate::member::{Join, LocalMember, RoleFeed};
use crate::notify::notify;
use crate::threads::{priority, spawn};

/// With a long timeout, the agent answers before it is settled, and asks members to try again.
const MAX_SETTLING: Duration = Duration::from_secs(3);

/// Serves from `settled` on. Returns where to put a socket in place of one that was deleted.
pub fn serve(
    handles: &Arc<Handles>,
    mut listener: UnixListener,
    settled: Instant,
) -> Result<Arc<Latest<UnixListener>>> {
    let replacement = Arc::new(Latest::new()?);
    let (handles, replaced) = (Arc::clone(handles), Arc::clone(&replacement));
    spawn("control", move || {
        std::thread::sleep(settled.since(clock::now()).min(MAX_SETTLING));
        log::info!("ready");
        notify("READY=1");
        loop {
            let sources = [listener.as_fd(), replaced.waker.as_fd()];
            if let [_, true] = clock::wait(sources, Instant::NEVER) {
                listener = replaced.take().unwrap_or(listener);
            }
            match accept(&handles, &listener) {
                // Most likely out of descriptors or threads, which an instant retry cannot mend.
                Err(error) if error.kind() != std::io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                _ => {}
            }
        }
    })?;
    Ok(replacement)
}

fn accept(handles: &Arc<Handles>, listener: &UnixListener) -> std::io::Result<()> {
    let busy = handles.activity.begin();
    let (stream, _) = listener.accept()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let client = Client::new(handles, stream, Vec::new(), busy)?;
    if let Err(error) = handles.connections.check_limits(client.uid()) {
        client.connection.refuse(error.to_string());
        return Ok(());
    }
    client.spawn(answer)
}

/// Where the thread of an old agent's connection takes up its work. Dropping one changes nothing.
pub enum Task {
    Answer,
    Watch(Arc<Feed>),
    Supervise(Arc<LocalMember>),
    Stand(Arc<LocalMember>, RoleFeed),
}

/// Only once the upgrade is committed. An error leaves a member unsupervised, if it is a member's.
pub fn resume(
    handles: &Arc<Handles>,
    stream: UnixStream,
    unread: Vec<u8>,
    task: Task,
) -> Result<()> {
    let client = Client::new(handles, stream, unread, handles.activity.begin())?;
    Ok(match task {
        Task::Answer => client.spawn(answer),
        Task::Watch(feed) => client.spawn(move |client| send_events(client, &feed)),
        Task::Stand(member, feed) => client.spawn(move |it| role::resume(it, &member, &feed)),
        Task::Supervise(member) => session::resume(client, member),
    }?)
}

fn answer(client: &Client) -> Result<()> {
    let Some(request) = client.read()? else {
        return Ok(());
    };
    // A new agent can answer these from the start, so an upgrade need not wait for them.
    if let Request::Status | Request::History { .. } | Request::IsDead { .. } | Request::Reload =
        request
    {
        let (version, request) = (VERSION, request.clone());
        (client.connection).put_back(line(&Versioned { version, request }));
    }
    match request {
        Request::Status => client.write(&Reply::Status(client.status()?)),
        Request::History { role } => questions::history(client, role.as_deref()),
        Request::Watch => watch(client),
        Request::IsDead {
            member,
            incarnation,
        } => questions::is_dead(client, &member, incarnation.as_deref()),
        Request::Join {
            member,
            role,
            pid,
            terms,
        } => {
            let (peer, cluster) = (client.connection.peer, client.cluster());
            (client.handles.setup.allow).check(peer.uid().into(), peer.gid().into())?;
            let Handles { naming, names, .. } = &*client.handles;
            let name = match member {
                Some(name) => parse_name("member", &name)?,
                None => naming.choose((cluster, names), terms.service.as_deref(), client.pid()),
            };
            let join = Join {
                name,
                role: role.map(|role| parse_name("role", &role)).transpose()?,
                terms,
                uid: peer.uid(),
            };
            naming.note(cluster, &join, client.pid());
            session::join(client, join, pid)
        }
        Request::Attach => application::as_member(client, application::attach),
        Request::Heartbeat => application::as_member(client, application::heartbeat),
        Request::Extend { from_us, millis } => application::as_member(client, |client, member| {
            application::extend(client, member, from_us, millis)
        }),
        Request::Acquire { role, priority } => application::as_member(client, |client, member| {
            role::acquire(client, member, &role, priority)
        }),
        Request::Switchover { .. }
        | Request::Maintenance { .. }
        | Request::Pause { .. }
        | Request::Forget { .. }
        | Request::Unfence
        | Request::ForceQuorum
        | Request::Reload => orders::obey(client, request),
        Request::Ready { .. } | Request::Beat { .. } | Request::Leave { .. } => {
            bail!("this connection has no member; only the connection that joined one can touch it")
        }
    }
}

fn watch(client: &Client) -> Result<()> {
    let feed = Feed::new()?;
    // Waiting for the engine lets the limit on connections bound its work.
    (client.engine()).ask(|done| Message::Watch(Arc::downgrade(&feed), done))?;
    client.write_wait(None)?;
    send_events(client, &feed)
}

fn send_events(client: &Client, feed: &Arc<Feed>) -> Result<()> {
    let mut stream = &client.connection.stream;
    // A reader may pause, as under a pager. The engine drops it if it falls too far behind.
    stream.set_write_timeout(None)?;
    // On a busy host, an ordinary thread would hold a verdict up for a time slice.
    if client.uid() == 0 {
        let _warned_of_elsewhere = realtime::raise_thread(priority::WATCH);
    }
    loop {
        (client.connection).set_phase(Phase::Watching(Arc::clone(feed)));
        let wait = || clock::wait([feed.0.waker.as_fd(), stream.as_fd()], Instant::NEVER);
        if let [_, true] = client.busy.rest(wait) {
            return Ok(());
        }
        client.connection.set_phase(Phase::Behind);
        let events = feed.0.collect();
        client.busy.rest(|| {
            events.into_iter().try_for_each(|event| {
                let event = event.context("this watch fell too far behind; start it again")?;
                anyhow::Ok(stream.write_all(&event)?)
            })
        })?;
    }
}
