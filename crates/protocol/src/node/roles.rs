//! This host's members and their roles: joins the policy of succession to the rule in force.

use super::{Kernel, Node, Output, Refusal};
use crate::wire::Record;
use crate::{
    Candidacy, Handover, HandoverRefusal, HostIndex, Incarnation, Instant, Name, RoleView, Stand,
    YieldReason,
};

impl Node {
    pub fn roles(&self) -> Vec<RoleView> {
        if self.cluster.is_quorum() {
            self.succession.views().collect()
        } else {
            self.roles.views().collect()
        }
    }

    /// How an incarnation that may be alive stands for its role, if it has one.
    pub fn stand_of(&self, id: Incarnation) -> Option<Stand> {
        self.succession.stand_of(id)
    }

    /// A member of this host that joined unready may now take its role.
    pub fn set_ready(&mut self, now: Instant, id: Incarnation) {
        let opened = self.may_live(id);
        if let Some(candidacy) = self
            .locals
            .get_mut(&id)
            .and_then(|it| it.candidacy.as_mut())
        {
            candidacy.ready = true;
            if opened {
                self.succession.enter(now, id, *candidacy);
            }
            self.wake_by(now);
        }
    }

    /// A running member of this host stands for a role. It may stand for no other in its life.
    pub fn stand(
        &mut self,
        now: Instant,
        id: Incarnation,
        candidacy: Candidacy,
    ) -> Result<(), Refusal> {
        if !self.can_judge() {
            return Err(Refusal::NotAWatcher);
        }
        if let Some(local) = self.locals.get_mut(&id) {
            let earlier = local.candidacy.replace(candidacy);
            assert!(earlier.is_none_or(|earlier| earlier.role == candidacy.role));
            self.set_ready(now, id);
        }
        Ok(())
    }

    /// A standby of this host leaves the line. A bid that is under way may still win.
    pub fn withdraw(&mut self, now: Instant, id: Incarnation) {
        let local = self.locals.get_mut(&id);
        if let Some(candidacy) = local.and_then(|it| it.candidacy.as_mut()) {
            candidacy.ready = false;
            self.succession.rest(id);
            self.wake_by(now);
        }
    }

    pub fn in_maintenance(&self) -> bool {
        self.succession.maintenance
    }

    /// In maintenance, this host takes no role, and hands over each that has a standby.
    pub fn set_maintenance(&mut self, now: Instant, on: bool) {
        self.succession.maintenance = on;
        self.wake_by(now);
    }

    /// What a switchover would do, as this host sees things. It changes nothing.
    pub fn plan_switchover(
        &self,
        role: Name,
        to: Option<HostIndex>,
    ) -> Result<Handover, HandoverRefusal> {
        (self.succession).plan(&self.cluster, &self.directory, role, to)
    }

    /// Asks the holder to hand over. The request may be lost, and is harmless to repeat.
    pub fn switch_over(
        &mut self,
        Handover {
            from, holder, to, ..
        }: Handover,
    ) {
        let to = self.cluster.name(to).fingerprint();
        if from == self.cluster.me {
            self.handle_hand_over(holder, to);
        } else {
            self.notify(from, Record::HandOver { id: holder, to });
        }
    }

    pub(super) fn handle_hand_over(&mut self, id: Incarnation, to: u64) {
        if let Some(&to) = self.fingerprints.get(&to) {
            let reason = YieldReason::Switchover;
            (self.succession).hand_over(&self.cluster, &self.directory, id, Some(to), reason);
        }
    }

    pub(super) fn handle_stand(&mut self, now: Instant, id: Incarnation, stand: Stand) {
        let known = self.directory.get(id).filter(|it| !it.verdict.is_dead());
        if let Some(host) = known.and_then(|member| member.host)
            && !self.locals.contains_key(&id)
            && self.succession.learn(&self.cluster, (host, id), stand)
        {
            self.note_change(id);
            self.wake_by(now);
        }
    }

    pub(super) fn grant(&mut self, id: Incarnation, role: Name, epoch: Option<u64>) {
        self.outputs.push_back(Output::Granted { id, role, epoch });
        self.succession.hold(&self.cluster, id, epoch.unwrap_or(0));
    }

    /// Under `sent` a claim stands in advance, unless a better standby's should.
    pub(super) fn advance_claims(&mut self, now: Instant, kernel: &impl Kernel) {
        for (id, role) in self.succession.own() {
            let Some(birth) = self.locals.get(&id).map(|local| local.birth) else {
                continue;
            };
            let taken = self.roles.taken_address(role, &birth.addresses);
            if self.succession.set_blocked(id, taken.is_some()) {
                (self.outputs).extend(taken.map(|address| Output::AddressTaken { id, address }));
                self.wake_by(now);
            }
            let place = self.succession.place(&self.cluster, &self.directory, id);
            let from = match place {
                None => Instant::NEVER,
                Some(place) if place.held.is_some() && place.outranked => Instant::NEVER,
                Some(place) if place.held.is_some() => now,
                // The better one may be unable to prove anything.
                Some(place) if place.outranked => place.open_from + self.cluster.timing.timeout * 3,
                Some(place) => place.open_from,
            };
            if now < from {
                self.wake_by(from);
            }
            self.roles
                .set_standing(&self.cluster, role, &birth, now >= from);
        }
        let wake = self.roles.advance(&self.cluster, now, kernel);
        self.wake_by(wake);
    }
}
