//! A lease in etcd or Kubernetes, behind one set of requests, each bounded in time. After a failure
//! the next request goes to the next endpoint, on a new connection with fresh credentials.

mod etcd;
mod etcd_login;
mod kubeconfig;
mod kubernetes;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use safetimer_protocol::{Millis, Name};
use safetimer_supervisor::lease::Options;
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::term::Term;
use crate::vigil::Reading;
use etcd::Etcd;
use kubernetes::Kubernetes;

const RECORD_VERSION: u32 = 1;
const MAX_FILE: u64 = 16 << 20;

pub enum Renewal {
    /// The lease was this member's at some time after the request was made.
    Owned,
    /// Completes "its lease ...".
    Lost(&'static str),
}

/// What a successor must know of the latest holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    version: u32,
    holder: String,
    /// This long after the lease was last the holder's, its gate and all earlier ones are closed.
    term_s: u32,
    released: bool,
}

impl Record {
    fn new(holder: &str, term: Duration, released: bool) -> Self {
        Self {
            version: RECORD_VERSION,
            holder: holder.into(),
            term_s: term.as_secs().try_into().unwrap_or(u32::MAX),
            released,
        }
    }

    /// What cannot be understood is no release.
    fn parse(text: &[u8]) -> Self {
        let mut record: Self = serde_json::from_slice(text).unwrap_or_default();
        record.released &= record.version == RECORD_VERSION;
        record
    }

    fn text(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys")
    }

    fn term(&self) -> Duration {
        Duration::from_secs(self.term_s.into())
    }
}

/// Endpoints in turn, and the connection to the present one.
struct Rota<Client> {
    endpoints: Vec<String>,
    client: Option<Client>,
}

impl<Client> Rota<Client> {
    fn new(endpoints: Vec<String>) -> Self {
        let client = None;
        Self { endpoints, client }
    }

    fn present(&self) -> &str {
        &self.endpoints[0]
    }

    fn advance(&mut self) {
        self.client = None;
        self.endpoints.rotate_left(1);
    }
}

pub enum Coordinator {
    Etcd(Box<Etcd>),
    Kubernetes(Box<Kubernetes>),
}

/// Makes a request of whichever kind of coordinator it is.
macro_rules! ask {
    ($coordinator:expr, $patience:expr, $($request:tt)*) => {
        match $coordinator {
            Coordinator::Etcd(it) => settle(within($patience, it.$($request)*).await, &mut it.rota),
            Coordinator::Kubernetes(it) => {
                settle(within($patience, it.$($request)*).await, &mut it.rota)
            }
        }
    };
}

impl Coordinator {
    /// Checks the options and reads the credentials, but sends nothing.
    pub fn new(options: &Options, role: Name, identity: String, term: Term) -> Result<Self> {
        let for_etcd = [
            ("--lease-ca", options.ca.is_some()),
            ("--lease-cert", options.cert.is_some()),
            ("--lease-user", options.user.is_some()),
        ];
        let for_kubernetes = [
            ("--lease-kubeconfig", options.kubeconfig.is_some()),
            ("--lease-context", options.context.is_some()),
            ("--lease-server", !options.servers.is_empty()),
        ];
        Ok(match Address::parse(&options.url)? {
            Address::Etcd {
                tls,
                endpoints,
                prefix,
            } => {
                refuse(for_kubernetes, "is only for kubernetes://")?;
                let login = etcd_login::Login::new(options, tls)?;
                let directory = format!("{prefix}/{role}");
                let etcd = Etcd::new(login, endpoints, &directory, identity, term);
                Self::Etcd(etcd.into())
            }
            Address::Kubernetes {
                namespace,
                client_go,
            } => {
                refuse(for_etcd, "is only for etcd; Kubernetes takes a kubeconfig")?;
                let lease = Kubernetes::new(options, namespace, client_go, role, identity)?;
                Self::Kubernetes(lease.into())
            }
        })
    }

    /// Cuts `term` down to the part in which no rival can take the lease.
    pub fn usable(&self, term: Term) -> Term {
        match self {
            Self::Etcd(_) => term,
            Self::Kubernetes(it) => it.usable(term),
        }
    }

    pub fn endpoint(&self) -> &str {
        match self {
            Self::Etcd(it) => it.rota.present(),
            Self::Kubernetes(it) => it.rota.present(),
        }
    }

    pub async fn read(&mut self, patience: Duration) -> Result<Reading> {
        ask!(self, patience, read())
    }

    /// Takes the lease if it is as it was last read, records `term`, and returns the epoch.
    pub async fn take(&mut self, term: Duration, patience: Duration) -> Result<Option<u64>> {
        ask!(self, patience, take(term))
    }

    pub async fn renew(&mut self, term: Duration, patience: Duration) -> Result<Renewal> {
        ask!(self, patience, renew(term))
    }

    /// If it `vouches` that every gate is closed, the successor need not wait.
    pub async fn release(&mut self, vouches: bool, patience: Duration) -> Result<()> {
        ask!(self, patience, release(vouches))
    }
}

fn refuse(flags: [(&str, bool); 3], why: &str) -> Result<()> {
    for (flag, given) in flags {
        ensure!(!given, "{flag} {why}");
    }
    Ok(())
}

async fn within<T>(patience: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(patience, request).await;
    outcome.map_err(|_| anyhow!("no answer in {}", Millis(patience)))?
}

fn settle<T, Client>(outcome: Result<T>, rota: &mut Rota<Client>) -> Result<T> {
    let outcome = outcome.with_context(|| rota.present().to_owned());
    outcome.inspect_err(|_| rota.advance())
}

/// Client libraries wrap an error many times over, and repeat it at each level.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Refuses what is not a file of a sane size, before a library reads all of it.
fn check_file(path: &std::path::Path) -> Result<()> {
    let shown = path.display();
    let found = std::fs::metadata(path).with_context(|| format!("cannot read {shown}"))?;
    ensure!(found.is_file(), "{shown} is not a regular file");
    ensure!(
        found.len() <= MAX_FILE,
        "{shown} is larger than the limit of 16 MiB"
    );
    Ok(())
}

/// Anybody who can write to the coordinator chooses this text, and it goes to a terminal.
pub fn printable(text: &str) -> String {
    let shown = text.chars().take(400);
    shown
        .map(|it| if it.is_control() { ' ' } else { it })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_record_keeps_its_term_and_is_no_release() {
        let record = Record::parse(br#"{"version":2,"term_s":9,"released":true,"new":1}"#);
        assert_eq!((record.term_s, record.released), (9, false));
        assert!(!Record::parse(b"released").released);
    }

    #[test]
    fn a_holder_cannot_write_to_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nb"), "a [2J b");
    }
}
