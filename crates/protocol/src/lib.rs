//! Packets, retries, gossip and elections. No clock, socket, thread or unsafe code.
//!
//! A host runs two state machines. The caller passes in time and input (`handle_*`), and carries
//! out what comes back (`poll*`) in order, as late as it likes:
//!
//! - [`Sender`] builds heartbeats and turns proof into leases. It never allocates after it is
//!   made, so it can live on a real-time thread.
//! - [`Node`] judges silence, answers questions and takes roles. It steers the sender with
//!   [`Command`]s and learns from its [`Report`]s.
//!
//! Both leave it to the `safety` crate to say what the evidence proves.

mod addresses;
mod cluster;
mod command;
mod generation;
mod kernel;
mod node;
mod output;
mod progress;
mod quorum;
mod reason;
mod role;
mod sender;
mod sent;
mod slots;
mod snapshot;
mod tracepoints;
mod view;
pub mod wire;

pub use addresses::{Addresses, MAX_ADDRESSES};
pub use cluster::{Cluster, MAX_HOSTS};
pub use command::{Action, Birth, Command, Report, SenderSnapshot};
pub use generation::{Admission, Generation, Rules};
pub use kernel::{Arrival, Kernel};
pub use node::Node;
pub use output::{Answer, Event, Hearing, Member, Output, Refusal, Verdict};
pub use progress::{ChangeView, ForceRefusal, Progress};
pub use reason::{BarrierFault, Doubt, Loss, LossCause, Rejection};
pub use role::{
    Candidacy, Claim, Pauses, Rest, RoleView, Stance, Stand, Switchover, SwitchoverReason,
    SwitchoverRefusal,
};
pub use safetimer_safety::quorum::{
    Ballot, Epoch, Force, ForceStage, GenerationId, Label, Ledger, MAX_LEDGER_ROLES, Position,
    Tokens, Trust, Watchers, Word,
};
pub use safetimer_safety::{
    Cause, ClaimId, Deadline, Death, Gate, HostIndex, Incarnation, Instant, Key, MAX_MEMBERS,
    MAX_NAME, MAX_WATCHERS, Millis, Name, NameError, OwnClock, Rule, Timing, TimingError,
};
pub use sender::{Contact, Sender};
pub use sent::{BarrierReturn, BarrierState};
pub use slots::Slots;
pub use snapshot::{MemberSnapshot, NodeSnapshot};
