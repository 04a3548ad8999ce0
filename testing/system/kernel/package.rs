//! What `make package` built, under a real systemd in a container that is the lab's host `a`.

mod examples;
mod launchers;
mod sandbox;

use std::ops::Deref;
use std::path::Path;

use anyhow::Result;
use safetimer_lab::{Container, Lab, now};

use crate::addresses::scene::{DISCARD, Talker};
use crate::harness::*;
use crate::teardown::gates_gone;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const INSTALL: &str = "dpkg -i /packages/safetimer_*.deb";
const DEMO: &str = "demo --service builtin --timeout 300ms";
const ADDRESS: &str = "198.51.100.100";

struct Machine {
    system: Container,
    cluster: Cluster,
}

impl Deref for Machine {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.system
    }
}

impl Machine {
    fn boot() -> Result<Self> {
        let lab = Lab::builder().hosts(["a", "b", "c"]);
        let cluster = Cluster::configure_with(lab, "quorum", TIMEOUT)?;
        let packages = Path::new(ROOT).join("target/package");
        let system = Container::boot(cluster.host("a"), &packages)?;
        Ok(Self { system, cluster })
    }

    /// Installs the package, and starts a member as the manual says to.
    fn serving(options: &str) -> Result<Self> {
        let this = Self::boot()?;
        this.sh(&format!("{INSTALL}; mkdir -p /etc/safetimer/members"))?;
        let state = this.sh("systemctl start safetimer; systemctl is-active safetimer || true")?;
        assert_eq!(state, "inactive", "there is no configuration yet");
        for file in ["safetimer.toml", "key"] {
            let from = this.cluster.host("a").dir().join(file);
            std::fs::copy(from, this.path("/etc/safetimer").join(file))?;
        }
        let sink = this.cluster.lab.switch().address();
        let settings = format!("OPTIONS={options}\nCOMMAND=safetimer witness {sink}:9 5min\n");
        std::fs::write(this.path("/etc/safetimer/members/db.conf"), settings)?;
        this.cluster.spawn_agent("b")?;
        this.cluster.spawn_agent("c")?;
        this.sh("systemctl enable --now safetimer{,-member@db,-metrics}")?;
        this.cluster.serves("a", now())?;
        Ok(this)
    }

    fn holding() -> Result<Self> {
        let check = "--check 'test -d /'";
        Self::serving(&format!(
            "--role db --address {ADDRESS}/24 --user nobody {check}"
        ))
    }

    /// Whether a process that knows nothing of SafeTimer is heard from this address.
    fn is_heard(&self, address: &str) -> Result<bool> {
        let (since, sink) = (now(), self.cluster.lab.switch().address());
        let from = (address.parse::<std::net::IpAddr>()?, 0).into();
        let talker = Talker::start(self.cluster.host("a"), from, (sink, DISCARD).into())?;
        talker.tries()?;
        let frames = self.cluster.wire.frames()?;
        Ok((frames.iter()).any(|it| it.time > since && it.bytes.ends_with(b"talk")))
    }
}

#[test]
#[ignore = "`make test-package` runs it"]
fn each_way_of_installing_runs_the_demo() -> Result<()> {
    let host = Machine::boot()?;
    host.sh(&format!("{INSTALL}; /usr/bin/safetimer {DEMO}"))?;
    assert!(host.sh("man safetimer-run")?.contains("--on-promote"));
    let completed = host.sh(
        ". /usr/share/bash-completion/completions/safetimer; COMP_WORDS=(safetimer de)
         COMP_CWORD=1; _safetimer safetimer de safetimer; echo ${COMPREPLY[*]}",
    )?;
    assert_eq!(completed, "demo");
    let verify = "systemd-analyze verify safetimer{,-member@db,-metrics}.service";
    assert_eq!(host.sh(verify)?, "");
    host.sh("dpkg --purge safetimer")?;

    host.sh(&format!("/packages/cargo/bin/safetimer {DEMO}"))?;
    host.sh("tar -xf /packages/*.tar.gz -C /usr/local --strip-components 1")?;
    assert_eq!(host.sh(verify)?, "");
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn an_upgrade_costs_no_failover() -> Result<()> {
    let host = Machine::holding()?;
    host.until("curl -s 127.0.0.1:7468/metrics | grep '^safetimer_role_held.* 1$'")?;
    host.sh("safetimer metrics | grep -x 'safetimer_realtime 1'")?;
    let agent = || host.sh("systemctl show --value -p MainPID safetimer");
    let old = agent()?;
    host.sh(INSTALL)?;
    let new = agent()?;
    assert_ne!(old, new);
    host.sh(&format!("test /proc/{new}/exe -ef /usr/bin/safetimer"))?;

    let spoil = "echo nonsense >>/etc/safetimer/safetimer.toml";
    let warning = host.sh(&format!("{spoil}; {INSTALL}"))?;
    assert!(warning.contains("the old one serves on"), "{warning}");
    assert_eq!(agent()?, new);
    host.cluster.serves("a", now())?;
    assert_eq!(host.cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn removal_leaves_no_gate_whatever_became_of_the_agent() -> Result<()> {
    for signal in ["CONT", "STOP", "KILL"] {
        let host = Machine::holding()?;
        let gone = gates_gone(&host.path("/run/safetimer"))?;
        host.sh(&format!(
            "mv /etc/safetimer/safetimer.toml /tmp; systemctl kill -s {signal} safetimer"
        ))?;
        if signal != "CONT" {
            eventually("it is muted", || Ok(!host.is_heard(ADDRESS)?))?;
            host.sh("test -e /run/safetimer/fence/ipv4")?;
        }
        host.sh("dpkg --remove safetimer")?;
        let left = "pgrep -a safetimer; find /sys/fs/cgroup -name 'safetimer-db*'
                    ip address | grep 100.100/; grep safetimer /proc/mounts";
        assert_eq!(host.sh(&format!("set +e; {left}; true"))?, "");
        eventually("the member's gate has gone", gone)?;
        host.sh(&format!("ip address add {ADDRESS}/24 dev eth0"))?;
        assert!(host.is_heard(ADDRESS)?);
    }
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn a_fenced_host_keeps_the_package_until_it_is_unfenced() -> Result<()> {
    let host = Machine::serving("--scope host")?;
    let own = host.cluster.host("a").address().to_string();
    let refusal = || format!("{:?}", host.sh("dpkg --remove safetimer"));
    assert!(refusal().contains("has host scope"));
    assert!(host.is_heard(&own)?);

    host.sh("systemctl kill -s STOP safetimer")?;
    assert!(refusal().contains("this host is fenced"));
    assert!(!host.is_heard(&own)?);
    host.sh("safetimer unfence; dpkg --purge safetimer; test -e /etc/safetimer/key")?;
    assert!(host.is_heard(&own)?);
    Ok(())
}
