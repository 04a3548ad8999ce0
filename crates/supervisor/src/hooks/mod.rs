//! The operator's shell commands for when the member gains its role, and when it loses it.

mod demote;
mod promote;

pub use demote::demote;
pub use promote::Promotion;
