//! An etcd member on each host, with default timing.

use anyhow::{Context, Result};
use safetimer_lab::{Host, Process};

use crate::PATIENCE;
use crate::cluster::Cluster;

const BIN: &str = "/mnt/patroni/usr/bin";

fn url(host: &Host, port: u16) -> String {
    format!("http://{}:{port}", host.address())
}

pub fn start(cluster: &Cluster) -> Result<Vec<Process>> {
    let hosts = cluster.lab.hosts();
    let peers = (hosts.iter()).map(|it| format!("{}={}", it.name(), url(it, 2380)));
    let peers = Vec::from_iter(peers).join(",");
    let start = |host: &Host| {
        let (name, clients, peer) = (host.name(), url(host, 2379), url(host, 2380));
        host.spawn(&cluster.on(name).command(&format!(
            "exec {BIN}/etcd --name {name} --data-dir /mnt/etcd --pre-vote \
             --initial-cluster {peers} \
             --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        )))
    };
    let members = hosts.iter().map(start).collect::<Result<Vec<_>>>()?;
    for member in &members {
        member.wait_for_text("ready to serve client requests", PATIENCE)?;
    }
    lead_from_witness(cluster)?;
    Ok(members)
}

/// A new leader renews every lease, so Patroni's best case is a leader that never fails.
fn lead_from_witness(cluster: &Cluster) -> Result<()> {
    let members = ask(cluster, "member list")?;
    let witness = members.lines().find(|it| it.contains(", w, "));
    let (id, _) = (witness.and_then(|it| it.split_once(','))).context("w is not a member")?;
    ask(cluster, &format!("move-leader {id}")).map(drop)
}

pub fn ask(cluster: &Cluster, question: &str) -> Result<String> {
    let all = Vec::from_iter(cluster.lab.hosts().iter().map(|it| url(it, 2379))).join(",");
    (cluster.on("w")).shell(&format!("{BIN}/etcdctl --endpoints {all} {question}"))
}

pub fn version(cluster: &Cluster) -> Result<String> {
    let banner = cluster.on("w").shell(&format!("{BIN}/etcd --version"))?;
    let number = banner.split_whitespace().nth(2);
    Ok(number.context("etcd tells no version")?.into())
}
