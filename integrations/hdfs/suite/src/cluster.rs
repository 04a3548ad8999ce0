//! Lab hosts with agents, and the HDFS daemons on them.

use std::cell::Cell;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Deployment, Lab, now, poll};

use crate::Build;
use crate::jvm::{Jvm, PATIENCE};
use crate::site::{self, Settings};

pub const WATCHERS: [&str; 3] = ["w1", "w2", "w3"];
pub const DATANODES: [&str; 3] = ["dn1", "dn2", "dn3"];
const OTHERS: [&str; 3] = ["nn1", "nn2", "client"];

/// Long enough that a dozen starting JVMs on two cores fence nobody needlessly.
const TIMEOUT: Duration = Duration::from_millis(500);

pub const NAMENODE: &str = "org.apache.hadoop.hdfs.server.namenode.NameNode";
pub const DATANODE: &str = "org.apache.hadoop.hdfs.server.datanode.DataNode";

/// How a JVM is started.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Stock,
    /// With this part of the jar.
    Hooked(&'a str),
    /// With this part of the jar, as a member of this name.
    Member(&'a str, &'a str),
}

pub struct Cluster {
    build: Build,
    logs: PathBuf,
    started: Cell<u32>,
    /// Whether the daemons run under SafeTimer.
    protected: bool,
    /// Gives up peak speed for a quick start.
    pub light: bool,
    hosts: Deployment,
}

/// One NameNode and three DataNodes.
pub struct Hdfs {
    pub namenode: Jvm,
    pub datanodes: [Jvm; 3],
}

pub fn eventually(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, holds)
}

impl Deref for Cluster {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.hosts
    }
}

impl Cluster {
    /// Starts the agents, if `protected`, and no daemon yet.
    pub fn new(build: &Build, label: &str, protected: bool, settings: &Settings) -> Result<Self> {
        let names = [WATCHERS, DATANODES, OTHERS].concat();
        let lab = Lab::builder().hosts(names.clone()).rings(false).build()?;
        for host in lab.hosts() {
            site::write(&lab, host, settings)?;
        }
        let logs = build.dir.join("logs").join(label);
        let _none_left_over = fs::remove_dir_all(&logs);
        fs::create_dir_all(&logs)?;
        let cluster = Self {
            build: build.clone(),
            logs,
            started: Cell::new(0),
            protected,
            light: true,
            hosts: Deployment::new(lab, &build.binary),
        };
        if protected {
            // The watchers have hosts of their own, so that a case can cut a NameNode off from them alone.
            cluster.init_for(&WATCHERS, "quorum", TIMEOUT)?;
            let others = names[WATCHERS.len()..].iter();
            cluster.add_hosts(others.map(|name| (name, cluster.host(name).address())))?;
            cluster.start_agents_on(&names)?;
        }
        Ok(cluster)
    }

    pub fn address(&self, host: &str) -> String {
        self.lab.host(host).address().to_string()
    }

    pub fn java(&self, host: &str, mode: Mode, arguments: &[&str]) -> Result<Jvm> {
        let node = self.lab.host(host);
        let mut command = match mode {
            Mode::Member(_, name) => self.command(host, &["run", "--name", name, "--", "java"]),
            _ => node.safetimer("java"),
        };
        let (own, built) = (node.dir().display(), self.build.dir.display());
        if let Mode::Hooked(part) | Mode::Member(part, _) = mode {
            command.arg(format!("-javaagent:{built}/safetimer-hdfs.jar={part}"));
        }
        command
            .args(["-Xms64m", "-Xmx3g", "-XX:+UseSerialGC", "-XX:-UsePerfData"])
            .args(self.light.then_some("-XX:TieredStopAtLevel=1"))
            .arg("-Djava.net.preferIPv4Stack=true")
            .arg(format!("-Djava.io.tmpdir={own}"))
            .arg(format!("-Djdk.net.hosts.file={own}/conf/hosts"))
            .arg("-cp")
            .arg(format!(
                "{own}/conf:{built}/safetimer-hdfs.jar:{built}/test-classes:{built}/hadoop/dependency/*"
            ))
            .args(arguments)
            .current_dir(node.dir());
        let number = self.started.replace(self.started.get() + 1);
        Ok(Jvm {
            process: node.spawn(&command)?,
            log: self.logs.join(format!("{number:02}-{host}.log")),
        })
    }

    fn if_protected<'a>(&self, mode: Mode<'a>) -> Mode<'a> {
        if self.protected { mode } else { Mode::Stock }
    }

    pub fn format(&self) -> Result<()> {
        let arguments = [NAMENODE, "-format", "-nonInteractive"];
        self.java("nn1", Mode::Stock, &arguments)?.exits_with(0)
    }

    pub fn namenode(&self) -> Result<Jvm> {
        self.java(
            "nn1",
            self.if_protected(Mode::Hooked("namenode")),
            &[NAMENODE],
        )
    }

    pub fn member_name(&self, datanode: &str) -> String {
        format!("datanode@{}:9866", self.address(datanode))
    }

    pub fn datanode(&self, host: &str) -> Result<Jvm> {
        let name = self.member_name(host);
        self.java(
            host,
            self.if_protected(Mode::Member("datanode", &name)),
            &[DATANODE],
        )
    }

    pub fn datanodes(&self) -> Result<[Jvm; 3]> {
        let [first, second, third] = DATANODES.map(|host| self.datanode(host));
        Ok([first?, second?, third?])
    }

    pub fn client_mode(&self) -> Mode<'static> {
        self.if_protected(Mode::Hooked("client"))
    }

    pub fn client(&self, mode: Mode) -> Result<Jvm> {
        self.java("client", mode, &["safetimer.hdfs.lab.Client"])
    }

    pub fn start_hdfs(&self) -> Result<Hdfs> {
        let datanodes = self.datanodes()?;
        self.format()?;
        let namenode = self.namenode()?;
        self.all_live(&namenode)?;
        Ok(Hdfs {
            namenode,
            datanodes,
        })
    }

    pub fn all_live(&self, namenode: &Jvm) -> Result<()> {
        (DATANODES.iter()).try_for_each(|host| self.comes_to_be(namenode, host, "live"))
    }

    pub fn state(&self, namenode: &Jvm, host: &str) -> Result<String> {
        namenode.ask(&format!("state {}", self.address(host)))
    }

    pub fn comes_to_be(&self, namenode: &Jvm, host: &str, state: &str) -> Result<()> {
        let what = format!("the NameNode calls {host} {state}");
        eventually(&what, || Ok(self.state(namenode, host)? == state))
    }

    /// When the NameNode first called the host stale or dead, after `since`.
    pub fn condemned(&self, namenode: &Jvm, host: &str, since: Duration) -> Option<Duration> {
        let states = ["stale", "dead"].map(|it| format!("state {} {it}", self.address(host)));
        let mut lines = namenode.lines().into_iter();
        let line = lines.find(|line| line.time >= since && states.contains(&line.text));
        line.map(|line| line.time)
    }

    pub fn never_condemned(&self, namenode: &Jvm, hosts: &[&str], since: Duration) -> Result<()> {
        for host in hosts {
            let condemned = self.condemned(namenode, host, since);
            ensure!(condemned.is_none(), "{host} was called stale or dead");
        }
        Ok(())
    }

    /// The incarnation under which the host first registered after `since`.
    pub fn registration(&self, namenode: &Jvm, host: &str, since: Duration) -> Result<String> {
        let words = format!("has registered as {} (", self.member_name(host));
        let line = namenode.says(&words, since)?.text;
        Ok(line.rsplit(['(', ')']).nth(1).unwrap_or_default().into())
    }

    /// Starts a DataNode again, as a service manager would, and waits until it serves.
    pub fn restart(&self, namenode: &Jvm, host: &str) -> Result<Jvm> {
        let since = now();
        let datanode = self.datanode(host)?;
        namenode.says(&format!("state {} live", self.address(host)), since)?;
        Ok(datanode)
    }

    /// Waits until the agent on `asked` answers `is-dead` with yes.
    pub fn proven_dead(&self, asked: &str, question: &[&str]) -> Result<()> {
        let arguments = [&["is-dead"], question].concat();
        let what = format!("{question:?} is dead");
        eventually(&what, || Ok(self.output(asked, &arguments)?.0 == 0))
    }
}
