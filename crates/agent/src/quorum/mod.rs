//! The threads and the state that only the `quorum` rule needs.

mod ledger;
mod link;
mod relay;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use safetimer_kernel::clock;
use safetimer_kernel::voter::Voter;
use safetimer_protocol::{Cluster, HostIndex, Instant, Ledger, MAX_WATCHERS, Millis, Node};

use crate::engine::Message;
use crate::start::Shared;
use crate::{log, spawn};
use ledger::LedgerFile;
pub use link::Link;

/// Packets for a host that does not answer ARP wait in the kernel and count against the socket.
/// They must never fill it, or one dead watcher would cost every lease.
const SEND_BUFFER: usize = 256 << 20;
const SOCKET_PRIORITY: i32 = 7;
const STORE_RETRY: Duration = Duration::from_millis(250);

/// When each watcher last acknowledged this host.
#[derive(Default)]
pub struct Backers([AtomicU64; MAX_WATCHERS]);

impl Backers {
    pub fn note(&self, watcher: HostIndex, now: Instant) {
        self.0[watcher.0].store(now.as_nanos(), Relaxed);
    }

    pub fn count(&self, cluster: &Cluster) -> usize {
        let (now, lease) = (clock::now(), cluster.timing.lease());
        let times = self
            .0
            .iter()
            .map(|at| Instant::from_nanos(at.load(Relaxed)));
        times
            .filter(|at| *at != Instant::ZERO && now <= *at + lease)
            .count()
    }
}

/// Returns when this host's slots can first be granted.
pub fn start(shared: &Arc<Shared>, voter: &Arc<Voter>, node: &mut Node) -> Result<Instant> {
    let cluster = &shared.cluster;
    setsockopt(&shared.socket, sockopt::SndBufForce, &SEND_BUFFER)
        .and_then(|()| setsockopt(&shared.socket, sockopt::Priority, &SOCKET_PRIORITY))
        .context("cannot set up the agent's socket")?;
    let mut extra = Duration::ZERO;
    if cluster.is_watcher(cluster.me) {
        let (file, ledger) = LedgerFile::open(&shared.state_dir, cluster)?;
        node.restore(clock::now(), ledger, unix_millis());
        extra = file.longer_hold();
        let shared = Arc::clone(shared);
        spawn("ledger", move || store_ledgers(&shared, file))?;
    }
    if !extra.is_zero() {
        let extra = Millis(extra);
        log!("the timeout was longer before, so this watcher waits {extra} more before it votes");
    }
    let lost_at = voter.begin(extra)?;

    listen(
        shared,
        voter,
        Link::new(Arc::clone(shared), Arc::clone(voter))?,
    )?;
    Ok(lost_at + cluster.timing.hold())
}

/// Goes on from an agent that has handed over, and whose ledger the node has inherited.
pub fn resume(
    shared: &Arc<Shared>,
    voter: &Arc<Voter>,
    link: Link,
    inherited: Ledger,
) -> Result<()> {
    listen(shared, voter, link)?;
    if shared.cluster.is_watcher(shared.cluster.me) {
        let (shared, busy) = (Arc::clone(shared), shared.activity.begin());
        spawn("ledger", move || {
            // Opening it writes it, so the next agent must not take over meanwhile.
            let (mut file, found) = insist(&shared, || {
                LedgerFile::open(&shared.state_dir, &shared.cluster)
            });
            if found != inherited {
                insist(&shared, || file.save(&inherited));
            }
            drop(busy);
            store_ledgers(&shared, file);
        })?;
    }
    Ok(())
}

fn listen(shared: &Arc<Shared>, voter: &Arc<Voter>, mut link: Link) -> Result<()> {
    let displaced = link.attach().then(|| Arc::clone(voter));
    spawn("link", move || {
        // The last agent may have done without tcx, and its filter would outlive it.
        let _only_sees_what_ours_rejects = displaced.map(|voter| voter.remove_filters());
        link.run();
    })?;
    let (shared, voter) = (Arc::clone(shared), Arc::clone(voter));
    spawn("relay", move || relay::run(&shared, &voter))?;
    Ok(())
}

pub fn unix_millis() -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).as_millis() as u64
}

/// The node asks for one write at a time, and tells of nothing in it until it is done.
fn store_ledgers(shared: &Shared, mut file: LedgerFile) {
    loop {
        clock::wait([shared.to_ledger.bell.as_fd()], Instant::NEVER);
        let Some(ledger) = shared.to_ledger.collect().pop() else {
            continue;
        };
        insist(shared, || file.save(&ledger));
        shared.engine.post(Message::Stored);
    }
}

fn insist<T>(shared: &Shared, mut use_disk: impl FnMut() -> Result<T>) -> T {
    loop {
        match use_disk() {
            Ok(outcome) => return outcome,
            Err(error) => {
                let warning = format!("{error:#}; this watcher cannot vote on new epochs");
                shared.engine.post(Message::Warn(warning));
                std::thread::sleep(STORE_RETRY);
            }
        }
    }
}
