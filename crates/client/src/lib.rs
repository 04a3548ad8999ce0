//! SafeTimer's client, and the control protocol as `docs/internals/protocols.md` describes it.
//!
//! An application needs only [`Agent`] and what its methods return:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let agent = safetimer_client::Agent::local();
//! let me = agent.attach()?;
//! me.extend(Duration::from_secs(1))?;
//! if agent.check("db", None)?.is_dead() {
//!     println!("db will never send another packet");
//! }
//! # Ok::<(), safetimer_client::Error>(())
//! ```

mod agent;
mod connection;
mod delay;
mod error;
mod events;
mod membership;
mod messages;
mod overview;
mod status;
mod tenure;
mod totals;

use std::path::Path;

use connection::Endpoint;

pub use agent::{Agent, Report, Watch};
pub use connection::{open, parse, send, socket_path};
pub use delay::Delay;
pub use error::Error;
pub use events::*;
pub use membership::Membership;
pub use messages::*;
pub use overview::{Condition, Failover, Overview, Phases};
pub use status::*;
pub use tenure::{Standing, Tenure};
pub use totals::{Histogram, Totals, VerdictCount};

pub fn status(run_dir: &Path) -> Result<Status, Error> {
    Endpoint::new(run_dir).call(Request::Status, |reply| match reply {
        Reply::Status(status) => Some(*status),
        _ => None,
    })
}

/// The latest moves of this role or of all, the oldest first.
pub fn history(run_dir: &Path, role: Option<String>) -> Result<Vec<Failover>, Error> {
    Endpoint::new(run_dir).call(Request::History { role }, |reply| match reply {
        Reply::History { failovers } => Some(failovers),
        _ => None,
    })
}

/// The present state, then each change.
pub fn watch(run_dir: &Path) -> Result<Watch, Error> {
    Agent::at(run_dir).watch()
}

/// Makes a request that changes something, and returns the agent's account of it.
pub fn order(run_dir: &Path, request: Request) -> Result<String, Error> {
    Endpoint::new(run_dir).call(request, |reply| match reply {
        Reply::Done { message } => Some(message),
        _ => None,
    })
}

/// Asks about a name, or about one of its incarnations. `None` means that it is unknown.
pub fn is_dead(
    run_dir: &Path,
    member: &str,
    incarnation: Option<&str>,
) -> Result<Option<Member>, Error> {
    Agent::at(run_dir).ask(member, incarnation)
}
