//! Real agents, each with a real member.

use std::process::Command;
use std::sync::Arc;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use safetimer_agent::config::Config;
use safetimer_lab::{Deployment, Host, Lab, Process, Signal};
use safetimer_protocol::Rule;

use super::window::{self, Window};
use super::{Trial, network};
use crate::BINARY;

/// More at once would starve the running agents of CPU, as separate machines would not.
const AT_ONCE: usize = 5;
const FORECAST_EVERY: usize = 25;
/// The share of the machine that idle agents may take. Members add to it.
const ROOM: f64 = 0.6;
const SETTLE: Duration = Duration::from_secs(1);

pub fn measure(trial: Trial) -> Result<Window> {
    let in_time = || {
        ensure!(Instant::now() < trial.give_up, "out of time");
        Ok(())
    };
    allow_many_files();
    let names = (1..=trial.size).map(|number| format!("h{number}"));
    let lab = Lab::builder().hosts(names).queues(1).build()?;
    let fleet = Deployment::new(lab, BINARY);
    fleet.init(Rule::Quorum, trial.timeout)?;
    let hosts = fleet.lab.hosts();
    let watchers = &hosts[..Config::load(&hosts[0].config_path())?.watchers];
    for (place, host) in hosts.iter().enumerate() {
        let peers = if place < watchers.len() {
            hosts
        } else {
            watchers
        };
        network::introduce(host, peers)?;
    }
    let mut running = Vec::new();
    for group in fleet.names().chunks(AT_ONCE) {
        in_time()?;
        fleet.start_agents_on(group)?;
        running.extend(group.iter().map(|host| fleet.agent(host)));
        if running.len() % FORECAST_EVERY == 0 {
            check_room(&running, hosts.len())?;
        }
    }
    let watches = (watchers.iter()).map(|host| fleet.spawn(host.name(), &["watch", "--json"]));
    let watches = watches.collect::<Result<Vec<_>>>()?;

    let member =
        |host: &Host| fleet.spawn(host.name(), &["run", "--name", host.name(), "sleep", "600"]);
    let mut members = Vec::new();
    // The rush of starting may fence a few, and is not what is measured.
    for _ in 0..3 {
        let alive = window::alive(&watches[0]);
        let missing = Vec::from_iter(hosts.iter().filter(|it| !alive.contains(it.name())));
        for group in missing.chunks(AT_ONCE) {
            in_time()?;
            members.extend(
                group
                    .iter()
                    .map(|it| member(it))
                    .collect::<Result<Vec<_>>>()?,
            );
            sleep(SETTLE / 20);
        }
        sleep(SETTLE * u32::from(!missing.is_empty()));
    }
    let window = window::observe(&running[..watchers.len()], &watches, trial.time);
    // Killed one by one, each would be mourned by all the rest.
    for agent in &running {
        let _ = agent.signal(Signal::SIGKILL);
    }
    window
}

/// Agents run at real-time priority. Too many for the machine would starve the benchmark itself.
fn check_room(running: &[Arc<Process>], size: usize) -> Result<()> {
    let each = window::cores_used(running, SETTLE / 2)? / running.len() as f64;
    let (needed, cores) = (each * size as f64, available_parallelism()?.get());
    eprintln!(
        "{} agents so far; all will need {needed:.2} cores",
        running.len()
    );
    ensure!(
        needed < cores as f64 * ROOM,
        "the agents would need {needed:.1} of the machine's {cores} cores"
    );
    Ok(())
}

/// Each host takes about ten descriptors, and the usual limit is 1,024.
fn allow_many_files() {
    let mut prlimit = Command::new("prlimit");
    let _the_lab_will_say = prlimit
        .arg(format!("--pid={}", std::process::id()))
        .arg("--nofile=4096:")
        .status();
}
