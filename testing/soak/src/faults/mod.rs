//! The faults, and what each does to the hosts while it lasts.

mod plan;

use std::fmt;
use std::time::Duration;

use crate::HOSTS;
use crate::cluster::{Part, State};
pub use plan::{Edit, Plan, Round, Upgrade};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Partition,
    /// Nothing from the victim's side arrives.
    Mute,
    /// Nothing reaches the victim's side.
    Deaf,
    /// A partition in which one host still reaches both sides.
    Bridge,
    /// No host reaches any other.
    Blackout,
    FreezeAgent,
    FreezeSupervisor,
    FreezeService,
    /// Agent and supervisor, so that nothing but the gate stops the service.
    FreezeDaemons,
    FreezeHost,
    KillAgent,
    KillSupervisor,
    KillService,
    Crash,
    /// A crash that also loses the agent's state folder.
    LoseState,
    Switchover,
    /// `safetimer reload`.
    Upgrade,
    /// A new generation of the file, and a reload of each host in turn.
    Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// Every host, the victim first. A bridge is the last.
    pub order: [usize; HOSTS.len()],
    /// How many hosts are on the victim's side of a partition.
    pub side: usize,
    pub length: Duration,
}

impl Fault {
    pub fn victim(&self) -> usize {
        self.order[0]
    }

    pub fn aimed_at(mut self, host: usize) -> Self {
        let place = self.order.iter().position(|it| *it == host);
        self.order.swap(0, place.expect("it lists every host"));
        self
    }

    pub fn cuts(&self, from: usize, to: usize) -> bool {
        let inside = |host| self.order[..self.side].contains(&host);
        let bridge = self.order[HOSTS.len() - 1];
        match self.kind {
            Kind::Partition => inside(from) != inside(to),
            Kind::Mute => inside(from) && !inside(to),
            Kind::Deaf => !inside(from) && inside(to),
            Kind::Bridge => inside(from) != inside(to) && from != bridge && to != bridge,
            Kind::Blackout => from != to,
            Kind::Crash | Kind::LoseState => (from == self.victim()) != (to == self.victim()),
            _ => false,
        }
    }

    pub fn state_of(&self, host: usize, part: Part) -> State {
        match (self.kind, part) {
            _ if host != self.victim() => State::Running,
            (Kind::FreezeAgent | Kind::FreezeDaemons, Part::Agent)
            | (Kind::FreezeSupervisor | Kind::FreezeDaemons, Part::Supervisor)
            | (Kind::FreezeService, Part::Service)
            | (Kind::FreezeHost, _) => State::Frozen,
            (Kind::KillAgent, Part::Agent)
            | (Kind::KillSupervisor, Part::Supervisor)
            | (Kind::KillService, Part::Service)
            | (Kind::Crash | Kind::LoseState, _) => State::Dead,
            _ => State::Running,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{self:?}");
        for (position, letter) in name.char_indices() {
            let dash = if position > 0 && letter.is_uppercase() {
                "-"
            } else {
                ""
            };
            write!(f, "{dash}{}", letter.to_ascii_lowercase())?;
        }
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {} for {:.0?}",
            self.kind,
            HOSTS[self.victim()],
            self.length
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_reaches_both_sides_and_a_mute_host_still_hears() {
        let fault = |kind| {
            let (order, length) = ([4, 1, 2, 0, 3], Duration::ZERO);
            Fault {
                kind,
                order,
                side: 2,
                length,
            }
            .aimed_at(0)
        };
        let lost = |kind, from| Vec::from_iter((0..5).filter(|to| fault(kind).cuts(from, *to)));
        assert_eq!(lost(Kind::Bridge, 0), [2, 4]);
        assert_eq!(lost(Kind::Bridge, 2), [0, 1]);
        assert!(lost(Kind::Bridge, 3).is_empty());
        assert_eq!(lost(Kind::Mute, 0), [2, 3, 4]);
        assert!(lost(Kind::Mute, 2).is_empty());
    }
}
