//! Evidence in, findings out: why a connection or a task is stalled.
//!
//! A [`Case`] takes files of any kind, and samples of live sockets, and joins them into a [`Report`].

mod advice;
mod capture;
mod case;
#[cfg(feature = "command")]
pub mod command;
mod endpoint;
mod finding;
mod input;
mod join;
#[cfg(feature = "live")]
pub mod live;
mod logs;
pub mod sockets;
mod spark;
pub mod words;

pub use case::{Case, Origin, Settings, Unrecognised};
pub use endpoint::{Connection, Endpoint};
pub use finding::{Cause, Fault, Finding, Mark, Plot, Point, Report, Source, Timeline};
