//! What a node leaves to the agent that takes over from it. The rest starts afresh, as after a
//! restart, which can only delay a verdict or a bid.

use std::time::Duration;

use super::{Local, Node, Output};
use crate::{Birth, Candidacy, Claim, Doubt, Instant, Ledger, Member, Stance, Stand, Verdict};

/// A successor under `sent` reads the packets from while it was starting, and must not take those
/// of an incarnation that has died since for a sign of life.
const TOMBSTONES: usize = 256;

/// A running member of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Resident {
    pub birth: Birth,
    pub candidacy: Option<Candidacy>,
    /// The claim by which it holds its role.
    pub claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Bequest {
    /// This includes the residents. Of the dead of one name, the newest comes last.
    pub known: Vec<(Member, Option<Stand>)>,
    pub residents: Vec<Resident>,
    /// As it is on the disk.
    pub ledger: Ledger,
    pub maintenance: bool,
}

impl Node {
    /// Fails, and names it, while something is under way that a successor could not finish. The
    /// caller has carried out every output.
    pub fn bequeath(&self) -> Result<Bequest, &'static str> {
        if !self.locals.keys().all(|id| self.may_live(*id)) {
            return Err("a member is joining");
        }
        if self.is_electing() {
            return Err("a member is bidding for its role");
        }
        let resident = |&Local { birth, candidacy }| Resident {
            birth,
            candidacy,
            claim: (self.winning_claim(birth.id)).or_else(|| self.roles.held_by(birth.id)),
        };
        let known = self
            .directory
            .superseded(TOMBSTONES)
            .copied()
            .chain(self.members());
        Ok(Bequest {
            known: known.map(|it| (it, self.stand_of(it.id))).collect(),
            residents: self.locals.values().map(resident).collect(),
            ledger: self.settled_ledger().ok_or("epochs are being written")?,
            maintenance: self.in_maintenance(),
        })
    }

    /// For a new node with the same digest, before any other input. The earlier one gets no input
    /// after its bequest.
    pub fn inherit(&mut self, now: Instant, bequest: Bequest, unix_millis: u64) {
        self.restore(now, bequest.ledger, unix_millis);
        self.set_maintenance(now, bequest.maintenance);
        for (later, (mut member, stand)) in (0..bequest.known.len()).rev().zip(bequest.known) {
            if member.host.is_none() && member.verdict == Verdict::Alive {
                member.verdict = Verdict::Suspect(Doubt::Unheard);
            }
            // Among the dead, this only keeps the order.
            member.heard = now
                .earlier_by(Duration::from_nanos(later as u64) * member.verdict.is_dead().into());
            // Under `sent` the proof needs the time at which the id was learned, or a later one.
            if self.cluster.is_quorum() && matches!(member.verdict, Verdict::Suspect(_)) {
                member.heard = now.earlier_by(self.cluster.timing.overdue());
            }
            self.record(now, member);
            if member.verdict.is_dead() {
                self.forget_quorum_member(member.id);
            }
            if let Some((host, stand)) = member.host.zip(stand) {
                let who = (host, member.id);
                self.succession.learn(&self.cluster, who, stand);
                if stand.stance == Stance::Holding && !self.cluster.is_quorum() {
                    self.roles.inherit_holder(&self.cluster, stand.role, who);
                }
            }
        }
        for resident in bequest.residents {
            let (birth, candidacy) = (resident.birth, resident.candidacy);
            self.locals.insert(birth.id, Local { birth, candidacy });
            if let Some(candidacy) = candidacy {
                self.succession.enter(now, birth.id, candidacy);
            }
            match resident.claim {
                Some(claim) if self.cluster.is_quorum() => self.inherit_office(birth.id, claim),
                Some(claim) => (self.roles).inherit_claim(&self.cluster, now, &birth, claim),
                None => {}
            }
        }
        // Those who watch this host have had these events.
        self.outputs
            .extend(std::iter::from_fn(|| self.succession.poll()));
        self.outputs.retain(|it| !matches!(it, Output::Event(_)));
    }
}
