//! The thread that owns the [`Node`], and the one that reads the NIC's counters for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use safetimer_weakened::wire::{Kind, Packet};
use safetimer_weakened::{
    Answer, Arrival, BarrierReturn, Cause, Event, HostIndex, Incarnation, Instant, LossCause,
    Member, Name, Node, Output, Rejection, Report, Verdict,
};

use super::Order;
use crate::network::Frame;
use crate::nic::Counters;
use crate::profile::{KEY, below};
use crate::quorum::{Operation, Write};
use crate::time::Nanos;
use crate::truth::Grant;
use crate::world::{Part, World};
use crate::{Property, Removal};

pub enum Input {
    Packet(Arrival, Frame),
    Rejected(HostIndex, Rejection, Duration),
    Barrier(BarrierReturn),
    Report(Report),
    Counters(Option<LossCause>),
    Join(usize),
    Ask(Name, Option<Incarnation>),
    Operate(Operation),
    Stored,
    Watching,
    Timeout,
}

pub struct CoreThread {
    pub node: Node,
    pub events: VecDeque<Input>,
    pub lagging: VecDeque<Input>,
    pub reports: VecDeque<Input>,
    pub requests: VecDeque<Input>,
    replies: VecDeque<Input>,
    /// The input in hand, and the clock's reading and the true time just after it was taken.
    call: Option<(Input, Instant, Nanos)>,
    outputs: VecDeque<Output>,
    readings_wanted: u32,
    last_reading: Counters,
    unsent_reply: Option<Input>,
    called_dead: BTreeSet<Incarnation>,
    /// For a question about a name, its incarnations whose gates were open.
    pub unanswered: BTreeMap<u64, Option<Vec<Incarnation>>>,
    questions: u64,
    pub last_answer: Option<Answer>,
    /// The hosts whose packets have reached the node, counted or not.
    pub met: BTreeSet<HostIndex>,
}

impl CoreThread {
    pub fn new(node: Node, counters: Counters) -> Self {
        Self {
            node,
            events: VecDeque::new(),
            lagging: VecDeque::new(),
            reports: VecDeque::new(),
            requests: VecDeque::new(),
            replies: VecDeque::new(),
            call: None,
            outputs: VecDeque::new(),
            readings_wanted: 0,
            last_reading: counters,
            unsent_reply: None,
            called_dead: BTreeSet::new(),
            unanswered: BTreeMap::new(),
            questions: 0,
            last_answer: None,
            met: BTreeSet::new(),
        }
    }

    /// Packets may wait, since an upgrade loses those.
    pub fn is_at_rest(&self) -> bool {
        let queues = [&self.reports, &self.requests, &self.replies];
        self.call.is_none() && self.outputs.is_empty() && queues.iter().all(|it| it.is_empty())
    }

    /// Each queue keeps its order, but nothing orders one queue against another, or the timer.
    fn take_input(&mut self, now: Instant, first: usize) -> Option<Input> {
        (first..first + SOURCES).find_map(|source| match source % SOURCES {
            0 => self.events.pop_front(),
            1 => self.reports.pop_front(),
            2 => self.requests.pop_front(),
            3 => self.replies.pop_front(),
            _ => (now >= self.node.poll_timeout()).then_some(Input::Timeout),
        })
    }
}

const SOURCES: usize = 5;

impl World {
    pub fn request(&mut self, host: usize, request: Input) {
        if let Some(agent) = &mut self.hosts[host].agent {
            agent.core.requests.push_back(request);
            self.wake(host, Part::CoreThread);
        }
    }

    pub fn step_core_thread(&mut self, host: usize) -> bool {
        let now = self.clock(host);
        let Some(agent) = &mut self.hosts[host].agent else {
            return false;
        };
        let core = &mut agent.core;
        if let Some(output) = core.outputs.pop_front() {
            self.carry_out_output(host, output);
        } else if let Some((input, now, read_at)) = core.call.take() {
            self.call_node(host, input, now);
            self.collect_outputs(host, read_at);
        } else if let Some(input) = core.take_input(now, below(&mut self.rng, SOURCES)) {
            if let Input::Ask(name, id) = input {
                core.questions += 1;
                let open = id.is_none().then(|| self.truth.opened_gates(name));
                core.unanswered.insert(core.questions, open);
            }
            core.call = Some((input, now, self.now));
        } else {
            let wake = core.node.poll_timeout();
            let at = self.hosts[host].clock.reaches(wake);
            self.wake_at(host, Part::CoreThread, at);
            return false;
        }
        true
    }

    fn call_node(&mut self, host: usize, input: Input, now: Instant) {
        let stamped = self.keeps(Removal::StampInKernel);
        let machine = &mut self.hosts[host];
        let core = &mut machine.agent.as_mut().expect("the agent runs").core;
        let (node, kernel) = (&mut core.node, &mut machine.kernel);
        match input {
            Input::Packet(arrival, frame) => {
                if !stamped && frame.kind == Kind::SentHeartbeat {
                    let packet = Packet::decode(&frame.bytes, &KEY).expect("it was checked");
                    kernel.maps.stamp(arrival.host.0, &packet, now);
                }
                core.met.insert(arrival.host);
                let handled = node.handle_packet(now, kernel, arrival, &frame.bytes);
                let is_agents_check =
                    node.cluster().is_quorum() && handled == Err(Rejection::Mismatch);
                assert!(
                    handled.is_ok() || is_agents_check,
                    "the kernel has made the same checks"
                );
            }
            Input::Rejected(from, why, timeout) => {
                core.met.extend(Some(from).filter(|_| !timeout.is_zero()));
                node.handle_rejected(now, from, why, timeout);
            }
            Input::Barrier(barrier) => node.handle_barrier(now, barrier),
            Input::Counters(loss) => {
                trace!(self, host, "a round ends; its counters show {loss:?}");
                node.handle_counters(now, kernel, loss);
            }
            Input::Operate(operation) => operation.apply(node, now, kernel),
            Input::Watching => node.handle_watching(now),
            Input::Stored => node.handle_stored(),
            Input::Timeout => node.handle_timeout(now, kernel),
            Input::Ask(name, id) => {
                let question = core.questions;
                trace!(self, host, "question {question}: is {name} {id:?} dead?");
                node.ask(now, question, name, id);
            }
            Input::Report(report) => {
                trace!(self, host, "learns {report:?}");
                node.handle_report(now, report);
                match report {
                    Report::Ended(death) => self.member_ended(host, death.id(), death.cause()),
                    Report::Muted(id, _) => self.judge_mute(id),
                    _ => {}
                }
            }
            Input::Join(index) => {
                let service = &machine.services[index];
                let outcome = node.join(now, service.name, service.candidacy, service.patience);
                self.member_joined(host, index, outcome);
            }
        }
    }

    /// Judges each output as soon as it is decided, since it may be carried out at once.
    pub(super) fn collect_outputs(&mut self, host: usize, read_at: Nanos) {
        while let Some(output) = self.agent(host).core.node.poll() {
            match output {
                Output::Event(Event::Member(member)) => {
                    let Member { id, name, .. } = member;
                    trace!(self, host, "says {name} {id} is {:?}", member.verdict);
                    let silent = matches!(
                        member.verdict,
                        Verdict::Dead(Cause::Silent | Cause::Unheard)
                    );
                    self.truth.tally.deaths_by_silence += u64::from(silent);
                    self.judge_verdict(host, member);
                }
                Output::Event(Event::Role(view)) => trace!(self, host, "sees {view:?}"),
                Output::Granted { id, role, epoch } => {
                    trace!(self, host, "grants {role} to {id}, epoch {epoch:?}");
                    let at = read_at;
                    self.truth.granted(
                        self.now,
                        Grant {
                            role,
                            id,
                            epoch,
                            at,
                        },
                    );
                }
                Output::Surveyed(_) | Output::AddressTaken { .. } | Output::Contested(_) => {}
                // The event that calls it alive is what is judged.
                Output::Reinstated(_) | Output::Ousted(_) | Output::Unstoppable(_) => {}
                Output::Answer { question, answer } => self.judge_answer(host, question, answer),
                output => self.agent(host).core.outputs.push_back(output),
            }
        }
    }

    fn judge_verdict(&mut self, host: usize, Member { id, verdict, .. }: Member) {
        let called_dead = &mut self.agent(host).core.called_dead;
        if verdict.is_dead() {
            called_dead.insert(id);
            self.truth.reported_dead(self.now, id);
        } else if verdict == Verdict::Alive && called_dead.contains(&id) {
            let text = format!("{id} is called alive after it was called dead");
            self.truth.violate(self.now, Property::Finality, text);
        }
    }

    fn judge_answer(&mut self, host: usize, question: u64, answer: Answer) {
        let core = &mut self.agent(host).core;
        core.last_answer = Some(answer);
        let open = core.unanswered.remove(&question);
        let open = open.expect("a question has one answer");
        let Answer::About(member) = answer else {
            trace!(self, host, "answer {question}: unknown");
            return;
        };
        let Member { id, verdict, .. } = member;
        trace!(self, host, "answer {question}: {id} is {verdict:?}");
        self.judge_verdict(host, member);
        if let Some(open) = open.filter(|_| verdict.is_dead()) {
            self.truth.name_reported_dead(self.now, &open);
        }
    }

    fn carry_out_output(&mut self, host: usize, output: Output) {
        match output {
            Output::Command(command) => {
                trace!(self, host, "orders {command:?}");
                self.order(host, Order::Command(command));
            }
            Output::Send { to, packet } => {
                let kind = Packet::decode(&packet, &KEY)
                    .expect("it is ours")
                    .header
                    .kind;
                self.send(host, to.0, Frame::new(host, kind, &packet));
            }
            Output::Barrier { port, packet, .. } => {
                let frame = Frame::new(host, Kind::Barrier, &packet);
                self.send(host, host, Frame { port, ..frame });
            }
            Output::ReadCounters => {
                self.agent(host).core.readings_wanted += 1;
                self.wake(host, Part::CounterThread);
            }
            Output::WatchArrivals(on) => {
                self.hosts[host].kernel.maps.arrivals.orders.push_back(on);
                self.wake(host, Part::Tracepoints);
            }
            Output::Admit(admission) => {
                trace!(self, host, "its kernel answers {:x?}", admission.ballot);
                let agent = self.agent(host);
                agent.ballot = admission.ballot;
                (admission.timing.into_iter()).for_each(|it| agent.slots.set_timing(it));
            }
            Output::Store(ledger) => {
                let earlier = self.agent(host).write.replace(Write::Begin(ledger));
                assert!(earlier.is_none(), "the node asks for one write at a time");
                self.wake(host, Part::LedgerThread);
            }
            Output::Switchover { id, to, reason } => self.begin_switchover(host, id, to, reason),
            judged => unreachable!("{judged:?} is never queued"),
        }
    }

    pub fn step_counter_thread(&mut self, host: usize) -> bool {
        let heeds_carrier = self.keeps(Removal::CarrierIsLoss);
        let machine = &mut self.hosts[host];
        let Some(core) = machine.agent.as_mut().map(|agent| &mut agent.core) else {
            return false;
        };
        if let Some(reply) = core.unsent_reply.take() {
            core.replies.push_back(reply);
            self.wake(host, Part::CoreThread);
            return true;
        }
        if core.readings_wanted == 0 {
            return false;
        }
        core.readings_wanted -= 1;
        let new = machine.nic.counters;
        let old = std::mem::replace(&mut core.last_reading, new);
        let carrier = heeds_carrier && new.carrier_changes != old.carrier_changes;
        let drops = (new.drops != old.drops).then_some(LossCause::Counters);
        let loss = carrier.then_some(LossCause::Carrier).or(drops);
        core.unsent_reply = Some(Input::Counters(loss));
        true
    }

    pub fn step_lag(&mut self, host: usize) -> bool {
        let Some(agent) = &mut self.hosts[host].agent else {
            return false;
        };
        let Some(event) = agent.core.lagging.pop_front() else {
            return false;
        };
        agent.core.events.push_back(event);
        self.wake(host, Part::CoreThread);
        true
    }
}
