//! The rules that the promise rests on. No clock, socket, thread, packet or policy.
//!
//! Three things can break the promise, and each takes a value that comes from these rules:
//!
//! | to | takes a |
//! | --- | --- |
//! | extend a gate | [`Deadline`] |
//! | declare an incarnation dead | [`Death`] |
//! | give a member its role | [`Grant`] |
//!
//! The callers choose when to send and to ask, and a wrong choice costs only time. They must pass
//! in true readings of the clock and the kernel, and only packets that are authentic. The types
//! stop a caller from forgetting a rule, not from lying to one.
//! `docs/internals/proof-map.md` leads through the proof, function by function.

mod cause;
mod death;
mod grant;
pub mod heartbeats;
mod ids;
mod lease;
pub mod outside;
pub mod quorum;
pub mod sent;
mod time;
mod timing;

pub use cause::Cause;
pub use death::{Death, Gate};
pub use grant::Grant;
pub use ids::{
    Authentic, ClaimId, HostIndex, Incarnation, Key, MAX_MEMBERS, MAX_NAME, MAX_WATCHERS, Name,
    NameError,
};
pub use lease::{Deadline, Lapse, Lease, Proof};
pub use time::{Instant, Millis, OwnClock};
pub use timing::{Rule, Timing, TimingError};
