//! Roles under the `sent` rule: a claim wins when every rival host has yielded to it, or has been
//! silent for a proven timeout since it was made.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::succession::MAX_IDLE_ROLES;
use crate::wire::Record;
use crate::{
    Cause, Claim, ClaimId, Cluster, Command, HostIndex, Incarnation, Instant, Kernel, MAX_WATCHERS,
    Name, RoleView, Safeguard,
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Command(Command),
    Notice(HostIndex, Record),
    Granted(Incarnation, Name),
    Changed(RoleView),
}

#[derive(Clone, Debug)]
struct OwnClaim {
    member: Incarnation,
    id: ClaimId,
    since: Instant,
    /// One bit for each rival that has yielded or been proven silent.
    cleared: u32,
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
    candidates: Vec<Incarnation>,
    own: Option<OwnClaim>,
    holder: Option<(HostIndex, Incarnation)>,
    /// The claim of each rival that this host last yielded to.
    yielded: [Option<ClaimId>; MAX_WATCHERS],
    /// The claim of each rival's standby, and when it was last heard.
    standbys: [Option<(ClaimId, Instant)>; MAX_WATCHERS],
    /// Until then, this host leaves the role to the standbys that are waiting.
    defer_until: Instant,
}

#[derive(Clone, Debug)]
pub(crate) struct Roles {
    roles: BTreeMap<Name, Role>,
    /// An earlier agent's gate may be open until then, even if the record of it was deleted.
    quiet_until: Instant,
    /// By then, a starting agent has heard any standby that was already waiting.
    listen_until: Instant,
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
    pub fn set_standing(
        &mut self,
        cluster: &Cluster,
        role: Name,
        member: Incarnation,
        stands: bool,
    ) {
        let state = self.entry(cluster, role);
        let holds = (state.own.as_ref()).is_some_and(|own| own.member == member && own.holding);
        if holds || stands == state.candidates.contains(&member) {
            return;
        }
        if stands {
            return state.candidates.push(member);
        }
        state.candidates.retain(|candidate| *candidate != member);
        if state.own.take_if(|own| own.member == member).is_some() {
            self.effects
                .push_back(Effect::Command(Command::Claim(member, None)));
        }
    }

    /// An incarnation, of this host or another, is dead.
    pub fn handle_death(&mut self, cluster: &Cluster, now: Instant, member: Incarnation) {
        for (role, state) in &mut self.roles {
            state.candidates.retain(|candidate| *candidate != member);
            let own = state.own.take_if(|own| own.member == member);
            if own.is_some_and(|own| own.holding) {
                state.defer_until = now + cluster.timing.timeout * 2;
                // Yielding now, rather than at their next heartbeat, shortens the outage.
                for rival in cluster.other_watchers() {
                    if let Some((claim, _)) = state.standbys[rival.0] {
                        state.yielded[rival.0] = Some(claim);
                        let notice = Record::Yield { claim };
                        self.effects.push_back(Effect::Notice(rival, notice));
                    }
                }
            }
            if state.holder.take_if(|(_, id)| *id == member).is_some() {
                let (role, holder) = (*role, None);
                self.effects.push_back(Effect::Changed(view(role, holder)));
            }
        }
    }

    /// A rival's heartbeat carries this claim, for a member that is not known to be dead.
    pub fn handle_claim(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        kernel: &impl Kernel,
        (rival, member): (HostIndex, Incarnation),
        claim: Claim,
    ) {
        let quiet = now < self.quiet_until;
        self.entry(cluster, claim.role);
        let Some(state) = self.roles.get_mut(&claim.role) else {
            return;
        };
        let held = state.own.as_ref().filter(|own| own.holding);
        if claim.holding {
            let holder = Some((rival, member));
            if let Some(own) = held {
                // Either the heartbeat is old and that member has ended, or an assumption broke.
                // Only one side objects, and it names the other, so a replay stops nobody.
                if cluster.me < rival && now <= kernel.valid_until(own.member) {
                    let (id, cause) = (member, Cause::RoleConflict);
                    let stop = Record::Stop { id, cause };
                    self.effects.push_back(Effect::Notice(rival, stop));
                }
            } else if std::mem::replace(&mut state.holder, holder) != holder {
                let role = claim.role;
                self.effects.push_back(Effect::Changed(view(role, holder)));
            }
            return;
        }
        state.standbys[rival.0] = Some((claim.id, now));
        let holds = held.is_some();
        if quiet || (holds && cluster.keeps(Safeguard::HoldersNeverYield)) {
            return;
        }
        // A yield that is only repeated withdraws nothing: any claim here was made after it.
        if state.yielded[rival.0] != Some(claim.id) && !holds {
            let outranked = rival < cluster.me && cluster.keeps(Safeguard::FixedOrder);
            if state.own.is_some() && !outranked {
                return;
            }
            state.yielded[rival.0] = Some(claim.id);
            if let Some(own) = (state.own).take_if(|_| cluster.keeps(Safeguard::YieldWithdraws)) {
                let withdraw = Command::Claim(own.member, None);
                self.effects.push_back(Effect::Command(withdraw));
            }
        }
        let notice = Record::Yield { claim: claim.id };
        self.effects.push_back(Effect::Notice(rival, notice));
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
                own.cleared |= 1 << rival.0;
            }
        }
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
        for (role, state) in &mut self.roles {
            let Some(&member) = state.candidates.first() else {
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
                let heard = state.standbys.iter().flatten().map(|(_, heard)| *heard);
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
                    id: ClaimId(self.next_claim),
                    since: now,
                    cleared: 0,
                    holding: false,
                };
                self.effects.push_back(own.announce(*role));
                own
            });
            if now < self.quiet_until {
                wake = wake.min(self.quiet_until);
            } else if !cluster.other_watchers().any(|rival| own.awaits(rival)) {
                own.holding = true;
                state.holder = Some((cluster.me, member));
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
    pub fn inherit_claim(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        member: Incarnation,
        claim: Claim,
    ) {
        let state = self.entry(cluster, claim.role);
        state.candidates = vec![member];
        state.holder = Some((cluster.me, member));
        state.own = Some(OwnClaim {
            member,
            id: claim.id,
            since: now,
            cleared: 0,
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
