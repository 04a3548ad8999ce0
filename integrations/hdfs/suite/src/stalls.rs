//! The time to a verdict, and how long a client stalls, beside stock HDFS.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::{Signal, now};

use crate::cluster::{Cluster, Hdfs, Mode, eventually};
use crate::jvm::Jvm;
use crate::{Build, median};

const TRIALS: usize = 5;
const TARGET: f64 = 10.0;
const VICTIM: &str = "dn1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Freeze,
    Cut,
    /// The heartbeat loop blocks, and the rest of the DataNode serves on.
    Stuck,
}

/// Seconds to the verdict, and of the longest read, write and creation of a file.
type Times = [f64; 4];

pub fn run(build: &Build, fault: Fault) -> Result<()> {
    let label = |side| format!("{fault:?}-{side}").to_lowercase();
    let cluster = Cluster::new(build, &label("stock"), false, &[])?;
    let hdfs = cluster.start_hdfs()?;
    let client = cluster.client(Mode::Stock)?;
    let struck = strike(&cluster, &hdfs, &client, fault)?;

    // Stock HDFS now only waits for its timeouts, so our trials run meanwhile.
    let (stock, ours) = thread::scope(|scope| {
        let ours = scope.spawn(|| trials(build, &label("safetimer"), fault));
        let stock = observe(&cluster, &hdfs, &client, struck);
        (stock, ours.join().expect("a trial does not panic"))
    });
    let (stock, ours) = (stock?, ours?);

    let columns = [0, 1, 2, 3].map(|column| ours.iter().map(move |times| times[column]));
    let typical = columns.clone().map(median);
    let ratios = [0, 1, 2, 3].map(|column| stock[column] / typical[column]);
    println!(
        "  {:24}{:>10}{:>10}{:>10}{:>10}",
        "seconds", "verdict", "read", "write", "create"
    );
    print_row("stock", stock);
    print_row(&format!("SafeTimer, median of {TRIALS}"), typical);
    print_row("SafeTimer, worst", columns.map(|it| it.fold(0.0, f64::max)));
    print_row("stock / median", ratios);

    // A killed DataNode's sockets close, and a stuck one's still serve, so no client waits long.
    let stalls = matches!(fault, Fault::Freeze | Fault::Cut);
    let judged = if stalls { &ratios[..3] } else { &ratios[..1] };
    let met = judged.iter().all(|ratio| *ratio >= TARGET);
    ensure!(met, "not {TARGET} times shorter than stock");
    Ok(())
}

fn print_row(label: &str, [verdict, read, write, create]: Times) {
    println!("  {label:24}{verdict:10.2}{read:10.2}{write:10.2}{create:10.2}");
}

fn trials(build: &Build, label: &str, fault: Fault) -> Result<Vec<Times>> {
    let cluster = Cluster::new(build, label, true, &[])?;
    let mut hdfs = cluster.start_hdfs()?;
    let client = cluster.client(cluster.client_mode())?;
    let mut times = Vec::new();
    for _ in 0..TRIALS {
        let struck = strike(&cluster, &hdfs, &client, fault)?;
        times.push(observe(&cluster, &hdfs, &client, struck)?);
        cluster.comes_to_be(&hdfs.namenode, VICTIM, "dead")?;
        cluster.lab.heal()?;
        if fault != Fault::Kill {
            hdfs.datanodes[0].is_fenced()?;
        }
        hdfs.datanodes[0] = cluster.restart(&hdfs.namenode, VICTIM)?;
    }
    client.ask("verify")?;
    cluster.never_condemned(&hdfs.namenode, &["dn2", "dn3"], Duration::ZERO)?;
    Ok(times)
}

/// Returns the time of the fault.
fn strike(cluster: &Cluster, hdfs: &Hdfs, client: &Jvm, fault: Fault) -> Result<Duration> {
    client.ask(&format!("start {}", cluster.address(VICTIM)))?;
    sleep(Duration::from_secs(1));
    let victim = &hdfs.datanodes[0];
    let struck = now();
    match fault {
        Fault::Kill => victim.signal_java(Signal::SIGKILL)?,
        Fault::Freeze => victim.signal_java(Signal::SIGSTOP)?,
        Fault::Cut => cluster.lab.partition(&[VICTIM])?,
        Fault::Stuck => victim.ask("block-loop").map(drop)?,
    }
    Ok(struck)
}

/// Waits until the verdict is in and every operation has got past the fault, and checks the files.
fn observe(cluster: &Cluster, hdfs: &Hdfs, client: &Jvm, struck: Duration) -> Result<Times> {
    let condemned = || cluster.condemned(&hdfs.namenode, VICTIM, struck);
    eventually("there is a verdict", || Ok(condemned().is_some()))?;
    let verdict = condemned().context("the verdict is gone")? - struck;
    let mut times = [verdict.as_secs_f64(); 4];
    for (time, millis) in times[1..].iter_mut().zip(client.ask("stop")?.split(' ')) {
        *time = millis.parse::<f64>()? / 1e3;
    }
    client.ask("verify")?;
    Ok(times)
}
