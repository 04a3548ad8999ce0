//! Waits for packets, requests, reports, exits and signals, and acts on each.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use safetimer_client::{self as client, Reply};
use safetimer_kernel::clock;
use safetimer_kernel::hooks::{Hooks, Ingress, IngressEvent};
use safetimer_kernel::lineage::Lineage;
use safetimer_protocol::wire::Kind;
use safetimer_protocol::{
    self as protocol, Cause, Command, Event, Hearing, Incarnation, Instant, Ledger, Member, Node,
    NodeSnapshot, Output, Report, Rest, SenderSnapshot, Stance, SwitchoverReason,
};

use super::audience::Audience;
use super::barriers::Barriers;
use super::candidacy::candidacy;
use super::changes;
use super::locals::{Deadlines, Locals};
use super::pace::Pace;
use super::reporter::{Reporter, Scene};
use super::service_threads::ServiceThreads;
use super::standing::Standing;
use super::stopping::Stopping;
use super::views::{self, View};
use crate::board::Observation;
use crate::fence::Fences;
use crate::heartbeat::{self, Order};
use crate::inbox::{Feed, Inbox, Message, Progress};
use crate::mailbox::{Latest, Waker};
use crate::member::LocalMember;
use crate::network::{Network, Programs};
use crate::notify::notify;
use crate::quorum::unix_millis;
use crate::{nic, own_gates};

/// Packets handled before timers and clients get their turn.
const MAX_BURST: usize = 1024;
/// Ample for what a stopping agent does once its members have ended.
const CLEARING_AWAY: Duration = Duration::from_secs(15);
const STORE_GAP: Duration = Duration::from_millis(200);
/// Leases are extended during a pause, but no verdict is given and no request read.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Ample for a new agent to read the snapshot.
const EASY_PAUSE: Duration = Duration::from_millis(50);

/// How the engine gives work to the slower threads. None of these makes it wait, or loses anything.
#[derive(Clone)]
pub struct Outlets {
    pub fences: Arc<Fences>,
    pub services: ServiceThreads,
    pub nic: Arc<nic::Requests>,
    pub ledger: Arc<Latest<Ledger>>,
    /// The known members, to be stored.
    pub members: Arc<Latest<Vec<Member>>>,
    pub leases: Arc<Latest<own_gates::Leases>>,
    /// Woken when a member's gate has been shut.
    pub gates_shut: Arc<Waker>,
}

#[derive(PartialEq)]
pub enum Exit {
    /// By [`Message::Pause`].
    Paused,
    /// A signal has come, and every gate is shut.
    Stopped,
}

pub struct Engine {
    network: Arc<Network>,
    inbox: Inbox,
    outlets: Outlets,
    pub node: Node,
    locals: Locals,
    ingress: Ingress,
    pace: Pace,
    heartbeat: heartbeat::Handle,
    barriers: Barriers,
    audience: Audience,
    standing: Standing,
    reporter: Reporter,
    stored: Instant,
    unstored: bool,
    stopping: Stopping,
    paused: bool,
}

impl Engine {
    pub fn new(
        network: Arc<Network>,
        lineage: Option<&Lineage>,
        mut node: Node,
        heartbeat: heartbeat::Handle,
        inbox: Inbox,
        outlets: Outlets,
    ) -> Result<Self> {
        node.set_pauses(clock::now(), outlets.services.board.pauses());
        Ok(Self {
            locals: Locals::new(Arc::clone(&network), lineage)?,
            ingress: match &network.programs {
                Programs::Sent(hooks) => hooks.ingress()?,
                Programs::Quorum(voter) => voter.ingress()?,
            },
            pace: Pace::default(),
            barriers: Barriers::new(network.setup.cluster.timing.overdue())?,
            network,
            inbox,
            outlets,
            node,
            heartbeat,
            audience: Audience::default(),
            standing: Standing::default(),
            reporter: Reporter::new(),
            stored: Instant::ZERO,
            unstored: true,
            stopping: Stopping::default(),
            paused: false,
        })
    }

    pub fn lacks_realtime(&mut self, why: String) {
        self.reporter.realtime = false;
        self.reporter.warnings.raise(why);
    }

    pub fn run(&mut self, signals: &SignalFd) -> Exit {
        while !self.may_exit() {
            self.turn(signals);
            if std::mem::take(&mut self.paused) {
                return Exit::Paused;
            }
        }
        Exit::Stopped
    }

    /// Lets go of those who wait for an answer, and returns the members that it knew.
    pub fn finish(self) -> Vec<Member> {
        self.node.members()
    }

    fn turn(&mut self, signals: &SignalFd) {
        // A source that must not wake the engine now gives its place to the signals.
        let (packets, deadline) = match self.pace.pause(clock::now()) {
            Some(until) => (signals.as_fd(), self.deadline().min(until)),
            None => (self.ingress.as_fd(), self.deadline()),
        };
        let requests = match self.heartbeat.is_full() {
            true => signals.as_fd(),
            false => self.inbox.mailbox().waker.as_fd(),
        };
        let (reports, exits) = (self.heartbeat.reported.as_fd(), self.locals.exits());
        let sources = [packets, requests, reports, exits, signals.as_fd()];
        let [_, requested, reported, exited, signalled] = clock::wait(sources, deadline);
        if exited {
            self.end(self.locals.exited());
        }
        if signalled {
            self.handle_signal(signals);
        }
        for _ in 0..MAX_BURST {
            let Some(event) = self.ingress.pop() else {
                break;
            };
            self.handle_ingress(event);
        }
        if requested {
            for message in self.inbox.mailbox().collect() {
                // A new watch starts from the present, so earlier events must go out first.
                self.flush();
                self.handle_message(message);
                // A long queue of clients must not keep a member that has exited alive.
                self.end(self.locals.exited());
            }
        }
        if reported {
            self.heartbeat.reported.clear();
        }
        while let Ok(report) = self.heartbeat.reports.pop() {
            self.node.handle_report(clock::now(), report);
            self.locals.handle_report(report);
            if matches!(report, Report::Ended(..)) {
                self.outlets.gates_shut.wake();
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

    fn may_exit(&mut self) -> bool {
        if !self.stopping.has_begun() || !self.locals.all().is_empty() {
            return false;
        }
        let wait = self.node.needed_until().since(clock::now());
        if self.stopping.needs_more_time(self.node.needed_until()) {
            let micros = (wait + CLEARING_AWAY).as_micros();
            notify(&format!("EXTEND_TIMEOUT_USEC={micros}"));
        }
        wait.is_zero() || self.stopping.is_urgent
    }

    fn deadline(&self) -> Instant {
        let mut deadline = self.node.poll_timeout().min(self.locals.next_examination());
        deadline = deadline.min(self.stopping.next_deadline());
        if self.stopping.has_begun() && self.locals.all().is_empty() {
            deadline = deadline.min(self.node.needed_until());
        }
        if self.unstored {
            deadline = deadline.min(self.stored + STORE_GAP);
        }
        if self.heartbeat.has_backlog() {
            deadline = deadline.min(clock::now() + Duration::from_millis(1));
        }
        deadline
    }

    fn end(&mut self, members: Vec<(Incarnation, Cause)>) {
        for (id, cause) in members {
            // The exit that a switchover asks for is seen here before the supervisor can name its cause.
            let yielding = self.node.stand_of(id).is_some_and(|it| it.successor != 0);
            let cause = match cause {
                Cause::Exited if yielding => Cause::HandedOver,
                Cause::Exited if self.stopping.has_begun() => Cause::AgentStopped,
                cause => cause,
            };
            if !self.locals.must_wait(id, cause) {
                self.heartbeat.queue_end(id, cause);
            }
        }
        self.heartbeat.flush();
    }

    fn end_all(&mut self, cause: Cause) {
        self.end(self.locals.all().keys().map(|id| (*id, cause)).collect());
    }

    fn command(&mut self, command: Command) {
        self.locals.note(command);
        self.heartbeat.queue(Order::Command(command));
    }

    fn handle_signal(&mut self, signals: &SignalFd) {
        while let Ok(Some(signal)) = signals.read_signal() {
            if signal.ssi_signo == Signal::SIGHUP as u32 {
                log::info!("ignoring SIGHUP: `safetimer reload` reads the configuration again");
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
            .map(|(id, it)| (*id, it.member.join.terms.stop_ms.map(Duration::from_millis)));
        let wait = self.stopping.begin(now, spans);
        self.node.begin_to_stop(now);
        let cluster = self.node.cluster();
        let (all, quorum) = (self.network.acknowledgers(cluster), cluster.quorum());
        let is_needed = quorum.is_met(all) && !quorum.is_met(all.those(|it| it != cluster.me));
        if cluster.is_quorum() && is_needed && self.node.needed_until() > now {
            log::warn!(
                "the other hosts' members are muted once this agent has stopped, since too few watchers \
                 are left; start it again to let them resume, and ask `safetimer ok-to-stop` next time"
            );
        }
        for &id in locals.keys() {
            self.node.withdraw(now, id, Rest::Stopping);
            let reason = "the agent is stopping".into();
            self.locals.tell(id, Reply::Stop { reason });
        }
        if !wait.is_zero() {
            let shown = humantime::format_duration(wait);
            log::info!(
                "stopping this host's members, for up to {shown}; a second signal ends them at once"
            );
        }
        let micros = (wait + CLEARING_AWAY).as_micros();
        notify(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={micros}"));
    }

    fn handle_ingress(&mut self, event: IngressEvent) {
        let (now, cluster) = (clock::now(), &self.network.setup.cluster);
        self.pace.note_packet(now);
        match event {
            IngressEvent::Barrier(barrier) => self.node.handle_barrier(now, barrier),
            IngressEvent::Packet { arrival, bytes, .. } if Kind::is_aside(&bytes) => {
                self.outlets.services.deliver(cluster, arrival.host, &bytes);
            }
            IngressEvent::Packet {
                arrival,
                broadcast,
                bytes,
            } => {
                let (sender, hooks) = (cluster.name(arrival.host), self.network.programs.hooks());
                let may_repeat = broadcast || hooks.is_some_and(Hooks::expects_duplicates);
                if let Err(why) = self.node.handle_packet(now, &self.locals, arrival, &bytes) {
                    (self.reporter.warnings)
                        .raise(format!("rejected a packet from {sender}: {why}"));
                } else if arrival.stale && !may_repeat {
                    self.reporter.warnings.raise(format!(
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
                (self.reporter.warnings)
                    .raise(format!("rejected a packet from {source} ({sender}): {why}"));
                if bars_roles && cluster.is_watcher(cluster.me) {
                    self.reporter.warnings.raise(format!(
                        "this host takes no role, because {source} runs members under another \
                         configuration and may hold any; give both hosts the same safetimer.toml"
                    ));
                }
            }
        }
    }

    fn handle_message(&mut self, message: Message) {
        let now = clock::now();
        match message {
            Message::Status(answer) if self.network.setup.cluster.is_quorum() => {
                self.audience.add_surveyor(answer);
                self.node.survey(now);
            }
            Message::Status(answer) => drop(answer.send(self.status(None))),
            Message::Members(answer) => drop(answer.send(self.view().members())),
            Message::Condition(answer) => {
                let is_stopping = self.stopping.has_begun();
                let (reporter, scene) = self.reporting();
                drop(answer.send(reporter.condition(scene, is_stopping)));
            }
            Message::Pauses(pauses) => {
                self.node.set_pauses(now, pauses);
                self.locals.follow_pauses(&self.node, false);
            }
            Message::Watch(feed, done) => {
                let members = self.node.members().into_iter().map(Event::Member);
                let present = members.chain(self.node.roles().into_iter().map(Event::Role));
                if let Some(feed) = feed.upgrade() {
                    for event in present {
                        let line = views::event_line(self.view().change(event));
                        feed.0.post_anyway(Some(line));
                    }
                    self.add_feed(&feed);
                }
                let _gave_up = done.send(());
            }
            Message::Ask(name, id, answer) => {
                let question = self.audience.add_question(answer);
                self.node.ask(now, question, name, id);
            }
            Message::Remember(member) => self.node.remember(now, member),
            Message::Join(_, answer) | Message::Stand(.., answer) if self.stopping.has_begun() => {
                drop(answer.send(Err(views::stopping())))
            }
            Message::Ready(_) if self.stopping.has_begun() => {}
            Message::Join(member, answer) => drop(answer.send(self.admit(now, member))),
            Message::Ready(id) => self.node.set_ready(now, id),
            Message::Promoted(id) => self.node.set_promoted(now, id),
            Message::Serving(id, serving) => {
                self.node.set_serving(now, id, serving);
                if serving {
                    self.outlets
                        .services
                        .board
                        .observe(Observation::Serving(id));
                }
            }
            Message::CutOff(role, better) => self.node.set_cut_off(now, role, better.as_deref()),
            Message::Limit(id, until, done) => {
                self.locals.await_limit(id, done);
                self.command(Command::Limit(id, until));
            }
            Message::Prove(id, after, done) => {
                self.locals.await_proof(id, done);
                self.command(Command::Prove(id, after));
            }
            Message::Stand(id, candidacy, answer) => {
                let stands = self.node.stand(now, id, *candidacy);
                drop(answer.send(stands.map_err(|why| self.view().refusal(candidacy.role, why))));
            }
            Message::Withdraw(id, why) => self.node.withdraw(now, id, why),
            Message::PlanSwitchover(role, to, answer) => {
                let _gave_up = answer.send(self.node.plan_switchover(role, to));
            }
            Message::Switchover(role, plan, answer) => {
                let present = self.node.plan_switchover(role, None);
                let begun = present.is_ok_and(|present| present.begun);
                if !begun {
                    self.node.switch_over(plan);
                }
                let view = self.node.roles().into_iter().find(|view| view.role == role);
                let stand = view.and_then(|it| self.node.stand_of(it.holder?.1));
                let promoted =
                    stand.is_some_and(|it| it.stance == Stance::Holding && !it.promoting);
                let _gave_up = answer.send(Progress {
                    role: view,
                    begun,
                    promoted,
                });
            }
            Message::Maintenance(on, done) => {
                self.node.set_maintenance(now, on);
                let _gave_up = done.send(());
            }
            Message::ForceQuorum(answer) => {
                self.node.set_wall_clock(now, unix_millis());
                let _gave_up = answer.send(self.node.force_quorum(now, &self.locals));
            }
            Message::IsForced(before, answer) => {
                let is_new = self.node.position().force.stamp != before;
                let _gave_up = answer.send(is_new && now <= self.network.contact().until);
            }
            Message::Stored => self.node.handle_stored(),
            Message::Warn(warning) => self.reporter.warnings.raise(warning),
            Message::EndAll(cause) => self.end_all(cause),
            Message::Command(Command::End(id, cause)) if self.locals.must_wait(id, cause) => {}
            Message::Command(command) => self.command(command),
            Message::Leeway(choosy, answer) => {
                let _gave_up = answer.send(self.leeway(choosy));
            }
            Message::Pause(done) => self.paused = done.send(()).is_ok(),
            Message::Counters(loss) => self.node.handle_counters(now, &self.locals, loss),
            Message::Watching => self.node.handle_watching(now),
            Message::Ways(ways) => {
                self.node.set_ways(now, ways.len());
                self.barriers.ways = ways;
            }
        }
    }

    fn admit(&mut self, now: Instant, member: Arc<LocalMember>) -> Result<(), client::Refusal> {
        let cluster = self.node.cluster();
        let acknowledgers = self.network.acknowledgers(cluster);
        if let Some(refusal) = changes::bars_members(cluster, &self.node.position()) {
            return Err(refusal);
        }
        if cluster.is_quorum() && !cluster.quorum().is_met(acknowledgers) {
            return Err(self.view().lack_of_majority(acknowledgers.count()));
        }
        let name = member.join.name;
        let candidacy = candidacy(&member.join, cluster).map_err(|error| client::Refusal {
            message: format!("{error:#}"),
            ..Default::default()
        })?;
        let patience = member.join.patience(cluster);
        let birth = self.node.join(now, name, candidacy, patience);
        let birth = birth.map_err(|refusal| self.view().refusal(name, refusal))?;
        (self.heartbeat).queue(Order::Admit(birth, Arc::clone(&member.lease)));
        self.locals.admit(birth.id, member, Deadlines::NONE);
        self.locals.follow_pauses(&self.node, false);
        Ok(())
    }

    /// Carries out the node's outputs.
    fn flush(&mut self) {
        let mut outputs = Vec::from_iter(std::iter::from_fn(|| self.node.poll()));
        // A failover waits for these, and not for the news of it.
        for output in outputs.extract_if(.., |it| {
            matches!(it, Output::Command(Command::ClaimSlots(..)))
        }) {
            if let Output::Command(claim) = output {
                self.heartbeat.queue(Order::Command(claim));
                self.heartbeat.flush();
            }
        }
        for output in outputs {
            match output {
                Output::Command(command) => self.heartbeat.queue(Order::Command(command)),
                Output::Send { to, packet } => self.network.send(to, &packet),
                Output::Barrier { way, port, packet } => {
                    (self.barriers).send(way, port, self.network.setup.own_socket(), &packet)
                }
                Output::ReadCounters => self.outlets.nic.read_counters(),
                Output::WatchArrivals(on) => self.outlets.nic.watch_arrivals(on),
                Output::Contested(id) => {
                    if let Some(member) = self.locals.get(id) {
                        self.outlets.fences.announce_again(&member.lease);
                    }
                }
                Output::Reinstated(Member { name, id, .. }) => self.reporter.warnings.raise(format!(
                    "{name} ({id}) was reported dead during a partition, but has run on, and \
                     keeps its role; if another host held it meanwhile, check the data of both"
                )),
                Output::Ousted(role) => self.reporter.warnings.raise(format!(
                    "its holder of `{role}` was still serving when another host stopped it, after a \
                     partition or a pause; if that host held the role meanwhile, check the data of both"
                )),
                Output::Unstoppable(Member { name, id, .. }) => self.reporter.warnings.raise(format!(
                    "{name} ({id}) was reported dead, but still holds its role, and packets to its \
                     host are lost; the role may have two holders now, so mend the network or stop one"
                )),
                Output::Event(event) => self.publish(event),
                Output::Granted { id, role, epoch } => {
                    let role = role.to_string();
                    self.grant(id, Reply::Granted { role, epoch });
                }
                Output::Switchover { id, to, reason } => {
                    if let Some(member) = self
                        .locals
                        .get(id)
                        .filter(|_| reason == SwitchoverReason::CutOff)
                    {
                        self.outlets
                            .services
                            .reach
                            .note_giving_way(member.lease.gate.token());
                    }
                    let reason = self.view().switchover_reason(to, reason);
                    self.locals.tell(id, Reply::Yield { reason });
                }
                Output::AddressTaken { id, address } => self.report_taken(id, address),
                Output::Admit(admission) => {
                    (self.network.programs.voter().iter()).for_each(|it| it.admit(admission));
                }
                Output::Store(ledger) => self.outlets.ledger.set(ledger),
                Output::Surveyed(hearing) => {
                    let status = self.status(Some(&hearing));
                    self.audience.answer_surveyors(&status);
                }
                Output::Answer { question, answer } => {
                    let about = match answer {
                        protocol::Answer::About(member) => Some(self.view().member(member)),
                        protocol::Answer::Unknown => None,
                    };
                    self.audience.answer(question, about);
                }
            }
        }
        self.heartbeat.flush();
    }

    /// The addresses are asked for from here, so that a failover waits for no connection's thread.
    fn grant(&self, id: Incarnation, granted: Reply) {
        if let Some(member) = self.locals.get(id) {
            let engage = || self.outlets.fences.engage(&member.lease);
            // One that joined with no role has had its fence since its birth.
            let engaged = (member.join.role.is_some() && member.join.needs_fence()).then(engage);
            member.events.post_anyway((granted, engaged));
        }
    }

    fn report_taken(&mut self, id: Incarnation, address: usize) {
        let Some(member) = self.locals.get(id) else {
            return;
        };
        let message = format!(
            "another host holds the address {} under a different role, so {} waits until that \
             holder ends, and no switchover can move it; give both the same --role",
            member.join.terms.addresses[address], member.join.name
        );
        self.reporter.warnings.raise(message.clone());
        member.note(format!("warning: {message}"));
    }

    /// For a watch that has had every event so far.
    pub fn add_feed(&mut self, feed: &Arc<Feed>) {
        self.audience.add_feed(feed);
    }

    fn publish(&mut self, event: Event) {
        let change = self.view().change(event);
        self.audience.publish(&views::event_line(change.clone()));
        self.reporter.totals.count(&change);
        self.outlets
            .services
            .board
            .observe(Observation::Event(event));
        crate::log::change(&change);
        if let Event::Role(view) = event {
            self.outlets.services.look_again();
            let own = view.holder.and_then(|(_, id)| self.locals.get(id));
            if let Some(member) =
                own.filter(|it| it.join.role.is_none() || !it.join.terms.reports_serving)
            {
                self.outlets
                    .services
                    .board
                    .observe(Observation::Serving(member.id()));
            }
        }
        if let Event::Member(member) = event {
            self.unstored = true;
            if let (true, Some(hooks)) = (member.verdict.is_dead(), self.network.programs.hooks()) {
                hooks.forget(member.id);
            }
        }
    }

    /// Work that no verdict waits for.
    fn tend(&mut self) {
        let now = clock::now();
        if let Some(leases) = self.locals.changed_leases() {
            self.outlets.leases.set(leases);
            self.outlets.services.look_again();
        }
        self.outlets.services.follow(&View {
            setup: &self.network.setup,
            node: &self.node,
            locals: &self.locals,
        });
        if self.unstored && now >= self.stored + STORE_GAP {
            (self.unstored, self.stored) = (false, now);
            self.outlets.members.set(self.node.members());
        }
        self.standing.pass_on(&self.node, &self.network);
        if self.node.is_blank() || !self.node.cluster().is_quorum() {
            self.node.set_wall_clock(now, unix_millis());
        }
        if let Some(warning) = self.standing.overdue_epochs(now, &self.node) {
            self.reporter.warnings.raise(warning);
        }
        (self.barriers).tend(now, self.node.barriers(), &self.outlets.nic);
    }

    fn view(&self) -> View<'_> {
        View {
            setup: &self.network.setup,
            node: &self.node,
            locals: &self.locals,
        }
    }

    fn reporting(&mut self) -> (&mut Reporter, Scene<'_>) {
        let (network, node, locals) = (&*self.network, &self.node, &self.locals);
        let (setup, cluster) = (&*network.setup, node.cluster());
        let proves = !cluster.is_quorum() && cluster.is_watcher(cluster.me);
        let barriers = proves.then(|| self.barriers.describe(node.barriers()));
        let view = View {
            setup,
            node,
            locals,
        };
        (
            &mut self.reporter,
            Scene {
                view,
                network,
                barriers,
            },
        )
    }

    fn status(&mut self, hearing: Option<&Hearing>) -> Box<client::Status> {
        let fences = self.outlets.fences.status();
        let (reporter, scene) = self.reporting();
        reporter.status(scene, fences, hearing)
    }
}

/// What an upgrade asks of an engine that is not running.
impl Engine {
    /// Half the time to the nearest deadline that only an unread request could move.
    pub fn leeway(&self, choosy: bool) -> Duration {
        let locals = self.locals.all().values();
        let heeded = locals.filter(|it| choosy || it.member.join.uid == 0);
        let deadlines = heeded.map(|it| {
            it.deadlines.beat.0.min(it.deadlines.limit) + it.member.lease.gate.own_clock().muted
        });
        let nearest = deadlines.min().unwrap_or(Instant::NEVER);
        LONGEST_PAUSE.min(nearest.since(clock::now()) / 2)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.has_begun()
    }

    /// Fails with what is in the way, which may soon pass.
    pub fn snapshot(&self, choosy: bool) -> Result<NodeSnapshot, &'static str> {
        if self.heartbeat.has_backlog() || (choosy && self.leeway(choosy) < EASY_PAUSE) {
            return Err("a member's deadline is near");
        }
        self.node.snapshot()
    }

    pub fn member(&self, id: Incarnation) -> Option<(&LocalMember, Deadlines)> {
        (self.locals.all().get(&id)).map(|it| (&*it.member, it.deadlines))
    }

    /// Stops the heartbeat thread until [`resume`](Self::resume), also if it fails, and checks that
    /// the snapshot is still true.
    pub fn park(&mut self, until: Instant) -> Result<()> {
        ensure!(self.heartbeat.park(until), "the time for the pause ran out");
        // This also shows that the new agent has opened the right processes. It cannot know of one
        // that left its cgroup before it looked.
        let mut members = self.locals.all().values().map(|it| &it.member);
        let exited = members.any(|it| it.process.has_exited() || it.has_escaped());
        ensure!(
            !exited && self.heartbeat.reports.is_empty(),
            "a member ended meanwhile; try again"
        );
        Ok(())
    }

    pub fn resume(&mut self) {
        self.heartbeat.resume();
    }

    /// Starts to extend the leases of these members. The caller has the commit token.
    pub fn restore(
        &mut self,
        node: NodeSnapshot,
        members: Vec<(SenderSnapshot, Arc<LocalMember>)>,
    ) {
        // A change may have taken a step since the offer, and no heartbeat must have the older label.
        let cluster = self.node.cluster();
        let rules = cluster.rules_at(&node.ledger.position);
        if rules != cluster.rules() {
            self.heartbeat.queue(Order::Command(Command::Rules(rules)));
        }
        for (saved, member) in &members {
            (self.heartbeat).queue(Order::Restore(*saved, Arc::clone(&member.lease)));
        }
        self.heartbeat.resume();
        for (saved, member) in members {
            let (beat, limit) = (saved.deadline, saved.limit);
            (self.locals).admit(saved.birth.id, member, Deadlines { beat, limit });
        }
        self.node.restore(clock::now(), node, unix_millis());
        self.standing.pass_on(&self.node, &self.network);
        self.locals.follow_pauses(&self.node, true);
        for view in self.node.roles() {
            self.outlets
                .services
                .board
                .observe(Observation::Holder(view));
        }
    }
}
