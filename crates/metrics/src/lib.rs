//! An agent's status as Prometheus metrics. This runs in a process of its own, with no privilege.

mod page;
mod readings;
mod server;

pub use readings::exposition;
pub use server::serve;
