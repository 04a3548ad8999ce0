//! Whom the NameNode condemns when verdicts are late or missing, or when it is late itself.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::cluster::{Cluster, DATANODE, DATANODES, Hdfs, Mode, NAMENODE, WATCHERS};
use crate::jvm::Jvm;
use crate::site::HASTY;
use crate::{Build, passed};

/// Longer than a DataNode's stall timeout, and than HDFS takes to call one stale.
const PAST_STALE: Duration = Duration::from_secs(6);
/// Longer than HDFS takes to call a DataNode dead, with its check every five seconds.
const PAST_DEAD: Duration = Duration::from_secs(18);

pub fn verdicts(build: &Build) -> Result<()> {
    let cluster = Cluster::new(build, "verdicts", true, HASTY)?;
    let Hdfs {
        namenode,
        datanodes: [first, second, third],
    } = cluster.start_hdfs()?;
    let client = cluster.client(cluster.client_mode())?;
    client.ask("write")?;

    late_verdict(&cluster, &namenode, &first)?;
    verdict_during_registration(&cluster, &namenode)?;

    let since = now();
    cluster.agent("nn1").kill()?;
    second.kill_java()?;
    namenode.says("ERROR Feed: SafeTimer: no verdicts", since)?;
    sleep(PAST_STALE);
    cluster.never_condemned(&namenode, &["dn2", "dn3"], since)?;
    cluster.start_agent("nn1")?;
    cluster.comes_to_be(&namenode, "dn2", "dead")?;
    passed("without its agent the NameNode logs an error and condemns nobody, and then catches up");

    let since = now();
    let cuts = WATCHERS.map(|it| [(it, "nn1"), ("nn1", it)]).concat();
    // A goodbye could reach the NameNode's host straight from the DataNode's.
    cluster.lab.cut(&[cuts, vec![("dn3", "nn1")]].concat())?;
    third.kill_java()?;
    namenode.says("is not proven dead", since)?;
    sleep(PAST_STALE);
    cluster.never_condemned(&namenode, &["dn3"], since)?;
    cluster.lab.heal()?;
    cluster.comes_to_be(&namenode, "dn3", "dead")?;
    passed("the same holds while it is cut off from the watchers");

    let returned = cluster.restart(&namenode, "dn3")?;
    verify(&client)?;

    let order = |order, host| namenode.ask(&format!("{order} {}", cluster.address(host)));
    order("maintain", "dn3")?;
    returned.kill_java()?;
    cluster.comes_to_be(&namenode, "dn3", "dead")?;
    let replicas = [order("replicas", "dn2")?, order("replicas", "dn3")?];
    ensure!(
        replicas == ["0", "1"],
        "dn2 and dn3 hold {replicas:?} replicas"
    );
    passed("a dead DataNode's replicas are written off, unless it is in maintenance");
    Ok(())
}

fn late_verdict(cluster: &Cluster, namenode: &Jvm, datanode: &Jvm) -> Result<()> {
    let old = cluster.registration(namenode, "dn1", Duration::ZERO)?;
    let since = now();
    cluster.agent("nn1").freeze()?;
    datanode.kill_java()?;
    let returned = cluster.datanode("dn1")?;
    cluster.registration(namenode, "dn1", since)?;
    cluster.agent("nn1").thaw()?;
    cluster.proven_dead("nn1", &[&cluster.member_name("dn1"), "--incarnation", &old])?;
    sleep(PAST_STALE);
    cluster.never_condemned(namenode, &DATANODES, since)?;

    let since = now();
    returned.kill_java()?;
    namenode.says("is proven dead", since)?;
    cluster.comes_to_be(namenode, "dn1", "dead")?;
    passed("a late verdict misses the restarted DataNode, and its own does not");
    Ok(())
}

fn verdict_during_registration(cluster: &Cluster, namenode: &Jvm) -> Result<()> {
    let since = now();
    namenode.ask("hold-registration dn1")?;
    let datanode = cluster.datanode("dn1")?;
    namenode.says("holding a registration", since)?;
    datanode.kill_java()?;
    cluster.proven_dead("nn1", &[&cluster.member_name("dn1")])?;
    namenode.ask("hold-registration nobody")?;
    let incarnation = cluster.registration(namenode, "dn1", since)?;
    namenode.says(&format!("({incarnation}) is proven dead"), since)?;
    sleep(Duration::from_secs(1));
    cluster.comes_to_be(namenode, "dn1", "dead")?;
    passed("a verdict that arrives during a registration is not lost");
    Ok(())
}

/// `dn3` leaves SafeTimer, and then shows what HDFS's own timeouts make of each pause.
pub fn pauses(build: &Build) -> Result<()> {
    const GATED: [&str; 2] = ["dn1", "dn2"];
    let cluster = Cluster::new(build, "pauses", true, HASTY)?;
    let Hdfs {
        namenode,
        datanodes: [first, second, third],
    } = cluster.start_hdfs()?;
    let client = cluster.client(cluster.client_mode())?;
    client.ask("write")?;

    third.kill_java()?;
    cluster.comes_to_be(&namenode, "dn3", "dead")?;
    let _stock = cluster.java("dn3", Mode::Stock, &[DATANODE])?;
    cluster.all_live(&namenode)?;
    client.ask(&format!("start {}", cluster.address("dn3")))?;
    client.ask("stop")?;
    passed("a DataNode that returns without SafeTimer serves, though its name is dead");

    let since = now();
    namenode.ask("lock")?;
    sleep(PAST_DEAD);
    namenode.ask("unlock")?;
    let control = cluster.condemned(&namenode, "dn3", since);
    ensure!(control.is_some(), "HDFS's own timeouts spared dn3");
    namenode.signal_java(Signal::SIGSTOP)?;
    sleep(PAST_STALE);
    namenode.signal_java(Signal::SIGCONT)?;
    cluster.all_live(&namenode)?;
    cluster.never_condemned(&namenode, &GATED, since)?;
    passed("a locked or frozen NameNode condemns only the DataNode that is not under SafeTimer");

    let incarnation = cluster.registration(&namenode, "dn1", Duration::ZERO)?;
    namenode.kill_java()?;
    let stock = cluster.java("nn1", Mode::Stock, &[NAMENODE])?;
    cluster.all_live(&stock)?;
    stock.kill_java()?;
    let namenode = cluster.namenode()?;
    cluster.all_live(&namenode)?;
    let again = cluster.registration(&namenode, "dn1", Duration::ZERO)?;
    ensure!(again == incarnation, "dn1 is a new incarnation");
    first.runs()?;
    second.runs()?;
    passed("no DataNode fences itself while its NameNode is paused, dead or without the jar");
    verify(&client)
}

pub fn verify(client: &Jvm) -> Result<()> {
    let files = client.ask("verify")?;
    passed(&format!("every file matches its checksum ({files} in all)"));
    Ok(())
}
