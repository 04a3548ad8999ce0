//! A member's processes, for `run`, the agent and outside leases alike: keeping them behind the
//! gate, and stopping them with no loss of data.

mod confinement;
mod deputy;
mod drain;
mod freeze;
mod gated_cgroup;
mod records;
mod signalling;
mod slice;
mod stop;

pub use confinement::{Confinement, Exit};
pub use deputy::{Deputy, Step};
pub use freeze::{FreezeDetector, Watched};
pub use gated_cgroup::{GatedCgroup, Place, Seized};
pub use records::{GateRecord, GateRecords};
pub use signalling::is_shell;
pub use slice::SLICE_PREFIX;
pub use stop::{Opening, Stop};
