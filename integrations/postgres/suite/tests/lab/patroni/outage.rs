//! The write outage after each fault, with SafeTimer and with Patroni.

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use super::pair::{Pair, System};
use super::pgbench::{CLIENTS, RATE};
use super::print_head;
use super::rival::{CURRENT, Patroni, UNCHECKED};
use super::statistics::median;
use super::trial::{Outages, Trials};
use super::writer::Outage;
use crate::faults::Fault;

const SCALE: u32 = 2;
const OUR_REPEATS: u32 = 5;
/// Rewinds are slow on some disks. After this long on one fault, three trials are enough.
const OUR_BUDGET: Duration = Duration::from_secs(28);

/// Each fault, with the number of trials of [`CURRENT`] and of [`UNCHECKED`]. Each takes up to 40 s.
const FAULTS: [(Fault, &str, [u32; 2]); 4] = [
    (Fault::CrashedHost, "the host crashes", [2, 2]),
    (Fault::FrozenHost, "the whole host is frozen", [1, 0]),
    (Fault::FrozenServer, "the whole server is frozen", [1, 0]),
    (Fault::Switchover, "a switchover", [2, 0]),
];

struct Row {
    fault: &'static str,
    system: System,
    trials: Vec<Outages>,
}

#[derive(Default)]
struct Results {
    rows: Vec<Row>,
    audited: usize,
    versions: String,
}

/// Spreads the trials over Patroni's `loop_wait`. It is no multiple of SafeTimer's heartbeat period.
fn delay(repeat: u32, repeats: u32) -> Duration {
    Duration::from_millis(930) * repeat / repeats
}

impl Results {
    fn record(&mut self, fault: &'static str, system: System, trials: Vec<Outages>) {
        let each = Vec::from_iter(trials.iter().map(|it| summary(&[it.with_deadline])));
        eprintln!("{system}, {fault}: {}", each.join(" "));
        self.rows.push(Row {
            fault,
            system,
            trials,
        });
    }

    fn measure_safetimer(&mut self) -> Result<()> {
        let pair = Pair::start(System::SafeTimer, SCALE)?;
        pair.explain(|| {
            let mut trials = Trials::begin(&pair)?;
            for (fault, words, _) in FAULTS {
                let (start, mut all) = (now(), Vec::new());
                for repeat in 0..OUR_REPEATS {
                    if repeat >= 3 && now() - start > OUR_BUDGET {
                        break;
                    }
                    let outages = trials.run(fault, delay(repeat, OUR_REPEATS))?;
                    ensure!(outages.with_deadline.has_ended, "no failover: {words}");
                    trials.audit()?;
                    trials.mend(fault)?;
                    all.push(outages);
                }
                self.record(words, pair.system, all);
            }
            self.audited += trials.audit()?;
            Ok(())
        })
    }

    /// Each trial has a new pair, because the last one's default client and pgbench may still hang.
    fn measure_patroni(
        &mut self,
        patroni: Patroni,
        fault: Fault,
        delay: Duration,
    ) -> Result<Outages> {
        let pair = Pair::start(System::Patroni(patroni), SCALE)?;
        self.versions = pair.versions()?;
        let mut trials = Trials::begin(&pair)?;
        let outages = pair.explain(|| trials.run(fault, delay))?;
        // Otherwise there is no primary to ask.
        if outages.with_deadline.has_ended {
            self.audited += pair.explain(|| trials.audit())?;
        }
        Ok(outages)
    }

    fn print(&self) {
        println!("\n{}.", self.versions);
        println!(
            "The write outage in seconds, under pgbench with {CLIENTS} clients at {RATE} \
             transactions a second: the median, and the worst in brackets. The ratio is of \
             Patroni's better client to SafeTimer's default one."
        );
        print_head(&[
            "fault on the primary",
            "system",
            "trials",
            "pgbench's rate",
            "client with default settings",
            "client with a 250 ms deadline",
            "ratio",
        ]);
        for (_, fault, _) in FAULTS {
            let rows = Vec::from_iter(self.rows.iter().filter(|it| it.fault == fault));
            let ours = middle(&rows[0].clients()[0]);
            for row in rows {
                let (system, count, clients) = (row.system, row.trials.len(), row.clients());
                let [by_default, with_deadline] = clients.each_ref().map(|it| summary(it));
                let load = median(row.trials.iter().map(|it| it.load));
                let ratio = match system {
                    System::Patroni(_) => ratio(&clients, ours),
                    _ => String::new(),
                };
                println!(
                    "| {fault} | {system} | {count} | {load:.0} | {by_default} | {with_deadline} | {ratio} |"
                );
            }
        }
        println!(
            "\nNone of the {} acknowledged commits was lost.",
            self.audited
        );
    }
}

impl Row {
    fn clients(&self) -> [Vec<Outage>; 2] {
        let both = self
            .trials
            .iter()
            .map(|it| (it.by_default, it.with_deadline));
        let (by_default, with_deadline) = both.unzip();
        [by_default, with_deadline]
    }
}

fn middle(outages: &[Outage]) -> f64 {
    median(outages.iter().map(|it| it.length.as_secs_f64()))
}

fn ratio(clients: &[Vec<Outage>; 2], ours: f64) -> String {
    let better = &clients[usize::from(middle(&clients[1]) <= middle(&clients[0]))];
    let has_ended = better.iter().all(|it| it.has_ended);
    let bound = if has_ended { "" } else { "over " };
    format!("{bound}{:.1}", middle(better) / ours)
}

fn summary(outages: &[Outage]) -> String {
    let open = Vec::from_iter(
        outages
            .iter()
            .filter(|it| !it.has_ended)
            .map(|it| it.length),
    );
    let worst = outages.iter().map(|it| it.length).max().unwrap_or_default();
    match (open.iter().min(), outages.len()) {
        (None, 1) => format!("{:.2}", middle(outages)),
        (None, _) => format!("{:.2} ({:.2})", middle(outages), worst.as_secs_f64()),
        (Some(wait), all) if open.len() == all => {
            format!("still waiting after {} s", wait.as_secs())
        }
        (Some(wait), all) => format!(
            "still waiting after {} s in {} of {all}",
            wait.as_secs(),
            open.len()
        ),
    }
}

#[test]
#[ignore = "make bench-postgres"]
fn under_load() -> Result<()> {
    let mut results = Results::default();
    results.measure_safetimer()?;
    for (fault, words, counts) in FAULTS {
        let rivals = [CURRENT, UNCHECKED].into_iter().zip(counts);
        for (patroni, repeats) in rivals.filter(|(_, repeats)| *repeats > 0) {
            let trial = |repeat| results.measure_patroni(patroni, fault, delay(repeat, repeats));
            let trials = (0..repeats).map(trial).collect::<Result<_>>()?;
            results.record(words, System::Patroni(patroni), trials);
        }
    }
    results.print();
    Ok(())
}
