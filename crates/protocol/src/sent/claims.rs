//! Roles under the `sent` rule: who claims, and who yields to whom. Two claims conflict if they share
//! a role or an address.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use safetimer_safety::Grant;
use safetimer_safety::sent::{self, Drained, QuietStart};

use crate::view::{MAX_IDLE_ROLES, View};
use crate::wire::{Packet, Record};
use crate::{
    Addresses, Birth, Cause, Claim, ClaimId, Cluster, Command, Death, Event, HostIndex,
    Incarnation, Instant, Kernel, MAX_WATCHERS, Name, Output, RoleView, Stance, Stand,
};

#[derive(Clone, Copy, Debug)]
enum Effect {
    Command(Command),
    Notice(HostIndex, Record),
    Granted(Incarnation, Name, Grant),
    Changed(RoleView),
    Ousted(Name),
}

/// A claim in a rival's heartbeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RivalClaim {
    pub host: HostIndex,
    pub member: Incarnation,
    pub claim: Claim,
    pub addresses: Addresses,
}

/// The member's claim in this heartbeat, if it holds its role.
pub(super) fn holding_claim(heartbeat: &Packet<'_>, member: Incarnation) -> Option<Claim> {
    heartbeat.records().find_map(|record| match record {
        Record::Claim { id, claim } if id == member && claim.holding => Some(claim),
        _ => None,
    })
}

#[derive(Clone, Debug)]
struct OwnClaim {
    member: Incarnation,
    addresses: Addresses,
    claim: sent::Claim,
    term: u32,
}

impl OwnClaim {
    fn as_sent(&self, role: Name) -> Claim {
        Claim {
            role,
            id: self.claim.id(),
            holding: self.claim.is_holding(),
            term: self.term,
        }
    }

    fn announce(&self, role: Name) -> Effect {
        Effect::Command(Command::Claim(self.member, Some(self.as_sent(role))))
    }

    fn withdraw(self) -> Effect {
        Effect::Command(Command::Claim(self.member, None))
    }
}

/// Of two holders, the greater serves on: the later one, whom the clients have followed, or else the
/// one that is first among the watchers.
type Rank = (u32, Reverse<HostIndex>);

fn rank(term: u32, host: HostIndex) -> Rank {
    (term, Reverse(host))
}

#[derive(Clone, Debug, Default)]
struct Role {
    /// This host's members that want the role. The first one claims it.
    candidates: Vec<(Incarnation, Addresses)>,
    own: Option<OwnClaim>,
    holder: Option<(HostIndex, Incarnation)>,
    /// That of the latest holder that has been known here, or the greater of two at once.
    top: Option<Rank>,
    /// Those of the holder, if it is a rival's.
    held_addresses: Addresses,
    /// The claim of each rival that this host last yielded to.
    yielded: [Option<ClaimId>; MAX_WATCHERS],
    /// The claim of each rival's standby, and when it was last heard.
    standbys: BTreeMap<HostIndex, (RivalClaim, Instant)>,
    /// Until then, this host leaves the role to the standbys that are waiting.
    defer_until: Instant,
    /// A holder that was stopped has a rival, which the standbys are given time to hear.
    yield_from: Instant,
}

impl Role {
    /// Returns its host, if this one held the role last and has yielded it to that standby.
    fn forget_standby(&mut self, me: HostIndex, member: Incarnation) -> Option<HostIndex> {
        let mut standbys = self.standbys.values().map(|(it, _)| *it);
        let RivalClaim { host, claim, .. } = standbys.find(|it| it.member == member)?;
        self.standbys.remove(&host);
        let held_last = self.top.is_some_and(|(_, Reverse(last))| last == me);
        (held_last && self.yielded[host.0] == Some(claim.id)).then_some(host)
    }

    /// Whether this host has a claim to it that cannot win together with the rival's.
    fn conflicts(&self, role: Name, rival: &RivalClaim) -> bool {
        self.own.as_ref().is_some_and(|own| {
            let shared = own.addresses.shared_with(&rival.addresses).is_some();
            role == rival.claim.role || shared
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Claims {
    roles: BTreeMap<Name, Role>,
    start: QuietStart,
    /// By then, a starting agent has heard any standby that was already waiting.
    listen_until: Instant,
    /// The latest [`Kernel::stray_until`] that barriers have shown to be the last.
    strays_proven: Instant,
    next_claim: u64,
    /// The time of day in seconds. It orders a holder after those that a restart has made this host forget.
    least_term: u32,
    effects: VecDeque<Effect>,
}

impl Claims {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        Self {
            roles: BTreeMap::new(),
            start: QuietStart::new(&cluster.timing, now),
            listen_until: now + cluster.timing.overdue(),
            strays_proven: Instant::ZERO,
            next_claim: session,
            least_term: 0,
            effects: VecDeque::new(),
        }
    }

    pub fn set_wall_clock(&mut self, unix_millis: u64) {
        self.least_term = u32::try_from(unix_millis / 1000).unwrap_or(u32::MAX);
    }

    pub fn flush(&mut self, view: &mut View) {
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Command(command) => view.out.command(command),
                Effect::Granted(id, role, grant) => view.grant(id, role, grant),
                Effect::Changed(role) => view.out.push(Output::Event(Event::Role(role))),
                Effect::Ousted(role) => view.out.push(Output::Ousted(role)),
                Effect::Notice(to, record) => view.out.notify(to, &[record]),
            }
        }
    }

    pub fn views(&self) -> impl Iterator<Item = RoleView> {
        self.roles
            .iter()
            .map(|(role, state)| role_view(*role, state.holder))
    }

    /// A claim stands in advance, unless a better standby's should.
    pub fn follow_succession(&mut self, view: &mut View, now: Instant) {
        for (id, role) in view.succession.own() {
            let Some(birth) = view.locals.get(&id).map(|local| local.birth) else {
                continue;
            };
            let taken = self.taken_address(role, &birth.addresses);
            if view.succession.set_blocked(id, taken.is_some()) {
                (view.out.outputs)
                    .extend(taken.map(|address| Output::AddressTaken { id, address }));
                view.out.wake_by(now);
            }
            let place = view.succession.place(&view.cluster, &view.directory, id);
            let from = match place {
                None => Instant::NEVER,
                Some(place) if place.held.is_some() && place.outranked => Instant::NEVER,
                Some(place) if place.held.is_some() => now,
                // The better one may be unable to prove anything.
                Some(place) if place.outranked => place.open_from + view.cluster.timing.timeout * 3,
                Some(place) => place.open_from,
            };
            if now < from {
                view.out.wake_by(from);
            }
            self.set_standing(&view.cluster, role, &birth, now >= from);
        }
    }

    /// Says whether a member of this host should claim its role. A holder keeps it regardless.
    fn set_standing(&mut self, cluster: &Cluster, role: Name, birth: &Birth, stands: bool) {
        let member = birth.id;
        let state = self.entry(cluster, role);
        let holds =
            (state.own.as_ref()).is_some_and(|own| own.member == member && own.claim.is_holding());
        if holds || stands == state.candidates.iter().any(|(id, _)| *id == member) {
            return;
        }
        if stands {
            return state.candidates.push((member, birth.addresses));
        }
        state.candidates.retain(|(id, _)| *id != member);
        if state.own.take_if(|own| own.member == member).is_some() {
            self.effects
                .push_back(Effect::Command(Command::Claim(member, None)));
        }
    }

    /// An incarnation, of this host or another, is dead.
    pub fn handle_death(&mut self, cluster: &Cluster, now: Instant, death: Death) {
        let (member, mut waiting) = (death.id(), Vec::new());
        for (role, state) in &mut self.roles {
            state.candidates.retain(|(id, _)| *id != member);
            if let Some(host) = state.forget_standby(cluster.me, member)
                && matches!(death.cause(), Cause::Silent | Cause::Unheard)
            {
                // If that host is paused, the yield waits there, and this has to wait behind it.
                let (id, cause) = (member, Cause::ToldDead);
                self.effects
                    .push_back(Effect::Notice(host, Record::Stop { id, cause }));
            }
            let own = state.own.take_if(|own| own.member == member);
            if own.is_some_and(|own| own.claim.is_holding()) {
                state.defer_until = now + cluster.timing.timeout * 2;
                if matches!(death.cause(), Cause::ToldDead | Cause::RoleConflict) {
                    state.yield_from = now + cluster.timing.timeout;
                    self.effects.push_back(Effect::Ousted(*role));
                }
                waiting.extend(state.standbys.values().map(|(rival, _)| *rival));
            }
            if state.holder.take_if(|(_, id)| *id == member).is_some() {
                state.held_addresses = Addresses::NONE;
                self.effects
                    .push_back(Effect::Changed(role_view(*role, None)));
            }
        }
        // Yielding now, rather than at their next heartbeat, shortens the outage.
        for rival in waiting {
            self.consider_yield(cluster, now, &rival);
        }
    }

    /// The member is not known to be dead.
    pub fn handle_claim(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        kernel: &impl Kernel,
        rival: RivalClaim,
    ) {
        let role = rival.claim.role;
        if !rival.claim.holding {
            let standbys = &mut self.entry(cluster, role).standbys;
            standbys.insert(rival.host, (rival, now));
            return self.consider_yield(cluster, now, &rival);
        }
        let theirs = rank(rival.claim.term, rival.host);
        if let Some((ours, term)) = self.contested_by(&rival) {
            let state = self.entry(cluster, role);
            state.top = state.top.max(Some(theirs));
            // Either the heartbeat is old and that member has ended, or an assumption broke.
            // Only one side objects, and it names the other, so a replay stops nobody.
            if rank(term, cluster.me) > theirs && now <= kernel.valid_until(ours) {
                let (id, cause) = (rival.member, Cause::RoleConflict);
                let stop = Record::Stop { id, cause };
                self.effects.push_back(Effect::Notice(rival.host, stop));
            }
            return;
        }
        let (state, holder) = (self.entry(cluster, role), Some((rival.host, rival.member)));
        // A host that has restarted with its clock behind can give a lower term than the last.
        (state.top, state.held_addresses) = (Some(theirs), rival.addresses);
        if std::mem::replace(&mut state.holder, holder) != holder {
            self.effects
                .push_back(Effect::Changed(role_view(role, holder)));
        }
    }

    /// A holder is heard, whether or not it is dead here. Claims that count on its host's silence,
    /// or on a yield that its host has forgotten, start again: they would win beside it.
    pub fn restart_rivals_of(&mut self, holder: &RivalClaim) {
        let is_stale =
            |own: &mut OwnClaim| !own.claim.is_holding() && !own.claim.awaits(holder.host);
        let withdrawn = conflicts(&mut self.roles, holder).filter_map(|own| own.take_if(is_stale));
        self.effects.extend(withdrawn.map(OwnClaim::withdraw));
    }

    /// This host's holder, if it serves on although the rival holds too.
    pub fn prevails_over(&self, me: HostIndex, rival: &RivalClaim) -> Option<Incarnation> {
        let (ours, term) = self.contested_by(rival)?;
        (rank(term, me) > rank(rival.claim.term, rival.host)).then_some(ours)
    }

    /// Whether this member holds the claim's role too, and is the one to be stopped for that.
    pub fn gives_way(
        &self,
        me: HostIndex,
        ours: Incarnation,
        (host, claim): (HostIndex, Claim),
    ) -> bool {
        let same = self
            .held_by(ours)
            .filter(|it| claim.holding && it.role == claim.role);
        same.is_some_and(|it| rank(it.term, me) < rank(claim.term, host))
    }

    /// This host's holder, and its term, if the rival holds its role or one of its addresses too.
    fn contested_by(&self, rival: &RivalClaim) -> Option<(Incarnation, u32)> {
        let roles = self.roles.iter().filter(|_| rival.claim.holding);
        let conflicting = roles.filter(|(role, it)| it.conflicts(**role, rival));
        let held =
            conflicting.filter_map(|(_, it)| it.own.as_ref().filter(|it| it.claim.is_holding()));
        held.map(|it| (it.member, it.term)).max_by_key(|it| it.1)
    }

    /// Whether it is the claim of a holder that no other is known here to have followed, and to be
    /// serving still. `is_open` is asked about this host's own holder.
    pub fn is_latest(
        &self,
        me: HostIndex,
        (host, claim): (HostIndex, Claim),
        is_open: impl Fn(Incarnation) -> bool,
    ) -> bool {
        let is_followed = self.roles.get(&claim.role).is_some_and(|state| {
            let own = state.own.as_ref().filter(|it| it.claim.is_holding());
            // `top` may be that of a rival who has ended since.
            let serving = match own {
                Some(own) => is_open(own.member).then_some(rank(own.term, me)),
                None => state.holder.and(state.top),
            };
            serving > Some(rank(claim.term, host))
        });
        claim.holding && !is_followed
    }

    /// Gives way to a rival's standby, unless a conflicting claim of this host comes before it.
    fn consider_yield(&mut self, cluster: &Cluster, now: Instant, rival: &RivalClaim) {
        let (host, claim) = (rival.host, rival.claim);
        let ours = || {
            let roles = self
                .roles
                .iter()
                .filter(|(role, it)| it.conflicts(**role, rival));
            roles.filter_map(|(role, it)| Some((role, &it.own.as_ref()?.claim)))
        };
        let is_early = (self.roles.get(&claim.role)).is_some_and(|it| now < it.yield_from);
        if is_early || !self.start.may_yield(now, ours().map(|(_, claim)| claim)) {
            return;
        }
        // A claim that only waits behind a holder must not keep an address from a vacant role.
        let waits = |role: &Name| self.roles.get(role).is_some_and(|it| it.holder.is_some());
        let (we_wait, it_waits) = (ours().all(|(role, _)| waits(role)), waits(&claim.role));
        let comes_first = ours().next().is_some() && (we_wait, cluster.me) < (it_waits, host);
        let yielded = &mut self.entry(cluster, claim.role).yielded[host.0];
        // A yield that is only repeated withdraws nothing: any claim here was made after it.
        if *yielded != Some(claim.id) {
            if comes_first {
                return;
            }
            *yielded = Some(claim.id);
            let withdrawn = conflicts(&mut self.roles, rival).filter_map(|own| own.take());
            self.effects.extend(withdrawn.map(OwnClaim::withdraw));
        }
        let notice = Record::Yield { claim: claim.id };
        self.effects.push_back(Effect::Notice(host, notice));
    }

    /// The place of an address that a rival holds under a role other than this.
    fn taken_address(&self, role: Name, addresses: &Addresses) -> Option<usize> {
        let mut others = self.roles.iter().filter(|(other, _)| **other != role);
        others.find_map(|(_, state)| addresses.shared_with(&state.held_addresses))
    }

    pub fn handle_yield(&mut self, rival: HostIndex, to: ClaimId) {
        self.own_claims().for_each(|it| it.add_yield(rival, to));
    }

    pub fn handle_silence(
        &mut self,
        silence: (HostIndex, Instant),
        drained: Drained,
        timeout: Duration,
    ) {
        (self.own_claims()).for_each(|it| it.add_silence(silence, drained, timeout));
    }

    /// Whether a stray has been heard whose silence since then is not proven.
    pub fn doubts_strays(&self, kernel: &impl Kernel) -> bool {
        self.strays_proven < kernel.stray_until()
    }

    /// No stray's heartbeat reached this host's NIC in the timeout before `until`.
    pub fn handle_stray_silence(&mut self, until: Instant) {
        self.strays_proven = until;
    }

    /// When the silence of `rival`, which began at `from`, starts to count for the oldest claim.
    pub fn silence_counts(&self, rival: HostIndex, from: Instant) -> Option<Instant> {
        let claims = self.roles.values().filter_map(|state| state.own.as_ref());
        let waiting = claims.filter(|own| own.claim.awaits(rival));
        waiting.map(|own| own.claim.counts_from(from)).min()
    }

    /// Makes the claims that are due and takes the roles that are won. Returns when the passing
    /// of time alone could change that.
    pub fn advance(&mut self, cluster: &Cluster, now: Instant, kernel: &impl Kernel) -> Instant {
        let mut wake = Instant::NEVER;
        let doubts_strays = self.doubts_strays(kernel);
        for (role, state) in &mut self.roles {
            let Some(&(member, addresses)) = state.candidates.first() else {
                continue;
            };
            if state.own.as_ref().is_some_and(|own| own.claim.is_holding()) {
                continue;
            }
            let valid_until = kernel.valid_until(member);
            if now > valid_until {
                wake = wake.min(now + cluster.timing.interval());
                continue;
            }
            if state.own.is_none() {
                let heard = state.standbys.values().map(|(_, heard)| *heard);
                let awaited =
                    (heard.max()).map_or(self.listen_until, |heard| heard + cluster.timing.timeout);
                let defer_until = state.defer_until.min(awaited);
                if now < defer_until {
                    wake = wake.min(defer_until);
                    continue;
                }
            }
            let own = state.own.get_or_insert_with(|| {
                self.next_claim = self.next_claim.wrapping_add(1);
                let claim = sent::Claim::new(ClaimId(self.next_claim), now);
                let own = OwnClaim {
                    member,
                    addresses,
                    claim,
                    term: 0,
                };
                self.effects.push_back(own.announce(*role));
                own
            });
            let barred_until = self.start.ends().max(kernel.stray_until());
            if now < barred_until {
                wake = wake.min(barred_until);
            } else if doubts_strays && (own.claim.rests_on_silence() || cluster.watchers == 1) {
                // Its heartbeats may only be stuck in a ring. A round of barriers wakes the node.
            } else if let Some(grant) =
                (own.claim).take(cluster.other_watchers(), self.start, (now, valid_until))
            {
                let next = state.top.map_or(0, |it| it.0).saturating_add(1);
                own.term = next.max(self.least_term);
                state.top = Some(rank(own.term, cluster.me));
                state.holder = Some((cluster.me, member));
                state.held_addresses = Addresses::NONE;
                let (role, holder) = (*role, state.holder);
                self.effects.extend([
                    Effect::Changed(role_view(role, holder)),
                    Effect::Granted(member, role, grant),
                    own.announce(role),
                ]);
            }
        }
        wake
    }

    pub fn held_by(&self, member: Incarnation) -> Option<Claim> {
        self.roles.iter().find_map(|(role, state)| {
            let own = state
                .own
                .as_ref()
                .filter(|own| own.member == member && own.claim.is_holding())?;
            Some(own.as_sent(*role))
        })
    }

    /// How a member of any host stood before an upgrade.
    pub fn restore_stand(
        &mut self,
        cluster: &Cluster,
        who: (HostIndex, Incarnation),
        stand: Stand,
    ) {
        if stand.stance == Stance::Holding {
            self.entry(cluster, stand.role).holder = Some(who);
        }
    }

    /// A holder, after an upgrade. Like any other, it never yields.
    pub fn restore(&mut self, cluster: &Cluster, now: Instant, birth: &Birth, claim: Claim) {
        let (member, addresses) = (birth.id, birth.addresses);
        let state = self.entry(cluster, claim.role);
        state.candidates = vec![(member, addresses)];
        state.holder = Some((cluster.me, member));
        state.top = Some(rank(claim.term, cluster.me));
        state.own = Some(OwnClaim {
            member,
            addresses,
            claim: sent::Claim::restore(claim.id, now),
            term: claim.term,
        });
    }

    fn own_claims(&mut self) -> impl Iterator<Item = &mut sent::Claim> {
        (self.roles.values_mut()).filter_map(|state| Some(&mut state.own.as_mut()?.claim))
    }

    fn entry(&mut self, cluster: &Cluster, role: Name) -> &mut Role {
        if self.roles.len() >= MAX_IDLE_ROLES && !self.roles.contains_key(&role) {
            (self.roles).retain(|_, state| state.holder.is_some() || !state.candidates.is_empty());
        }
        // An agent that has just started may have just lost the role.
        let defer_until = self.start.ends() + cluster.timing.timeout;
        self.roles.entry(role).or_insert_with(|| Role {
            defer_until,
            ..Role::default()
        })
    }
}

/// This host's claims that conflict with a rival's. None of them is `None`.
fn conflicts<'a>(
    roles: &'a mut BTreeMap<Name, Role>,
    rival: &'a RivalClaim,
) -> impl Iterator<Item = &'a mut Option<OwnClaim>> {
    let conflicting = roles
        .iter_mut()
        .filter(|(role, it)| it.conflicts(**role, rival));
    conflicting.map(|(_, state)| &mut state.own)
}

fn role_view(role: Name, holder: Option<(HostIndex, Incarnation)>) -> RoleView {
    let epoch = None;
    RoleView {
        role,
        holder,
        epoch,
    }
}
