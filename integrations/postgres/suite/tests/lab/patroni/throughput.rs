//! pgbench with no limit, in short turns, so that the machine's drift hits every system alike.

use std::fs;

use anyhow::{Context, Result, bail, ensure};

use super::pair::{Pair, System};
use super::pgbench::{self, CLIENTS};
use super::print_head;
use super::rival::PATIENT;
use super::statistics::{mean_ratio, median};

const SYSTEMS: [System; 3] = [System::Plain, System::SafeTimer, System::Patroni(PATIENT)];
/// Each system has every place, and follows each of the others, equally often.
const ORDERS: [[usize; 3]; 6] = [
    [0, 1, 2],
    [0, 2, 1],
    [2, 1, 0],
    [1, 0, 2],
    [1, 2, 0],
    [2, 0, 1],
];
const ROUNDS: usize = 24;
const SECONDS: u32 = 3;

/// Stops or resumes all the hosts at one instant.
fn freeze(pair: &Pair, frozen: bool) -> Result<()> {
    let lab = pair.cluster.host("a").cgroup().parent();
    let file = lab.context("a lab has a cgroup")?.join("cgroup.freeze");
    Ok(fs::write(file, if frozen { "1" } else { "0" })?)
}

fn take_turn(pair: &Pair) -> Result<f64> {
    pair.explain(|| {
        freeze(pair, false)?;
        // Patroni sometimes restarts its standby, and that turn does not count.
        for _ in 0..3 {
            pair.settles()?;
            let rate = pgbench::throughput(pair, SECONDS)?;
            if pair.is_synchronous() {
                freeze(pair, true)?;
                return Ok(rate);
            }
        }
        bail!("{} keeps losing its standby", pair.system)
    })
}

#[test]
#[ignore = "make bench-postgres"]
fn beside_plain_replication() -> Result<()> {
    let count = std::env::var("ROUNDS").map_or(Ok(ROUNDS), |it| it.parse())?;
    ensure!(
        count >= ORDERS.len(),
        "ROUNDS must be at least {}",
        ORDERS.len()
    );
    let (mut pairs, mut versions) = (Vec::new(), String::new());
    for system in SYSTEMS {
        let pair = Pair::start(system, CLIENTS)?;
        if matches!(system, System::Patroni(_)) {
            versions = pair.versions()?;
        }
        pgbench::throughput(&pair, 3)?;
        freeze(&pair, true)?;
        pairs.push(pair);
    }
    let mut rounds = vec![[0.0; 3]; count];
    for (rates, order) in rounds.iter_mut().zip(ORDERS.iter().cycle()) {
        for &system in order {
            rates[system] = take_turn(&pairs[system])?;
        }
        eprintln!("{rates:.0?}");
    }

    println!("\n{versions}.");
    println!(
        "pgbench with {CLIENTS} clients at scale {CLIENTS}, in {count} turns of {SECONDS} s for each system."
    );
    print_head(&[
        "system",
        "median transactions a second",
        "ratio to plain",
        "95% interval",
    ]);
    for (index, system) in SYSTEMS.iter().enumerate() {
        let rate = median(rounds.iter().map(|it| it[index]));
        let [ratio, low, high] = mean_ratio(rounds.iter().map(|it| it[index] / it[0]));
        match system {
            System::Plain => println!("| {system} | {rate:.0} | 1 | |"),
            _ => println!("| {system} | {rate:.0} | {ratio:.3} | {low:.3} to {high:.3} |"),
        }
    }
    Ok(())
}
