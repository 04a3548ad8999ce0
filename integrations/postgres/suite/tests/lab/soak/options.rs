//! The variables that `make soak-postgres` passes on.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub struct Options {
    pub seed: u64,
    pub hosts: usize,
    pub failovers: usize,
    pub duration: Duration,
}

impl Options {
    pub fn from_environment() -> Result<Self> {
        let hosts = variable("HOSTS")?.unwrap_or(2);
        ensure!((2..=5).contains(&hosts), "HOSTS must be from 2 to 5");
        let duration = variable::<humantime::Duration>("DURATION")?;
        Ok(Self {
            seed: variable("SEED")?.unwrap_or_else(|| fastrand::u64(..1_000_000)),
            hosts,
            failovers: variable("FAILOVERS")?.unwrap_or(500),
            duration: duration.map_or(Duration::MAX, Into::into),
        })
    }
}

/// One that is empty is not set.
fn variable<T: FromStr>(name: &str) -> Result<Option<T>> {
    let text = std::env::var(format!("SOAK_{name}")).unwrap_or_default();
    let parse = || (text.parse().ok()).with_context(|| format!("{name} cannot be {text:?}"));
    (!text.is_empty()).then(parse).transpose()
}
