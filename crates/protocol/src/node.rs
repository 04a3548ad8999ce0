//! All that a host decides besides its leases: verdicts, answers and roles. It passes each input to
//! its view of the cluster, or to the rule in force.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::quorum::QuorumRule;
use crate::sent::SentRule;
use crate::view::{Change, Local, View};
use crate::wire::{Packet, Record};
use crate::{
    Admission, Arrival, BarrierReturn, BarrierState, Birth, Candidacy, Cluster, Command, Death,
    Doubt, Event, ForceRefusal, HostIndex, Incarnation, Instant, Kernel, Ledger, LossCause,
    MAX_MEMBERS, Member, MemberSnapshot, Name, NodeSnapshot, Output, Pauses, Position, Progress,
    Refusal, Rejection, Report, Rest, RoleView, Stand, Switchover, SwitchoverRefusal, Verdict,
};

/// A new agent under `sent` reads the packets from while it was starting, and must not take those
/// of an incarnation that has died since for a sign of life.
const TOMBSTONES: usize = 256;

#[derive(Clone)]
enum Rule {
    Quorum(Box<QuorumRule>),
    Sent(Box<SentRule>),
}

#[derive(Clone)]
pub struct Node {
    view: View,
    rule: Rule,
    births: u64,
}

impl Node {
    /// `now` is read after the hooks are attached and any earlier agent of this host is gone.
    /// `session` is random.
    pub fn new(cluster: Cluster, now: Instant, session: u64) -> Self {
        let rule = match cluster.timing.rule {
            crate::Rule::Quorum => Rule::Quorum(QuorumRule::new(&cluster, now, session).into()),
            crate::Rule::Sent => Rule::Sent(SentRule::new(&cluster, now, session).into()),
        };
        let view = View::new(cluster, now, session);
        Self {
            view,
            rule,
            births: 0,
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Any other input can move it earlier.
    pub fn poll_timeout(&self) -> Instant {
        self.view.out.wake
    }

    pub fn handle_timeout(&mut self, now: Instant, kernel: &impl Kernel) {
        let view = &mut self.view;
        if now < view.out.wake {
            return;
        }
        view.out.wake = (view.succession).advance(&view.cluster, now, &view.directory);
        match &mut self.rule {
            Rule::Quorum(rule) => rule.advance(view, now, kernel),
            Rule::Sent(rule) => rule.advance(view, now, kernel),
        }
        self.follow_changes();
    }

    /// Checks the packet again, so that the kernel's code is not the only guard.
    pub fn handle_packet(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        bytes: &[u8],
    ) -> Result<(), Rejection> {
        let view = &mut self.view;
        let packet = Packet::open(bytes, &view.cluster)?;
        let (header, ours) = (packet.header, view.out.header);
        let looped = arrival.host == view.cluster.me && matches!(self.rule, Rule::Sent(_));
        if header.sender != view.cluster.name(arrival.host).fingerprint() || looped {
            return Err(Rejection::Stranger);
        }
        match &mut self.rule {
            Rule::Quorum(rule) => rule.handle_packet(view, now, kernel, arrival, &packet)?,
            Rule::Sent(_)
                if (header.generation, header.digest) != (ours.generation, ours.digest) =>
            {
                return Err(Rejection::Mismatch);
            }
            Rule::Sent(rule) => rule.handle_packet(view, now, kernel, arrival, &packet),
        }
        self.follow_changes();
        Ok(())
    }

    pub fn handle_report(&mut self, now: Instant, report: Report) {
        let view = &mut self.view;
        let host = Some(view.cluster.me);
        match (report, &mut self.rule) {
            (Report::Opened(id), _) => {
                let Some(&Local { birth, candidacy }) = view.locals.get(&id) else {
                    return;
                };
                let (name, verdict, heard) = (birth.name, Verdict::Alive, now);
                view.record(
                    now,
                    Member {
                        id,
                        name,
                        host,
                        verdict,
                        heard,
                    },
                );
                if let Some(candidacy) = candidacy {
                    view.succession.enter(now, id, candidacy);
                }
            }
            (Report::Muted(id, cause), _) => {
                view.set_own_verdict(now, id, Verdict::Suspect(Doubt::Muted(cause)));
            }
            (Report::Resumed(id), _) => view.set_own_verdict(now, id, Verdict::Alive),
            (Report::Ended(death), _) => {
                if let Some(local) = view.locals.remove(&death.id()) {
                    view.declare_dead(now, death, local.birth.name, host);
                }
            }
            (Report::Won(id), Rule::Quorum(rule)) => rule.elections.handle_win(view, now, id),
            (Report::Lost(id, by), Rule::Quorum(rule)) => rule.handle_loss(view, now, id, by),
            _ => return,
        }
        view.out.wake = now;
        self.follow_changes();
    }

    pub fn poll(&mut self) -> Option<Output> {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.claims.flush(&mut self.view);
        }
        while let Some(output) = self.view.succession.poll() {
            match (&output, &self.rule) {
                // Under `sent`, claims show the holder.
                (Output::Event(Event::Role(_)), Rule::Sent(_)) => continue,
                (Output::Command(Command::Stand(id, _)), _) => {
                    self.view.changes.push_back(Change::Updated(*id));
                }
                _ => {}
            }
            self.view.out.push(output);
        }
        self.follow_changes();
        let view = &mut self.view;
        match &mut self.rule {
            Rule::Quorum(rule) => {
                rule.gossip.flush(view);
                view.out.outputs.pop_front()
            }
            Rule::Sent(rule) => (view.out.outputs.pop_front()).or_else(|| rule.poll_barrier(view)),
        }
    }

    fn follow_changes(&mut self) {
        match &mut self.rule {
            Rule::Quorum(rule) => rule.follow_changes(&mut self.view),
            Rule::Sent(rule) => rule.follow_changes(&mut self.view),
        }
    }
}

/// Members.
impl Node {
    /// Begins an incarnation, which the caller hands to [`Sender::admit`](crate::Sender::admit).
    pub fn join(
        &mut self,
        now: Instant,
        name: Name,
        candidacy: Option<Candidacy>,
        patience: Duration,
    ) -> Result<Birth, Refusal> {
        let view = &mut self.view;
        if candidacy.is_some() && !view.cluster.can_judge() {
            return Err(Refusal::NotAWatcher);
        }
        if let Some(member) = view.directory.newest(name)
            && !member.verdict.is_dead()
        {
            return Err(Refusal::NameInUse(*member));
        }
        if view.locals.values().any(|local| local.birth.name == name) {
            return Err(Refusal::NameBusy);
        }
        if view.locals.len() >= MAX_MEMBERS {
            return Err(Refusal::Full);
        }
        // An id that could be guessed could be asked about, and proven dead, before its birth.
        self.births += 1;
        let seed = [view.out.header.session, self.births].map(u64::to_le_bytes);
        let serial = (view.cluster.key.tag(seed.as_flattened()) >> 16).max(1);
        let id = Incarnation::mint(&view.cluster.key, name, serial);
        let birth = Birth {
            id,
            name,
            born: now,
            patience,
            addresses: candidacy.map(|it| it.addresses).unwrap_or_default(),
        };
        view.locals.insert(id, Local { birth, candidacy });
        Ok(birth)
    }

    /// Every incarnation that may be alive, and the last of each name that has none.
    pub fn members(&self) -> Vec<Member> {
        self.view.directory.present()
    }

    /// "Is it dead?" The answer comes as an [`Output::Answer`] that carries `question`.
    pub fn ask(&mut self, now: Instant, question: u64, name: Name, id: Option<Incarnation>) {
        let view = &mut self.view;
        match (id, &mut self.rule) {
            (Some(id), _) => {
                let member = view.find_or_watch(now, name, id);
                view.answer(question, member);
            }
            (None, Rule::Quorum(rule)) => rule.probes.look_up(view, now, (question, name)),
            (None, Rule::Sent(_)) => SentRule::look_up(view, now, (question, name)),
        }
        self.follow_changes();
    }

    /// Takes what an earlier agent of this host knew. Nothing counts as alive until heard.
    pub fn remember(&mut self, now: Instant, mut member: Member) {
        let view = &mut self.view;
        // A member that this host can never decide would hold its name for good.
        let decidable = view.cluster.can_judge() || member.verdict.is_dead();
        if decidable && view.directory.get(member.id).is_none() {
            member.heard = now;
            if !member.verdict.is_dead() {
                member.verdict = Verdict::Suspect(Doubt::Unheard);
            }
            view.recall(member);
            view.out.wake = now;
        }
    }

    /// Says goodbye for an earlier agent's incarnation.
    pub fn disown(&mut self, now: Instant, death: Death, name: Name) {
        let view = &mut self.view;
        view.declare_dead(now, death, name, Some(view.cluster.me));
        view.succession.defer_all(&view.cluster, now);
        match self.rule {
            Rule::Quorum(_) => QuorumRule::say_goodbye(view, death, name),
            Rule::Sent(_) => SentRule::say_goodbye(view, death, name),
        }
        self.follow_changes();
    }
}

/// Roles.
impl Node {
    pub fn roles(&self) -> Vec<RoleView> {
        match &self.rule {
            Rule::Quorum(_) => self.view.succession.views().collect(),
            Rule::Sent(rule) => rule.claims.views().collect(),
        }
    }

    /// How an incarnation that may be alive stands for its role, if it has one.
    pub fn stand_of(&self, id: Incarnation) -> Option<Stand> {
        self.view.succession.stand_of(id)
    }

    /// A member of this host that joined unready may now take its role.
    pub fn set_ready(&mut self, now: Instant, id: Incarnation) {
        let view = &mut self.view;
        if let Some(candidacy) = view
            .locals
            .get_mut(&id)
            .and_then(|it| it.candidacy.as_mut())
        {
            (candidacy.ready, candidacy.rest) = (true, Rest::default());
            if view.directory.may_live(id) {
                view.succession.enter(now, id, *candidacy);
            }
            view.out.wake_by(now);
        }
    }

    /// A running member of this host stands for a role. It may stand for no other in its life.
    pub fn stand(
        &mut self,
        now: Instant,
        id: Incarnation,
        candidacy: Candidacy,
    ) -> Result<(), Refusal> {
        if !self.view.cluster.can_judge() {
            return Err(Refusal::NotAWatcher);
        }
        if let Some(local) = self.view.locals.get_mut(&id) {
            let earlier = local.candidacy.replace(candidacy);
            assert!(earlier.is_none_or(|earlier| earlier.role == candidacy.role));
            self.set_ready(now, id);
        }
        Ok(())
    }

    /// A standby of this host leaves the line. A claim that is under way may still win.
    pub fn withdraw(&mut self, now: Instant, id: Incarnation, why: Rest) {
        let view = &mut self.view;
        if let Some(candidacy) = view
            .locals
            .get_mut(&id)
            .and_then(|it| it.candidacy.as_mut())
        {
            (candidacy.ready, candidacy.rest) = (false, why);
            view.succession.rest(id, why);
            view.out.wake_by(now);
        }
    }

    /// This host's holder has ceased to be healthy, which only a pause allows, or is so again.
    pub fn set_serving(&mut self, now: Instant, id: Incarnation, serving: bool) {
        self.view.succession.set_serving(id, serving);
        self.view.out.wake_by(now);
    }

    /// This host's holder has run its hook.
    pub fn set_promoted(&mut self, now: Instant, id: Incarnation) {
        let local = self.view.locals.get_mut(&id);
        if let Some(candidacy) = local.and_then(|it| it.candidacy.as_mut()) {
            candidacy.promoting = false;
            self.view.succession.set_promoted(id);
            self.view.out.wake_by(now);
        }
    }

    /// The hosts whose members want or hold the role, and may be alive.
    pub fn candidates(&self, role: Name) -> BTreeSet<HostIndex> {
        self.view.succession.candidates(role)
    }

    /// Grows whenever any role's candidates or holder may have changed.
    pub fn revision(&self) -> u64 {
        self.view.succession.revision
    }

    /// While it is cut off from a role's addresses, this host takes the role only if no other can. As
    /// the holder, it hands over to the best standby on the hosts that are `better` off. `None` ends that.
    pub fn set_cut_off(&mut self, now: Instant, role: Name, better: Option<&[HostIndex]>) {
        let view = &mut self.view;
        (view.succession).set_cut_off(&view.cluster, &view.directory, role, better);
        view.out.wake_by(now);
    }

    pub fn in_maintenance(&self) -> bool {
        self.view.succession.maintenance
    }

    /// In maintenance, this host takes no role, and hands over each that has a standby.
    pub fn set_maintenance(&mut self, now: Instant, on: bool) {
        self.view.succession.maintenance = on;
        self.view.out.wake_by(now);
    }

    pub fn pauses(&self) -> &Pauses {
        &self.view.succession.pauses
    }

    /// This host's holder of a paused role gives way only if an operator asks it to.
    pub fn set_pauses(&mut self, now: Instant, pauses: Pauses) {
        self.view.succession.pauses = pauses;
        self.view.out.wake_by(now);
    }

    /// What a switchover would do, as this host sees things. It changes nothing.
    pub fn plan_switchover(
        &self,
        role: Name,
        to: Option<HostIndex>,
    ) -> Result<Switchover, SwitchoverRefusal> {
        let view = &self.view;
        (view.succession).plan(&view.cluster, &view.directory, role, to)
    }

    /// Asks the holder to hand over. The request may be lost, and is harmless to repeat.
    pub fn switch_over(&mut self, plan: Switchover) {
        let view = &mut self.view;
        let (id, to) = (plan.holder, view.cluster.name(plan.to).fingerprint());
        if plan.from == view.cluster.me {
            view.handle_switchover(id, to);
        } else {
            view.out.notify(plan.from, &[Record::Switchover { id, to }]);
        }
    }
}

/// Input that only `quorum` has. Under `sent` it is ignored.
impl Node {
    /// Gives a host what its disk holds, before any packet. The cluster has its generations.
    pub fn load_ledger(&mut self, now: Instant, ledger: Ledger, unix_millis: u64) {
        if let Rule::Quorum(rule) = &mut self.rule {
            rule.epochs.restore(&self.view.cluster, ledger);
            let rules = (self.view.cluster).rules_at(&rule.epochs.accepted().position);
            rule.follow_rules(&mut self.view, now, rules);
            rule.epochs.change(&mut self.view, |_| {});
        }
        self.set_wall_clock(now, unix_millis);
    }

    /// A blank watcher, and any under `sent`, needs it fresh, since the clock may be set some time after boot.
    pub fn set_wall_clock(&mut self, now: Instant, unix_millis: u64) {
        match &mut self.rule {
            Rule::Quorum(rule) => rule.epochs.wall_clock = (now, unix_millis),
            Rule::Sent(rule) => rule.claims.set_wall_clock(unix_millis),
        }
    }

    /// Whether this is a watcher that cannot vote on epochs yet.
    pub fn is_blank(&self) -> bool {
        matches!(&self.rule, Rule::Quorum(it) if it.epochs.is_blank() && it.is_seated(&self.view))
    }

    /// With the rules that this host now goes by.
    pub fn cluster(&self) -> &Cluster {
        &self.view.cluster
    }

    /// What the kernel must answer by.
    pub fn admission(&self) -> Admission {
        match &self.rule {
            Rule::Quorum(rule) => rule.epochs.admission(&self.view.cluster),
            Rule::Sent(_) => Admission::default(),
        }
    }

    pub fn position(&self) -> Position {
        match &self.rule {
            Rule::Quorum(rule) => rule.epochs.accepted().position,
            Rule::Sent(_) => Position::default(),
        }
    }

    pub fn progress(&self, now: Instant) -> Progress {
        let file = self.view.cluster.generation;
        match &self.rule {
            Rule::Quorum(rule) => rule.progress(&self.view, now),
            Rule::Sent(_) => Progress {
                in_force: Some(file),
                file,
                ..Progress::default()
            },
        }
    }

    /// Makes this watcher a majority by itself after a hold, unless it regains a true one first. The
    /// caller has the operator's word that the others are off, and has set the wall clock.
    pub fn force_quorum(&mut self, now: Instant, kernel: &impl Kernel) -> Result<(), ForceRefusal> {
        let Rule::Quorum(rule) = &mut self.rule else {
            return Err(ForceRefusal::NoQuorum);
        };
        (rule.changes).force(&mut self.view, now, &rule.epochs, kernel.contact())
    }

    /// The ledger of the last [`Output::Store`] is on the disk.
    pub fn handle_stored(&mut self) {
        if let Rule::Quorum(rule) = &mut self.rule {
            let before = (rule.epochs.stored().position, rule.epochs.is_blank());
            rule.epochs.handle_stored(&mut self.view);
            if before != (rule.epochs.stored().position, rule.epochs.is_blank()) {
                self.view.out.wake = Instant::ZERO;
            }
        }
    }

    /// The roles that members of this host have won, but cannot take without an epoch.
    pub fn awaiting_epochs(&self) -> impl Iterator<Item = Name> {
        let roles = match &self.rule {
            Rule::Quorum(rule) => Some(rule.elections.awaiting_epochs()),
            Rule::Sent(_) => None,
        };
        roles.into_iter().flatten()
    }

    /// This agent has begun a planned stop.
    pub fn begin_to_stop(&mut self, now: Instant) {
        if let Rule::Quorum(rule) = &mut self.rule {
            rule.shutdown.begin(&mut self.view, now);
        }
    }

    /// Until when an agent that is stopping should go on voting, for other hosts' members.
    pub fn needed_until(&self) -> Instant {
        match &self.rule {
            Rule::Quorum(rule) => rule.shutdown.needed_until,
            Rule::Sent(_) => Instant::ZERO,
        }
    }

    /// The result comes as [`Output::Surveyed`], once for all who ask while it is under way.
    pub fn survey(&mut self, now: Instant) {
        if let Rule::Quorum(rule) = &mut self.rule {
            rule.survey(&mut self.view, now);
        }
    }
}

/// Input that only `sent` has. Under `quorum` it is ignored.
impl Node {
    /// The ways that a barrier can take have changed. They are numbered in order of preference.
    pub fn set_ways(&mut self, now: Instant, ways: usize) {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.barriers.set_ways(ways);
            self.view.out.wake_by(now);
        }
    }

    /// Answers [`Output::WatchArrivals`] once the hooks are attached.
    pub fn handle_watching(&mut self, now: Instant) {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.barriers.hurry();
            self.view.out.wake_by(now);
        }
    }

    pub fn barriers(&self) -> BarrierState {
        match &self.rule {
            Rule::Sent(rule) => rule.barriers.state(),
            Rule::Quorum(_) => BarrierState::Untried,
        }
    }

    pub fn handle_barrier(&mut self, now: Instant, barrier: BarrierReturn) {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.handle_barrier(&mut self.view, now, barrier);
        }
    }

    /// Answers [`Output::ReadCounters`] with what changed since the reading before.
    pub fn handle_counters(&mut self, now: Instant, kernel: &impl Kernel, loss: Option<LossCause>) {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.handle_counters(&mut self.view, now, kernel, loss);
        }
    }

    /// The kernel has already counted the packet as a possible loss, which covers a sender that
    /// shares this host's timeout. `timeout` is what the packet claims its sender's to be.
    pub fn handle_rejected(
        &mut self,
        now: Instant,
        host: HostIndex,
        why: Rejection,
        timeout: Duration,
    ) {
        if let Rule::Sent(rule) = &mut self.rule {
            rule.handle_rejected(&mut self.view, now, (host, why), timeout);
        }
    }
}

/// Upgrades.
impl Node {
    /// Fails, and names it, while something is under way that a new agent could not finish. The
    /// caller has carried out every output.
    pub fn snapshot(&self) -> Result<NodeSnapshot, &'static str> {
        let view = &self.view;
        for id in view.locals.keys() {
            match view.directory.get(*id).map(|it| it.verdict) {
                Some(Verdict::Alive) => {}
                Some(Verdict::Suspect(_)) => return Err("a member is muted"),
                _ => return Err("a member is joining"),
            }
        }
        let ledger = match &self.rule {
            Rule::Quorum(rule) => rule.settled_ledger(view)?,
            Rule::Sent(_) => Ledger::default(),
        };
        let local = |&Local { birth, candidacy }| MemberSnapshot {
            birth,
            candidacy,
            claim: match &self.rule {
                Rule::Quorum(rule) => rule.elections.held_by(birth.id),
                Rule::Sent(rule) => rule.claims.held_by(birth.id),
            },
        };
        let superseded = view.directory.superseded(TOMBSTONES).copied();
        let known = superseded.chain(self.members());
        Ok(NodeSnapshot {
            known: known.map(|it| (it, self.stand_of(it.id))).collect(),
            locals: view.locals.values().map(local).collect(),
            ledger,
            maintenance: self.in_maintenance(),
        })
    }

    /// For a new node that has the ledger's generations, before any other input. The earlier one gets no input
    /// after its snapshot.
    pub fn restore(&mut self, now: Instant, snapshot: NodeSnapshot, unix_millis: u64) {
        self.load_ledger(now, snapshot.ledger, unix_millis);
        self.set_maintenance(now, snapshot.maintenance);
        let view = &mut self.view;
        for (later, (mut member, stand)) in (0..snapshot.known.len()).rev().zip(snapshot.known) {
            if member.host.is_none() && member.verdict == Verdict::Alive {
                member.verdict = Verdict::Suspect(Doubt::Unheard);
            }
            member.heard = now.earlier_by(match (member.verdict, &self.rule) {
                // Among the dead, this only keeps the order.
                (Verdict::Dead(_), _) => Duration::from_nanos(later as u64),
                (Verdict::Suspect(_), Rule::Quorum(_)) => view.cluster.timing.overdue(),
                // Under `sent` the proof needs the time at which the id was learned, or a later one.
                _ => Duration::ZERO,
            });
            view.recall(member);
            view.changes.push_back(Change::Updated(member.id));
            let learned = Change::Learned(member.id, now);
            (view.changes).extend((!member.verdict.is_dead()).then_some(learned));
            if let Some((host, stand)) = member.host.zip(stand) {
                view.succession.learn((host, member.id), stand);
                if let Rule::Sent(rule) = &mut self.rule {
                    (rule.claims).restore_stand(&view.cluster, (host, member.id), stand);
                }
            }
        }
        for MemberSnapshot {
            birth,
            candidacy,
            claim,
        } in snapshot.locals
        {
            view.locals.insert(birth.id, Local { birth, candidacy });
            if let Some(candidacy) = candidacy {
                view.succession.enter(now, birth.id, candidacy);
            }
            match (claim, &mut self.rule) {
                (Some(claim), Rule::Quorum(rule)) => rule.elections.restore(birth.id, claim),
                (Some(claim), Rule::Sent(rule)) => {
                    rule.claims.restore(&view.cluster, now, &birth, claim);
                }
                (None, _) => {}
            }
        }
        // Those who watch this host have had these events.
        let outputs = std::iter::from_fn(|| view.succession.poll());
        (view.out.outputs).extend(outputs.filter(|it| !matches!(it, Output::Event(_))));
        self.follow_changes();
    }
}
