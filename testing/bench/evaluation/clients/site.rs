//! A holder of an address on `a` and a standby on `b`, in a lab whose wire is not captured.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::cluster::{says, smallest_lab};
use safetimer_lab::{Deployment, Family, Node, Process, SecondPort};
use safetimer_protocol::Rule;

use crate::BINARY;

pub struct Site {
    pub address: IpAddr,
    pub standby: Process,
    _holder: Process,
    pub hosts: Deployment,
}

impl Site {
    pub fn start(rule: Rule, family: Family, options: &[&str]) -> Result<Self> {
        let address = match family {
            Family::V4 => "198.51.100.100",
            Family::V6 => "2001:db8::100",
        };
        Self::with(rule, family, address, options)
    }

    /// The address is on `eth1`, and heartbeats are on `eth0`.
    pub fn on_second_network() -> Result<Self> {
        Self::with(Rule::Quorum, Family::V4, "192.0.2.100", &[])
    }

    fn with(rule: Rule, family: Family, address: &str, options: &[&str]) -> Result<Self> {
        let lab = smallest_lab(&rule.to_string())
            .family(family)
            .second_port(SecondPort::OwnSubnet);
        let hosts = Deployment::new(lab.build()?, BINARY);
        hosts.init(rule, DEFAULT_TIMEOUT)?;
        hosts.start_agents_on(&hosts.names())?;
        let start = |host, ready| {
            let run = hosts.spawn(host, &[&["run", "--address", address], options].concat())?;
            says(&run, ready).map(|_| run)
        };
        Ok(Self {
            address: address.parse()?,
            _holder: start("a", "holds the role")?,
            standby: start("b", "standing by")?,
            hosts,
        })
    }

    /// The agent's resident memory, in MiB.
    pub fn memory(&self, host: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.hosts.agent(host).pid()))?;
        let line = status
            .lines()
            .find_map(|it| it.strip_prefix("VmRSS:"))
            .context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// That of the agent, with the threads that have ended.
    pub fn cpu_time(&self, host: &str) -> Result<Duration> {
        let pid = nix::unistd::Pid::from_raw(self.hosts.agent(host).pid() as i32);
        Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
    }
}

/// On every address of this one's family.
pub fn listen(node: &Node, like: IpAddr, port: u16) -> Result<TcpListener> {
    let any: IpAddr = match like {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    node.enter(|| Ok(TcpListener::bind((any, port))?))
}
