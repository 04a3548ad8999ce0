//! What a failover is like for TCP clients with default settings, and what that costs the service.

mod churn;
mod crowd;
mod outage;
mod site;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::report::Report;

pub fn measure(report: &Report) -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    crowd::measure(report)?;
    churn::measure(report)?;
    outage::measure(report)
}
