//! The threads and the state that only the `quorum` rule needs.

mod ledger;
mod link;
mod relay;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use safetimer_kernel::clock;
use safetimer_kernel::tc;
use safetimer_kernel::voter::Voter;
use safetimer_protocol::{Instant, Ledger, Millis, Node};

use crate::heartbeat::Parking;
use crate::inbox::{Inbox, Message};
use crate::mailbox::Latest;
use crate::network::Network;
use crate::quiesce::Activity;
use crate::threads::spawn;
use ledger::LedgerFile;
pub use ledger::remembered;
use link::Link;

/// Packets for a host that does not answer ARP wait in the kernel and count against the socket.
/// They must never fill it, or one dead watcher would cost every lease.
const SEND_BUFFER: usize = 256 << 20;
const SOCKET_PRIORITY: i32 = 7;
const STORE_RETRY: Duration = Duration::from_millis(250);

/// What the `ledger`, `link` and `relay` threads are started from.
pub struct Threads {
    pub network: Arc<Network>,
    pub engine: Inbox,
    pub activity: Arc<Activity>,
    pub parking: Arc<Parking>,
    pub ledgers: Arc<Latest<Ledger>>,
}

impl Threads {
    /// Returns when this host's slots can first be granted.
    pub fn start(self, voter: &Arc<Voter>, node: &mut Node) -> Result<Instant> {
        let (setup, cluster) = (&self.network.setup, &self.network.setup.cluster);
        self.prepare_sockets()?;
        let (file, ledger) = LedgerFile::open(&setup.state_dir, cluster)?;
        node.load_ledger(clock::now(), ledger, unix_millis());
        voter.admit(node.admission());
        let extra = file.longer_hold();
        let (ledgers, engine) = (Arc::clone(&self.ledgers), self.engine.clone());
        spawn("ledger", move || store_ledgers(&ledgers, file, &engine))?;
        if !extra.is_zero() {
            let extra = Millis(extra);
            log::info!(
                "the timeout was longer before, so this watcher waits {extra} more before it votes"
            );
        }
        let lost_at = voter.begin(extra)?;
        self.listen(voter, self.link(voter)?)?;
        Ok(lost_at + cluster.timing.hold())
    }

    pub fn link(&self, voter: &Arc<Voter>) -> Result<Link> {
        Link::new(
            Arc::clone(&self.network),
            Arc::clone(voter),
            self.engine.clone(),
        )
    }

    /// Goes on from the agent that this one has replaced, whose ledger the node now has.
    pub fn resume(self, voter: &Arc<Voter>, link: Link, restored: Ledger) -> Result<()> {
        self.listen(voter, link)?;
        voter.supersede()?;
        let (setup, engine) = (Arc::clone(&self.network.setup), self.engine);
        // Opening it writes it, so the next agent must not take over meanwhile.
        let busy = self.activity.begin();
        Ok(spawn("ledger", move || {
            let open = || LedgerFile::open(&setup.state_dir, &setup.cluster);
            let (mut file, found) = insist(&engine, open);
            if found != restored {
                store(&mut file, &restored, &engine);
            }
            drop(busy);
            store_ledgers(&self.ledgers, file, &engine);
        })?)
    }

    pub fn prepare_sockets(&self) -> Result<()> {
        for socket in &self.network.sockets {
            setsockopt(socket, sockopt::SndBufForce, &SEND_BUFFER)
                .and_then(|()| setsockopt(socket, sockopt::Priority, &SOCKET_PRIORITY))
                .context("cannot set up the agent's socket")?;
        }
        Ok(())
    }

    fn listen(&self, voter: &Arc<Voter>, mut link: Link) -> Result<()> {
        let cluster = &self.network.setup.cluster;
        let displaced = link.attach().then(|| cluster.name(cluster.me));
        let activity = Arc::clone(&self.activity);
        spawn("link", move || {
            // The last agent may have done without tcx, and its filter would outlive it.
            let _only_sees_what_ours_rejects = displaced.map(tc::remove_agents_filters);
            link.run(&activity);
        })?;
        for place in 0..self.network.sockets.len() {
            let (network, voter) = (Arc::clone(&self.network), Arc::clone(voter));
            let (parking, engine) = (Arc::clone(&self.parking), self.engine.clone());
            spawn("relay", move || {
                relay::run(&network, &network.sockets[place], &voter, &parking, &engine)
            })?;
        }
        Ok(())
    }
}

pub fn unix_millis() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).as_millis() as u64
}

/// The node asks for one write at a time, and tells of nothing in it until it is done.
fn store_ledgers(ledgers: &Latest<Ledger>, mut file: LedgerFile, engine: &Inbox) {
    loop {
        let ledger = ledgers.wait();
        store(&mut file, &ledger, engine);
        engine.post(Message::Stored);
    }
}

/// No promise rests on the disk of a host that is no watcher, and it need not have one.
fn store(file: &mut LedgerFile, ledger: &Ledger, engine: &Inbox) {
    if file.is_a_watchers() {
        insist(engine, || file.save(ledger));
    } else if let Err(error) = file.save(ledger) {
        log::info!("{error:#}; after a restart, this agent will go by its file alone");
    }
}

fn insist<T>(engine: &Inbox, mut use_disk: impl FnMut() -> Result<T>) -> T {
    loop {
        match use_disk() {
            Ok(outcome) => return outcome,
            Err(error) => {
                engine.warn(format!("{error:#}; this watcher cannot vote on new epochs"));
                std::thread::sleep(STORE_RETRY);
            }
        }
    }
}
