//! One host's processes. Like a service manager, it starts those that should run and do not.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_lab::Host;

use super::daemon::Daemon;
use super::setup::ROLE;
use super::{Part, Setup, State};
use crate::check::{Kind, Violation};
use crate::journal::Journal;

/// The supervisor's back-off doubles with each failure of its service, and would soon leave no
/// standby. A new supervisor starts afresh.
const FAILURES_PER_SUPERVISOR: u32 = 3;
/// The exit code of `run`'s own failures.
const RUN_FAILED: i32 = 125;

pub struct Machine<'a> {
    host: &'a Host,
    state_dir: PathBuf,
    agent: Daemon<'a>,
    supervisor: Daemon<'a>,
    store: Daemon<'a>,
    switchover: Daemon<'a>,
    reload: Daemon<'a>,
    pub upgrades: u64,
    /// The file has been edited, and no reload that began since has gone through.
    pub is_behind: bool,
    catching_up: bool,
    service: State,
    failures: u32,
}

impl<'a> Machine<'a> {
    pub fn new(setup: &Setup<'_>, host: &'a Host) -> Self {
        let safetimer = |arguments: &[&str]| setup.hosts.command(host.name(), arguments);
        Self {
            host,
            state_dir: setup.hosts.state_dir(host.name()),
            agent: Daemon::new(host, "agent", safetimer(&["agent"])).with_successors(" agent "),
            supervisor: Daemon::new(host, "run", setup.supervisor(host)),
            store: Daemon::new(host, "store", setup.store(host)),
            switchover: Daemon::new(host, "switchover", safetimer(&["switchover", ROLE])),
            reload: Daemon::new(host, "reload", safetimer(&["reload"])),
            upgrades: 0,
            is_behind: false,
            catching_up: false,
            service: State::Running,
            failures: 0,
        }
    }

    /// Reports the processes that have ended unasked, and lets them be started again.
    pub fn reap(&mut self, journal: &mut Journal) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        for daemon in [&mut self.agent, &mut self.supervisor, &mut self.store] {
            if let Some(status) = daemon.exit()? {
                // Only a supervisor that has joined waits for an agent that is away.
                if status.code() != Some(RUN_FAILED) || daemon.has_said("standing by") {
                    let text = format!("{} ended unasked, with {status}", daemon.label);
                    violations.push(Violation {
                        kind: Kind::Exit,
                        text,
                    });
                }
                daemon.retire(journal)?;
            }
        }
        if let Some(status) = self.reload.exit()? {
            self.upgrades += u64::from(status.success());
            self.is_behind &= !(std::mem::take(&mut self.catching_up) && status.success());
            self.reload.retire(journal)?;
        }
        Ok(violations)
    }

    pub fn set(&mut self, wanted: impl Fn(Part) -> State, journal: &mut Journal) -> Result<()> {
        // The service wakes first, to speak before anything can kill it.
        self.set_service(wanted(Part::Service));
        let mut supervisor = wanted(Part::Supervisor);
        if self.failures >= FAILURES_PER_SUPERVISOR && self.service == State::Running {
            supervisor = State::Dead;
        }
        if !self.supervisor.is_started() {
            self.failures = 0;
            if wanted(Part::Agent) != State::Running || !self.agent.has_said("ready") {
                supervisor = State::Dead;
            }
        }
        let mut daemons = [
            (&mut self.agent, wanted(Part::Agent)),
            (&mut self.supervisor, supervisor),
            (&mut self.store, wanted(Part::Store)),
        ];
        for (daemon, state) in &mut daemons {
            daemon.set(*state, journal)?;
        }
        for (daemon, _) in daemons
            .iter_mut()
            .filter(|(_, state)| *state == State::Dead)
        {
            daemon.retire(journal)?;
        }
        Ok(())
    }

    fn set_service(&mut self, state: State) {
        if std::mem::replace(&mut self.service, state) == state {
            return;
        }
        self.failures += u32::from(state != State::Running);
        let signal = match state {
            State::Running => Signal::SIGCONT,
            State::Frozen => Signal::SIGSTOP,
            State::Dead => Signal::SIGKILL,
        };
        // Ids are read afresh from the members' cgroups, so that none is a stranger's by now.
        for cgroup in fs::read_dir(self.host.cgroup())
            .into_iter()
            .flatten()
            .flatten()
        {
            let pids = fs::read_to_string(cgroup.path().join("cgroup.procs")).unwrap_or_default();
            for pid in pids
                .lines()
                .filter_map(|pid| pid.parse().ok())
                .filter(|pid| *pid > 1)
            {
                let _just_ended = kill(Pid::from_raw(pid), signal);
            }
        }
    }

    /// The command may be refused or cut short, as an operator's might.
    pub fn switch_over(&mut self, journal: &mut Journal) -> Result<()> {
        self.switchover.retire(journal)?;
        self.switchover.set(State::Running, journal)
    }

    /// So may this one. An upgrade that is under way is left to finish.
    pub fn upgrade(&mut self, journal: &mut Journal) -> Result<()> {
        self.reload.set(State::Running, journal)
    }

    pub fn note_edit(&mut self) {
        (self.is_behind, self.catching_up) = (true, false);
    }

    /// Reloads for the sake of the last edit, unless that has to wait.
    pub fn catch_up(&mut self, journal: &mut Journal) -> Result<()> {
        if !self.is_upgrading() && self.agent.has_said("ready") {
            self.catching_up = true;
            self.upgrade(journal)?;
        }
        Ok(())
    }

    pub fn is_upgrading(&self) -> bool {
        self.reload.is_started()
    }

    /// The generation on the agent's disk, and whether it has its epochs: it has never lost them, or
    /// has recovered them.
    pub fn ledger(&self) -> Option<(u64, bool)> {
        let text = fs::read_to_string(self.state_dir.join("epochs")).ok()?;
        let ledger: serde_json::Value = serde_json::from_str(text.lines().nth(1)?).ok()?;
        let generation = ledger["position"]["base"]["number"].as_u64()?;
        Some((generation, ledger["whole"] == true))
    }

    pub fn lose_state(&self) -> Result<()> {
        Ok(fs::remove_dir_all(&self.state_dir)?)
    }

    pub fn copy_logs(&self, journal: &mut Journal) {
        for daemon in [
            &self.agent,
            &self.supervisor,
            &self.store,
            &self.switchover,
            &self.reload,
        ] {
            daemon.copy_log(journal);
        }
    }
}
