//! Starting an agent, in the order that the promise needs.

use std::net::IpAddr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::fence::late;
use safetimer_kernel::hooks::{Hooks, Settings};
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::port::Port;
use safetimer_kernel::topology::Attachment;
use safetimer_kernel::voter::Voter;
use safetimer_kernel::{clock, privileges, realtime};
use safetimer_protocol::{Cluster, HostIndex, Instant, Ledger, Member, Node};

use crate::cell::Cell;
use crate::config::Allow;
use crate::control::{self, Connection, Connections, Roster, Tally};
use crate::engine::{Engine, Message};
use crate::fence::{self, Fences};
use crate::heartbeat::{Delays, Parking};
use crate::lull::Activity;
use crate::mailbox::{Bell, Mailbox, lock};
use crate::names::Names;
use crate::nic::{Errand, Nic, Routes};
use crate::quorum::{self, Backers};
use crate::run_dir::{self, Doors};
use crate::setup::{Places, Setup};
use crate::store::{self, GateRecord, Store};
use crate::takeover::{self, Predecessor};
use crate::{heartbeat, late_packets, log, own_gates, spawn};

/// Below the heartbeat thread's.
const ENGINE_PRIORITY: i32 = 40;

/// What every thread may use.
pub(crate) struct Shared {
    pub cluster: Cluster,
    /// In the order of the cluster's hosts.
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub session: u64,
    pub socket: Port,
    pub allow: Allow,
    pub programs: Programs,
    pub state_dir: PathBuf,
    pub backers: Backers,
    pub hierarchy: Hierarchy,
    /// A host that cannot load it can still be a watcher, but has no members.
    pub lineage: Result<Arc<Lineage>>,
    pub store: Store,
    pub names: Names,
    pub fences: Fences,
    pub routes: Routes,
    pub clients: Tally,
    pub engine: Mailbox<Message>,
    pub nic: Mailbox<Errand>,
    /// Lists of members to store. Only the last matters.
    pub to_store: Mailbox<Vec<Member>>,
    pub own_gates: Mailbox<own_gates::Change>,
    /// Rings when a member's gate has been shut.
    pub gates_shut: Bell,
    /// A control socket in place of one that was deleted.
    pub listeners: Mailbox<UnixListener>,
    /// Whether the agent has removed its sockets itself.
    pub closed: Mutex<bool>,
    pub delays: Delays,
    pub to_ledger: Mailbox<Ledger>,
    pub roster: Arc<Roster>,
    pub connections: Connections,
    pub activity: Arc<Activity>,
    pub parking: Parking,
    /// Clients that have asked for a reload.
    pub reloads: Mailbox<Arc<Connection>>,
}

impl Shared {
    /// Never blocks or allocates. A send that fails is a packet that the network lost.
    pub fn send(&self, to: HostIndex, packet: &[u8]) {
        let address = self.addresses[to.0];
        match &self.programs {
            Programs::Quorum(voter) if to == self.cluster.me => {
                voter.submit(address, packet, |_| {});
            }
            _ => drop(self.socket.send_to(packet, (address, self.port).into())),
        }
    }
}

/// The eBPF programs of the rule in force.
pub(crate) enum Programs {
    Sent(Arc<Hooks>),
    Quorum(Arc<Voter>),
}

impl Programs {
    pub fn load(settings: &Settings<'_>) -> Result<Self> {
        if settings.cluster.is_quorum() {
            return Ok(Self::Quorum(Voter::load(settings)?.into()));
        }
        privileges::check_btf()?;
        let attachment = Attachment::find(settings.addresses[settings.cluster.me.0])?;
        Ok(Self::Sent(Hooks::attach(settings, &attachment)?.into()))
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        match self {
            Self::Sent(hooks) => Some(hooks),
            Self::Quorum(_) => None,
        }
    }
}

/// An agent that keeps leases, and has yet to open its doors.
pub(crate) struct Started {
    pub shared: Arc<Shared>,
    pub engine: Engine,
    pub doors: Doors,
    /// From when it serves clients.
    pub settled: Instant,
}

/// Runs the agent until SIGTERM or SIGINT, or until another takes over. With `takeover`, it takes
/// over from any that is running.
pub fn run(places: Places, takeover: bool) -> Result<()> {
    // Before any thread starts, so that all inherit the mask.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let program = own_path()?;
    // Each member takes several descriptors, and the usual soft limit is 1,024.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _keep_the_soft_one = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    let predecessor = takeover.then(|| Predecessor::find(&places.run_dir));
    let predecessor = predecessor.transpose()?.flatten();
    let Started {
        shared,
        engine,
        doors,
        settled,
    } = match &predecessor {
        Some(predecessor) => predecessor.take_over(&places, &signals)?,
        None => start_afresh(&places, takeover)?,
    };
    let for_store = Arc::clone(&shared);
    spawn("store", move || store_members(&for_store))?;
    let (for_links, changes) = (Arc::clone(&shared), Changes::subscribe()?);
    spawn("late-packets", move || {
        late_packets::keep(&for_links, &changes)
    })?;
    control::start(Arc::clone(&shared), doors.control.try_clone()?, settled)?;
    if let Some(predecessor) = predecessor {
        predecessor.dismiss();
    }
    takeover::serve(Arc::clone(&shared), doors, program)?;

    let members = engine.run(&signals);
    *lock(&shared.closed) = true;
    run_dir::close(&places.run_dir);
    shared.to_store.replace(members);
    // Nobody may wait for the engine now, least of all a takeover that holds the other threads back.
    let for_mail = Arc::clone(&shared);
    spawn("discard", move || {
        loop {
            clock::wait(
                [std::os::fd::AsFd::as_fd(&for_mail.engine.bell)],
                Instant::NEVER,
            );
            for_mail.engine.collect();
        }
    })?;
    shared.clients.wait_for_members(Duration::from_secs(2));
    fence::stop(&shared);
    late::sweep()?;
    if let Programs::Quorum(voter) = &shared.programs {
        voter.remove_filters()?;
    }
    log!("stopped");
    Ok(())
}

/// The path by which this program was started. A link in it may lead to a newer one by the reload.
fn own_path() -> Result<PathBuf> {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let real = std::env::current_exe()?;
    let same = called.canonicalize().is_ok_and(|it| it == real);
    Ok(if same {
        std::path::absolute(called)?
    } else {
        real
    })
}

/// Takes the signals that have come.
pub(crate) fn is_told_to_stop(signals: &SignalFd) -> bool {
    let mut pending = std::iter::from_fn(|| signals.read_signal().ok().flatten());
    pending.any(|signal| signal.ssi_signo != Signal::SIGHUP as u32)
}

fn start_afresh(places: &Places, takeover: bool) -> Result<Started> {
    let setup = Setup::read(&places.config)?;
    let advice = if takeover {
        "it cannot hand over, because it is of an earlier release or is still starting; to replace it, run `safetimer maintenance on`, stop it, and start this one"
    } else {
        "`safetimer reload` or `--takeover` replaces it"
    };
    let lock = run_dir::lock(&places.run_dir, advice)?;
    let socket = Port::open(setup.own_socket())?;
    if socket.is_shared() {
        log!(
            "warning: another program has bound UDP port {}, and may read some of this agent's packets; `ss -uanp` names it",
            setup.port
        );
    }
    let shared = setup.attach(places, socket, false, Programs::load)?;
    let cluster = &shared.cluster;
    let mut node = succeed(&shared)?;
    fence::start(&shared)?;
    // Until the other hosts have been heard, the agent would hand out names that are taken.
    let mut settled = clock::now() + cluster.timing.overdue();
    match &shared.programs {
        Programs::Sent(hooks) => watch_nic(&shared, hooks)?,
        Programs::Quorum(voter) => {
            let voting = quorum::start(&shared, voter, &mut node)?;
            if cluster.is_watcher(cluster.me) {
                settled = voting + cluster.timing.interval();
            }
        }
    }
    let doors = Doors::open(&places.run_dir, lock)?;
    let engine = engine(&shared, node)?;
    Ok(Started {
        shared,
        engine,
        doors,
        settled,
    })
}

pub(crate) fn watch_nic(shared: &Arc<Shared>, hooks: &Arc<Hooks>) -> Result<()> {
    let nic = Nic::new(Arc::clone(shared), Arc::clone(hooks))?;
    spawn("nic", move || nic.run())?;
    Ok(())
}

/// Starts the heartbeat thread, and makes the calling one real-time.
pub(crate) fn engine(shared: &Arc<Shared>, node: Node) -> Result<Engine> {
    let locked = realtime::lock_memory();
    let (heartbeat, raised) = heartbeat::start(Arc::clone(shared))?;
    let for_gates = Arc::clone(shared);
    spawn("own-gates", move || own_gates::keep(&for_gates))?;
    let mut engine = Engine::new(Arc::clone(shared), node, heartbeat)?;
    for error in [locked, raised].into_iter().filter_map(Result::err) {
        engine.lacks_realtime(format!(
            "{error:#}; a busy host may fence its members needlessly"
        ));
    }
    let _warned_above = realtime::raise_thread(ENGINE_PRIORITY);
    Ok(engine)
}

/// Follows an agent that has gone: its gates are shut before this one sends anything.
fn succeed(shared: &Arc<Shared>) -> Result<Node> {
    let mut node = Node::new(shared.cluster.clone(), clock::now(), shared.session);
    if store::in_maintenance(&shared.state_dir) {
        log!("this host is in maintenance, and takes no role until `safetimer maintenance off`");
        node.set_maintenance(clock::now(), true);
    }
    seize(shared, &mut node, shared.store.gates()?)?;
    for member in shared.store.members(&shared.cluster, &shared.addresses) {
        node.remember(clock::now(), member);
    }
    Ok(node)
}

/// Shuts these gates of an earlier agent, and has their cells cleared away.
pub(crate) fn seize(shared: &Arc<Shared>, node: &mut Node, records: Vec<GateRecord>) -> Result<()> {
    for record in records {
        let (cell, ended) = Cell::seize(shared, &record)?;
        if let (Some(death), Ok(name)) = (ended, record.member.parse()) {
            node.disown(clock::now(), death, name);
        }
        let shared = Arc::clone(shared);
        spawn("demolish", move || cell.demolish(&shared))?;
    }
    Ok(())
}

fn store_members(shared: &Shared) {
    let mut warned = false;
    loop {
        clock::wait(
            [std::os::fd::AsFd::as_fd(&shared.to_store.bell)],
            Instant::NEVER,
        );
        let _busy = shared.activity.begin();
        let Some(members) = shared.to_store.collect().pop() else {
            continue;
        };
        let noted = shared.names.note(&shared.cluster, &members);
        let saved = (shared.store).save_members(&shared.cluster, &shared.addresses, &members);
        if let Err(error) = noted.and(saved)
            && !std::mem::replace(&mut warned, true)
        {
            log!("warning: {error:#}; after a restart, this agent will know fewer names");
        }
    }
}
