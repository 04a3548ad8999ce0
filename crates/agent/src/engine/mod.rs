//! The loop that feeds the protocol's [`Node`] and carries out what it decides.

mod handover;
mod locals;
mod messages;
mod pace;
mod stopping;
mod totals;
mod views;
mod warnings;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use safetimer_client::{self as client, Reply};
use safetimer_kernel::clock;
use safetimer_kernel::frames::{Envelope, FrameSocket};
use safetimer_kernel::hooks::{Ingress, IngressEvent};
use safetimer_kernel::topology::Way;
use safetimer_protocol::{
    Answer, BarrierState, Cause, Command, Event, Incarnation, Instant, Member, Node, Output, Report,
};

use crate::heartbeat::{self, Order};
use crate::log;
use crate::nic::{Errand, TROUBLED_REFRESH};
use crate::notify::notify;
use crate::start::{Programs, Shared};
pub use locals::Applicant;
use locals::Locals;
pub use messages::{Feed, Message};
use pace::Pace;
use stopping::Stopping;
pub use views::millis;
use warnings::Warnings;

/// A watch that has this many events unread is ended, rather than given a stream with a hole in it.
const MAX_UNREAD: usize = 65536;
/// Packets handled before timers and clients get their turn.
const MAX_BURST: usize = 1024;
/// Ample for what a stopping agent does once its members have ended.
const CLEARING_AWAY: Duration = Duration::from_secs(15);
const STORE_GAP: Duration = Duration::from_millis(200);

pub struct Engine {
    shared: Arc<Shared>,
    node: Node,
    locals: Locals,
    ingress: Ingress,
    pace: Pace,
    heartbeat: heartbeat::Handle,
    /// Orders that the heartbeat thread has no room for yet.
    orders: VecDeque<Order>,
    frames: FrameSocket,
    ways: Vec<Way>,
    barriers_failing: bool,
    /// When the `nic` thread was last told that they are.
    complained: Instant,
    feeds: Vec<Weak<Feed>>,
    questions: HashMap<u64, mpsc::Sender<Option<client::Member>>>,
    last_question: u64,
    /// Requests for the status that wait to learn which watchers hear whom.
    surveyors: Vec<mpsc::Sender<Box<client::Status>>>,
    /// Since when a ledger or an epoch has been awaited, or when that was last warned of.
    epochs_awaited: Option<Instant>,
    warnings: Warnings,
    realtime: bool,
    started: Instant,
    stored: Instant,
    unstored: bool,
    stopping: Stopping,
    /// For a takeover to look at, since a signal would be lost with this process.
    signals: Option<std::os::fd::OwnedFd>,
}

impl Engine {
    pub fn new(shared: Arc<Shared>, node: Node, heartbeat: heartbeat::Handle) -> Result<Self> {
        Ok(Self {
            locals: Locals::new(Arc::clone(&shared))?,
            ingress: match &shared.programs {
                Programs::Sent(hooks) => hooks.ingress()?,
                Programs::Quorum(voter) => voter.ingress()?,
            },
            pace: Pace::default(),
            frames: FrameSocket::unproven()?,
            shared,
            node,
            heartbeat,
            orders: VecDeque::new(),
            ways: Vec::new(),
            barriers_failing: false,
            complained: Instant::ZERO,
            feeds: Vec::new(),
            questions: HashMap::new(),
            last_question: 0,
            surveyors: Vec::new(),
            epochs_awaited: None,
            warnings: Warnings::default(),
            realtime: true,
            started: clock::now(),
            stored: Instant::ZERO,
            unstored: true,
            stopping: Stopping::default(),
            signals: None,
        })
    }

    pub fn lacks_realtime(&mut self, why: String) {
        self.realtime = false;
        self.warnings.raise(why);
    }

    /// Returns, with the members it knew, once a signal has come and every gate is shut.
    pub fn run(mut self, signals: &SignalFd) -> Vec<Member> {
        let shared = Arc::clone(&self.shared);
        self.signals = signals.as_fd().try_clone_to_owned().ok();
        while !self.may_exit() {
            let (packets, deadline) = match self.pace.pause(clock::now()) {
                Some(until) => (signals.as_fd(), self.deadline().min(until)),
                None => (self.ingress.as_fd(), self.deadline()),
            };
            let sources = [
                packets,
                shared.engine.bell.as_fd(),
                self.locals.exits(),
                signals.as_fd(),
            ];
            let [_, mail, exits, signal] = clock::wait(sources, deadline);
            if exits {
                let exited = self.locals.exited();
                self.end(exited);
            }
            if signal {
                self.handle_signal(signals);
            }
            for _ in 0..MAX_BURST {
                let Some(event) = self.ingress.pop() else {
                    break;
                };
                self.handle_ingress(event);
            }
            if mail {
                for message in shared.engine.collect() {
                    // A new watch starts from the present, so earlier events must go out first.
                    self.flush();
                    self.handle_message(message);
                    // A long queue of clients must not keep a member that has exited alive.
                    let exited = self.locals.exited();
                    self.end(exited);
                }
            }
            while let Ok(report) = self.heartbeat.reports.pop() {
                self.node.handle_report(clock::now(), report);
                self.locals.handle_report(report);
                if matches!(report, Report::Ended(..)) {
                    shared.gates_shut.ring();
                }
            }
            let unwell = self.locals.examine(clock::now());
            self.end(unwell);
            let overdue = self.stopping.overdue(clock::now()).into_iter();
            self.end(overdue.map(|id| (id, Cause::AgentStopped)).collect());
            self.node.handle_timeout(clock::now(), &self.locals);
            self.flush();
            self.tend();
        }
        self.node.members()
    }

    fn may_exit(&self) -> bool {
        if !self.stopping.has_begun() || !self.locals.is_empty() {
            return false;
        }
        let wait = self.node.needed_until().since(clock::now());
        let micros = (wait + CLEARING_AWAY).as_micros();
        notify(&format!("EXTEND_TIMEOUT_USEC={micros}"));
        wait.is_zero() || self.stopping.is_urgent
    }

    fn deadline(&self) -> Instant {
        let mut deadline = self.node.poll_timeout().min(self.locals.next_examination());
        deadline = deadline.min(self.stopping.next_deadline());
        if self.stopping.has_begun() && self.locals.is_empty() {
            deadline = deadline.min(self.node.needed_until());
        }
        if self.unstored {
            deadline = deadline.min(self.stored + STORE_GAP);
        }
        if !self.orders.is_empty() {
            deadline = deadline.min(clock::now() + Duration::from_millis(1));
        }
        deadline
    }

    fn end(&mut self, members: Vec<(Incarnation, Cause)>) {
        // The exit that a handover asks for is seen here before the supervisor can name its cause.
        let yielding = |id| self.node.stand_of(id).is_some_and(|it| it.successor != 0);
        let end = |(id, cause)| match cause {
            Cause::Exited if yielding(id) => Command::End(id, Cause::HandedOver),
            Cause::Exited if self.stopping.has_begun() => Command::End(id, Cause::AgentStopped),
            cause => Command::End(id, cause),
        };
        let ends = members.into_iter().map(end);
        let due = ends.filter(|it| !self.locals.must_wait(*it));
        self.orders.extend(due.map(Order::Command));
        self.send_orders();
    }

    fn end_all(&mut self, cause: Cause) {
        self.end(self.locals.ids().map(|id| (id, cause)).collect());
    }

    fn handle_signal(&mut self, signals: &SignalFd) {
        while let Ok(Some(signal)) = signals.read_signal() {
            if signal.ssi_signo == Signal::SIGHUP as u32 {
                log!("ignoring SIGHUP: `safetimer reload` reads the configuration again");
                continue;
            }
            if self.stopping.has_begun() {
                self.stopping.is_urgent = true;
                self.end_all(Cause::AgentStopped);
            } else {
                self.begin_to_stop();
            }
        }
    }

    fn begin_to_stop(&mut self) {
        let (now, locals) = (clock::now(), self.locals.all());
        let spans = locals
            .iter()
            .map(|(id, it)| (*id, it.member.terms.stop_ms.map(Duration::from_millis)));
        let wait = self.stopping.begin(now, spans);
        self.node.begin_to_stop(now);
        for &id in locals.keys() {
            self.node.withdraw(now, id);
            let reason = "the agent is stopping".into();
            self.locals.tell(id, Reply::Stop { reason });
        }
        if !wait.is_zero() {
            let shown = humantime::format_duration(wait);
            log!(
                "stopping this host's members, for up to {shown}; a second signal ends them at once"
            );
        }
        let micros = (wait + CLEARING_AWAY).as_micros();
        notify(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={micros}"));
    }

    fn handle_ingress(&mut self, event: IngressEvent) {
        let (now, cluster) = (clock::now(), &self.shared.cluster);
        self.pace.note_packet(now);
        match event {
            IngressEvent::Barrier(barrier) => self.node.handle_barrier(now, barrier),
            IngressEvent::Packet {
                arrival,
                broadcast,
                bytes,
            } => {
                let sender = cluster.name(arrival.host);
                if let Err(why) = self.node.handle_packet(now, &self.locals, arrival, &bytes) {
                    (self.warnings).raise(format!("rejected a packet from {sender}: {why}"));
                } else if arrival.stale && !broadcast {
                    self.warnings.raise(format!(
                        "ignored a replayed, duplicated or reordered heartbeat from {sender}"
                    ));
                }
            }
            IngressEvent::Rejected {
                source,
                host,
                why,
                timeout,
                bars_roles,
            } => {
                let sender = host.map_or("not in [hosts]".into(), |host| {
                    self.node.handle_rejected(now, host, why, timeout);
                    cluster.name(host).to_string()
                });
                (self.warnings).raise(format!("rejected a packet from {source} ({sender}): {why}"));
                if bars_roles && cluster.is_watcher(cluster.me) {
                    self.warnings.raise(format!(
                        "this host takes no role, because {source} runs members under another \
                         configuration and may hold any; give both hosts the same safetimer.toml"
                    ));
                }
            }
        }
    }

    /// Carries out the node's outputs.
    fn flush(&mut self) {
        while let Some(output) = self.node.poll() {
            match output {
                Output::Command(command) => self.orders.push_back(Order::Command(command)),
                Output::Send { to, packet } => self.shared.send(to, &packet),
                Output::Barrier { way, port, packet } => self.send_barrier(way, port, &packet),
                Output::ReadCounters => drop(self.shared.nic.post(Errand::ReadCounters)),
                Output::Event(event) => self.publish(event),
                Output::Granted { id, role, epoch } => {
                    let role = role.to_string();
                    self.locals.tell(id, Reply::Granted { role, epoch });
                }
                Output::Yield { id, to, reason } => {
                    let reason = self.reason_to_yield(to, reason);
                    self.locals.tell(id, Reply::Yield { reason });
                }
                Output::AddressTaken { id, address } => self.report_taken(id, address),
                Output::Store(ledger) => self.shared.to_ledger.replace(ledger),
                Output::Surveyed(hearing) => {
                    let status = Box::new(self.status(Some(&hearing)));
                    for reply in self.surveyors.drain(..) {
                        drop(reply.send(status.clone()));
                    }
                }
                Output::Answer { question, answer } => {
                    let about = match answer {
                        Answer::About(member) => Some(self.member(member)),
                        Answer::Unknown => None,
                    };
                    if let Some(reply) = self.questions.remove(&question) {
                        drop(reply.send(about));
                    }
                }
            }
        }
        self.send_orders();
    }

    fn report_taken(&mut self, id: Incarnation, address: usize) {
        let Some(member) = self.locals.all().get(&id).map(|local| &local.member) else {
            return;
        };
        let message = format!(
            "another host holds the address {} under a different role, so {} waits until that \
             holder ends, and no switchover can move it; give both the same --role",
            member.terms.addresses[address], member.name
        );
        self.warnings.raise(message.clone());
        let message = format!("warning: {message}");
        self.locals.tell(id, Reply::Note { message });
    }

    fn send_orders(&mut self) {
        let room = self.heartbeat.orders.slots().min(self.orders.len());
        for order in self.orders.drain(..room) {
            assert!(self.heartbeat.orders.push(order).is_ok());
        }
        if room > 0 {
            self.heartbeat.bell.ring();
        }
    }

    fn send_barrier(&self, way: usize, port: u16, packet: &[u8]) {
        let Some(way) = self.ways.get(way) else {
            return;
        };
        let own = self.shared.addresses[self.shared.cluster.me.0];
        let envelope = Envelope {
            link: way.link,
            from: way.from,
            to: way.to,
            source: SocketAddr::new(way.source, port),
            destination: SocketAddr::new(own, self.shared.port),
        };
        let _ = self.frames.send(&envelope, packet);
    }

    fn publish(&mut self, event: Event) {
        let line = self.event_line(event);
        self.feeds.retain(|feed| {
            let Some(feed) = feed.upgrade() else {
                return false;
            };
            let keeps_up = feed.post(Some(Arc::clone(&line))) < MAX_UNREAD;
            if !keeps_up {
                feed.post(None);
            }
            keeps_up
        });
        self.record(event);
        if let Event::Member(member) = event {
            self.unstored = true;
            if let (true, Some(hooks)) = (member.verdict.is_dead(), self.shared.programs.hooks()) {
                hooks.forget(member.id);
            }
        }
    }

    /// Work that no verdict waits for.
    fn tend(&mut self) {
        let now = clock::now();
        if self.unstored && now >= self.stored + STORE_GAP {
            (self.unstored, self.stored) = (false, now);
            self.shared.to_store.replace(self.node.members());
        }
        self.tend_epochs(now);
        self.tend_barriers(now);
    }

    fn tend_epochs(&mut self, now: Instant) {
        if self.node.is_blank() {
            self.node.set_wall_clock(now, crate::quorum::unix_millis());
        }
        let role = self.node.awaiting_epochs().next();
        if role.is_none() && !self.node.is_blank() {
            self.epochs_awaited = None;
            return;
        }
        let patience = self.shared.cluster.timing.timeout * 4 + Duration::from_secs(2);
        if now < *self.epochs_awaited.get_or_insert(now) + patience {
            return;
        }
        self.epochs_awaited = Some(now);
        self.warnings.raise(match role {
            Some(role) => format!(
                "this host has won the role {role}, but cannot take it until a majority of \
                 watchers has stored its epoch, and lets other standbys try meanwhile; check their agents and state directories"
            ),
            None => "this watcher has no epochs yet, and cannot vote on new ones until the other \
                     watchers' agents answer and its state directory can be written"
                .into(),
        });
    }

    fn tend_barriers(&mut self, now: Instant) {
        let failing = matches!(self.node.barriers(), BarrierState::Failing(_));
        if failing && now >= self.complained + TROUBLED_REFRESH {
            self.complained = now;
            self.shared.nic.post(Errand::Refresh);
        }
        // At the start, the gateway's address is still being resolved.
        let settled = now >= self.started + self.shared.cluster.timing.overdue();
        if settled && std::mem::replace(&mut self.barriers_failing, failing) != failing {
            let detail = self.barriers().detail;
            if failing {
                log!("warning: no silence can be proven: {detail}");
            } else {
                log!("barriers come back by way of {detail}");
            }
        }
    }
}
