//! Roles under the `sent` rule: a claim wins when every rival host has yielded to it, or has been
//! silent for a proven timeout since it was made. Two claims conflict if they share a role or an
//! address.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::succession::MAX_IDLE_ROLES;
use crate::wire::Record;
use crate::{
    Addresses, Birth, Cause, Claim, ClaimId, Cluster, Command, HostIndex, Incarnation, Instant,
    Kernel, MAX_WATCHERS, Name, RoleView, Safeguard,
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Command(Command),
    Notice(HostIndex, Record),
    Granted(Incarnation, Name),
    Changed(RoleView),
}

/// A claim in a rival's heartbeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RivalClaim {
    pub host: HostIndex,
    pub member: Incarnation,
    pub claim: Claim,
    pub addresses: Addresses,
}

#[derive(Clone, Debug)]
struct OwnClaim {
    member: Incarnation,
    addresses: Addresses,
    id: ClaimId,
    since: Instant,
    /// One bit for each rival that has yielded or been proven silent.
    cleared: u32,
    /// Whether some rival's bit rests on its silence, and not on its word.
    by_silence: bool,
    holding: bool,
}

impl OwnClaim {
    fn awaits(&self, rival: HostIndex) -> bool {
        !self.holding && self.cleared & (1 << rival.0) == 0
    }

    fn announce(&self, role: Name) -> Effect {
        let (id, holding) = (self.id, self.holding);
        let claim = Claim { role, id, holding };
        Effect::Command(Command::Claim(self.member, Some(claim)))
    }
}

#[derive(Clone, Debug, Default)]
struct Role {
    /// This host's members that want the role. The first one claims it.
    candidates: Vec<(Incarnation, Addresses)>,
    own: Option<OwnClaim>,
    holder: Option<(HostIndex, Incarnation)>,
    /// Those of the holder, if it is a rival's.
    held_addresses: Addresses,
    /// The claim of each rival that this host last yielded to.
    yielded: [Option<ClaimId>; MAX_WATCHERS],
    /// The claim of each rival's standby, and when it was last heard.
    standbys: BTreeMap<HostIndex, (RivalClaim, Instant)>,
    /// Until then, this host leaves the role to the standbys that are waiting.
    defer_until: Instant,
}

impl Role {
    /// Whether this host has a claim to it that cannot win together with the rival's.
    fn conflicts(&self, cluster: &Cluster, role: Name, rival: &RivalClaim) -> bool {
        self.own.as_ref().is_some_and(|own| {
            let shared = own.addresses.shared_with(&rival.addresses).is_some();
            role == rival.claim.role || (shared && cluster.keeps(Safeguard::AddressesExclude))
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Roles {
    roles: BTreeMap<Name, Role>,
    /// An earlier agent's gate may be open until then, even if the record of it was deleted.
    quiet_until: Instant,
    /// By then, a starting agent has heard any standby that was already waiting.
    listen_until: Instant,
    /// The latest [`Kernel::stray_until`] that barriers have shown to be the last.
    strays_proven: Instant,
    next_claim: u64,
    effects: VecDeque<Effect>,
}

impl Roles {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        let quiet = cluster.keeps(Safeguard::QuietStart);
        Self {
            roles: BTreeMap::new(),
            quiet_until: now + cluster.timing.timeout * u32::from(quiet),
            listen_until: now + cluster.timing.overdue(),
            strays_proven: Instant::ZERO,
            next_claim: session,
            effects: VecDeque::new(),
        }
    }

    pub fn poll(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn views(&self) -> impl Iterator<Item = RoleView> {
        self.roles
            .iter()
            .map(|(role, state)| view(*role, state.holder))
    }

    /// Says whether a member of this host should claim its role. A holder keeps it regardless.
    pub fn set_standing(&mut self, cluster: &Cluster, role: Name, birth: &Birth, stands: bool) {
        let member = birth.id;
        let state = self.entry(cluster, role);
        let holds = (state.own.as_ref()).is_some_and(|own| own.member == member && own.holding);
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
    pub fn handle_death(&mut self, cluster: &Cluster, now: Instant, member: Incarnation) {
        let mut waiting = Vec::new();
        for (role, state) in &mut self.roles {
            state.candidates.retain(|(id, _)| *id != member);
            let own = state.own.take_if(|own| own.member == member);
            if own.is_some_and(|own| own.holding) {
                state.defer_until = now + cluster.timing.timeout * 2;
                waiting.extend(state.standbys.values().map(|(rival, _)| *rival));
            }
            if state.holder.take_if(|(_, id)| *id == member).is_some() {
                state.held_addresses = Addresses::NONE;
                self.effects.push_back(Effect::Changed(view(*role, None)));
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
        let held = conflicts(&mut self.roles, cluster, &rival).flatten();
        if let Some(ours) = held.filter(|own| own.holding).map(|own| own.member).last() {
            // Either the heartbeat is old and that member has ended, or an assumption broke.
            // Only one side objects, and it names the other, so a replay stops nobody.
            if cluster.me < rival.host && now <= kernel.valid_until(ours) {
                let (id, cause) = (rival.member, Cause::RoleConflict);
                let stop = Record::Stop { id, cause };
                self.effects.push_back(Effect::Notice(rival.host, stop));
            }
            return;
        }
        let (state, holder) = (self.entry(cluster, role), Some((rival.host, rival.member)));
        state.held_addresses = rival.addresses;
        if std::mem::replace(&mut state.holder, holder) != holder {
            self.effects.push_back(Effect::Changed(view(role, holder)));
        }
    }

    /// Gives way to a rival's standby, unless a conflicting claim of this host comes before it.
    fn consider_yield(&mut self, cluster: &Cluster, now: Instant, rival: &RivalClaim) {
        let (host, claim) = (rival.host, rival.claim);
        let (mut claims, mut holds) = (false, false);
        for own in conflicts(&mut self.roles, cluster, rival).flatten() {
            (claims, holds) = (true, holds || own.holding);
        }
        if now < self.quiet_until || (holds && cluster.keeps(Safeguard::HoldersNeverYield)) {
            return;
        }
        // A claim that only waits behind a holder must not keep an address from a vacant role.
        let waits = |role: &Name| self.roles.get(role).is_some_and(|it| it.holder.is_some());
        let mut ours = self
            .roles
            .iter()
            .filter(|(role, it)| it.conflicts(cluster, **role, rival));
        let (we_wait, it_waits) = (ours.all(|(role, _)| waits(role)), waits(&claim.role));
        let yielded = &mut self.entry(cluster, claim.role).yielded[host.0];
        // A yield that is only repeated withdraws nothing: any claim here was made after it.
        if *yielded != Some(claim.id) && !holds {
            let outranked =
                (it_waits, host) < (we_wait, cluster.me) && cluster.keeps(Safeguard::FixedOrder);
            if claims && !outranked {
                return;
            }
            *yielded = Some(claim.id);
            let withdrawn = conflicts(&mut self.roles, cluster, rival)
                .filter_map(|own| own.take_if(|_| cluster.keeps(Safeguard::YieldWithdraws)));
            let withdraw = |own: OwnClaim| Effect::Command(Command::Claim(own.member, None));
            self.effects.extend(withdrawn.map(withdraw));
        }
        let notice = Record::Yield { claim: claim.id };
        self.effects.push_back(Effect::Notice(host, notice));
    }

    /// The place of an address that a rival holds under a role other than this.
    pub fn taken_address(&self, role: Name, addresses: &Addresses) -> Option<usize> {
        let mut others = self.roles.iter().filter(|(other, _)| **other != role);
        others.find_map(|(_, state)| addresses.shared_with(&state.held_addresses))
    }

    pub fn handle_yield(&mut self, cluster: &Cluster, rival: HostIndex, claim: ClaimId) {
        for own in self.own_claims() {
            if own.id == claim || !cluster.keeps(Safeguard::FreshClaim) {
                own.cleared |= 1 << rival.0;
            }
        }
    }

    /// Nothing from `rival` reached this host's NIC during `silence`.
    pub fn handle_silence(
        &mut self,
        cluster: &Cluster,
        rival: HostIndex,
        silence: Range<Instant>,
        timeout: Duration,
    ) {
        for own in self.own_claims() {
            if counts_from(cluster, own, silence.start) + timeout <= silence.end {
                own.by_silence |= own.awaits(rival);
                own.cleared |= 1 << rival.0;
            }
        }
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
    pub fn silence_counts(
        &self,
        cluster: &Cluster,
        rival: HostIndex,
        from: Instant,
    ) -> Option<Instant> {
        let claims = self.roles.values().filter_map(|state| state.own.as_ref());
        let waiting = claims.filter(|own| own.awaits(rival));
        waiting.map(|own| counts_from(cluster, own, from)).min()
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
            if state.own.as_ref().is_some_and(|own| own.holding) {
                continue;
            }
            if now > kernel.valid_until(member) && cluster.keeps(Safeguard::TakeUnderLease) {
                wake = wake.min(now + cluster.timing.interval());
                continue;
            }
            if state.own.is_none() {
                let heard = state.standbys.values().map(|(_, heard)| *heard);
                let awaited =
                    (heard.max()).map_or(self.listen_until, |heard| heard + cluster.timing.timeout);
                let defer_until = state.defer_until.min(awaited);
                if now < defer_until && cluster.keeps(Safeguard::DeferToStandbys) {
                    wake = wake.min(defer_until);
                    continue;
                }
            }
            let own = state.own.get_or_insert_with(|| {
                self.next_claim = self.next_claim.wrapping_add(1);
                let own = OwnClaim {
                    member,
                    addresses,
                    id: ClaimId(self.next_claim),
                    since: now,
                    cleared: 0,
                    by_silence: false,
                    holding: false,
                };
                self.effects.push_back(own.announce(*role));
                own
            });
            let barred_until = self.quiet_until.max(kernel.stray_until());
            if now < barred_until {
                wake = wake.min(barred_until);
            } else if doubts_strays && (own.by_silence || cluster.watchers == 1) {
                // Its heartbeats may only be stuck in a ring. A round of barriers wakes the node.
            } else if !cluster.other_watchers().any(|rival| own.awaits(rival)) {
                own.holding = true;
                state.holder = Some((cluster.me, member));
                state.held_addresses = Addresses::NONE;
                let (role, holder) = (*role, state.holder);
                self.effects.extend([
                    Effect::Changed(view(role, holder)),
                    Effect::Granted(member, role),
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
                .filter(|own| own.member == member && own.holding)?;
            Some(Claim {
                role: *role,
                id: own.id,
                holding: true,
            })
        })
    }

    pub fn inherit_holder(
        &mut self,
        cluster: &Cluster,
        role: Name,
        holder: (HostIndex, Incarnation),
    ) {
        self.entry(cluster, role).holder = Some(holder);
    }

    /// A holder that the last agent has handed over. Like any other, it never yields.
    pub fn inherit_claim(&mut self, cluster: &Cluster, now: Instant, birth: &Birth, claim: Claim) {
        let (member, addresses) = (birth.id, birth.addresses);
        let state = self.entry(cluster, claim.role);
        state.candidates = vec![(member, addresses)];
        state.holder = Some((cluster.me, member));
        state.own = Some(OwnClaim {
            member,
            addresses,
            id: claim.id,
            since: now,
            cleared: 0,
            by_silence: false,
            holding: true,
        });
    }

    fn own_claims(&mut self) -> impl Iterator<Item = &mut OwnClaim> {
        (self.roles.values_mut()).filter_map(|state| state.own.as_mut())
    }

    fn entry(&mut self, cluster: &Cluster, role: Name) -> &mut Role {
        if self.roles.len() >= MAX_IDLE_ROLES && !self.roles.contains_key(&role) {
            (self.roles).retain(|_, state| state.holder.is_some() || !state.candidates.is_empty());
        }
        // An agent that has just started may have just lost the role.
        let defer_until = self.quiet_until + cluster.timing.timeout;
        self.roles.entry(role).or_insert_with(|| Role {
            defer_until,
            ..Role::default()
        })
    }
}

/// This host's claims that conflict with a rival's. None of them is `None`.
fn conflicts<'a>(
    roles: &'a mut BTreeMap<Name, Role>,
    cluster: &'a Cluster,
    rival: &'a RivalClaim,
) -> impl Iterator<Item = &'a mut Option<OwnClaim>> {
    let conflicting = roles
        .iter_mut()
        .filter(|(role, it)| it.conflicts(cluster, **role, rival));
    conflicting.map(|(_, state)| &mut state.own)
}

fn view(role: Name, holder: Option<(HostIndex, Incarnation)>) -> RoleView {
    let epoch = None;
    RoleView {
        role,
        holder,
        epoch,
    }
}

fn counts_from(cluster: &Cluster, own: &OwnClaim, silent_from: Instant) -> Instant {
    if cluster.keeps(Safeguard::SilenceSinceClaim) {
        silent_from.max(own.since)
    } else {
        silent_from
    }
}
