//! Taking a role: win its slots, then have a majority's disks show that the greatest epoch is ours.

use std::time::Duration;

use super::{Canvass, retry};
use crate::node::{Kernel, Node, Output};
use crate::succession::Place;
use crate::wire::Record;
use crate::{Claim, ClaimId, Command, Epoch, HostIndex, Incarnation, Instant, Name, Safeguard};

/// Two standbys may each think itself first in line, and must not outbid each other for ever.
const ADVANCE_TRIES: u8 = 3;
/// A winner waits so many timeouts for its epoch, and twice as long after each time that it has
/// given up, so that two standbys cannot take turns for ever while slow disks write.
const EPOCH_PATIENCE: u32 = 4;
const MAX_DOUBLINGS: u32 = 6;
/// For so many timeouts after giving up, it leaves the role to others. It outlasts their backoff.
const CONCEDED_FOR: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It bids no earlier than this.
    Waiting(Instant),
    Bidding,
    /// It gives up unless it has an epoch by then.
    Won(Instant),
    Conceding,
    Holding,
}

#[derive(Clone, Debug)]
pub(super) struct Election {
    role: Name,
    phase: Phase,
    /// That of its latest bid.
    claim: ClaimId,
    losses: u32,
    /// How often it has won and given up, since it last saw a holder.
    concessions: u32,
    /// The epoch to propose. Zero only reads.
    epoch: u64,
    canvass: Option<Canvass<Epoch>>,
    /// The holder's epoch when this standby last began to store its own in advance.
    prepared_for: Option<u64>,
    tries: u8,
    stored: bool,
}

impl Election {
    fn new(role: Name, phase: Phase, claim: ClaimId) -> Self {
        Self {
            role,
            phase,
            claim,
            losses: 0,
            concessions: 0,
            epoch: 0,
            canvass: None,
            prepared_for: None,
            tries: 0,
            stored: false,
        }
    }
}

impl Node {
    pub(super) fn advance_elections(&mut self, now: Instant, kernel: &impl Kernel) {
        for (id, role) in self.succession.own() {
            let election = self.quorum.elections.entry(id).or_insert(Election::new(
                role,
                Phase::Waiting(now),
                ClaimId(0),
            ));
            if let Phase::Won(deadline) = election.phase {
                self.await_epoch(now, id, deadline);
            } else if let Phase::Waiting(earliest) = election.phase
                && let Some(place) = self.succession.place(&self.cluster, &self.directory, id)
            {
                match place.held {
                    Some(held) if place.rank == 0 => self.prepare(now, id, held),
                    // The standby ahead stores a greater epoch, so this one must start again.
                    Some(_) => (election.prepared_for, election.canvass) = (None, None),
                    None if place.defers || self.quorum.vacancies.contains_key(&role) => {}
                    None => self.bid(now, kernel, id, place, earliest),
                }
            }
            self.advance_canvass(now, id);
        }
    }

    /// Keeps the disks out of the failover.
    fn prepare(&mut self, now: Instant, id: Incarnation, held: u64) {
        let election = self.election(id);
        if election.prepared_for.replace(held) != Some(held) {
            (election.losses, election.concessions, election.tries) = (0, 0, ADVANCE_TRIES);
            let epoch = election.epoch.max(held.saturating_add(1));
            self.propose(now, id, epoch);
        }
    }

    fn bid(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        id: Incarnation,
        place: Place,
        earliest: Instant,
    ) {
        let timing = self.cluster.timing;
        let from = earliest.max(place.open_from + timing.timeout / 4 * place.rank);
        if now < from {
            return self.wake_by(from);
        }
        // Without news, a host that hears no heartbeats would think itself first in line.
        let uninformed = !self.is_watcher() && !self.quorum.news.informed;
        if uninformed || now > kernel.valid_until(id) {
            return self.wake_by(now + timing.interval());
        }
        // Zero is a slot's mark for nobody.
        let claim = ClaimId(self.quorum.nonce().max(1));
        let election = self.election(id);
        (election.phase, election.claim) = (Phase::Bidding, claim);
        let bid = Command::Bid(id, election.role, claim);
        self.outputs.push_back(Output::Command(bid));
    }

    pub(in crate::node) fn handle_win(&mut self, now: Instant, id: Incarnation) {
        let Some(election) = self.quorum.elections.get_mut(&id) else {
            return;
        };
        if election.stored && !self.cluster.keeps(Safeguard::EpochAfterWin) {
            return self.take_office(id);
        }
        let timeouts = EPOCH_PATIENCE << election.concessions.min(MAX_DOUBLINGS);
        election.phase = Phase::Won(now + self.cluster.timing.timeout * timeouts);
        let epoch = election.epoch;
        self.propose(now, id, epoch);
    }

    pub(in crate::node) fn handle_loss(
        &mut self,
        now: Instant,
        id: Incarnation,
        blocked_by: Option<(usize, ClaimId)>,
    ) {
        let luck = self.cluster.key.tag(&self.quorum.nonce().to_le_bytes());
        let Some(election) = self.quorum.elections.get_mut(&id) else {
            return;
        };
        let timing = self.cluster.timing;
        let pause = if election.phase == Phase::Conceding {
            timing.timeout * CONCEDED_FOR
        } else {
            // Rivals that split the slots must not come back together.
            election.losses = (election.losses + 1).min(4);
            let longest = timing.overdue() * election.losses;
            Duration::from_nanos(luck % longest.as_nanos() as u64)
        };
        election.phase = Phase::Waiting(now + pause);
        if let Some((address, rival)) = blocked_by {
            self.await_address(now, id, address, rival);
        }
    }

    /// Another standby may reach the agents that this winner cannot.
    fn await_epoch(&mut self, now: Instant, id: Incarnation, deadline: Instant) {
        if now < deadline {
            return self.wake_by(deadline);
        }
        let election = self.election(id);
        (election.phase, election.canvass) = (Phase::Conceding, None);
        election.concessions = election.concessions.saturating_add(1);
        (self.outputs).push_back(Output::Command(Command::Concede(id)));
    }

    fn propose(&mut self, now: Instant, id: Incarnation, epoch: u64) {
        let canvass = Canvass::new(self.quorum.nonce(), now);
        let election = self.election(id);
        (election.epoch, election.stored, election.canvass) = (epoch, false, Some(canvass));
        self.advance_canvass(now, id);
    }

    fn advance_canvass(&mut self, now: Instant, id: Incarnation) {
        let election = self.quorum.elections.get_mut(&id).expect("it stands");
        let (role, number) = (election.role, election.epoch);
        let Some(canvass) = &mut election.canvass else {
            return;
        };
        if canvass.is_over(&self.cluster, now) {
            return self.propose(now, id, number);
        }
        let (nonce, epoch) = (canvass.nonce, Epoch { number, owner: id });
        let (watchers, next_send) = (canvass.due(&self.cluster, now), canvass.next_send);
        for watcher in watchers {
            self.notify(watcher, Record::EpochAsk { nonce, epoch, role });
        }
        self.wake_by(next_send);
    }

    pub(super) fn handle_epoch_tell(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        (watcher, nonce): (HostIndex, u64),
        role: Name,
        told: Epoch,
    ) {
        let cluster = &self.cluster;
        let asked = |it: &Election| {
            let canvass = it.canvass.as_ref().filter(|_| it.role == role);
            canvass.is_some_and(|it| it.nonce == nonce && !it.is_over(cluster, now))
        };
        let Some((&id, election)) = self.quorum.elections.iter_mut().find(|(_, it)| asked(it))
        else {
            return;
        };
        let canvass = election.canvass.as_mut().expect("it asked");
        canvass.answers[watcher.0] = Some(told);
        let needed = if cluster.keeps(Safeguard::EpochOnMajority) {
            cluster.majority()
        } else {
            1
        };
        let ours = Epoch {
            number: election.epoch,
            owner: id,
        };
        let won = matches!(election.phase, Phase::Won(_));
        if canvass.answers().filter(|told| *told == ours).count() >= needed {
            (election.canvass, election.stored) = (None, true);
            // With the lease still running, no successor can have won, or read the disks.
            if won && (now <= kernel.valid_until(id) || !cluster.keeps(Safeguard::TakeUnderLease)) {
                self.take_office(id);
            } else if won {
                // The gate's write may only be late, but the sender may as well be stalled for good.
                let mut canvass = Canvass::new(self.quorum.nonce(), now);
                canvass.next_send = now + retry(&self.cluster);
                self.wake_by(canvass.next_send);
                self.election(id).canvass = Some(canvass);
            }
        } else if canvass.answers().count() >= needed {
            let greatest = canvass
                .answers()
                .map(|told| told.number)
                .fold(ours.number, u64::max);
            election.canvass = None;
            election.tries = election.tries.saturating_sub(1);
            if won || election.tries > 0 {
                self.propose(now, id, greatest.saturating_add(1));
            }
        }
    }

    fn take_office(&mut self, id: Incarnation) {
        let election = self.election(id);
        (election.phase, election.concessions) = (Phase::Holding, 0);
        let (role, epoch) = (election.role, election.epoch);
        self.grant(id, role, Some(epoch));
    }

    /// The roles that members of this host have won, but cannot take without an epoch.
    pub fn awaiting_epochs(&self) -> impl Iterator<Item = Name> {
        let elections = self.quorum.elections.values();
        elections
            .filter(|it| matches!(it.phase, Phase::Won(_)) || it.concessions > 0)
            .map(|it| it.role)
    }

    pub(in crate::node) fn is_electing(&self) -> bool {
        let mut elections = self.quorum.elections.values();
        elections.any(|it| matches!(it.phase, Phase::Bidding | Phase::Won(_) | Phase::Conceding))
    }

    pub(in crate::node) fn winning_claim(&self, id: Incarnation) -> Option<Claim> {
        let election = self.quorum.elections.get(&id)?;
        (election.phase == Phase::Holding).then_some(Claim {
            role: election.role,
            id: election.claim,
            holding: true,
        })
    }

    pub(in crate::node) fn inherit_office(&mut self, id: Incarnation, claim: Claim) {
        let election = Election::new(claim.role, Phase::Holding, claim.id);
        self.quorum.elections.insert(id, election);
    }

    fn election(&mut self, id: Incarnation) -> &mut Election {
        self.quorum.elections.get_mut(&id).expect("it stands")
    }
}
