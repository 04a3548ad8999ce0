//! What a run prints, and the logs that it leaves.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use safetimer_lab::now;

use crate::check::{Counts, Kind, Violation};
use crate::cluster::Cluster;

const PROGRESS_PERIOD: Duration = Duration::from_secs(10);
const SHOWN_PER_KIND: u64 = 3;

pub struct Report {
    logs: PathBuf,
    seed: u64,
    began: Duration,
    shown: Duration,
    violations: BTreeMap<Kind, u64>,
    /// For service, with no fault left.
    pub longest_wait: Duration,
    /// How often the cluster was left to heal, and did.
    pub healings: u64,
}

impl Report {
    pub fn new(logs: PathBuf, seed: u64) -> Self {
        Self {
            logs,
            seed,
            began: now(),
            shown: now(),
            violations: BTreeMap::new(),
            longest_wait: Duration::ZERO,
            healings: 0,
        }
    }

    pub fn add(&mut self, violations: Vec<Violation>, cluster: &mut Cluster<'_>) {
        for violation in violations {
            cluster.journal.note(&violation);
            let count = self.violations.entry(violation.kind).or_default();
            *count += 1;
            if *count <= SHOWN_PER_KIND {
                println!("{violation}");
            }
            if *count == 1 {
                println!("  log: {}", self.save(violation.kind, cluster));
            }
        }
    }

    pub fn show_progress(&mut self, counts: Counts) {
        if now() - self.shown >= PROGRESS_PERIOD {
            self.shown = now();
            let (seconds, violations) = ((now() - self.began).as_secs(), total(&self.violations));
            println!(
                "{seconds:5} s: {} failovers, {violations} violations",
                counts.failovers
            );
        }
    }

    pub fn conclude(&self, counts: Counts, cluster: &Cluster<'_>) -> ExitCode {
        println!("\ntime          {} s", (now() - self.began).as_secs());
        println!("log           {}", self.save("end", cluster));
        println!("faults        {}", itemised(&cluster.played));
        println!("reads         {}", counts.reads);
        println!("writes        {}", counts.writes);
        println!("longest wait  {} ms", self.longest_wait.as_millis());
        println!("tenures       {}", counts.tenures);
        println!("failovers     {}", counts.failovers);
        println!("upgrades      {}", cluster.upgrades());
        println!("resumptions   {}", cluster.resumptions());
        println!("generation    {}", cluster.generation());
        println!("healings      {}", self.healings);
        println!("violations    {}", itemised(&self.violations));
        u8::from(!self.violations.is_empty()).into()
    }

    /// Returns where the log is, or why there is none. That is no reason to lose the verdict.
    fn save(&self, occasion: impl Display, cluster: &Cluster<'_>) -> String {
        let path = self.logs.join(format!("soak-{}-{occasion}.log", self.seed));
        match fs::write(&path, cluster.log()) {
            Ok(()) => path.display().to_string(),
            Err(error) => format!("cannot write {}: {error}", path.display()),
        }
    }
}

fn total<K>(counts: &BTreeMap<K, u64>) -> u64 {
    counts.values().sum()
}

fn itemised(counts: &BTreeMap<impl Display, u64>) -> String {
    let items = counts
        .iter()
        .map(|(kind, count)| format!("\n{count:>12}  {kind}"));
    format!("{}{}", total(counts), String::from_iter(items))
}
