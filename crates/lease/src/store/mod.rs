//! A lease in etcd or Kubernetes, behind one set of requests, each bounded in time. After a failure
//! the next request goes to the next endpoint, on a new connection with fresh credentials.

mod connection;
mod etcd;
mod etcd_login;
mod kubeconfig;
mod kubernetes;
mod record;

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_protocol::Name;
use safetimer_supervisor::lease::Options;

use crate::address::Address;
use crate::term::Term;
use crate::vigil::Reading;
use connection::{settle, within};
use etcd::Etcd;
use kubernetes::Kubernetes;
pub use record::Renewal;

pub enum Coordinator {
    Etcd(Box<Etcd>),
    Kubernetes(Box<Kubernetes>),
}

/// Makes a request of whichever kind of coordinator it is.
macro_rules! ask {
    ($coordinator:expr, $patience:expr, $($request:tt)*) => {
        match $coordinator {
            Coordinator::Etcd(it) => settle(within($patience, it.$($request)*).await, &mut it.endpoints),
            Coordinator::Kubernetes(it) => {
                settle(within($patience, it.$($request)*).await, &mut it.endpoints)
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
            Self::Etcd(it) => it.endpoints.present(),
            Self::Kubernetes(it) => it.endpoints.present(),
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
    fn a_holder_cannot_write_to_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nb"), "a [2J b");
    }
}
