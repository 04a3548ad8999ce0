//! The board: what hosts tell each other for their operators' sake. It has each host's condition, the
//! history of the roles, and the pauses. No verdict or lease rests on any of it.
//!
//! It is a set of [`notes`], of which the newest under each key wins. Every host has a [`link`] to each
//! watcher, over which each side sends the notes that the other lacks.

mod chronicle;
mod disk;
mod handle;
mod history;
mod link;
mod notes;
mod thread;

pub use chronicle::{Ending, Observation};
pub use handle::{Board, Delivery};
pub use thread::start;
