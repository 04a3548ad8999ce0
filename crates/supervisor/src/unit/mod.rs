//! `--unit`: protects a systemd service as it is.
//!
//! A drop-in moves the unit into a slice, which the agent makes afresh as each member's gated cgroup.
//! It also lets the unit start only while a permit exists. The permit is a link to the cgroup of one
//! incarnation's [`stand_in`], inside that slice. So it leads nowhere unless the gate is in place,
//! whatever has become of `run`, the agent or the host.

mod description;
mod drop_in;
mod permit;
mod protection;
pub mod stand_in;
mod state;
mod systemctl;
mod vigil;

pub use description::Unit;
pub use protection::{Protection, Selection, unprotect};
pub use vigil::Vigil;
