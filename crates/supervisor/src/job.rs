//! What `run` has been asked to do.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_client::Terms;
use safetimer_kernel::fence::ServiceAddress;
use safetimer_protocol::Name;
use siphasher::sip::SipHasher24;

use crate::lease;
use crate::unit::Unit;

#[derive(Clone)]
pub struct Job {
    pub run_dir: PathBuf,
    pub name: Option<Name>,
    pub role: Option<Name>,
    pub terms: Terms,
    /// Where the role is held, if not by the agent.
    pub lease: Option<lease::Options>,
    /// Whether a member with no role is started again when it ends.
    pub restart: bool,
    pub on_promote: Option<String>,
    pub on_demote: Option<String>,
    pub hook_timeout: Duration,
    pub max_backoff: Duration,
    pub stop_timeout: Duration,
    pub user: Option<String>,
    /// Whether the command does without `CAP_NET_ADMIN`.
    pub no_net_admin: bool,
    pub check: Option<Check>,
    pub watchdog: Option<Duration>,
    /// Time for the program to start, before its first check or `WATCHDOG=1` is due.
    pub grace: Option<Duration>,
    pub command: Vec<OsString>,
    /// It takes the place of the command.
    pub unit: Option<Unit>,
}

#[derive(Clone)]
pub struct Check {
    pub command: String,
    pub interval: Duration,
    pub timeout: Duration,
    /// The failures in a row that end a member. It is at least 1.
    pub fall: u32,
    /// The passes in a row that make a member ready after a failure.
    pub rise: u32,
    pub no_net_admin: bool,
}

impl Job {
    /// Fills in what the options imply, and refuses combinations that mean nothing.
    pub(crate) fn completed(&self) -> Result<Self> {
        let mut job = self.clone();
        if let (None, Some(address)) = (job.role, job.terms.addresses.first()) {
            job.role = Some(role_named_after(address)?);
        }
        job.validate()?;
        let judged = job.check.is_some() || job.watchdog.is_some() || job.unit.is_some();
        job.terms.unready = job.role.is_some() && job.is_warm() && judged;
        job.terms.service = Some(job.service());
        Ok(job)
    }

    /// What tells it from the host's other services. It is the same from one `run` to the next.
    fn service(&self) -> String {
        if let Some(role) = self.role {
            return role.to_string();
        }
        let program = self
            .command
            .first()
            .and_then(|it| Path::new(it).file_name());
        let (title, words) = match &self.unit {
            Some(unit) => (
                unit.name.trim_end_matches(".service").into(),
                unit.name.clone().into(),
            ),
            None => (
                program.unwrap_or("host".as_ref()).to_string_lossy(),
                self.command.join("\0".as_ref()),
            ),
        };
        let title = String::from_iter(title.chars().filter(char::is_ascii_alphanumeric).take(16));
        let digest = SipHasher24::new().hash(words.as_bytes()) >> 40;
        format!("{title}-{digest:06x}")
            .trim_start_matches('-')
            .into()
    }

    pub(crate) fn has_command(&self) -> bool {
        !self.command.is_empty() || self.unit.is_some()
    }

    /// What messages call the service.
    pub(crate) fn title(&self) -> &str {
        self.unit.as_ref().map_or("the command", |it| &it.name)
    }

    /// Whether one incarnation is followed by another.
    pub(crate) fn persists(&self) -> bool {
        self.role.is_some() || self.restart
    }

    /// Whether the service runs before the member holds a role.
    pub(crate) fn is_warm(&self) -> bool {
        self.on_promote.is_some() || !self.has_command()
    }

    fn validate(&self) -> Result<()> {
        let terms = &self.terms;
        ensure!(
            !(self.command.first()).is_some_and(|it| it.as_bytes().starts_with(b"#")),
            "the command begins with `#`; in a member file, a comment needs a line of its own"
        );
        ensure!(
            self.unit.is_none() || self.command.is_empty(),
            "--unit cannot be used with a command; in a member file, leave COMMAND out"
        );
        if self.lease.is_some() {
            self.validate_for_lease()?;
        }
        ensure!(
            self.has_command()
                || !terms.addresses.is_empty()
                || terms.host_scope.is_some()
                || self.on_promote.is_some(),
            "give a command to run, or --unit; only --address, --on-promote and --scope host can \
             do without one"
        );
        for (flag, given) in [
            ("--priority", terms.priority.is_some()),
            ("--preempt", terms.preempt_ms.is_some()),
            ("--on-promote", self.on_promote.is_some()),
            ("--on-demote", self.on_demote.is_some()),
        ] {
            ensure!(
                !given || self.role.is_some(),
                "{flag} needs a role; add --role or --address"
            );
        }
        ensure!(
            (self.check.as_ref()).is_none_or(|it| !it.command.trim().is_empty()),
            "--check is empty, and so would always pass; give it a command, or leave it out"
        );
        for (flag, given) in [("--watchdog", self.watchdog), ("--grace", self.grace)] {
            ensure!(
                given.is_none() || self.has_command(),
                "{flag} needs a command; a service that runs elsewhere is watched by --check, \
                 which may take any time to pass"
            );
        }
        Ok(())
    }

    fn validate_for_lease(&self) -> Result<()> {
        const ONE_GATE: &str = "only an agent can gate more than the command's own sockets";
        const NO_ORDER: &str = "the first standby that finds an outside lease free takes it";
        let terms = &self.terms;
        for (flag, given, why) in [
            ("--address", !terms.addresses.is_empty(), ONE_GATE),
            ("--scope host", terms.host_scope.is_some(), ONE_GATE),
            ("--preempt", terms.preempt_ms.is_some(), NO_ORDER),
            ("--priority", terms.priority.is_some(), NO_ORDER),
        ] {
            ensure!(!given, "{flag} does not work with --lease: {why}");
        }
        ensure!(self.role.is_some(), "--lease needs a role; add --role");
        ensure!(self.has_command(), "give a command to run");
        Ok(())
    }
}

/// Hosts that spell one address differently must still compete for one role.
fn role_named_after(cidr: &str) -> Result<Name> {
    let address = cidr.parse::<ServiceAddress>();
    let address = address.with_context(|| format!("cannot use the address {cidr:?}"))?;
    let name = address.cidr.addr().to_string();
    let lead = if name.starts_with(':') { "0" } else { "" };
    Ok(format!("{lead}{name}").parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_address_names_the_same_role() {
        for (cidr, role) in [
            ("192.0.2.100/24", "192.0.2.100"),
            ("2001:DB8:0:0::0064/64", "2001:db8::64"),
            ("::64/128", "0::64"),
            ("fe80::1%eth1/64", "fe80::1"),
        ] {
            assert_eq!(role_named_after(cidr).unwrap().as_str(), role);
        }
    }
}
