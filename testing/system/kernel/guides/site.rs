//! Hosts `a` and `b`, each set up from its own reading of a page, and the witness `c`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Process, now};

use super::page::Page;
use super::units;
use super::web::{self, Servers, Waiting};
use crate::addresses::scene::{DISCARD, Talker};
use crate::harness::*;

pub struct Site {
    pages: [Page; 2],
    /// By host and unit.
    units: BTreeMap<(String, String), Process>,
    servers: Servers,
    cluster: Cluster,
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for ((host, unit), process) in &self.units {
            for line in process.lines() {
                eprintln!("[{unit} on {host}] {:.3?} {}", line.time, line.text);
            }
        }
    }
}

impl Site {
    /// Only the agents and the servers run.
    pub fn new(a: Page, b: Page) -> Result<Self> {
        let cluster = Cluster::quorum()?;
        Ok(Self {
            pages: [a, b],
            units: BTreeMap::new(),
            servers: Servers::start(cluster.lab.switch())?,
            cluster,
        })
    }

    /// Runs a block of the page's commands on the host.
    pub fn follow(&mut self, host: &str, heading: &str, block: usize) -> Result<()> {
        let (page, node) = (
            &self.pages[usize::from(host == "b")],
            self.cluster.host(host),
        );
        for line in page.commands(heading, block)? {
            let starts = ["systemctl restart ", "systemctl enable --now "];
            if let Some(names) = starts.iter().find_map(|it| line.strip_prefix(it)) {
                for name in names.split(' ') {
                    let process = units::start(node, page, name)?;
                    self.units.insert((host.into(), name.into()), process);
                }
            } else {
                let (code, text) = outcome(node.output(&units::shell(node, line)?)?);
                ensure!(code == 0, "`{line}` failed on {host}: {text}");
            }
        }
        Ok(())
    }

    pub fn unit(&self, host: &str, name: &str) -> &Process {
        &self.units[&(host.into(), name.into())]
    }

    pub fn is_served_by(&self, address: IpAddr, host: &str) -> Result<()> {
        let wanted = self.host(host).address();
        eventually(&format!("{host} serves {address}"), || {
            Ok(web::proxy_at(self.lab.switch(), address).is_ok_and(|it| it == wanted))
        })
    }

    pub fn waiting_client(&self, address: IpAddr) -> Result<Waiting> {
        self.servers.keep_waiting(self.lab.switch(), address)
    }

    /// A process that sends from the address whenever the host lets it.
    pub fn talker(&self, host: &str, address: IpAddr) -> Result<Talker> {
        let to = (self.lab.switch().address(), DISCARD).into();
        Talker::start(self.host(host), (address, 0).into(), to)
    }

    /// Stops the agent and every `run`, and leaves the daemons running.
    pub fn freeze(&self, host: &str) -> Result<Duration> {
        self.members(host).try_for_each(Process::freeze)?;
        self.agent(host).freeze()?;
        Ok(now())
    }

    pub fn thaw(&self, host: &str) -> Result<()> {
        self.agent(host).thaw()?;
        self.members(host).try_for_each(Process::thaw)
    }

    fn members(&self, host: &str) -> impl Iterator<Item = &Process> {
        (self.units.iter())
            .filter(move |((on, unit), _)| on == host && unit.starts_with("safetimer-member@"))
            .map(|(_, process)| process)
    }

    pub fn boot(&mut self, host: &str) -> Result<()> {
        self.host(host).revive()?;
        self.start_agent(host)?;
        self.follow(host, "Start", 0)
    }

    /// The hosts that have spoken for the address, in turn. An overlap shows as many turns.
    pub fn speakers(&self, address: IpAddr) -> Result<Vec<String>> {
        let frames = self.wire.frames()?.into_iter();
        let spoken = frames.filter(|it| it.speaks_for(address));
        let mut hosts: Vec<String> = spoken.map(|it| it.host).collect();
        hosts.dedup();
        Ok(hosts)
    }
}
