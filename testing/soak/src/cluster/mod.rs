//! The five hosts, kept in the state that the present faults call for.
//!
//! No link ever goes down, and no cgroup is killed as a whole: a crash is a cut in the switch,
//! followed by SIGKILL for each process.

mod daemon;
mod files;
mod machine;
mod setup;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Deployment, Lab, now};

use crate::HOSTS;
use crate::check::{Violation, unhealed};
use crate::faults::{Edit, Fault, Kind};
use crate::journal::Journal;
use files::Files;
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
    hosts: &'a Deployment,
    lab: &'a Lab,
    files: Files<'a>,
    /// The order in which the hosts are reloaded for the last edit.
    reloads: [usize; HOSTS.len()],
    machines: Vec<Machine<'a>>,
    /// Each with its end.
    faults: Vec<(Fault, Duration)>,
    cuts: Vec<(&'static str, &'static str)>,
    /// Since the last edit.
    has_lost_state: bool,
    pub played: BTreeMap<Kind, u64>,
    pub journal: Journal,
}

impl<'a> Cluster<'a> {
    /// Nothing runs until the first [`tend`](Self::tend).
    pub fn new(setup: &Setup<'a>) -> Self {
        let hosts = setup.hosts.lab.hosts().iter();
        Self {
            hosts: setup.hosts,
            lab: &setup.hosts.lab,
            files: Files::new(setup.hosts, setup.timeout),
            reloads: std::array::from_fn(|host| host),
            machines: hosts.map(|host| Machine::new(setup, host)).collect(),
            faults: Vec::new(),
            cuts: Vec::new(),
            has_lost_state: false,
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

    /// That of the newest file.
    pub fn generation(&self) -> u64 {
        self.files.generation
    }

    pub fn is_upgrading(&self) -> bool {
        self.machines.iter().any(Machine::is_upgrading)
    }

    pub fn is_healed(&self) -> bool {
        self.faults.is_empty()
    }

    /// Whether the newest file is in force on every disk, and each of its watchers has its epochs.
    fn is_settled(&self) -> bool {
        let (generation, watchers) = (self.files.generation, &self.files.watchers);
        let mut ledgers = self.machines.iter().map(Machine::ledger).enumerate();
        ledgers.all(|(host, it)| it == Some((generation, watchers.contains(&host))))
    }

    pub fn change(&mut self, edit: &Edit) -> Result<()> {
        // A watcher that has lost its disk can recover only under the file that is in force.
        let is_blank = |it: &Machine<'_>| it.ledger().is_none();
        let may_overtake =
            edit.overtakes && !self.has_lost_state && !self.machines.iter().any(is_blank);
        if !self.is_settled() && !may_overtake {
            return Ok(());
        }
        self.has_lost_state = false;
        self.files.write(edit)?;
        self.journal.note(format_args!(
            "generation {}: {edit:?}",
            self.files.generation
        ));
        self.machines.iter_mut().for_each(Machine::note_edit);
        self.reloads = edit.fault.order;
        self.strike(edit.fault)
    }

    /// What is wrong in a cluster that has no fault left. It waits for each agent.
    pub fn examine(&self) -> Result<Option<Violation>> {
        let mut statuses = Vec::new();
        for host in HOSTS {
            let (_, text) = self.hosts.output(host, &["status", "--json"])?;
            statuses.push((host, serde_json::from_str(&text).unwrap_or_default()));
        }
        Ok(unhealed(&statuses, self.files.generation))
    }

    pub fn strike(&mut self, mut fault: Fault) -> Result<()> {
        // Epochs are promised to survive one lost folder at a time.
        if fault.kind == Kind::LoseState && !self.is_settled() {
            fault.kind = Kind::Crash;
        }
        self.journal.note(fault);
        *self.played.entry(fault.kind).or_default() += 1;
        self.faults.push((fault, Duration::MAX));
        self.set_cuts()?;
        self.set_machine(fault.victim())?;
        let victim = &mut self.machines[fault.victim()];
        match fault.kind {
            Kind::LoseState => {
                self.has_lost_state = true;
                victim.lose_state()?;
            }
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
        if let Some(host) = self
            .reloads
            .into_iter()
            .find(|it| self.machines[*it].is_behind)
        {
            self.machines[host].catch_up(&mut self.journal)?;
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
