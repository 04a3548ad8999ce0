//! Service addresses and host scope.
//!
//! The kernel mutes both by itself. This module only points them at a member's record, and clears
//! up before they may speak again; any of that may be late.

mod announcements;
mod fences;
mod held;
mod host;
mod keeper;
mod links;
mod plan;
mod preview;
mod reservation;
mod services;
mod standby;
mod state;
pub mod teardown;

pub use fences::Fences;
pub use keeper::start;
pub use plan::{Plan, Temporary, claimed_addresses, name_zones};
pub use reservation::Reservation;
pub use state::Restored;
