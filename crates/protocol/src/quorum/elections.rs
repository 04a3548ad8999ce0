//! Taking a role: win its slots, then have a majority's disks show that the greatest epoch is ours.

use std::collections::BTreeMap;
use std::time::Duration;

use safetimer_safety::quorum::Tally;

use super::retries::{Repeated, retry};
use crate::view::{Place, View};
use crate::wire::Record;
use crate::{Claim, ClaimId, Command, Epoch, HostIndex, Incarnation, Instant, Kernel, Name};

/// Two standbys may each think itself first in line, and must not outdo each other for ever.
const ADVANCE_TRIES: u8 = 3;
/// A winner waits so many timeouts for its epoch, and twice as long after each time that it has
/// given up, so that two standbys cannot take turns for ever while slow disks write.
const EPOCH_PATIENCE: u32 = 4;
const MAX_DOUBLINGS: u32 = 6;
/// For so many timeouts after giving up, it leaves the role to others. It outlasts their backoff.
const CONCEDED_FOR: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It claims no earlier than this.
    Waiting(Instant),
    Claiming,
    /// Since then. It gives up unless it has an epoch in time.
    Won(Instant),
    Conceding,
    Holding,
}

/// Those of this host's members.
#[derive(Clone, Debug, Default)]
pub(crate) struct Elections(BTreeMap<Incarnation, Election>);

impl Elections {
    /// No claim is made unless this host is `informed` of the other standbys, or for a role whose
    /// slots are awaited.
    pub fn advance(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        informed: bool,
        is_awaited: impl Fn(Name) -> bool,
    ) {
        for (id, role) in view.succession.own() {
            let new = Election::new(id, role, Phase::Waiting(now), ClaimId(0));
            let election = self.0.entry(id).or_insert(new);
            if let Phase::Won(since) = election.phase {
                election.await_epoch(view, now, since);
            } else if let Phase::Waiting(earliest) = election.phase
                && let Some(mut place) = view.succession.place(&view.cluster, &view.directory, id)
            {
                match place.held {
                    Some(held) if place.rank == 0 => election.prepare(view, now, held),
                    // The standby ahead stores a greater epoch, so this one must start again.
                    Some(_) => (election.prepared_for, election.proposal) = (None, None),
                    None if place.defers || is_awaited(role) => {}
                    None => {
                        // After an outage, a holder that this host does not know may be muted.
                        let since = kernel.contact().since;
                        if since > place.open_from {
                            place.open_from = since + view.cluster.timing.hold();
                        }
                        let able = informed && now <= kernel.valid_until(id);
                        election.claim(view, now, (place, earliest), able);
                    }
                }
            }
            election.advance_proposal(view, now);
        }
    }

    pub fn handle_win(&mut self, view: &mut View, now: Instant, id: Incarnation) {
        if let Some(election) = self.0.get_mut(&id) {
            election.phase = Phase::Won(now);
            election.propose(view, now, election.epoch);
        }
    }

    /// Returns whether the member still stands.
    pub fn handle_loss(&mut self, view: &mut View, now: Instant, id: Incarnation) -> bool {
        let luck = view.cluster.key.tag(&view.out.nonce().to_le_bytes());
        let Some(election) = self.0.get_mut(&id) else {
            return false;
        };
        let timing = view.cluster.timing;
        let pause = if election.phase == Phase::Conceding {
            timing.timeout * CONCEDED_FOR
        } else {
            // Rivals that split the slots must not come back together.
            election.losses = (election.losses + 1).min(4);
            let longest = timing.overdue() * election.losses;
            Duration::from_nanos(luck % longest.as_nanos() as u64)
        };
        election.phase = Phase::Waiting(now + pause);
        true
    }

    /// A watcher's answer to a proposal.
    pub fn handle_epoch(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        origin: (HostIndex, u64),
        (role, told): (Name, Epoch),
    ) {
        for election in self.0.values_mut().filter(|it| it.role == role) {
            if let Some(proposal) = &mut election.proposal
                && proposal.poll.add(now, origin, told)
            {
                let (number, owner) = (election.epoch, election.id);
                let tally = proposal.poll.tally(Epoch { number, owner });
                return election.handle_tally(view, now, kernel, tally);
            }
        }
    }

    /// The rules have changed, and a poll must not mix answers under the old and the new.
    pub fn ask_again(&mut self, view: &mut View, now: Instant) {
        for asking in self.0.values_mut().filter(|it| it.proposal.is_some()) {
            asking.propose(view, now, asking.epoch);
        }
    }

    pub fn forget(&mut self, id: Incarnation) {
        self.0.remove(&id);
    }

    pub fn awaiting_epochs(&self) -> impl Iterator<Item = Name> {
        let awaits = |it: &&Election| matches!(it.phase, Phase::Won(_)) || it.concessions > 0;
        self.0.values().filter(awaits).map(|it| it.role)
    }

    pub fn is_under_way(&self) -> bool {
        !(self.0.values()).all(|it| matches!(it.phase, Phase::Waiting(_) | Phase::Holding))
    }

    pub fn held_by(&self, id: Incarnation) -> Option<Claim> {
        let election = self.0.get(&id)?;
        (election.phase == Phase::Holding).then_some(Claim {
            role: election.role,
            id: election.claim,
            holding: true,
            term: 0,
        })
    }

    /// A holder, after an upgrade.
    pub fn restore(&mut self, id: Incarnation, claim: Claim) {
        (self.0).insert(id, Election::new(id, claim.role, Phase::Holding, claim.id));
    }
}

#[derive(Clone, Debug)]
struct Election {
    id: Incarnation,
    role: Name,
    phase: Phase,
    /// Its latest.
    claim: ClaimId,
    losses: u32,
    /// How often it has won and given up, since it last saw a holder.
    concessions: u32,
    /// The epoch to propose. Zero only reads.
    epoch: u64,
    proposal: Option<Repeated<Epoch>>,
    /// The holder's epoch when this standby last began to store its own in advance.
    prepared_for: Option<u64>,
    tries: u8,
}

impl Election {
    fn new(id: Incarnation, role: Name, phase: Phase, claim: ClaimId) -> Self {
        Self {
            id,
            role,
            phase,
            claim,
            losses: 0,
            concessions: 0,
            epoch: 0,
            proposal: None,
            prepared_for: None,
            tries: 0,
        }
    }

    /// Keeps the disks out of the failover.
    fn prepare(&mut self, view: &mut View, now: Instant, held: u64) {
        if self.prepared_for.replace(held) != Some(held) {
            (self.losses, self.concessions, self.tries) = (0, 0, ADVANCE_TRIES);
            self.propose(view, now, self.epoch.max(held.saturating_add(1)));
        }
    }

    fn claim(
        &mut self,
        view: &mut View,
        now: Instant,
        (place, earliest): (Place, Instant),
        able: bool,
    ) {
        let timing = view.cluster.timing;
        let from = earliest.max(place.open_from + timing.timeout / 4 * place.rank);
        if now < from {
            view.out.wake_by(from);
        } else if able {
            // Zero is a slot's mark for nobody.
            (self.phase, self.claim) = (Phase::Claiming, ClaimId(view.out.nonce().max(1)));
            (view.out).command(Command::ClaimSlots(self.id, self.role, self.claim));
        } else {
            view.out.wake_by(now + timing.interval());
        }
    }

    /// Another standby may reach the agents that this winner cannot.
    fn await_epoch(&mut self, view: &mut View, now: Instant, won: Instant) {
        let timeouts = EPOCH_PATIENCE << self.concessions.min(MAX_DOUBLINGS);
        let deadline = won + view.cluster.timing.timeout * timeouts;
        if now < deadline {
            return view.out.wake_by(deadline);
        }
        (self.phase, self.proposal) = (Phase::Conceding, None);
        self.concessions = self.concessions.saturating_add(1);
        view.out.command(Command::Concede(self.id));
    }

    fn propose(&mut self, view: &mut View, now: Instant, epoch: u64) {
        (self.epoch, self.proposal) = (epoch, Some(Repeated::new(view, now)));
        self.advance_proposal(view, now);
    }

    fn advance_proposal(&mut self, view: &mut View, now: Instant) {
        let (role, number, owner) = (self.role, self.epoch, self.id);
        let epoch = Epoch { number, owner };
        match &mut self.proposal {
            Some(it) if it.poll.is_over(now) => self.propose(view, now, number),
            Some(it) => it.advance(view, now, |nonce| Record::EpochAsk { nonce, epoch, role }),
            None => {}
        }
    }

    fn handle_tally(&mut self, view: &mut View, now: Instant, kernel: &impl Kernel, tally: Tally) {
        match (tally, self.phase) {
            (Tally::Open, _) => {}
            (Tally::Stored(stored), Phase::Won(since)) => {
                if let Some(grant) = stored.grant(since, now, kernel.valid_until(self.id)) {
                    (self.phase, self.concessions, self.proposal) = (Phase::Holding, 0, None);
                    return view.grant(self.id, self.role, grant);
                }
                // The gate's write may only be late, but the sender may as well be stalled for good.
                let again = self.proposal.insert(Repeated::new(view, now));
                again.next_send = now + retry(&view.cluster);
                view.out.wake_by(again.next_send);
            }
            (Tally::Stored(_), _) => self.proposal = None,
            (Tally::Beaten(greatest), phase) => {
                (self.proposal, self.tries) = (None, self.tries.saturating_sub(1));
                if matches!(phase, Phase::Won(_)) || self.tries > 0 {
                    self.propose(view, now, greatest.saturating_add(1));
                }
            }
        }
    }
}
