//! The node's side of the `sent` rule: barriers, then counters, then the stamps, then `dead`.

mod appeals;
mod barriers;
mod claims;
mod losses;

use std::time::Duration;

use safetimer_safety::sent::Drained;

use crate::tracepoints::Need;
use crate::view::{Change, View};
use crate::wire::{Builder, Header, Kind, Packet, Record};
use crate::{
    Addresses, Arrival, Cause, Cluster, Command, Death, Doubt, HostIndex, Incarnation, Instant,
    Kernel, LossCause, Member, Name, Output, Rejection, Verdict,
};
use appeals::Appeals;
pub use barriers::{BarrierReturn, BarrierState};
use barriers::{Barriers, Returned};
use claims::{Claims, RivalClaim, holding_claim};
use losses::Losses;

/// Limits the heartbeats that other hosts' packets can draw from this host.
const PROVOKE_GAP: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(crate) struct SentRule {
    pub claims: Claims,
    pub barriers: Barriers,
    losses: Losses,
    appeals: Appeals,
    arrivals: Need,
    /// A complete round. The counters must be read after it, before it proves anything.
    awaiting_counters: Option<Drained>,
    /// Whether they are being read. No round starts meanwhile, or it would get that reading.
    is_counting: bool,
    last_provoked: Instant,
}

impl SentRule {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        Self {
            claims: Claims::new(cluster, now, session),
            barriers: Barriers::new(),
            losses: Losses::new(now),
            appeals: Appeals::default(),
            arrivals: Need::default(),
            awaiting_counters: None,
            is_counting: false,
            last_provoked: Instant::ZERO,
        }
    }

    pub fn advance(&mut self, view: &mut View, now: Instant, kernel: &impl Kernel) {
        view.expire_lookups(now, || match self.barriers.fault() {
            Some(fault) => Doubt::Barrier(fault),
            None => Doubt::Loss(self.losses.last(kernel, None).cause),
        });
        if view.cluster.i_watch() {
            self.claims.follow_succession(view, now);
            (view.out).wake_by(self.claims.advance(&view.cluster, now, kernel));
            self.watch(view, now, kernel);
        }
        let doubt = self.first_doubt(view, kernel);
        if let Some(on) = (self.arrivals).update(&view.cluster.timing, now, now >= doubt) {
            view.out.push(Output::WatchArrivals(on));
        }
        let next = Some(doubt).filter(|it| now < *it);
        (view.out).wake_by(
            self.arrivals
                .next_change()
                .min(next.unwrap_or(Instant::NEVER)),
        );
    }

    /// From when a silence may have to be proven, unless a heartbeat comes first. It counts only from
    /// when the hooks are attached, so this is as early as ordinary jitter allows.
    fn first_doubt(&self, view: &View, kernel: &impl Kernel) -> Instant {
        if !view.cluster.i_watch() {
            return Instant::NEVER;
        }
        let is_unsure = view.remote().any(|it| it.verdict != Verdict::Alive)
            || !view.lookups.is_empty()
            || self.barriers.needs_hooks()
            || self.claims.doubts_strays(kernel);
        let rivals = (view.cluster.other_watchers())
            .filter(|it| self.claims.silence_counts(*it, Instant::ZERO).is_some());
        let heard =
            (view.remote().map(|it| it.heard)).chain(rivals.map(|it| kernel.host_last_seen(it)));
        match heard.min() {
            _ if is_unsure => Instant::ZERO,
            Some(heard) => heard + lateness(&view.cluster),
            None => Instant::NEVER,
        }
    }

    /// Marks the overdue as `suspect`, and starts or gives up a round of barriers.
    fn watch(&mut self, view: &mut View, now: Instant, kernel: &impl Kernel) {
        if (self.barriers.deadline(&view.cluster)).is_some_and(|deadline| now >= deadline) {
            self.barriers.give_up();
        }
        let (cluster, losses) = (&view.cluster, &self.losses);
        let settled = view.lookups.iter().map(|it| it.settled).min();
        let mut due = settled.map_or(Instant::NEVER, |it| {
            it.max(losses.clean_from(cluster, kernel))
        });
        if self.claims.doubts_strays(kernel) {
            due = due.min(losses.strays_due(cluster, kernel, kernel.stray_until()));
        }
        let (late_after, mut overdue) = (cluster.timing.overdue(), false);
        for mut member in silent_members(view, now, kernel) {
            let loss = losses.last(kernel, member.host);
            let timeout = losses.timeout_of(&view.cluster, member.host);
            (due, overdue) = (due.min(Drained::due(member.heard, loss.at, timeout)), true);
            member.verdict = Verdict::Suspect(match (self.barriers.fault(), member.verdict) {
                (Some(fault), _) => Doubt::Barrier(fault),
                _ if loss.at > member.heard && loss.cause != LossCause::Unwatched => {
                    Doubt::Loss(loss.cause)
                }
                (_, Verdict::Suspect(Doubt::Unheard)) => Doubt::Unheard,
                _ => Doubt::Overdue,
            });
            view.record(now, member);
        }
        let alive = view.remote().filter(|it| it.verdict == Verdict::Alive);
        if let Some(heard) = alive.map(|member| member.heard).min() {
            view.out.wake_by(heard + late_after);
        }
        for rival in view.cluster.other_watchers() {
            let from = losses.host_silent_from(kernel, rival);
            let Some(from) = self.claims.silence_counts(rival, from) else {
                continue;
            };
            let late = kernel.host_last_seen(rival) + late_after;
            if now < late {
                view.out.wake_by(late);
            } else {
                let cleared = from + losses.timeout_of(&view.cluster, Some(rival));
                (due, overdue) = (due.min(cleared), true);
            }
        }
        if !self.is_counting {
            (view.out).wake_by(self.barriers.schedule(&view.cluster, now, due, overdue));
        }
    }

    pub fn poll_barrier(&mut self, view: &View) -> Option<Output> {
        let (way, port, nonce) = self.barriers.poll_send()?;
        let packet = view.out.seal(Kind::Barrier, nonce, &mut Builder::default());
        Some(Output::Barrier { way, port, packet })
    }

    pub fn handle_barrier(&mut self, view: &mut View, now: Instant, barrier: BarrierReturn) {
        if let Some(Returned { drained, loss }) = self.barriers.handle_return(now, barrier) {
            self.losses.note(now, loss);
            (self.awaiting_counters, self.is_counting) = (drained, true);
            view.out.push(Output::ReadCounters);
        }
    }

    pub fn handle_counters(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        counted: Option<LossCause>,
    ) {
        self.losses.note(now, counted);
        self.is_counting = false;
        view.out.wake_by(now);
        let Some(drained) = self.awaiting_counters.take() else {
            return;
        };
        let losses = &self.losses;
        for member in silent_members(view, now, kernel) {
            let evidence = (member.heard, losses.last(kernel, member.host).at);
            let timeout = losses.timeout_of(&view.cluster, member.host);
            if let Some(death) = drained.silence_of(member.id, evidence, timeout) {
                view.declare_dead(now, death, member.name, member.host);
            }
        }
        self.follow_changes(view);
        let (cluster, losses) = (&view.cluster, &self.losses);
        for rival in cluster.other_watchers() {
            let silence = (rival, losses.host_silent_from(kernel, rival));
            let timeout = losses.timeout_of(cluster, Some(rival));
            self.claims.handle_silence(silence, drained, timeout);
        }
        let stray_until = kernel.stray_until();
        if drained.reaches(losses.strays_due(cluster, kernel, stray_until)) {
            self.claims.handle_stray_silence(stray_until);
        }
        // The packets from before the round have been handled, so every running id is known.
        if !view.lookups.is_empty() && drained.reaches(losses.clean_from(cluster, kernel)) {
            for lookup in view.lookups.take(|it| drained.reaches(it.settled)) {
                view.answer(lookup.question, view.newest(lookup.name));
            }
        }
    }

    pub fn look_up(view: &mut View, now: Instant, (question, name): (u64, Name)) {
        let (newest, timing) = (view.newest(name), view.cluster.timing);
        if newest.is_none_or(|member| !member.verdict.is_dead()) {
            view.answer(question, newest);
        } else if view.cluster.i_watch() {
            let settled = now + timing.longest_flight();
            view.lookups.add(&timing, (question, name), now, settled);
            view.out.wake_by(now);
        } else {
            view.answer_unproven(question, name, Doubt::NotAWatcher);
        }
    }

    pub fn handle_packet(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        packet: &Packet<'_>,
    ) {
        if matches!(packet.header.kind, Kind::Ack | Kind::Reply | Kind::Barrier) {
            return;
        }
        let (host, heartbeat) = (arrival.host, view.is_heartbeat_for_us(packet));
        if heartbeat && !arrival.stale {
            self.losses.note_same_timeout(host);
            acknowledge(view, arrival, packet);
        }
        let is_rival = view.cluster.is_watcher(host) && view.cluster.i_watch();
        let mut addresses = Addresses::NONE;
        for record in packet.records() {
            if let Record::Member { id, .. } = record
                && is_rival
                && (self.appeals).spares(view, (now, kernel), &self.claims, (arrival, id), packet)
            {
                continue;
            }
            view.handle_record(now, arrival, packet, record);
            self.follow_changes(view);
            match record {
                Record::Member {
                    id,
                    age_millis,
                    name,
                } if heartbeat => {
                    let age = Duration::from_millis(age_millis);
                    let me = view.cluster.me;
                    let gives_way = |ours| {
                        let held = holding_claim(packet, id);
                        held.is_some_and(|claim| self.claims.gives_way(me, ours, (host, claim)))
                    };
                    defend_name(view, now, kernel, arrival, (id, name, age), gives_way);
                    // It has been told so. If a partition has just healed, that host must hear this
                    // one before it completes a verdict of its own, and stops the holder here.
                    if !arrival.stale && view.directory.is_dead(id) {
                        self.beat_in_answer(view, now);
                    }
                }
                Record::Addresses(group) if !group.keys().all(|key| addresses.push(key)) => return,
                Record::Claim { id: member, claim } => {
                    let addresses = std::mem::take(&mut addresses);
                    let rival = RivalClaim {
                        host,
                        member,
                        claim,
                        addresses,
                    };
                    if !is_rival || arrival.stale {
                        continue;
                    }
                    if claim.holding {
                        self.claims.restart_rivals_of(&rival);
                        let ours = self.claims.prevails_over(view.cluster.me, &rival);
                        view.out.outputs.extend(ours.map(Output::Contested));
                    }
                    // The member must be one whose death will be noticed, or its role is held for
                    // good.
                    if view.directory.may_live(member) {
                        self.claims.handle_claim(&view.cluster, now, kernel, rival);
                        let wake = self.claims.advance(&view.cluster, now, kernel);
                        (view.out).wake_by(wake.min(now + view.cluster.timing.overdue()));
                    }
                }
                Record::Yield { claim } if is_rival => {
                    self.claims.handle_yield(host, claim);
                    view.out.wake_by(now);
                }
                Record::Summons { id, nonce } => {
                    appeals::answer(view, now, kernel, host, (id, nonce))
                }
                Record::Appeal { id, nonce } => self.appeals.hear(view, now, (id, nonce)),
                Record::Goodbye { id, .. } => self.appeals.close(id),
                _ => {}
            }
        }
    }

    pub fn handle_rejected(
        &mut self,
        view: &mut View,
        now: Instant,
        (host, why): (HostIndex, Rejection),
        timeout: Duration,
    ) {
        let ours = view.cluster.timing.timeout;
        if why == Rejection::Mismatch && timeout > ours {
            self.losses.note_longer_timeout(now, host, timeout);
        }
        // A host with a shorter one would take our gaps for silence, so answer it at its own pace.
        if !timeout.is_zero() && timeout < ours {
            self.beat_in_answer(view, now);
        }
    }

    fn beat_in_answer(&mut self, view: &mut View, now: Instant) {
        if now >= self.last_provoked + PROVOKE_GAP {
            self.last_provoked = now;
            view.out.command(Command::Beat);
        }
    }

    pub fn follow_changes(&mut self, view: &mut View) {
        for change in view.changes.drain(..) {
            if let Change::Died(death, at, _) = change {
                self.claims.handle_death(&view.cluster, at, death);
            }
        }
    }

    pub fn say_goodbye(view: &mut View, death: Death, name: Name) {
        let (id, cause) = (death.id(), death.cause());
        for watcher in view.cluster.other_watchers() {
            (view.out).notify(watcher, &[Record::Goodbye { id, cause, name }]);
        }
    }
}

/// The silence after which a heartbeat is missed.
fn lateness(cluster: &Cluster) -> Duration {
    cluster.timing.interval() * 9 / 8
}

/// The kernel has stamped the heartbeat before the agent gets it.
fn acknowledge(view: &mut View, arrival: Arrival, heartbeat: &Packet<'_>) {
    if heartbeat.ids().next().is_none() {
        return;
    }
    let header = Header {
        kind: Kind::Ack,
        sender: view.out.header.sender,
        ..heartbeat.header
    };
    let (to, key) = (arrival.host, &view.cluster.key);
    let packet = Builder::default().finish(&header, key).to_vec();
    view.out.push(Output::Send { to, packet });
    view.out.wake_by(arrival.at + lateness(&view.cluster));
}

/// The members that are silent, by the kernel's stamps and not just by what the agent has read.
fn silent_members(view: &mut View, now: Instant, kernel: &impl Kernel) -> Vec<Member> {
    let overdue = view.cluster.timing.overdue();
    let silent = |it: &Member| it.verdict != Verdict::Alive || now >= it.heard + overdue;
    let mut members = Vec::from_iter(view.remote().copied().filter(silent));
    for member in &mut members {
        member.heard = member.heard.max(kernel.last_seen(member.id));
        view.directory.put(*member);
    }
    members.retain(silent);
    members
}

/// Two hosts can admit one name before either hears the other. The older member stays, or the
/// lower id if their ages are too close to tell. The winner names the loser, so a replayed
/// heartbeat stops nobody. A holder that `gives_way` to the rival is about to be stopped, and if it
/// took the rival with it, nobody would serve.
fn defend_name(
    view: &mut View,
    now: Instant,
    kernel: &impl Kernel,
    arrival: Arrival,
    (id, name, age): (Incarnation, Name, Duration),
    gives_way: impl FnOnce(Incarnation) -> bool,
) {
    let mut births = view.locals.values().map(|local| local.birth);
    let Some(ours) = births.find(|birth| birth.name == name) else {
        return;
    };
    // A replay shows the member younger than it is, which would hand the name to a newcomer.
    if arrival.stale || gives_way(ours.id) {
        return;
    }
    let our_age = arrival.at.since(ours.born);
    let wins = if our_age.abs_diff(age) > view.cluster.timing.timeout {
        our_age > age
    } else {
        ours.id < id
    };
    if wins && !view.directory.is_dead(id) && now <= kernel.valid_until(ours.id) {
        let cause = Cause::NameTaken;
        view.out.notify(arrival.host, &[Record::Stop { id, cause }]);
    }
}
