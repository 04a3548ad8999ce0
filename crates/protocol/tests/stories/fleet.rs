//! The hosts a, b, c and d under `quorum`, of which d is no watcher. The timeout is 200 ms, and
//! every packet takes 1 ms.

use std::collections::BTreeMap;
use std::time::Duration;

use safetimer_weakened::wire::{Kind, Packet, Record};
use safetimer_weakened::*;

use crate::cast::{KEY, QuietKernel, cluster, ms, name};

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
pub const D: usize = 3;

pub struct Agent {
    pub node: Node,
    pub kernel: QuietKernel,
    sender: Sender,
    slots: Slots,
    ballot: Ballot,
    /// By the sender's slots.
    members: BTreeMap<usize, Incarnation>,
    /// Its heartbeat thread does not run.
    pub stalled: bool,
}

/// Given the sender and the receiver, how many milliseconds a packet takes, unless it is lost.
type Network = Box<dyn Fn(usize, usize, &Packet<'_>) -> Option<u64>>;

pub struct Fleet {
    pub agents: Vec<Agent>,
    pub now: u64,
    /// With the time and the host.
    pub outputs: Vec<(u64, usize, Output)>,
    /// Of the members that join from now on.
    pub patience: Duration,
    /// The sender's, with the time and the host.
    pub reports: Vec<(u64, usize, Report)>,
    gates: BTreeMap<Incarnation, Deadline>,
    network: Network,
    /// By time of arrival: the sender, the receiver and the packet.
    in_flight: BTreeMap<u64, Vec<(usize, usize, Vec<u8>)>>,
    sessions: u64,
}

impl Fleet {
    /// At 300 ms, when the watchers grant slots.
    pub fn start() -> Self {
        Self::without(None)
    }

    pub fn without(safeguard: Option<Safeguard>) -> Self {
        remove(safeguard);
        let mut fleet = Self {
            agents: Vec::new(),
            now: 0,
            outputs: Vec::new(),
            network: Box::new(|_, _, _| Some(1)),
            in_flight: BTreeMap::new(),
            sessions: 0,
            gates: BTreeMap::new(),
            patience: Duration::ZERO,
            reports: Vec::new(),
        };
        fleet.agents = [A, B, C, D].map(|host| fleet.new_agent(host)).into();
        fleet.run_until(300);
        fleet
    }

    /// A watcher's ledger is whole and empty.
    pub fn new_agent(&mut self, host: usize) -> Agent {
        let mut ledger = Ledger {
            whole: host != D,
            ..Ledger::default()
        };
        ledger.position.base = Some(cluster(Rule::Quorum, 3, host).file_id());
        self.agent_with(host, ledger)
    }

    pub fn agent_with(&mut self, host: usize, ledger: Ledger) -> Agent {
        let (cluster, now) = (cluster(Rule::Quorum, 3, host), ms(self.now));
        self.sessions += 1 << 40;
        let mut node = Node::new(cluster.clone(), now, self.sessions);
        node.load_ledger(now, ledger, 0);
        Agent {
            ballot: node.admission().ballot,
            node,
            kernel: QuietKernel::default(),
            sender: Sender::new(cluster.clone(), self.sessions),
            slots: Slots::new(cluster, now, self.sessions),
            members: BTreeMap::new(),
            stalled: false,
        }
    }

    /// Upgrades each to an agent that has this file.
    pub fn reload(&mut self, hosts: &[usize], file: &Generation) {
        for &host in hosts {
            self.sessions += 1 << 40;
            let (now, agent) = (ms(self.now), &mut self.agents[host]);
            let (snapshot, old) = (agent.node.snapshot().unwrap(), agent.node.cluster());
            let position = &snapshot.ledger.position;
            let mut cluster = Cluster::new(file.clone(), KEY, old.hosts.clone(), old.me);
            cluster.resume(
                (position, old.named_by(position)),
                Vec::new(),
                Watchers::default(),
            );
            let mut sender = Sender::new(cluster.clone(), self.sessions);
            for (slot, id) in std::mem::take(&mut agent.members) {
                let local = snapshot.locals.iter().find(|it| it.birth.id == id).unwrap();
                let saved = SenderSnapshot {
                    birth: local.birth,
                    stand: agent.node.stand_of(id),
                    claim: local.claim,
                    deadline: (Instant::NEVER, Cause::Watchdog),
                    limit: Instant::NEVER,
                };
                let gate = (self.gates[&id].instant(), self.gates[&id].own_clock());
                (agent.members).insert(sender.restore(saved, gate, agent.sender.tokens(slot)), id);
            }
            (agent.node, agent.sender) = (Node::new(cluster, now, self.sessions), sender);
            agent.node.restore(now, snapshot, 0);
        }
    }

    /// Whether its gate was last told to pass until after some host had called it dead by silence.
    pub fn passes_after_death(&self, id: Incarnation) -> bool {
        let dead = Verdict::Dead(Cause::Unheard);
        self.outputs.iter().any(|(at, _, it)| {
            matches!(it, Output::Event(Event::Member(it)) if (it.id, it.verdict) == (id, dead))
                && self.gates[&id].instant() > ms(*at)
        })
    }

    pub fn set_network(&mut self, it: impl Fn(usize, usize, &Packet<'_>) -> Option<u64> + 'static) {
        self.network = Box::new(it);
    }

    pub fn heal(&mut self) {
        self.set_network(|_, _, _| Some(1));
    }

    pub fn join(&mut self, host: usize, text: &str, candidacy: Option<Candidacy>) -> Incarnation {
        let agent = &mut self.agents[host];
        let birth = agent
            .node
            .join(ms(self.now), name(text), candidacy, self.patience)
            .unwrap();
        agent.members.insert(agent.sender.admit(birth), birth.id);
        birth.id
    }

    /// Starts a member that wants the role `db`.
    pub fn stand(&mut self, host: usize, priority: u8) -> Incarnation {
        let mut candidacy = Candidacy::new(name("db"));
        candidacy.priority = priority;
        self.join(host, &format!("db-{host}"), Some(candidacy))
    }

    pub fn exit(&mut self, host: usize, id: Incarnation) {
        self.command(host, Command::End(id, Cause::Exited));
    }

    pub fn command(&mut self, host: usize, command: Command) {
        (self.agents[host].sender).handle_command(ms(self.now), command);
    }

    pub fn run_until(&mut self, millis: u64) {
        while self.now < millis {
            self.now += 1;
            for (from, to, bytes) in self.in_flight.remove(&self.now).unwrap_or_default() {
                self.receive(from, to, &bytes);
            }
            for host in [A, B, C, D] {
                self.run_node(host);
                self.run_sender(host);
            }
        }
    }

    fn send(&mut self, from: usize, to: usize, bytes: &[u8]) {
        let packet = Packet::decode(bytes, &KEY).unwrap();
        if let Some(delay) = (self.network)(from, to, &packet) {
            let arrivals = self.in_flight.entry(self.now + delay).or_default();
            arrivals.push((from, to, bytes.into()));
        }
    }

    fn receive(&mut self, from: usize, to: usize, bytes: &[u8]) {
        let (at, host, packet) = (
            ms(self.now),
            HostIndex(from),
            Packet::decode(bytes, &KEY).unwrap(),
        );
        let mut stale = false;
        if let kind @ (Kind::QuorumHeartbeat | Kind::Question) = packet.header.kind {
            if !self.agents[to].ballot.admits(packet.header.label()) {
                return;
            }
            let (answer, fresh) = self.agents[to].slots.answer(at, &packet);
            stale = kind == Kind::QuorumHeartbeat && !fresh;
            self.send(to, from, &answer);
        }
        let (agent, arrival) = (&mut self.agents[to], Arrival { host, at, stale });
        if !agent.stalled {
            agent.sender.handle_ack(at, host, bytes);
            agent.kernel.contact = agent.sender.contact();
        }
        let handled = agent.node.handle_packet(at, &agent.kernel, arrival, bytes);
        assert!(matches!(handled, Ok(()) | Err(Rejection::Mismatch)));
    }

    fn run_node(&mut self, host: usize) {
        let (now, agent) = (ms(self.now), &mut self.agents[host]);
        agent.node.handle_timeout(now, &agent.kernel);
        while let Some(output) = self.agents[host].node.poll() {
            match &output {
                Output::Command(it) => self.agents[host].sender.handle_command(now, *it),
                Output::Send { to, packet } => self.send(host, to.0, packet),
                Output::Store(_) => self.agents[host].node.handle_stored(),
                Output::Admit(admission) => {
                    self.agents[host].ballot = admission.ballot;
                    self.agents[host]
                        .slots
                        .set_timing(admission.timing.unwrap());
                }
                _ => {}
            }
            self.outputs.push((self.now, host, output));
        }
    }

    fn run_sender(&mut self, host: usize) {
        while !self.agents[host].stalled {
            let (now, agent) = (ms(self.now), &mut self.agents[host]);
            match agent.sender.poll(now) {
                None => return,
                Some(Action::Send { packet, .. }) => {
                    let packet = packet.to_vec();
                    let watchers = agent.sender.watchers().iter();
                    watchers.for_each(|to| self.send(host, to.0, &packet));
                }
                Some(Action::Report { slot, report }) => {
                    if matches!(report, Report::Ended(_)) {
                        agent.members.remove(&slot);
                    }
                    agent.node.handle_report(now, report);
                    self.reports.push((self.now, host, report));
                }
                Some(Action::Extend { slot, until, .. }) => {
                    self.gates.insert(agent.members[&slot], until);
                }
                Some(Action::Shut { .. } | Action::ProveDepartures(_)) => {}
            }
        }
    }

    /// The time, host and epoch of each grant.
    pub fn grants(&self) -> Vec<(u64, usize, u64)> {
        let grants = self.outputs.iter().filter_map(|(at, host, it)| match it {
            Output::Granted { epoch, .. } => Some((*at, *host, (*epoch)?)),
            _ => None,
        });
        grants.collect()
    }

    /// How many times a ledger has been written after this time.
    pub fn writes_after(&self, millis: u64) -> usize {
        let outputs = self.outputs.iter();
        (outputs.filter(|(at, _, it)| *at > millis && matches!(it, Output::Store(_)))).count()
    }

    pub fn view(&self, host: usize, id: Incarnation) -> Option<Member> {
        let members = self.agents[host].node.members();
        members.into_iter().find(|member| member.id == id)
    }
}

pub fn asks_epoch(packet: &Packet<'_>) -> bool {
    matches!(packet.records().next(), Some(Record::EpochAsk { .. }))
}
