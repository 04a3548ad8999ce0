//! One real watcher, and members from the load generator.

use std::net::{IpAddr, Ipv4Addr};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_agent::config::Config;
use safetimer_lab::{Deployment, Lab, Line, Process, now};
use safetimer_protocol::{Cause, HostIndex, Name, Rule};

use super::phantom::Phantom;
use super::stand_in::StandIn;
use super::window::{self, Window};
use super::{Trial, generator, network};
use crate::BINARY;

const MEMBERS_A_HOST: usize = 100;
const VICTIM: &str = "victim";
const LONGEST_START: Duration = Duration::from_secs(5);
const LONGEST_VERDICT: Duration = Duration::from_secs(3);
const SETTLE: Duration = Duration::from_millis(500);

pub const COLUMNS: [&str; 2] = ["heartbeats acknowledged", "`dead` after a crash"];

pub fn measure(trial: Trial) -> Result<(Window, Vec<String>)> {
    let lab = Lab::builder().hosts(["real", "load", "down"]).build()?;
    let deployment = Deployment::new(lab, BINARY);
    let load = deployment.host("load");
    // The victim has a host to itself, so that it can fall silent alone.
    let names = (1..trial.size).map(|number| format!("member-{number}").parse());
    let names = names.collect::<Result<Vec<Name>, _>>()?;
    let mut groups = vec![vec![VICTIM.parse()?]];
    groups.extend(names.chunks(MEMBERS_A_HOST).map(Vec::from));
    let mut hosts: Vec<(Name, IpAddr)> = Vec::new();
    for number in (10..=253).take(groups.len()) {
        let address = Ipv4Addr::new(198, 51, 100, number);
        hosts.push((format!("g{number}").parse()?, address.into()));
    }
    deployment.init(Rule::Quorum, trial.timeout)?;
    deployment.add_hosts(hosts.iter().copied())?;
    let config = Config::load(&load.config_path())?;
    found_cluster(&deployment)?;
    network::add_addresses(load, hosts.iter().map(|it| it.1))?;
    let (mut phantoms, stand_in) = load.enter(|| {
        let phantoms = hosts.iter().zip(groups).map(|(host, members)| {
            let me = config.hosts.iter().position(|it| it.0 == host.0);
            Phantom::new(&config, HostIndex(me.context("no such host")?), members)
        });
        let phantoms = phantoms.collect::<Result<Vec<_>>>()?;
        Ok((phantoms, StandIn::new(&config)?))
    })?;
    let agent = deployment.agent("real");
    let watch = deployment.spawn("real", &["watch", "--json"])?;

    let crashed = AtomicUsize::new(0);
    let limit = (LONGEST_START + LONGEST_VERDICT) * 2 + trial.time;
    let (give_up, end) = (now() + LONGEST_START, now() + limit);
    let interval = config.timing.interval();
    let (window, verdict) = scope(|threads| {
        threads.spawn(|| generator::run(&mut phantoms, stand_in, &crashed, interval, limit));
        while window::alive(&watch).len() < trial.size && now() < give_up {
            sleep(SETTLE);
        }
        sleep(SETTLE);
        let window = window::observe(slice::from_ref(&agent), slice::from_ref(&watch), trial.time);
        let outlasted = now() > end;
        crashed.store(1, Relaxed);
        let verdict = silent_death(&watch);
        crashed.store(usize::MAX, Relaxed);
        // Or it would bury them all, at real-time priority.
        agent.kill()?;
        ensure!(
            !outlasted,
            "the machine was too busy to observe the watcher"
        );
        Ok((window?, verdict))
    })?;
    let total = |count: fn(&Phantom) -> u64| phantoms.iter().map(count).sum::<u64>() as f64;
    let acknowledged = total(|it| it.acknowledged) / total(|it| it.sent) * 100.0;
    let verdict = verdict.map_or("not in time".into(), |it| format!("{} ms", it.as_millis()));
    Ok((window, vec![format!("{acknowledged:.1}%"), verdict]))
}

/// A watcher with no ledger grants nothing until it has met the others. Only the real one stays.
fn found_cluster(deployment: &Deployment) -> Result<()> {
    deployment.start_agents_on(&deployment.names())?;
    deployment.stop_agent("down")?;
    // With two watchers of three, a member starts only if both vote.
    let (code, text) = deployment.output("real", &["run", "--", "true"])?;
    ensure!(code == 0, "the cluster did not form: {text}");
    deployment.stop_agent("load")
}

fn silent_death(watch: &Process) -> Option<Duration> {
    let crash = now();
    let verdict = format!(r#"{{"event":"dead","member":"{VICTIM}""#);
    let proven = |text: &str| text.starts_with(&verdict) && text.contains(Cause::Unheard.key());
    let wanted = |line: &Line| line.time > crash && proven(&line.text);
    Some(watch.wait_for_line(wanted, LONGEST_VERDICT).ok()?.time - crash)
}
