//! A new holder's packets to the clients of earlier ones.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashSet;
use safetimer_kernel::clock;
use safetimer_kernel::connections::{Connection, Tickle, Tickler, abort_own, untrack};
use safetimer_kernel::fence::{Holding, Step};
use safetimer_protocol::Instant;

use super::archive::Archive;
use super::list::MAX_CONNECTIONS;

/// The pause after each round, in milliseconds. Linux answers a connection's stray ACKs only twice a
/// second, and the answers come here only once the network has learned of the move.
const PAUSES: [u64; 7] = [10, 550, 1000, 2000, 4000, 8000, 15_000];
/// This round also goes to those who have been sent a reset, in case that was lost.
const THOROUGH: usize = 2;
/// The answers to a batch fit in any NIC's ring, and leave room for heartbeats.
const BATCH: usize = 128;
const BREATH: Duration = Duration::from_micros(250);

pub struct Rounds {
    /// A link-local address can have several.
    ticklers: BTreeMap<IpAddr, Vec<(u32, Option<Tickler>)>>,
    /// What is left of the present round. The last goes first.
    queue: Vec<Connection>,
    /// Reset, or opened anew.
    settled: HashSet<Connection>,
    /// Those that no answer is expected for any more, until they are untracked.
    finished: Vec<Connection>,
    begun: usize,
    total: usize,
    due: Instant,
}

impl Rounds {
    pub fn new(holdings: &[Holding]) -> Self {
        let mut ticklers = BTreeMap::<_, Vec<_>>::new();
        for it in holdings {
            ticklers
                .entry(it.cidr.addr())
                .or_default()
                .push((it.link, None));
        }
        Self {
            ticklers,
            queue: Vec::new(),
            settled: HashSet::default(),
            finished: Vec::new(),
            begun: 0,
            total: 0,
            due: Instant::ZERO,
        }
    }

    /// Whether the failover has only just happened.
    pub fn is_fresh(&self) -> bool {
        self.begun <= THOROUGH
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn handle_step(&mut self, connection: Connection, step: Step) {
        if step != Step::Close && self.settled.len() < MAX_CONNECTIONS.min(2 * self.total) {
            self.settled.insert(connection);
            self.finished
                .extend((step == Step::Reset).then_some(connection));
        }
    }

    /// Does what is due. Returns false once there is nothing more to do.
    pub fn advance(&mut self, now: Instant, archive: &mut Archive) -> bool {
        let goes_on = self.due > now || self.send_batch(archive);
        untrack(&std::mem::take(&mut self.finished));
        goes_on
    }

    fn send_batch(&mut self, archive: &mut Archive) -> bool {
        if self.queue.is_empty() {
            self.begin_round(archive);
        }
        let tickles = tickles(self.begun - 1);
        let first = self.queue.len().saturating_sub(BATCH / tickles.len());
        for connection in self.queue.drain(first..).rev() {
            let is_settled = self.settled.contains(&connection);
            for (link, tickler) in self
                .ticklers
                .get_mut(&connection.local)
                .into_iter()
                .flatten()
            {
                if tickler.is_none() {
                    *tickler = Tickler::open(connection.local, *link).ok();
                }
                for tickle in &tickles[..if is_settled { 1 } else { tickles.len() }] {
                    let _repeated_later = tickler.as_ref().map(|it| it.send(&connection, *tickle));
                }
            }
            if self.begun > PAUSES.len() || is_settled {
                self.finished.push(connection);
            }
        }
        let pause = match PAUSES.get(self.begun - 1) {
            _ if !self.queue.is_empty() => BREATH,
            Some(millis) => Duration::from_millis(*millis),
            None => {
                archive.forget(|it| self.ticklers.contains_key(&it.local));
                return false;
            }
        };
        self.due = clock::now() + pause;
        true
    }

    /// It reads the archive afresh, for what the last holder has sent since.
    fn begin_round(&mut self, archive: &Archive) {
        let ours = |it: &Connection| self.ticklers.contains_key(&it.local) && it.remote != it.local;
        self.queue = archive.connections().filter(ours).collect();
        self.total = self.queue.len();
        if self.begun != THOROUGH {
            self.queue.retain(|it| !self.settled.contains(it));
        }
        if self.begun == 1 && !self.queue.is_empty() {
            let _they_time_out = abort_own(self.queue.iter());
        }
        let answered = self.total - self.queue.len();
        if self.begun == THOROUGH + 1 && answered > 0 {
            log::info!("reset {answered} connections that earlier holders had left open");
        }
        self.begun += 1;
    }
}

/// What each client gets in a round. A bare ACK does for most, and readies this host's own firewall for
/// the answer. A firewall at the other end takes a SYN-ACK if the peer is the client, and otherwise only
/// an ACK whose two numbers both seem old.
fn tickles(round: usize) -> Vec<Tickle> {
    const HALF: u32 = 1 << 31;
    let (sequence, acknowledged) = (fastrand::u32(..), fastrand::u32(..));
    let tickle = |(first, second, syn): (u32, u32, bool)| Tickle {
        sequence: sequence ^ first,
        acknowledged: acknowledged ^ second,
        syn,
    };
    let all = [
        (0, 0, false),
        (0, 0, true),
        (0, HALF, false),
        (HALF, 0, false),
        (HALF, HALF, false),
    ];
    let chosen = if round < THOROUGH {
        round..round + 1
    } else {
        0..all.len()
    };
    all.map(tickle)[chosen].into()
}
