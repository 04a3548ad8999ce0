//! The fencing method, with a pair of NameNodes, under `haadmin -failover` and under ZooKeeper.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::Signal;

use crate::cluster::{Cluster, Mode, NAMENODE, eventually};
use crate::jvm::Jvm;
use crate::namenode::verify;
use crate::site::Settings;
use crate::{Build, passed};

const PAIR: &Settings = &[
    ("fs.defaultFS", "hdfs://lab"),
    ("dfs.nameservices", "lab"),
    ("dfs.ha.namenodes.lab", "nn1,nn2"),
    ("dfs.namenode.rpc-address.lab.nn1", "nn1:8020"),
    ("dfs.namenode.rpc-address.lab.nn2", "nn2:8020"),
    ("dfs.namenode.http-address.lab.nn1", "nn1:9870"),
    ("dfs.namenode.http-address.lab.nn2", "nn2:9870"),
    ("dfs.namenode.shared.edits.dir", "qjournal://w1:8485/lab"),
    (
        "dfs.client.failover.proxy.provider.lab",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
    ),
    (
        "dfs.ha.fencing.methods",
        "safetimer.hdfs.Fence\nshell(false)",
    ),
    (
        "ha.failover-controller.graceful-fence.rpc-timeout.ms",
        "1000",
    ),
    ("ipc.client.connect.timeout", "1000"),
    ("ipc.client.rpc-timeout.ms", "5000"),
];

const AUTOMATIC: &Settings = &[
    ("dfs.ha.automatic-failover.enabled", "true"),
    ("ha.zookeeper.quorum", "client:2181"),
];

/// Also returns the JournalNode that holds their edits.
pub fn formatted_pair(build: &Build, label: &str, settings: &Settings) -> Result<(Cluster, Jvm)> {
    const JOURNAL: &str = "org.apache.hadoop.hdfs.qjournal.server.JournalNode";
    let cluster = Cluster::new(build, label, true, &[PAIR, settings].concat())?;
    let journal = cluster.java("w1", Mode::Stock, &[JOURNAL])?;
    let port = (cluster.lab.host("w1").address(), 8485);
    eventually("the JournalNode listens", || {
        (cluster.lab.switch()).enter(|| Ok(TcpStream::connect(port).is_ok()))
    })?;
    cluster.format()?;
    let [from, to] = ["nn1", "nn2"].map(|host| cluster.lab.host(host).dir());
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(from.join("dfs")).arg(to);
    ensure!(copy.status()?.success(), "cannot copy the image");
    Ok((cluster, journal))
}

pub fn automatic(build: &Build) -> Result<()> {
    const CONTROLLER: &str = "org.apache.hadoop.hdfs.tools.DFSZKFailoverController";
    let (cluster, _journal) = formatted_pair(build, "zkfc", AUTOMATIC)?;
    let server = "org.apache.zookeeper.server.ZooKeeperServerMain";
    let arguments = [
        "-Dzookeeper.admin.enableServer=false",
        server,
        "2181",
        "zookeeper",
    ];
    let _zookeeper = cluster.java("client", Mode::Stock, &arguments)?;
    let (first, second) = (namenode(&cluster, "nn1")?, namenode(&cluster, "nn2")?);
    has_role(&first, "standby")?;
    has_role(&second, "standby")?;
    cluster
        .java("nn1", Mode::Stock, &[CONTROLLER, "-formatZK"])?
        .exits_with(0)?;
    let old = cluster.java("nn1", Mode::Stock, &[CONTROLLER])?;
    old.says("to active state", Duration::ZERO)?;
    let new = cluster.java("nn2", Mode::Stock, &[CONTROLLER])?;
    new.says("to standby state", Duration::ZERO)?;

    cluster.lab.partition(&["nn1"])?;
    new.says(
        "Fencing successful by method safetimer.hdfs.Fence",
        Duration::ZERO,
    )?;
    new.says("to active state", Duration::ZERO)?;
    has_role(&second, "active")?;
    cluster.lab.heal()?;
    first.is_fenced()?;
    passed("the failover controller replaces an active NameNode whose host is cut off");
    Ok(())
}

pub fn by_hand(build: &Build) -> Result<()> {
    let (cluster, _journal) = formatted_pair(build, "failover", &[])?;
    for mode in [Mode::Hooked("namenode"), Mode::Member("namenode", "other")] {
        let namenode = cluster.java("nn1", mode, &[NAMENODE])?;
        namenode.exits_with(1)?;
        namenode.says("safetimer run --name namenode@lab.nn1", Duration::ZERO)?;
    }
    passed("a NameNode of the pair refuses to start without a gate, or under another name");

    let shared = cluster.lab.switch().dir().display();
    let on_nfs = format!("-Ddfs.namenode.shared.edits.dir=file://{shared}");
    let member = Mode::Member("namenode", "namenode@lab.nn1");
    let refusing = cluster.java("nn1", member, &[NAMENODE, &on_nfs])?;
    refusing.says("Move the edits to JournalNodes", Duration::ZERO)?;
    refusing.exits_with(1)?;
    passed("it refuses to share its edits through a directory, which its gate does not cover");

    let (first, second) = (namenode(&cluster, "nn1")?, namenode(&cluster, "nn2")?);
    let datanodes = cluster.datanodes()?;
    cluster.all_live(&first)?;
    cluster.all_live(&second)?;
    admin(&cluster, &["-transitionToActive", "nn1"])?.exits_with(0)?;
    let client = cluster.client(cluster.client_mode())?;
    client.ask("write")?;

    cluster.lab.cut(&[("client", "nn1"), ("nn1", "client")])?;
    refused(&cluster, ["nn1", "nn2"], "is not proven dead")?;
    cluster.lab.heal()?;
    has_role(&first, "active")?;
    has_role(&second, "standby")?;
    passed(
        "the method fails on an active NameNode that is out of reach but alive, and the next runs",
    );

    cluster.lab.partition(&["nn1"])?;
    admin(&cluster, &["-failover", "nn1", "nn2"])?.exits_with(0)?;
    has_role(&second, "active")?;
    client.ask("write")?;
    cluster.lab.heal()?;
    first.is_fenced()?;
    passed("it succeeds on one whose host is cut off");

    let first = namenode(&cluster, "nn1")?;
    cluster.all_live(&first)?;
    second.signal_java(Signal::SIGSTOP)?;
    second.is_fenced()?;
    let second = namenode(&cluster, "nn2")?;
    has_role(&second, "standby")?;
    refused(&cluster, ["nn2", "nn1"], "is not proven dead")?;
    passed("it fails on a frozen one that has been restarted before the question");

    second.kill_java()?;
    let ungated = cluster.java("nn2", Mode::Stock, &[NAMENODE])?;
    has_role(&ungated, "standby")?;
    refused(
        &cluster,
        ["nn2", "nn1"],
        "something without its gate listens",
    )?;
    passed("it fails on one that has been restarted without SafeTimer, though its name is dead");

    ungated.kill_java()?;
    admin(&cluster, &["-failover", "nn2", "nn1"])?.exits_with(0)?;
    has_role(&first, "active")?;
    client.ask("write")?;
    passed("it succeeds on one that was killed");

    datanodes.iter().try_for_each(Jvm::runs)?;
    passed("no DataNode was fenced meanwhile");
    verify(&client)
}

/// When the successor does not become active, `haadmin` fences it and goes back to the old one.
pub fn back(build: &Build) -> Result<()> {
    let (cluster, _journal) = formatted_pair(build, "failback", &[])?;
    let (old, successor) = (namenode(&cluster, "nn1")?, namenode(&cluster, "nn2")?);
    has_role(&old, "standby")?;
    has_role(&successor, "standby")?;
    admin(&cluster, &["-transitionToActive", "nn1"])?.exits_with(0)?;

    successor.ask("lock")?;
    let failover = admin(&cluster, &["-failover", "nn1", "nn2"])?;
    eventually("nn1 steps down", || Ok(old.ask("role")? == "standby"))?;
    successor.kill_java()?;
    failover.exits_with(255)?;
    has_role(&old, "active")?;
    failover.says("SafeTimer: namenode@lab.nn2 (", Duration::ZERO)?;
    passed("the old NameNode is active again after its successor has died on the way");

    let successor = namenode(&cluster, "nn2")?;
    successor.ask("lock")?;
    let hasty = "-Dha.failover-controller.new-active.rpc-timeout.ms=5000";
    let failover = admin(&cluster, &[hasty, "-failover", "nn1", "nn2"])?;
    failover.exits_with(255)?;
    failover.says("namenode@lab.nn2 is not proven dead", Duration::ZERO)?;
    has_role(&old, "standby")?;
    passed("it stays a standby while a hung successor may yet become active");
    Ok(())
}

pub fn namenode(cluster: &Cluster, host: &str) -> Result<Jvm> {
    let name = format!("namenode@lab.{host}");
    cluster.java(host, Mode::Member("namenode", &name), &[NAMENODE])
}

pub fn admin(cluster: &Cluster, arguments: &[&str]) -> Result<Jvm> {
    let command = [&["org.apache.hadoop.hdfs.tools.DFSHAAdmin"], arguments].concat();
    cluster.java("client", Mode::Stock, &command)
}

fn refused(cluster: &Cluster, [from, to]: [&str; 2], why: &str) -> Result<()> {
    let failover = admin(cluster, &["-failover", from, to, "--forcefence"])?;
    failover.exits_with(255)?;
    failover.says(why, Duration::ZERO)?;
    failover.says("Trying method 2/2", Duration::ZERO).map(drop)
}

pub fn has_role(namenode: &Jvm, role: &str) -> Result<()> {
    let found = namenode.ask("role")?;
    ensure!(found == role, "a NameNode is {found}, and not {role}");
    Ok(())
}
