//! Drives the real protocol core through a modelled cluster, and judges it by what the gates did.
//!
//! A seed fixes the cluster, a storm of faults, and one clean failure in the calm that follows.
//! `docs/internals/simulator.md` lists the model's assumptions and the checks.

/// Adds a line to the trace, and costs nothing when there is none.
macro_rules! trace {
    ($world:expr, $host:expr, $($text:tt)*) => {
        if let Some(lines) = &mut $world.trace {
            let millis = $world.now as f64 / 1e6;
            let host = $crate::profile::HOST_NAMES[$host];
            lines.push(format!("{millis:10.3} ms  {host}  {}", format_args!($($text)*)));
        }
    };
}

mod agent;
mod calm;
mod faults;
mod kernel;
mod network;
mod nic;
mod profile;
mod quorum;
mod removal;
mod time;
mod truth;
mod workload;
mod world;

pub use removal::Removal;
pub use safetimer_weakened::Rule;
pub use truth::{Property, Tally, Violation};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub rule: Rule,
    pub without: Option<Removal>,
    pub trace: bool,
}

impl Options {
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            without: None,
            trace: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The first violation of each property, earliest first.
    pub violations: Vec<Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

impl Outcome {
    pub fn violates(&self, property: Property) -> bool {
        (self.violations.iter()).any(|violation| violation.property == property)
    }
}

/// The same seed and options always give the same outcome.
pub fn run(seed: u64, options: Options) -> Outcome {
    world::World::new(seed, options).run(|_| false)
}

/// Whether this seed has the faults under which the removal can matter.
pub fn suits(seed: u64, rule: Rule, removal: Removal) -> bool {
    removal.may_show_in(&world::World::new(seed, Options::new(rule)).profile)
}

/// Whether this seed shows the harm of a removal. It stops as soon as that is clear.
pub fn catches(seed: u64, rule: Rule, removal: Removal) -> bool {
    let options = Options {
        without: Some(removal),
        ..Options::new(rule)
    };
    let harm = removal.breaks();
    let needs_calm = matches!(
        harm,
        Property::Completeness | Property::Availability | Property::Deference
    );
    let world = world::World::new(seed, options);
    if !removal.may_show_in(&world.profile) {
        return false;
    }
    let outcome = world.run(|world| {
        let mut violations = world.truth.violations.iter();
        violations.any(|violation| violation.property == harm) || !(needs_calm || world.storm())
    });
    outcome.violates(harm)
}
