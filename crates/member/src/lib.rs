//! A member's processes, for `run`, the agent and outside leases alike: keeping them behind the
//! gate, and stopping them with no loss of data.

mod confinement;
mod deputy;
mod drain;
mod signalling;
mod stillness;
mod stop;

pub use confinement::{Confinement, Exit};
pub use deputy::{Deputy, Step};
pub use stillness::Watched;
pub use stop::{Opening, Stop};

/// Whether a program of this name, with no directory, is a shell.
pub fn is_shell(name: &str) -> bool {
    ["sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"].contains(&name)
}
