//! One role, and the `safetimer run` commands that compete for it.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_lab::{Host, Process};

use crate::servers::Servers;
use crate::writes::Writes;
use crate::{eventually, hermetic, safetimer, says};

const ANNOUNCE: &str = r#"echo "serving $SAFETIMER_ROLE as $(id -u) in epoch $SAFETIMER_EPOCH"
exec "$@""#;
const DEMOTE: &str = r#"echo "demoted: $SAFETIMER_CAUSE""#;

pub struct Contest<'a> {
    pub servers: &'a Servers,
    pub role: String,
    /// The options that name the coordinator.
    pub lease: String,
    pub writes: Writes,
}

impl<'a> Contest<'a> {
    pub fn new(servers: &'a Servers, role: &str, lease: String) -> Result<Self> {
        Ok(Self {
            servers,
            role: role.replace('_', "-"),
            lease,
            writes: Writes::open(servers.lab.switch())?,
        })
    }

    /// A command that writes once a millisecond, and knows nothing of leases.
    pub fn writer(&self) -> Vec<String> {
        let (program, sink) = (safetimer(), self.writes.address);
        let tail = [
            program.display().to_string(),
            "witness".into(),
            sink.to_string(),
            "5m".into(),
        ];
        (["sh", "-c", ANNOUNCE, "sh"]
            .map(String::from)
            .into_iter()
            .chain(tail))
        .collect()
    }

    /// `run`, short of its command. The term is 4 s unless `options` gives one.
    pub fn run(&self, host: &str, options: &str) -> Command {
        let host = self.servers.lab.host(host);
        let mut run = hermetic(Command::new(safetimer()));
        run.args(["run", "--role", &self.role, "--on-demote", DEMOTE]);
        run.args(["--name", &self.role, "--run-dir"]);
        run.arg(host.dir().join(&self.role));
        if !options.contains("--lease-term") {
            run.arg("--lease-term=4s");
        }
        run.args(format!("{} {options}", self.lease).split_whitespace());
        run.current_dir(self.servers.files());
        run
    }

    pub fn spawn(&self, host: &str, run: &Command) -> Result<Candidate<'a>> {
        let host = self.servers.lab.host(host);
        Ok(Candidate {
            process: host.spawn(run)?,
            host,
            role: self.role.clone(),
        })
    }

    pub fn enter(&self, host: &str, options: &str) -> Result<Candidate<'a>> {
        self.spawn(host, self.run(host, options).arg("--").args(self.writer()))
    }

    pub fn holder(&self, host: &str, options: &str) -> Result<Candidate<'a>> {
        let holder = self.enter(host, options)?;
        holder.epoch()?;
        self.writes.await_writers(1)?;
        Ok(holder)
    }

    pub fn standby(&self, host: &str, options: &str) -> Result<Candidate<'a>> {
        let standby = self.enter(host, options)?;
        says(&standby, "the lease is held by")?;
        Ok(standby)
    }

    /// Waits for the second holder, and checks it against the first.
    pub fn succeeds(&self, old: &Candidate, new: &Candidate) -> Result<()> {
        assert!(new.epoch()? > old.epoch()?);
        self.writes.await_writers(2)?;
        assert_eq!(self.writes.stale(), 0);
        Ok(())
    }
}

pub struct Candidate<'a> {
    process: Process,
    host: &'a Host,
    role: String,
}

impl Deref for Candidate<'_> {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Candidate<'_> {
    /// Waits until its command first runs.
    pub fn epoch(&self) -> Result<u64> {
        let line = says(self, &format!("serving {} as", self.role))?.text;
        Ok(line.rsplit(' ').next().context("no epoch")?.parse()?)
    }

    /// Its children are the command and `safetimer-lease`.
    fn child(&self, keeper: bool) -> Result<Pid> {
        let found = self.children()?.into_iter().find(|pid| {
            let name = fs::read_to_string(format!("/proc/{pid}/comm"));
            name.is_ok_and(|name| (name.trim() == "safetimer-lease") == keeper)
        });
        found.context("no such child")
    }

    pub fn keeper(&self) -> Result<Pid> {
        self.child(true)
    }

    pub fn command(&self) -> Result<Pid> {
        self.child(false)
    }

    /// Leaves only the command running, so that nothing but the gate can stop its writes.
    pub fn freeze_supervision(&self) -> Result<()> {
        kill(self.keeper()?, Signal::SIGSTOP)?;
        self.freeze()
    }

    pub fn thaw_supervision(&self) -> Result<()> {
        kill(self.keeper()?, Signal::SIGCONT)?;
        self.thaw()
    }

    /// Its cgroups, and the files that record them.
    pub fn traces(&self) -> usize {
        let prefix = format!("safetimer-{}-", self.role);
        let cgroups = fs::read_dir(self.host.cgroup()).unwrap().flatten();
        let cgroups = cgroups.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix));
        let files = fs::read_dir(self.host.dir().join(&self.role).join("leases"));
        cgroups.count() + files.map_or(0, Iterator::count)
    }

    pub fn leaves_nothing(&self) -> Result<()> {
        eventually("its traces have gone", || self.traces() == 0)
    }
}
