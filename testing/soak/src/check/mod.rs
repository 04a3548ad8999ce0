//! The checks. They run beside the faults, in bounded memory, and read none of SafeTimer's logs.

mod healed;
mod holders;
mod linear;
mod listener;
mod worker;

use std::fmt;

pub use healed::unhealed;
pub use linear::Step;
pub use worker::Checker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Linearizability,
    Overlap,
    Address,
    Epoch,
    /// A process ended unasked.
    Exit,
    /// The register stayed out of service with every fault healed.
    Stall,
    /// With every fault healed, some host knows no holder, or another than the rest.
    Vacancy,
    /// Or the newest file is not in force.
    Change,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub reads: u64,
    pub writes: u64,
    pub tenures: u64,
    /// Tenures that followed one on another host.
    pub failovers: u64,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "violation ({}): {}", self.kind, self.text)
    }
}
