//! Hosts a, b and c, each with a real systemd, the package, and a running agent.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Container, Lab, now};

use crate::harness::*;

const PACKAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/package");
/// Three hosts that boot and install at once stall each other for longer than the lab's usual timeout.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Site {
    hosts: BTreeMap<&'static str, Container>,
    pub cluster: Cluster,
}

impl Site {
    /// The package is installed on these hosts, and nothing is configured.
    pub fn installed(names: &[&'static str]) -> Result<Self> {
        Self::installed_with(names, LONG_TIMEOUT)
    }

    fn installed_with(names: &[&'static str], timeout: Duration) -> Result<Self> {
        let lab = Lab::builder().hosts(["a", "b", "c"]);
        let cluster = Cluster::configure_with(lab, "quorum", timeout)?;
        let hosts = BTreeMap::new();
        let mut this = Self { hosts, cluster };
        for name in names {
            this.boot(name)?;
            this.sh(name, "dpkg -i /packages/safetimer_*.deb")?;
        }
        Ok(this)
    }

    /// Every agent runs. The hosts that are not named have no systemd.
    pub fn start(names: &[&'static str]) -> Result<Self> {
        Self::start_with(names, LONG_TIMEOUT)
    }

    pub fn start_with(names: &[&'static str], timeout: Duration) -> Result<Self> {
        let this = Self::installed_with(names, timeout)?;
        for name in ["a", "b", "c"] {
            let Some(host) = this.hosts.get(name) else {
                this.cluster.spawn_agent(name)?;
                continue;
            };
            host.sh("mkdir -p /etc/safetimer/members")?;
            for file in ["safetimer.toml", "key"] {
                let from = this.cluster.host(name).dir().join(file);
                std::fs::copy(from, host.path("/etc/safetimer").join(file))?;
            }
            host.sh("systemctl start --no-block safetimer")?;
        }
        (this.hosts.values()).try_for_each(|it| it.until("systemctl is-active safetimer"))?;
        Ok(this)
    }

    /// Also after a crash or a shutdown.
    pub fn boot(&mut self, name: &'static str) -> Result<()> {
        self.hosts.remove(name);
        let host = Container::boot_from_disk(self.cluster.host(name), Path::new(PACKAGES))?;
        host.sh(&format!("hostname {name}; echo {name} >/etc/hostname"))?;
        self.hosts.insert(name, host);
        Ok(())
    }

    pub fn host(&self, name: &str) -> &Container {
        &self.hosts[name]
    }

    pub fn sh(&self, name: &str, script: &str) -> Result<String> {
        self.host(name).sh(script)
    }

    /// What a script says that must fail.
    pub fn fails(&self, name: &str, script: &str) -> Result<String> {
        self.sh(name, &format!("if {script}; then exit 1; fi"))
    }

    pub fn write(&self, name: &str, path: &str, text: &str) -> Result<()> {
        let path = self.host(name).path(path);
        std::fs::create_dir_all(path.with_file_name(""))?;
        Ok(std::fs::write(path, text)?)
    }

    pub fn copy(&self, directory: &str, from: &str, to: &str) -> Result<()> {
        let mut copy = Command::new("cp");
        copy.arg("-aT")
            .args([from, to].map(|it| self.host(it).path(directory)));
        ensure!(copy.status()?.success(), "cannot copy {directory}");
        Ok(())
    }

    /// The command line of a service that writes to the switch every millisecond.
    pub fn witness(&self) -> String {
        let sink = self.cluster.lab.switch().address();
        format!("/usr/bin/safetimer-tools witness {sink}:9 5min")
    }

    /// Makes and enables `db.service`, with these lines for a witness, and does not start it.
    pub fn add_service(&self, name: &str, settings: &str) -> Result<()> {
        let settings = settings.replace("WITNESS", &self.witness());
        let text = format!("[Service]\n{settings}\n[Install]\nWantedBy=multi-user.target\n");
        self.write(name, "/etc/systemd/system/db.service", &text)?;
        self.sh(name, "systemctl enable db").map(drop)
    }

    /// Enables the member `db@NAME`, and waits until it stands by or holds its role.
    pub fn protect(&self, name: &str, options: &str) -> Result<()> {
        let file = format!("OPTIONS=--role db {options}\n");
        self.write(name, "/etc/safetimer/members/db.conf", &file)?;
        self.sh(name, "systemctl enable --now safetimer-member@db")?;
        self.logs(name, "standing by for the role")
    }

    /// `db.service` is protected on both hosts, and runs on a.
    pub fn pair(settings: &str, options: &str) -> Result<Self> {
        let this = Self::start(&["a", "b"])?;
        for name in ["a", "b"] {
            this.add_service(name, settings)?;
            this.protect(name, &format!("--unit db {options}"))?;
            this.cluster.serves("a", now())?;
        }
        this.stands_by("b")?;
        Ok(this)
    }

    pub fn stands_by(&self, name: &str) -> Result<()> {
        self.cluster.stands_by("c", &format!("db@{name}"))
    }

    /// Waits until the host's member has said this.
    pub fn logs(&self, name: &str, text: &str) -> Result<()> {
        let search = format!("journalctl -u 'safetimer-member@*' | grep -F '{text}'");
        self.host(name).until(&search)
    }

    /// Signals the host's agent and its `run`, and nothing that they have started.
    pub fn signal_daemons(&self, name: &str, signal: &str) -> Result<()> {
        let kill = format!("systemctl kill --kill-who main -s {signal}");
        self.sh(name, &format!("{kill} 'safetimer-member*' safetimer"))
            .map(drop)
    }
}
