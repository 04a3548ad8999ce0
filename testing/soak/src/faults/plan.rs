//! The seeded sequence of faults. It depends on nothing that happens in the lab.

use std::time::Duration;

use fastrand::Rng;

use super::{Fault, Kind};

/// An agent takes many timeouts to start, so faults that kill one are rarer.
const WEIGHTS: [(Kind, usize); 16] = [
    (Kind::Partition, 6),
    (Kind::Mute, 4),
    (Kind::Deaf, 4),
    (Kind::Bridge, 4),
    (Kind::Blackout, 6),
    (Kind::FreezeAgent, 3),
    (Kind::FreezeSupervisor, 1),
    (Kind::FreezeService, 2),
    (Kind::FreezeDaemons, 6),
    (Kind::FreezeHost, 3),
    (Kind::KillAgent, 1),
    (Kind::KillSupervisor, 2),
    (Kind::KillService, 2),
    (Kind::Crash, 1),
    (Kind::LoseState, 1),
    (Kind::Switchover, 3),
];

#[derive(Debug, PartialEq)]
pub struct Upgrade {
    pub fault: Fault,
    pub of_holder: bool,
    /// Whether the round waits for its end. If not, the faults strike at any of its steps.
    pub awaited: bool,
}

/// What the next generation of the file has.
#[derive(Debug, PartialEq)]
pub struct Edit {
    /// Its order is that of the reloads.
    pub fault: Fault,
    /// Its timeout, in those of the run.
    pub timeouts: f64,
    pub watchers: Vec<usize>,
    /// Whether it is made even if the last is not in force yet.
    pub overtakes: bool,
}

#[derive(Debug, PartialEq)]
pub struct Round {
    /// These two come first.
    pub edit: Option<Edit>,
    pub upgrade: Option<Upgrade>,
    /// For the holder.
    pub aimed: Fault,
    /// For any host, each after a delay, so that some strike in the middle of a failover.
    pub strays: Vec<(Duration, Fault)>,
    /// How long the next holder serves before the next round.
    pub rest: Duration,
}

pub struct Plan {
    random: Rng,
    /// Upgrades overlap the other faults and replace none, so they are drawn apart.
    upgrades: Rng,
    edits: Rng,
    rounds: u64,
    timeout: Duration,
    kinds: Vec<Kind>,
}

impl Plan {
    pub fn new(seed: u64, timeout: Duration) -> Self {
        let kinds = WEIGHTS
            .iter()
            .flat_map(|&(kind, weight)| vec![kind; weight]);
        Self {
            random: Rng::with_seed(seed),
            upgrades: Rng::with_seed(!seed),
            edits: Rng::with_seed(seed.rotate_left(32) ^ 1),
            rounds: 0,
            timeout,
            kinds: kinds.collect(),
        }
    }

    pub fn round(&mut self) -> Round {
        let strays = [0, 0, 0, 0, 1, 1, 1, 2][self.random.usize(..8)];
        self.rounds += 1;
        Round {
            // Even a short run has one.
            edit: (self.rounds == 2 || self.edits.u8(..20) == 0).then(|| self.edit()),
            upgrade: (self.upgrades.u8(..5) == 0).then(|| self.upgrade()),
            aimed: self.fault(),
            strays: (0..strays)
                .map(|_| (self.timeouts(0.0, 1.0), self.fault()))
                .collect(),
            rest: self.timeouts(0.0, 1.0),
        }
    }

    fn edit(&mut self) -> Edit {
        let mut order = std::array::from_fn(|host| host);
        self.edits.shuffle(&mut order);
        // Any two such lists share a majority of each.
        let left_out = self.edits.usize(..8);
        let stays = |host: &usize| left_out >= 4 || (*host < 4 && *host != left_out);
        Edit {
            fault: Fault {
                kind: Kind::Change,
                order,
                side: 1,
                length: Duration::ZERO,
            },
            timeouts: [1.0, 1.0, 1.2, 1.6][self.edits.usize(..4)],
            watchers: (0..order.len()).filter(stays).collect(),
            overtakes: self.edits.u8(..4) == 0,
        }
    }

    fn upgrade(&mut self) -> Upgrade {
        let mut order = std::array::from_fn(|host| host);
        self.upgrades.shuffle(&mut order);
        Upgrade {
            fault: Fault {
                kind: Kind::Upgrade,
                order,
                side: 1,
                length: Duration::ZERO,
            },
            of_holder: self.upgrades.bool(),
            awaited: self.upgrades.bool(),
        }
    }

    fn fault(&mut self) -> Fault {
        let mut order = std::array::from_fn(|host| host);
        self.random.shuffle(&mut order);
        Fault {
            kind: self.kinds[self.random.usize(..self.kinds.len())],
            order,
            side: self.random.usize(1..=2),
            // The shortest end about when the lease does.
            length: self.timeouts(0.5, 5.0),
        }
    }

    fn timeouts(&mut self, least: f64, most: f64) -> Duration {
        self.timeout
            .mul_f64(least + (most - least) * self.random.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_rounds_with_every_kind_of_fault() {
        let rounds = |seed| {
            let mut plan = Plan::new(seed, Duration::from_millis(50));
            Vec::from_iter((0..500).map(|_| plan.round()))
        };
        let first = rounds(1);
        assert!(first == rounds(1) && first != rounds(2));
        for (kind, _) in WEIGHTS {
            assert!(first.iter().any(|it| it.aimed.kind == kind), "{kind}");
        }
        assert!(first.iter().any(|it| it.upgrade.is_some()));
        let edits = || first.iter().filter_map(|it| it.edit.as_ref());
        assert!(
            [3, 5]
                .iter()
                .all(|size| edits().any(|it| it.watchers.len() == *size))
        );
    }
}
