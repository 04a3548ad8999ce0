//! Who should hold a role next, under either rule. This is only policy: hosts may disagree about
//! all of it, and the rule still lets just one of them win.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::directory::Directory;
use crate::{
    Candidacy, Cluster, Command, Event, HostIndex, Incarnation, Instant, Name, Output, Pauses,
    Rest, RoleView, Stance, Stand, Switchover, SwitchoverReason, SwitchoverRefusal, Verdict,
};

/// Past this many, roles that nobody holds or wants here are forgotten.
pub(crate) const MAX_IDLE_ROLES: usize = 4096;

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
    pub pauses: Pauses,
    /// The roles whose addresses this host is cut off from. That outlasts an incarnation.
    cut_off: BTreeSet<Name>,
    /// Grows whenever a stand comes, changes or goes.
    pub revision: u64,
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

    /// The hosts whose members want or hold the role, and may be alive.
    pub fn candidates(&self, role: Name) -> BTreeSet<HostIndex> {
        let stands = self.stands.values().filter(|(_, it)| it.role == role);
        stands.map(|(host, _)| *host).collect()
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
    pub fn rest(&mut self, id: Incarnation, why: Rest) {
        if let Some(own) = self.own.get_mut(&id) {
            (own.ready_since, own.candidacy.rest) = (Instant::NEVER, why);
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
    pub fn learn(&mut self, (host, id): (HostIndex, Incarnation), stand: Stand) -> bool {
        if (self.stand_of(id)).is_some_and(|known| known.version >= stand.version) {
            return false;
        }
        self.stands.insert(id, (host, stand));
        self.revision += 1;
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
            self.announce(stand.role);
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
        self.revision += 1;
        // Under `sent`, a healed partition leaves two holders, of which one serves on.
        let holds_too = |it: &Stand| {
            (it.role, it.stance, it.epoch) == (stand.role, Stance::Holding, stand.epoch)
        };
        let other = (self.stands.iter()).find(|(_, (_, it))| !cluster.is_quorum() && holds_too(it));
        let other = other.map(|(id, (host, it))| ((*host, *id), it.successor));
        let state = self.role_mut(stand.role);
        state.holder.take_if(|(_, holder)| *holder == id)?;
        if let Some((holder, successor)) = other {
            (state.holder, state.successor) = (Some(holder), successor);
            self.announce(stand.role);
            return None;
        }
        state.vacant_since = now;
        if own {
            state.defer_until = now + deferral(cluster);
        }
        self.announce(stand.role);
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
            let (promoting, cut_off) =
                (candidacy.promoting, self.cut_off.contains(&candidacy.role));
            if let Some(stand) = self.stand_of(id).filter(|it| it.stance == Stance::Holding) {
                let present = Stand {
                    rest: candidacy.rest,
                    promoting,
                    cut_off,
                    ..stand
                };
                if present != stand {
                    self.publish(cluster, id, present);
                }
                self.consider_switchover(cluster, directory, id);
                continue;
            }
            let state = *self.role_mut(candidacy.role);
            let defer_until = state.defer_until.max(self.defer_all_until);
            let stance = if self.maintenance || blocked || now < ready_since {
                Stance::Resting
            } else if cut_off {
                // A holder that few can reach is better than none.
                state.holder.map_or(Stance::Deferring, |_| Stance::Resting)
            } else if state.holder.is_none() && now < defer_until {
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
                addresses: candidacy.addresses.digest(),
                may_preempt: candidacy.preempt_after.is_some(),
                rest: match stance {
                    Stance::Resting if self.maintenance => Rest::Maintenance,
                    Stance::Resting if now < ready_since => candidacy.rest,
                    Stance::Resting if blocked => Rest::AddressTaken,
                    Stance::Resting => Rest::CutOff,
                    _ => Rest::default(),
                },
                promoting,
                cut_off,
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

    /// What a switchover to this host, or to the best one, would do. The holder names its successor
    /// and stops its service; from there on it is a goodbye like any other.
    pub fn plan(
        &self,
        cluster: &Cluster,
        directory: &Directory,
        role: Name,
        to: Option<HostIndex>,
    ) -> Result<Switchover, SwitchoverRefusal> {
        let state = self.roles.get(&role).copied().unwrap_or_default();
        let (from, holder) = state.holder.ok_or(SwitchoverRefusal::Vacant)?;
        if to == Some(from) {
            return Err(SwitchoverRefusal::AlreadyThere);
        }
        let line = self.line(cluster, directory, role);
        let mut hosts = line.iter().map(|(_, host, _)| *host);
        let found = hosts.find(|host| *host != from && to.is_none_or(|to| to == *host));
        Ok(Switchover {
            from,
            holder,
            to: found.ok_or(SwitchoverRefusal::NoStandby)?,
            begun: state.successor != 0,
        })
    }

    /// Does nothing unless this host's member holds its role, and `to` has a standby.
    pub fn begin_switchover(
        &mut self,
        cluster: &Cluster,
        directory: &Directory,
        id: Incarnation,
        to: Option<HostIndex>,
        reason: SwitchoverReason,
    ) {
        let Some(stand) = self.stand_of(id).filter(|_| self.own.contains_key(&id)) else {
            return;
        };
        if let Ok(Switchover {
            holder,
            to,
            begun: false,
            ..
        }) = self.plan(cluster, directory, stand.role, to)
            && holder == id
        {
            let successor = cluster.name(to).fingerprint();
            self.publish(cluster, id, Stand { successor, ..stand });
            self.outputs
                .push_back(Output::Switchover { id, to, reason });
        }
    }

    pub fn set_serving(&mut self, id: Incarnation, serving: bool) {
        let rest = if serving {
            Rest::default()
        } else {
            Rest::CheckFailing
        };
        self.own.entry(id).and_modify(|it| it.candidacy.rest = rest);
    }

    pub fn set_promoted(&mut self, id: Incarnation) {
        self.own
            .entry(id)
            .and_modify(|it| it.candidacy.promoting = false);
    }

    /// See [`Node::set_cut_off`](crate::Node::set_cut_off).
    pub fn set_cut_off(
        &mut self,
        cluster: &Cluster,
        directory: &Directory,
        role: Name,
        better: Option<&[HostIndex]>,
    ) {
        let Some(better) = better else {
            self.cut_off.remove(&role);
            return;
        };
        self.cut_off.insert(role);
        if self.pauses.covers(Some(role)) {
            return;
        }
        let mut hosts = self
            .line(cluster, directory, role)
            .into_iter()
            .map(|(_, host, _)| host);
        let holder = self.roles.get(&role).and_then(|it| it.holder);
        if let (Some((_, id)), Some(to)) = (holder, hosts.find(|it| better.contains(it))) {
            self.begin_switchover(cluster, directory, id, Some(to), SwitchoverReason::CutOff);
        }
    }

    fn consider_switchover(&mut self, cluster: &Cluster, directory: &Directory, id: Incarnation) {
        if self.maintenance {
            return self.begin_switchover(
                cluster,
                directory,
                id,
                None,
                SwitchoverReason::Maintenance,
            );
        }
        let ours = self.stands[&id].1;
        if self.pauses.covers(Some(ours.role)) {
            return;
        }
        let line = self.line(cluster, directory, ours.role);
        let preemptor = line.iter().find(|(_, host, id)| {
            let stand = self.stands[id].1;
            let entitled = stand.stance == Stance::Ready && stand.priority > ours.priority;
            entitled && stand.preempts && *host != cluster.me
        });
        if let Some((_, host, _)) = preemptor {
            self.begin_switchover(
                cluster,
                directory,
                id,
                Some(*host),
                SwitchoverReason::Preempted,
            );
        }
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
        line.sort_by_key(|(merit, host, id)| {
            (std::cmp::Reverse(*merit), cluster.precedence(*host), *id)
        });
        line
    }

    fn publish(&mut self, cluster: &Cluster, id: Incarnation, mut stand: Stand) {
        stand.version = stand.version.saturating_add(1);
        self.outputs
            .push_back(Output::Command(Command::Stand(id, stand)));
        self.learn((cluster.me, id), stand);
    }

    fn announce(&mut self, role: Name) {
        let view = self.roles[&role].view(role);
        self.outputs.push_back(Output::Event(Event::Role(view)));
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
