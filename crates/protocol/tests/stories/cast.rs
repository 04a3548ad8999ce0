//! A cluster with a timeout of 200 ms, and one host of it whose peers the test plays.

use std::time::Duration;

use safetimer_weakened::wire::{Builder, Header, Kind, Packet, Record};
use safetimer_weakened::*;

pub const KEY: Key = Key([7; 16]);

pub fn ms(millis: u64) -> Instant {
    Instant::from_nanos(millis * 1_000_000)
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// Of the hosts a, b, c and d. Under `sent` a lease is 140 ms, and under `quorum` 160 ms.
pub fn cluster(rule: Rule, watchers: usize, me: usize) -> Cluster {
    let timing = Timing::with_defaults(rule, Duration::from_millis(200));
    Cluster::plain(
        timing,
        KEY,
        ["a", "b", "c", "d"].map(name).into(),
        watchers,
        me,
    )
}

/// As if an earlier agent's gate had just been shut.
pub fn seized(id: Incarnation) -> Death {
    Death::recalled(id, Cause::AgentRestarted)
}

pub fn ended(id: Incarnation, cause: Cause) -> Report {
    Report::Ended(Death::recalled(id, cause))
}

pub fn member(id: Incarnation, text: &str, age_millis: u64) -> Record {
    let name = name(text);
    Record::Member {
        id,
        age_millis,
        name,
    }
}

/// Stamps nothing, and has every local gate open unless told otherwise.
#[derive(Default)]
pub struct QuietKernel {
    pub last_loss: Option<Loss>,
    pub stray_until: Instant,
    pub gates_closed: bool,
    pub contact: Contact,
}

impl Kernel for QuietKernel {
    fn last_seen(&self, _: Incarnation) -> Instant {
        Instant::ZERO
    }

    fn host_last_seen(&self, _: HostIndex) -> Instant {
        Instant::ZERO
    }

    fn last_rejected(&self, _: Option<HostIndex>) -> Option<Loss> {
        None
    }

    fn last_loss(&self) -> Option<Loss> {
        self.last_loss
    }

    fn stray_until(&self) -> Instant {
        self.stray_until
    }

    fn contact(&self) -> Contact {
        self.contact
    }

    fn valid_until(&self, _: Incarnation) -> Instant {
        if self.gates_closed {
            Instant::ZERO
        } else {
            Instant::NEVER
        }
    }
}

/// A host among two watchers, whose barriers come back at once.
pub struct Host {
    pub node: Node,
    pub kernel: QuietKernel,
    pub now: Instant,
    /// How many times its hooks have been attached.
    pub watch: u32,
    /// All but the barriers and counters, with their times.
    pub outputs: Vec<(Instant, Output)>,
    me: usize,
}

impl Host {
    pub fn start(me: usize) -> Self {
        let mut node = Node::new(cluster(Rule::Sent, 2, me), ms(0), 1 << 40);
        node.set_ways(ms(0), 1);
        Self {
            node,
            kernel: QuietKernel::default(),
            now: ms(0),
            watch: 1,
            outputs: Vec::new(),
            me,
        }
    }

    pub fn run_until(&mut self, millis: u64) {
        self.drain();
        while self.node.poll_timeout() <= ms(millis) {
            self.now = self.now.max(self.node.poll_timeout());
            self.node.handle_timeout(self.now, &self.kernel);
            self.drain();
        }
        self.now = ms(millis);
    }

    fn drain(&mut self) {
        while let Some(output) = self.node.poll() {
            match output {
                Output::Barrier { port, packet, .. } => {
                    let barrier = BarrierReturn {
                        nonce: Packet::decode(&packet, &KEY).unwrap().header.sequence,
                        port,
                        queue: 0,
                        queues: 1,
                        watch: self.watch,
                    };
                    self.node.handle_barrier(self.now, barrier);
                }
                Output::ReadCounters => self.node.handle_counters(self.now, &self.kernel, None),
                output => self.outputs.push((self.now, output)),
            }
        }
    }

    /// Starts a member, whose gate opens at once.
    pub fn open(&mut self, text: &str, role: Option<&str>) -> Incarnation {
        let id = self
            .node
            .join(
                self.now,
                name(text),
                role.map(name).map(Candidacy::new),
                Default::default(),
            )
            .unwrap()
            .id;
        self.node.handle_report(self.now, Report::Opened(id));
        id
    }

    /// A heartbeat from the other watcher.
    pub fn hear(&mut self, records: &[Record]) {
        self.receive(false, records);
    }

    pub fn hear_replay(&mut self, records: &[Record]) {
        self.receive(true, records);
    }

    fn receive(&mut self, stale: bool, records: &[Record]) {
        let (host, at) = (HostIndex(1 - self.me), self.now);
        let mut header = Header::template(&cluster(Rule::Sent, 2, host.0), 2);
        header.kind = Kind::SentHeartbeat;
        let mut builder = Builder::default();
        assert!(builder.push(None, records));
        let (arrival, packet) = (Arrival { host, at, stale }, builder.finish(&header, &KEY));
        (self.node.handle_packet(at, &self.kernel, arrival, packet)).unwrap();
        self.drain();
    }

    /// The records sent to other hosts since the last call.
    pub fn notices(&mut self) -> Vec<Record> {
        let sent =
            (self.outputs).extract_if(.., |(_, output)| matches!(output, Output::Send { .. }));
        let records = sent.flat_map(|(_, output)| match output {
            Output::Send { packet, .. } => {
                Packet::decode(&packet, &KEY).unwrap().records().collect()
            }
            _ => Vec::new(),
        });
        records.collect()
    }

    pub fn granted_at(&self) -> Option<Instant> {
        let mut outputs = self.outputs.iter();
        outputs.find_map(|(at, output)| matches!(output, Output::Granted { .. }).then_some(*at))
    }

    pub fn dead_at(&self, id: Incarnation) -> Option<Instant> {
        self.outputs.iter().find_map(|(at, output)| match output {
            Output::Event(Event::Member(it)) if it.id == id && it.verdict.is_dead() => Some(*at),
            _ => None,
        })
    }

    pub fn last_answer(&self) -> Option<Member> {
        self.outputs
            .iter()
            .rev()
            .find_map(|(_, output)| match output {
                Output::Answer {
                    answer: Answer::About(member),
                    ..
                } => Some(*member),
                _ => None,
            })
    }
}
