//! How a new agent replaces the running one, and keeps its members.
//! `docs/internals/how-it-works.md` has the steps.

mod channel;
mod commit_token;
mod listener;
mod new_agent;
mod offer;
mod old_agent;
mod snapshot;

pub use listener::Listener;
pub use new_agent::OldAgent;
