//! Who should hold a role next, under either rule. This is only policy: hosts may disagree about
//! all of it, and the rule still lets just one of them win.

mod handover;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::directory::Directory;
use crate::{
    Addresses, Cluster, Command, Event, HostIndex, Incarnation, Instant, Name, Output, Safeguard,
    Verdict,
};
pub use handover::{Handover, HandoverRefusal, YieldReason};

/// Past this many, roles that nobody holds or wants here are forgotten.
pub(crate) const MAX_IDLE_ROLES: usize = 4096;

/// How one of this host's members wants a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Candidacy {
    pub role: Name,
    pub priority: u8,
    /// After being ready for this long, it asks a holder of lower priority to hand over.
    pub preempt_after: Option<Duration>,
    pub ready: bool,
    /// It holds the role only together with these. A snapshot has them in the member's terms.
    #[serde(skip)]
    pub addresses: Addresses,
}

impl Candidacy {
    pub fn new(role: Name) -> Self {
        Self {
            role,
            priority: 100,
            preempt_after: None,
            ready: true,
            addresses: Addresses::NONE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Stance {
    /// Not ready, on a host that is in maintenance, or waiting for another role's address.
    Resting = 0,
    /// Its host has just lost the role, so it comes after every other standby.
    Deferring = 1,
    Ready = 2,
    Holding = 3,
}

/// What a member with a role tells the other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stand {
    pub role: Name,
    /// Grows at each change, so that an old packet undoes nothing.
    pub version: u32,
    pub priority: u8,
    pub stance: Stance,
    pub preempts: bool,
    /// A holder's epoch under `quorum`, and otherwise zero.
    pub epoch: u64,
    /// The fingerprint of the host that a holder is handing over to, or zero.
    pub successor: u64,
}

impl Stand {
    fn is_standby(&self) -> bool {
        matches!(self.stance, Stance::Deferring | Stance::Ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleView {
    pub role: Name,
    pub holder: Option<(HostIndex, Incarnation)>,
    pub epoch: Option<u64>,
}

/// Where one of this host's standbys is in the line for its role.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub rank: u32,
    /// Whether a standby is ahead on merit, and not just by the order of hosts.
    pub outranked: bool,
    /// Whether its host has just lost the role, and another's standby is ready.
    pub defers: bool,
    /// The holder's epoch, if there is a holder.
    pub held: Option<u64>,
    /// When the first in line may claim the role, if there is none.
    pub open_from: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Own {
    candidacy: Candidacy,
    ready_since: Instant,
    /// Whether the holder of another role has one of its addresses.
    blocked: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Role {
    holder: Option<(HostIndex, Incarnation)>,
    epoch: u64,
    vacant_since: Instant,
    /// The fingerprint of the host that the last holder named, or zero.
    successor: u64,
    defer_until: Instant,
}

/// Greater is better.
type Merit = (bool, bool, u8);

#[derive(Clone, Debug, Default)]
pub(crate) struct Succession {
    stands: BTreeMap<Incarnation, (HostIndex, Stand)>,
    own: BTreeMap<Incarnation, Own>,
    roles: BTreeMap<Name, Role>,
    pub maintenance: bool,
    /// An earlier agent of this host may have just lost any role.
    defer_all_until: Instant,
    outputs: VecDeque<Output>,
}

impl Succession {
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn views(&self) -> impl Iterator<Item = RoleView> {
        self.roles.iter().map(|(role, state)| state.view(*role))
    }

    pub fn stand_of(&self, id: Incarnation) -> Option<Stand> {
        self.stands.get(&id).map(|(_, stand)| *stand)
    }

    /// This host's members that want or hold a role.
    pub fn own(&self) -> Vec<(Incarnation, Name)> {
        (self.own.iter().map(|(id, own)| (*id, own.candidacy.role))).collect()
    }

    pub fn defer_all(&mut self, cluster: &Cluster, now: Instant) {
        self.defer_all_until = now + deferral(cluster);
    }

    /// A member of this host has opened its gate, or has become ready.
    pub fn enter(&mut self, now: Instant, id: Incarnation, candidacy: Candidacy) {
        let ready_since = if candidacy.ready { now } else { Instant::NEVER };
        let own = self.own.entry(id).or_insert(Own {
            candidacy,
            ready_since,
            blocked: false,
        });
        (own.candidacy, own.ready_since) = (candidacy, own.ready_since.min(ready_since));
        self.role_mut(candidacy.role);
    }

    /// A standby of this host is no longer ready.
    pub fn rest(&mut self, id: Incarnation) {
        if let Some(own) = self.own.get_mut(&id) {
            own.ready_since = Instant::NEVER;
        }
    }

    /// A standby that cannot have its addresses leaves the line, so that no role is handed to it.
    /// Returns whether that is a change.
    pub fn set_blocked(&mut self, id: Incarnation, blocked: bool) -> bool {
        let own = self.own.get_mut(&id);
        own.is_some_and(|own| std::mem::replace(&mut own.blocked, blocked) != blocked)
    }

    /// A member of this host has been given its role.
    pub fn hold(&mut self, cluster: &Cluster, id: Incarnation, epoch: u64) {
        if let Some(stand) = self.stand_of(id) {
            let (stance, preempts) = (Stance::Holding, false);
            self.publish(
                cluster,
                id,
                Stand {
                    stance,
                    preempts,
                    epoch,
                    ..stand
                },
            );
        }
    }

    /// The stand of a member that may be alive. Returns whether it is news.
    pub fn learn(
        &mut self,
        cluster: &Cluster,
        (host, id): (HostIndex, Incarnation),
        stand: Stand,
    ) -> bool {
        if (self.stand_of(id)).is_some_and(|known| known.version >= stand.version) {
            return false;
        }
        self.stands.insert(id, (host, stand));
        let state = self.role_mut(stand.role);
        if stand.stance != Stance::Holding {
            return true;
        }
        if state.holder == Some((host, id)) {
            state.successor = stand.successor;
        } else if state.holder.is_none() || stand.epoch >= state.epoch {
            *state = Role {
                holder: Some((host, id)),
                epoch: stand.epoch,
                successor: stand.successor,
                ..Role::default()
            };
            self.announce(cluster, stand.role);
        }
        true
    }

    /// Returns the role that the member has left vacant, if any.
    pub fn handle_death(
        &mut self,
        cluster: &Cluster,
        now: Instant,
        id: Incarnation,
    ) -> Option<Name> {
        let own = self.own.remove(&id).is_some();
        let (_, stand) = self.stands.remove(&id)?;
        let state = self.role_mut(stand.role);
        state.holder.take_if(|(_, holder)| *holder == id)?;
        state.vacant_since = now;
        if own {
            state.defer_until = now + deferral(cluster);
        }
        self.announce(cluster, stand.role);
        Some(stand.role)
    }

    pub fn is_held(&self, role: Name) -> bool {
        (self.roles.get(&role)).is_some_and(|state| state.holder.is_some())
    }

    /// The standbys' turns count from now.
    pub fn reopen(&mut self, now: Instant, role: Name) {
        self.role_mut(role).vacant_since = now;
    }

    /// Brings this host's stands up to date. Returns when time alone could change one.
    pub fn advance(&mut self, cluster: &Cluster, now: Instant, directory: &Directory) -> Instant {
        let mut wake = Instant::NEVER;
        for (
            id,
            Own {
                candidacy,
                ready_since,
                blocked,
            },
        ) in self.own.clone()
        {
            if (self.stand_of(id)).is_some_and(|stand| stand.stance == Stance::Holding) {
                self.consider_handover(cluster, directory, id);
                continue;
            }
            let state = *self.role_mut(candidacy.role);
            let defer_until = state.defer_until.max(self.defer_all_until);
            let defers = state.holder.is_none() && cluster.keeps(Safeguard::DeferToStandbys);
            let stance = if self.maintenance || blocked || now < ready_since {
                Stance::Resting
            } else if defers && now < defer_until {
                wake = wake.min(defer_until);
                Stance::Deferring
            } else {
                Stance::Ready
            };
            let preempt_at =
                (candidacy.preempt_after).map_or(Instant::NEVER, |it| ready_since + it);
            if now < preempt_at {
                wake = wake.min(preempt_at);
            }
            let stand = Stand {
                role: candidacy.role,
                version: self.stand_of(id).map_or(0, |known| known.version),
                priority: candidacy.priority,
                stance,
                preempts: now >= preempt_at,
                epoch: 0,
                successor: 0,
            };
            if self.stand_of(id) != Some(stand) {
                self.publish(cluster, id, stand);
            }
        }
        wake
    }

    /// `None` unless the member is a standby that may take its role.
    pub fn place(
        &self,
        cluster: &Cluster,
        directory: &Directory,
        id: Incarnation,
    ) -> Option<Place> {
        let role = self.stand_of(id)?.role;
        let (state, own) = (self.roles.get(&role)?, self.own.get(&id)?);
        let line = self.line(cluster, directory, role);
        let rank = line.iter().position(|(_, _, other)| *other == id)?;
        // One that has seen no holder waits to hear of any, and of its betters.
        let open_from = if state.vacant_since > own.ready_since {
            state.vacant_since
        } else {
            own.ready_since + cluster.timing.overdue()
        };
        Some(Place {
            rank: rank as u32,
            outranked: line[0].0 > line[rank].0,
            defers: self.stands[&id].1.stance == Stance::Deferring
                && self.stands[&line[0].2].1.stance == Stance::Ready,
            held: state.holder.map(|_| state.epoch),
            open_from,
        })
    }

    /// The standbys that are heard, best first.
    fn line(
        &self,
        cluster: &Cluster,
        directory: &Directory,
        role: Name,
    ) -> Vec<(Merit, HostIndex, Incarnation)> {
        let successor = self.roles.get(&role).map_or(0, |state| state.successor);
        let heard = |id| {
            directory
                .get(id)
                .is_some_and(|it| it.verdict == Verdict::Alive)
        };
        let mut line = Vec::new();
        for (id, (host, stand)) in &self.stands {
            if stand.role == role && stand.is_standby() && heard(*id) {
                let named = successor != 0 && cluster.name(*host).fingerprint() == successor;
                let merit = (named, stand.stance == Stance::Ready, stand.priority);
                line.push((merit, *host, *id));
            }
        }
        line.sort_by_key(|(merit, host, id)| (std::cmp::Reverse(*merit), *host, *id));
        line
    }

    fn publish(&mut self, cluster: &Cluster, id: Incarnation, mut stand: Stand) {
        stand.version = stand.version.saturating_add(1);
        self.outputs
            .push_back(Output::Command(Command::Stand(id, stand)));
        self.learn(cluster, (cluster.me, id), stand);
    }

    /// Under `sent`, claims show the holder.
    fn announce(&mut self, cluster: &Cluster, role: Name) {
        if cluster.is_quorum() {
            let view = self.roles[&role].view(role);
            self.outputs.push_back(Output::Event(Event::Role(view)));
        }
    }

    fn role_mut(&mut self, role: Name) -> &mut Role {
        if self.roles.len() >= MAX_IDLE_ROLES && !self.roles.contains_key(&role) {
            let wanted = |role: &Name| self.own.values().any(|own| own.candidacy.role == *role);
            (self.roles).retain(|role, state| state.holder.is_some() || wanted(role));
        }
        self.roles.entry(role).or_default()
    }
}

impl Role {
    fn view(&self, role: Name) -> RoleView {
        let epoch = self.holder.map(|_| self.epoch).filter(|epoch| *epoch != 0);
        RoleView {
            role,
            holder: self.holder,
            epoch,
        }
    }
}

/// Long enough for a standby to have proof of the loss, and to take the role.
fn deferral(cluster: &Cluster) -> Duration {
    cluster.timing.timeout * 2 + cluster.timing.drift
}
