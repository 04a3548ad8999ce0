//! What goes wrong with a host, and how it is mended.

use std::fs;

use anyhow::{Context, Result};
use nix::sys::signal::kill;
use safetimer_lab::Signal;

use crate::cluster::Cluster;
use crate::eventually;

pub const POSTMASTER: &str = "bin/postgres -D";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    FrozenPostmaster,
    /// The postmaster and all its children.
    FrozenServer,
    /// Every process of the host, the agent too.
    FrozenHost,
    KilledPostmaster,
    CrashedHost,
    /// Clients can still reach the host.
    Partition,
    Switchover,
}

impl Cluster {
    pub fn inflict(&self, fault: Fault, name: &str) -> Result<()> {
        let on = self.on(name);
        match fault {
            Fault::FrozenPostmaster => on.signal(POSTMASTER, Signal::SIGSTOP),
            Fault::FrozenServer => {
                on.signal(POSTMASTER, Signal::SIGSTOP)?;
                on.signal("postgres: ", Signal::SIGSTOP)
            }
            Fault::FrozenHost => Ok(fs::write(on.host.cgroup().join("cgroup.freeze"), "1")?),
            Fault::KilledPostmaster => on.signal(POSTMASTER, Signal::SIGKILL),
            Fault::CrashedHost => self.crash(&[name]),
            Fault::Partition => self.lab.partition(&[name]),
            Fault::Switchover => {
                let bystander = self.on(self.bystander(name)?);
                bystander.shell("safetimer switchover postgres").map(drop)
            }
        }
    }

    /// Whether commands can be run on the host: it has not crashed, and is not frozen.
    pub fn is_up(&self, name: &str) -> Result<bool> {
        let frozen = fs::read_to_string(self.lab.host(name).cgroup().join("cgroup.freeze"))?;
        Ok(frozen.trim() == "0" && !self.crashed.borrow().iter().any(|it| it == name))
    }

    /// Another host that is up, which is the witness if there is one.
    pub fn bystander(&self, name: &str) -> Result<&str> {
        let mut hosts = self.names().into_iter();
        let found = hosts.rfind(|it| *it != name && self.is_up(it).unwrap_or(false));
        found.context("every other host is down")
    }

    pub fn mend(&self, fault: Fault, name: &str) -> Result<()> {
        let host = self.lab.host(name);
        match fault {
            Fault::FrozenHost => Ok(fs::write(host.cgroup().join("cgroup.freeze"), "0")?),
            Fault::CrashedHost => self.boot(name),
            Fault::Partition => self.lab.heal(),
            _ => Ok(()),
        }
    }

    /// The hosts fall silent at one instant, with no goodbye and no reset.
    pub fn crash(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.inflict(Fault::FrozenHost, name)?;
        }
        (self.crashed.borrow_mut()).extend(names.iter().map(|name| name.to_string()));
        self.cut_off_crashed()?;
        // Until its gate has shut, a killed server's sockets would say goodbye to the client.
        std::thread::sleep(self.timing.timeout);
        for name in names {
            let on = self.on(name);
            eventually("the host's processes have gone", || {
                // Each has a command line, and so this finds them all.
                let left = on.host.find(" ");
                left.iter().for_each(|id| _ = kill(*id, Signal::SIGKILL));
                Ok(left.is_empty())
            })?;
            // PostgreSQL takes a server that has not been reaped for one that runs.
            let lock = fs::read_to_string(on.path("data/postmaster.pid")).unwrap_or_default();
            if let Some(id) = lock.lines().next() {
                let is_reaped = || Ok(!fs::exists(format!("/proc/{id}"))?);
                eventually("the server has been reaped", is_reaped)?;
            }
            self.mend(Fault::FrozenHost, name)?;
        }
        Ok(())
    }

    /// The primary crashes with a few MB of WAL that its standbys lack, and is succeeded.
    pub fn crash_ahead_of_standby(&self, name: &str) -> Result<()> {
        let (on, standbys) = (self.on(name), self.others(name));
        let links = standbys.iter().flat_map(|it| [(name, *it), (*it, name)]);
        self.lab.cut(&Vec::from_iter(links))?;
        on.write_wal(&format!("unreplicated_{name}"), 3)?;
        self.crash(&[name])?;
        match standbys[..] {
            [only] => self.reaches(only, "primary-alone"),
            _ => self.primary().map(drop),
        }
    }

    /// Makes the switch apply [`Self::cuts`] too, and no others.
    pub fn cut_off_crashed(&self) -> Result<()> {
        let (crashed, cuts) = (self.crashed.borrow(), self.cuts.borrow());
        let mut all = Vec::from_iter(cuts.iter().map(|(from, to)| (&**from, &**to)));
        for name in crashed.iter().map(String::as_str) {
            let peers = self.names().into_iter();
            all.extend(peers.flat_map(|peer| [(name, peer), (peer, name)]));
        }
        self.lab.cut(&all)
    }

    pub fn boot_agent(&self, name: &str) -> Result<()> {
        self.crashed.borrow_mut().retain(|it| it != name);
        self.cut_off_crashed()?;
        self.start_agent(name)
    }

    pub fn boot(&self, name: &str) -> Result<()> {
        self.boot_agent(name)?;
        self.start(name)
    }
}
