//! The `quorum` rule. Any two majorities share a watcher, and each watcher gives a slot to one id
//! at a time.

mod epochs;
mod ledger;
mod majority;
mod slot;
mod verdicts;
mod votes;

pub use epochs::{Floor, Poll, Stored, Tally, Trust, WatchersEpochs};
pub use ledger::{Epoch, Ledger, MAX_LEDGER_ROLES};
pub use majority::Quorum;
pub use slot::{Reading, Slot};
pub use verdicts::{Sighting, Sightings};
pub use votes::{Tokens, Votes};
