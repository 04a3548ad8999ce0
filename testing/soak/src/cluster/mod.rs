//! The five hosts, kept in the state that the present faults call for.
//!
//! No link ever goes down, and no cgroup is killed as a whole: a crash is a cut in the switch,
//! followed by SIGKILL for each process.

mod daemon;
mod machine;
mod setup;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Lab, now};

use crate::HOSTS;
use crate::check::Violation;
use crate::faults::{Fault, Kind};
use crate::journal::Journal;
use machine::Machine;
pub use setup::Setup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Agent,
    Supervisor,
    Service,
    Store,
}

/// Where faults overlap, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    Frozen,
    Dead,
}

pub struct Cluster<'a> {
    lab: &'a Lab,
    machines: Vec<Machine<'a>>,
    /// Each with its end.
    faults: Vec<(Fault, Duration)>,
    cuts: Vec<(&'static str, &'static str)>,
    pub played: BTreeMap<Kind, u64>,
    pub journal: Journal,
}

impl<'a> Cluster<'a> {
    /// Nothing runs until the first [`tend`](Self::tend).
    pub fn new(setup: &Setup<'a>) -> Self {
        let hosts = setup.hosts.lab.hosts().iter();
        Self {
            lab: &setup.hosts.lab,
            machines: hosts.map(|host| Machine::new(setup, host)).collect(),
            faults: Vec::new(),
            cuts: Vec::new(),
            played: BTreeMap::new(),
            journal: Journal::default(),
        }
    }

    /// How many upgrades have gone through. The others were refused, or cut short by a fault.
    pub fn upgrades(&self) -> u64 {
        self.machines.iter().map(|machine| machine.upgrades).sum()
    }

    /// It is complete once the cluster has been stopped.
    pub fn resumptions(&self) -> u64 {
        self.journal.resumptions
    }

    pub fn is_upgrading(&self) -> bool {
        self.machines.iter().any(Machine::is_upgrading)
    }

    pub fn is_healed(&self) -> bool {
        self.faults.is_empty()
    }

    pub fn strike(&mut self, mut fault: Fault) -> Result<()> {
        // Epochs are promised to survive one lost folder at a time.
        if fault.kind == Kind::LoseState && !self.machines.iter().all(Machine::has_epochs) {
            fault.kind = Kind::Crash;
        }
        self.journal.note(fault);
        *self.played.entry(fault.kind).or_default() += 1;
        self.faults.push((fault, Duration::MAX));
        self.set_cuts()?;
        self.set_machine(fault.victim())?;
        let victim = &mut self.machines[fault.victim()];
        match fault.kind {
            Kind::LoseState => victim.lose_state()?,
            Kind::Switchover => victim.switch_over(&mut self.journal)?,
            Kind::Upgrade => victim.upgrade(&mut self.journal)?,
            _ => {}
        }
        // Its length counts from here, however long a busy machine took to begin it.
        self.faults.last_mut().expect("it was pushed").1 = now() + fault.length;
        Ok(())
    }

    /// Ends the faults that are due, and restarts what should run.
    pub fn tend(&mut self) -> Result<Vec<Violation>> {
        for (fault, _) in self.faults.extract_if(.., |(_, end)| *end <= now()) {
            self.journal.note(format_args!("end of {fault}"));
        }
        self.set_cuts()?;
        let mut violations = Vec::new();
        for host in 0..HOSTS.len() {
            violations.extend(self.machines[host].reap(&mut self.journal)?);
            self.set_machine(host)?;
        }
        Ok(violations)
    }

    fn set_machine(&mut self, host: usize) -> Result<()> {
        let wanted = |part| {
            let states = self.faults.iter().map(|(it, _)| it.state_of(host, part));
            states.max().unwrap_or(State::Running)
        };
        self.machines[host].set(wanted, &mut self.journal)
    }

    fn set_cuts(&mut self) -> Result<()> {
        let pairs = (0..HOSTS.len()).flat_map(|from| (0..HOSTS.len()).map(move |to| (from, to)));
        let cut = pairs.filter(|&(from, to)| self.faults.iter().any(|(it, _)| it.cuts(from, to)));
        let cuts = Vec::from_iter(cut.map(|(from, to)| (HOSTS[from], HOSTS[to])));
        if cuts != self.cuts {
            self.lab.cut(&cuts)?;
            let list = String::from_iter(cuts.iter().map(|(from, to)| format!(" {from}>{to}")));
            self.journal
                .note(format_args!("the switch drops [{}]", list.trim()));
            self.cuts = cuts;
        }
        Ok(())
    }

    /// Kills every process.
    pub fn stop(&mut self) -> Result<()> {
        self.journal.note("stopping");
        (self.machines.iter_mut()).try_for_each(|it| it.set(|_| State::Dead, &mut self.journal))
    }

    /// The journal, and what the running processes have said, in order of time.
    pub fn log(&self) -> String {
        let mut journal = self.journal.clone();
        (self.machines.iter()).for_each(|machine| machine.copy_logs(&mut journal));
        journal.into_text()
    }
}
