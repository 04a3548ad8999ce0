//! What this host, its NIC and its configuration can and cannot promise.

mod host;
mod report;
mod running;
mod timeout;

use std::path::Path;

use crate::config::Config;
use report::Report;
pub use report::{Finding, Level};

/// Changes nothing, and sends nothing but ARP or neighbour discovery for a gateway.
pub fn examine(config_path: &Path, run_dir: &Path) -> Vec<Finding> {
    let mut report = Report::default();
    let status = safetimer_client::status(run_dir);
    let privileged = host::machine(&mut report, status.is_ok());
    let config = report.need("configuration", Config::load(config_path));
    if let Some(config) = &config {
        host::configuration(&mut report, config);
        host::host(&mut report, config, privileged, status.is_ok());
    }
    let lag = config.map_or(0, |it| it.timing.lag());
    match status {
        Ok(status) => running::agent(&mut report, &status, lag),
        Err(error) => report.add(
            Level::Warn,
            "agent",
            format!("{error}. Only a running agent can try the network"),
        ),
    }
    report.0
}
