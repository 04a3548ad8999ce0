//! What connecting to either coordinator takes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use safetimer_protocol::Millis;

const MAX_FILE: u64 = 16 << 20;

/// Endpoints in turn, and the connection to the present one.
pub struct Endpoints<Client> {
    urls: Vec<String>,
    pub client: Option<Client>,
}

impl<Client> Endpoints<Client> {
    pub fn new(urls: Vec<String>) -> Self {
        let client = None;
        Self { urls, client }
    }

    pub fn present(&self) -> &str {
        &self.urls[0]
    }

    pub fn advance(&mut self) {
        self.client = None;
        self.urls.rotate_left(1);
    }
}

pub async fn within<T>(patience: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(patience, request).await;
    outcome.map_err(|_| anyhow!("no answer in {}", Millis(patience)))?
}

pub fn settle<T, Client>(outcome: Result<T>, endpoints: &mut Endpoints<Client>) -> Result<T> {
    let outcome = outcome.with_context(|| endpoints.present().to_owned());
    outcome.inspect_err(|_| endpoints.advance())
}

/// Client libraries wrap an error many times over, and repeat it at each level.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Refuses what is not a file of a sane size, before a library reads all of it.
pub fn check_file(path: &Path) -> Result<()> {
    let shown = path.display();
    let found = std::fs::metadata(path).with_context(|| format!("cannot read {shown}"))?;
    ensure!(found.is_file(), "{shown} is not a regular file");
    ensure!(
        found.len() <= MAX_FILE,
        "{shown} is larger than the limit of 16 MiB"
    );
    Ok(())
}
