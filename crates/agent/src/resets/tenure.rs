//! One holder of this host: its list, the streams that copy it, and its rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use safetimer_kernel::connections::Connection;
use safetimer_kernel::fence::{Holding, Segment, Step};
use safetimer_protocol::{HostIndex, Instant, Name};

use super::archive::Archive;
use super::list::List;
use super::rounds::Rounds;
use super::stream::Stream;
use crate::asides::{Aside, Outbox, Update};

/// How long the streams go on after the end, for the last updates to arrive.
const TAIL: Duration = Duration::from_secs(3);

pub struct Tenure {
    pub id: u64,
    pub role: Name,
    pub holdings: Vec<Holding>,
    pub list: List,
    pub streams: BTreeMap<HostIndex, Stream>,
    pub rounds: Option<Rounds>,
    /// The cluster's.
    timeout: Duration,
    sequence: u64,
    ended: Option<Instant>,
}

impl Tenure {
    pub fn new(role: Name, holdings: Vec<Holding>, timeout: Duration) -> Self {
        Self {
            id: fastrand::u64(..),
            role,
            holdings,
            list: List::default(),
            streams: BTreeMap::new(),
            rounds: None,
            timeout,
            sequence: 1,
            ended: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.ended.is_none()
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.ended.is_some_and(|it| now >= it + TAIL)
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.holdings.iter().map(|it| it.cidr.addr()).collect()
    }

    pub fn set_peers(&mut self, peers: impl Iterator<Item = HostIndex> + Clone) {
        self.streams
            .retain(|host, _| peers.clone().any(|it| it == *host));
        for host in peers {
            self.streams.entry(host).or_default();
        }
    }

    pub fn handle_segment(
        &mut self,
        now: Instant,
        Segment {
            connection, step, ..
        }: Segment,
    ) {
        match step {
            Step::Open { listed } => self.list.open(connection, listed),
            // A holder gives a dead link up well within that time.
            Step::Close | Step::Reset => {
                self.list.close(
                    connection,
                    now + Duration::from_secs(1).max(self.timeout * 5),
                );
            }
        }
        self.rounds
            .iter_mut()
            .for_each(|it| it.handle_step(connection, step));
    }

    pub fn handle_census(&mut self, census: &[Connection]) {
        let ours = self.addresses();
        self.list
            .compare(census.iter().copied().filter(|it| ours.contains(&it.local)));
    }

    pub fn end(&mut self, now: Instant, archive: &mut Archive) {
        if self.is_live() {
            (self.ended, self.rounds) = (Some(now), None);
            self.list.freeze();
            let connections = (0..self.list.extent()).filter_map(|it| self.list.get(it));
            archive.keep(now, Some(self.role), connections.collect());
        }
    }

    /// Returns when to call it again.
    pub fn send_updates(&mut self, now: Instant, outbox: &mut Outbox) -> Instant {
        let mut next = self.list.forget_closed(now);
        let (changes, patience) = (
            self.list.take_changes(),
            self.timeout.max(Duration::from_millis(100)),
        );
        for (host, stream) in &mut self.streams {
            stream.note_changes(&changes);
            while let Some(places) = stream.poll(now, &self.list, (self.sequence, patience)) {
                let (list, role, sequence) = (self.id, self.role, self.sequence);
                outbox.send(
                    *host,
                    &Aside::Update(Update {
                        list,
                        role,
                        sequence,
                        places,
                    }),
                );
                self.sequence += 1;
            }
            next = next.min(stream.next_poll());
        }
        next.min(self.ended.map_or(Instant::NEVER, |it| it + TAIL))
    }
}
