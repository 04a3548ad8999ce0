//! Agents in a lab that captures nothing. The harness's `Cluster` copies every frame.

use std::fs;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use safetimer_agent::config::{Config, Plan, init};
use safetimer_lab::{Host, Lab, Process};
use safetimer_protocol::{Name, Rule};

use crate::harness::{BINARY, says};

/// `absent` are further entries for `[hosts]`, which are never watchers.
pub fn configure(
    lab: &Lab,
    (rule, timeout): (Rule, Duration),
    absent: &[(Name, IpAddr)],
) -> Result<Config> {
    let entry = |host: &Host| anyhow::Ok((host.name().parse()?, host.address()));
    let plan = Plan {
        hosts: lab.hosts().iter().map(entry).collect::<Result<_>>()?,
        rule: Some(rule),
        timeout,
    };
    let (path, config) = init(&plan, lab.switch().dir())?;
    let mut text = fs::read_to_string(&path)?;
    text.extend(
        absent
            .iter()
            .map(|(name, at)| format!("{name} = \"{at}\"\n")),
    );
    fs::write(&path, &text)?;
    for host in lab.hosts() {
        fs::write(host.config_path(), &text)?;
        fs::copy(&config.key_file, host.dir().join("key"))?;
    }
    Config::load(&path)
}

pub fn spawn(host: &Host, arguments: &[&str]) -> Result<Process> {
    host.spawn(host.safetimer(BINARY).args(arguments))
}

/// Returns once they are ready.
pub fn start(hosts: &[Host]) -> Result<Vec<Process>> {
    let agents = hosts.iter().map(|host| spawn(host, &["agent"]));
    let agents = agents.collect::<Result<Vec<_>>>()?;
    for agent in &agents {
        says(agent, "ready")?;
    }
    Ok(agents)
}
