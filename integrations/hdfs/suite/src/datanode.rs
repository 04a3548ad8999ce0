//! What fences a DataNode from inside, and what must not.

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::cluster::{Cluster, DATANODE, DATANODES, Mode};
use crate::site::HASTY;
use crate::{Build, passed};

pub fn run(build: &Build) -> Result<()> {
    let cluster = Cluster::new(build, "datanode", true, HASTY)?;
    let ungated = cluster.java("nn2", Mode::Hooked("datanode"), &[DATANODE])?;
    ungated.exits_with(1)?;
    ungated.says("safetimer run", Duration::ZERO)?;
    let no_unit = [DATANODE, "-Dsafetimer.datanode.stall.timeout=2000"];
    let unclear = cluster.java("nn2", Mode::Member("datanode", "unclear"), &no_unit)?;
    unclear.exits_with(1)?;
    unclear.says("must be a whole number with a unit", Duration::ZERO)?;
    passed("a DataNode with the jar refuses to start without a gate, or with a bad setting");

    let hdfs = cluster.start_hdfs()?;
    let (namenode, [first, second, _]) = (&hdfs.namenode, &hdfs.datanodes);
    let client = cluster.client(cluster.client_mode())?;
    client.ask("write")?;
    passed("DataNodes that start before their NameNode wait for it unfenced");

    let pool = namenode.ask("pool")?;
    let held = first.ask(&format!("slow-report {pool}"))?;
    ensure!(held == "true", "the block report was not held up");
    first.runs()?;
    cluster.never_condemned(namenode, &DATANODES, Duration::ZERO)?;
    passed("a block report of three stall timeouts neither fences a DataNode nor makes it stale");

    let old = cluster.registration(namenode, "dn1", Duration::ZERO)?;
    let since = now();
    first.ask("block-loop")?;
    first.is_fenced()?;
    first.says("startOfferService", since)?;
    cluster.comes_to_be(namenode, "dn1", "dead")?;
    passed("a stuck heartbeat loop fences its DataNode, and the log shows where it stood");

    let _returned = cluster.restart(namenode, "dn1")?;
    let new = cluster.registration(namenode, "dn1", since)?;
    ensure!(new != old, "the incarnation {old} has returned");
    passed("`run` exits with 75, and the DataNode returns as a new incarnation");

    client.ask(&format!("start {}", cluster.address("dn2")))?;
    second.ask("collect")?;
    second.is_fenced()?;
    cluster.comes_to_be(namenode, "dn2", "dead")?;
    let longest = client.ask("stop")?.replace(' ', ", ");
    passed(&format!(
        "a long collection fences a DataNode; the longest read, write and creation took {longest} ms"
    ));

    let files = client.ask("verify")?;
    client.ask("tamper")?;
    let refusal = client.ask("verify").err().map(|error| error.to_string());
    let noticed = refusal.is_some_and(|it| it.contains("wrong checksum"));
    ensure!(noticed, "a changed file passed its check");
    passed(&format!(
        "{files} files match their checksums, and a changed one does not"
    ));
    Ok(())
}
