//! The new agent's side. Until it has the commit token it changes nothing that the running agent
//! relies on, and holds nothing whose destructor would.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{ConnectionRefused, NotFound};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, raise};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use safetimer_kernel::clock;
use safetimer_kernel::port::Port;
use safetimer_kernel::process::Process;
use safetimer_kernel::voter::Voter;
use safetimer_member::GateRecord;
use safetimer_protocol::{Instant, NodeSnapshot, SenderSnapshot};

use super::channel::{Channel, Message, PATIENCE};
use super::commit_token::CommitToken;
use super::offer::Offer;
use super::snapshot::{self, Kind, Snapshot};
use crate::agent::{Agent, Started};
use crate::control::{self, Handles, Task};
use crate::fence::{self, Plan};
use crate::inbox::Feed;
use crate::member::LocalMember;
use crate::network::Programs;
use crate::notify::notify;
use crate::run_dir::{self, RunDir};
use crate::setup::{Places, Setup};
use crate::threads::spawn;

/// More than the most members and connections take.
const DESCRIPTORS: i32 = 8191;

pub struct OldAgent(Channel);

impl OldAgent {
    /// `None` if no agent is running, or it is still starting.
    pub fn find(run_dir: &Path) -> Result<Option<Self>> {
        match UnixStream::connect(run_dir::upgrade_socket(run_dir)) {
            Ok(stream) => Ok(Some(Self(Channel::new(stream, "the running agent")?))),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            Err(error) => Err(error).context("cannot reach the running agent"),
        }
    }

    pub fn replace(&self, places: &Places, signals: &SignalFd) -> Result<Started> {
        (self.try_to_replace(places, signals)).inspect_err(|error| self.0.give_up(error))
    }

    /// Lets the old agent go.
    pub fn dismiss(self) {
        let _has_gone = (self.0).send(&Message::Serving {}, &[], clock::now() + PATIENCE);
    }

    fn try_to_replace(&self, places: &Places, signals: &SignalFd) -> Result<Started> {
        let (channel, patience) = (&self.0, || clock::now() + PATIENCE);
        let (Message::Offer(offer), fds) = channel.receive(patience())? else {
            bail!("the running agent made no offer");
        };
        step("offered");
        let (run_dir, agent) = open_beside(places, &offer, fds)?;
        agent.network.routes.restore(&offer.next_hops);
        agent.control.fences.share()?;
        let link = match &agent.network.programs {
            Programs::Sent(hooks) => agent.start_nic(hooks).map(|()| None)?,
            Programs::Quorum(voter) => {
                agent.quorum().prepare_sockets()?;
                let mut link = agent.quorum().link(voter)?;
                link.attach_beside();
                Some((voter, link))
            }
        };
        // Growing the table of descriptors waits for a grace period, which the pause must not.
        if let Ok(high) = fcntl(channel, FcntlArg::F_DUPFD_CLOEXEC(DESCRIPTORS)) {
            nix::unistd::close(high)?;
        }
        let mut engine = agent.start_engine(agent.new_node())?;
        channel.send(&Message::Prepared {}, &[], patience())?;
        step("prepared");

        let (Message::Snapshot(snapshot), fds) = channel.receive(patience())? else {
            bail!("the running agent sent no snapshot");
        };
        let mut fds = fds.into_iter();
        let token = CommitToken::from(fds.next().context("the commit token is missing")?);
        let lost_at = snapshot.lost_at;
        let opened = Opened::new(&agent.control, *snapshot, fds.collect())?;
        let mut preview = agent.new_node();
        preview.load_ledger(clock::now(), opened.node.ledger.clone(), 0);
        let admission = preview.admission();
        step("opened");
        let mut pending = std::iter::from_fn(|| signals.read_signal().ok().flatten());
        ensure!(
            pending.all(|signal| signal.ssi_signo == Signal::SIGHUP as u32),
            "the new agent was told to stop"
        );
        channel.send(&Message::Restored {}, &[], patience())?;
        step("restored");
        self.take(&token)?;
        step("committed");

        if let Some((voter, _)) = &link {
            voter.admit(admission);
            voter.wake(lost_at);
        }
        let (count, ledger) = (opened.members.len(), opened.node.ledger.clone());
        engine.restore(opened.node, opened.members);
        if let Some((voter, link)) = link {
            agent.quorum().resume(voter, link, ledger)?;
        }
        let mut others = Vec::new();
        for (stream, unread, task) in opened.connections {
            match &task {
                Task::Supervise(..) | Task::Stand(..) => {
                    control::resume(&agent.control, stream, unread, task)?;
                    continue;
                }
                Task::Watch(feed) => engine.add_feed(feed),
                Task::Answer => {}
            }
            others.push((stream, unread, task));
        }
        // Members' deadlines wait for the engine, so it must not wait for these.
        let (handles, busy) = (Arc::clone(&agent.control), agent.activity().begin());
        spawn("restore", move || {
            for (stream, unread, task) in others {
                let _closes_it = control::resume(&handles, stream, unread, task);
            }
            drop(busy);
            notify(&format!("MAINPID={}", std::process::id()));
        })?;
        if let Err(error) = agent.shut_gates(&mut engine.node, opened.leftovers) {
            log::warn!("{error:#}; what is left of that member stays muted");
        }
        agent.start_fence()?;
        let plural = if count == 1 { "" } else { "s" };
        log::info!("took over {count} member{plural}");
        Ok(Started {
            agent,
            engine,
            run_dir,
            settled: Instant::ZERO,
        })
    }

    fn take(&self, token: &CommitToken) -> Result<()> {
        let until = clock::now() + PATIENCE;
        loop {
            let [_, spoke] = clock::wait([token.as_fd(), self.0.as_fd()], until);
            if token.take() {
                return Ok(());
            }
            if spoke || clock::now() >= until {
                self.0.receive(until)?;
                bail!("the running agent spoke out of turn");
            }
        }
    }
}

/// Reads the configuration, and loads this version's programs beside the running agent's.
fn open_beside(places: &Places, offer: &Offer, fds: Vec<OwnedFd>) -> Result<(RunDir, Agent)> {
    let mut setup = Setup::read(places, |_| Some(offer.remembered.clone()))?;
    offer.admits(&Offer::new(&setup))?;
    setup.addresses[setup.cluster.me.0] = offer.home;
    let mut fds = fds.into_iter();
    let mut next = || fds.next().context("the offer lacks a descriptor");
    let run_dir = RunDir::from_descriptors(&places.run_dir, [next()?, next()?, next()?]);
    let mut offered = BTreeMap::new();
    for address in &offer.addresses {
        offered.insert(*address, next()?);
    }
    let open = |local: SocketAddr| match offered.remove(&local.ip()) {
        Some(socket) => Port::inherit(socket, local),
        None => Port::open(local),
    };
    let sockets = setup.own_sockets().map(open).collect::<Result<_>>()?;
    let agent = Agent::new(setup, sockets, true, |settings| {
        if !settings.cluster.is_quorum() {
            return Programs::load(settings);
        }
        let voter = Voter::load_beside(settings, [next()?, next()?, next()?])?;
        Ok(Programs::Quorum(voter.into()))
    })?;
    Ok((run_dir, agent))
}

/// A snapshot, with handles on all that it names.
struct Opened {
    node: NodeSnapshot,
    members: Vec<(SenderSnapshot, Arc<LocalMember>)>,
    connections: Vec<(UnixStream, Vec<u8>, Task)>,
    /// Gates on record that are no member's.
    leftovers: Vec<GateRecord>,
}

impl Opened {
    fn new(handles: &Handles, mut snapshot: Snapshot, fds: Vec<OwnedFd>) -> Result<Self> {
        ensure!(
            fds.len() >= snapshot.connections.len(),
            "a connection is missing"
        );
        let (setup, position) = (&handles.setup, &snapshot.node.ledger.position);
        ensure!(
            setup.cluster.has_all_of(position),
            "an earlier change took a step meanwhile; try again"
        );
        // Under `quorum` it matters only which host a member is on, and not where that is now.
        let hosts = setup.hosts();
        for (name, address) in snapshot
            .hosts
            .iter_mut()
            .filter(|_| setup.cluster.is_quorum())
        {
            *address = setup
                .cluster
                .find(name.as_str())
                .map_or(*address, |it| hosts[it.0].1);
        }
        snapshot.adapt(hosts)?;
        let mut leftovers = handles.cgroups.on_record()?;
        leftovers.retain(|gate| {
            snapshot
                .members
                .iter()
                .all(|it| it.gate.token != gate.token)
        });
        let node = snapshot.node;
        let (mut members, mut unsupervised, mut fenced) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (local, saved) in node.locals.iter().zip(snapshot.members) {
            let (id, name) = (local.birth.id, local.birth.name);
            let known = node.known.iter().find(|(it, _)| it.id == id);
            let open = || {
                let sender = SenderSnapshot {
                    birth: local.birth,
                    stand: known.context("it has no verdict")?.1,
                    claim: local.claim,
                    deadline: saved.deadlines.beat,
                    limit: saved.deadlines.limit,
                };
                let member = open_member(handles, saved, &mut fenced)?;
                let gate = &member.lease.gate;
                ensure!(gate.incarnation() == Some(id), "its gate is another's");
                members.push((sender, member));
                unsupervised.insert(id);
                Ok(())
            };
            open().with_context(|| format!("cannot take over the member {name}"))?;
        }
        handles.fences.restore(snapshot.fence, fenced)?;
        let member = |id| {
            let found = members.iter().find(|(it, _)| it.birth.id == id);
            (found.map(|(_, it)| Arc::clone(it))).context("a connection has no member")
        };
        let mut connections = Vec::new();
        for ((kind, unread), fd) in snapshot.connections.into_iter().zip(fds) {
            let task = match kind {
                Kind::Asking => Task::Answer,
                Kind::Watch => Task::Watch(Feed::new()?),
                Kind::Member(id) => {
                    ensure!(unsupervised.remove(&id), "a member has two supervisors");
                    Task::Supervise(member(id)?)
                }
                Kind::Role(id) => Task::Stand(member(id)?, member(id)?.follow_on()?),
            };
            connections.push((fd.into(), unread, task));
        }
        ensure!(unsupervised.is_empty(), "a member has no supervisor");
        Ok(Self {
            node,
            members,
            connections,
            leftovers,
        })
    }
}

fn open_member(
    handles: &Handles,
    saved: snapshot::Member,
    fenced: &mut Vec<fence::Restored>,
) -> Result<Arc<LocalMember>> {
    let reopen = || handles.cgroups.reopen(&saved.gate);
    let process = Process::open(Pid::from_raw(saved.pid))?;
    let member = LocalMember::new(saved.join, saved.state, process, reopen)?;
    member.lease.note_tokens(saved.tokens.into_iter());
    let plan = Plan::read(&handles.setup, &member.join)?;
    fenced.extend(plan.map(|plan| fence::Restored {
        plan,
        links: saved.links,
        lease: Arc::clone(&member.lease),
        granted: member.is_granted(),
    }));
    Ok(member)
}

/// Lets a test freeze a debug build at a step, as with `SAFETIMER_STOP_AT=restored`.
fn step(name: &str) {
    if cfg!(debug_assertions) && std::env::var_os("SAFETIMER_STOP_AT").is_some_and(|it| it == name)
    {
        let _ = raise(Signal::SIGSTOP);
    }
}
