//! Leases, verdicts, roles and the wire format. No clock, socket, thread or unsafe code.
//!
//! A host runs two state machines. The caller passes in time and input (`handle_*`), and carries
//! out what comes back (`poll*`) in order, as late as it likes:
//!
//! - [`Sender`] builds heartbeats and turns proof into leases. It never allocates after it is
//!   made, so it can live on a real-time thread.
//! - [`Node`] judges silence, answers questions and takes roles. It steers the sender with
//!   [`Command`]s and learns from its [`Report`]s.
//!
//! `docs/internals/promise.md` has the proof that the rules here keep the promise.

mod addresses;
mod barrier;
mod cluster;
mod directory;
mod ids;
mod ledger;
mod node;
mod reason;
mod roles;
mod safeguard;
mod sender;
mod slots;
mod succession;
mod time;
pub mod wire;

pub use addresses::{Addresses, MAX_ADDRESSES};
pub use barrier::{BarrierReturn, BarrierState};
pub use cluster::{Cluster, HostIndex, MAX_HOSTS, MAX_WATCHERS, Rule, Timing, TimingError};
pub use directory::{Member, Verdict};
pub use ids::{ClaimId, Incarnation, Key, MAX_NAME, Name, NameError};
pub use ledger::{Epoch, Ledger, MAX_LEDGER_ROLES, Trust};
pub use node::{Answer, Arrival, Bequest, Event, Hearing, Kernel, Node, Output, Refusal, Resident};
pub use reason::{BarrierFault, Cause, Doubt, Loss, LossCause, Rejection};
pub use safeguard::{Safeguard, Safeguards};
pub use sender::{Action, Birth, Claim, Command, Legacy, MAX_MEMBERS, Report, Sender};
pub use slots::Slots;
pub use succession::{Candidacy, Handover, HandoverRefusal, RoleView, Stance, Stand, YieldReason};
pub use time::{Instant, Millis};
