//! The `quorum` rule. Any two majorities share a watcher, and each watcher gives a slot to one id
//! at a time.

mod changes;
mod epochs;
mod ledger;
mod majority;
mod position;
mod slot;
mod verdicts;
mod votes;

pub use changes::{Closing, Retirement, Word};
pub use epochs::{Floor, Poll, Stored, Tally, Trust, WatchersEpochs};
pub use ledger::{Epoch, Ledger, MAX_LEDGER_ROLES};
pub use majority::{Quorum, Watchers};
pub use position::{Ballot, Force, ForceStage, GenerationId, Label, Position};
pub use slot::{Reading, Slot};
pub use verdicts::{Sighting, Sightings};
pub use votes::{Tokens, Votes};
