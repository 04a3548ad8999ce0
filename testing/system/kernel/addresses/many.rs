//! Many addresses, many links, and one link-local address on several.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use safetimer_lab::{Family, Process, now};

use super::scene::*;
use super::served::*;
use crate::harness::*;

under_both_rules!(
    the_most_addresses_move_together,
    a_link_local_address_has_a_holder_on_each_link
);

fn run(
    scene: &Scene,
    host: &str,
    (name, role): (&str, &str),
    addresses: &[String],
) -> Result<Process> {
    let mut arguments = vec!["run", "--name", name, "--role", role];
    arguments.extend(addresses.iter().flat_map(|it| ["--address", it]));
    let run = scene.spawn(host, &arguments)?;
    says(&run, "standing by")?;
    Ok(run)
}

fn the_most_addresses_move_together(rule: &str) -> Result<()> {
    let scene = Scene::start_on(smallest_lab(rule).family(Family::V6), rule, "")?;
    let all =
        Vec::from_iter((0..128).map(|it| format!("2001:db8::ffff:ffff:ffff:{:x}", 0xf000 + it)));
    let (long, role) = (|it: &str| it.repeat(63), "r".repeat(63));
    let holder = run(&scene, "a", (&long("a"), &role), &all)?;
    says(&holder, "holds the role")?;
    let standby = run(&scene, "b", (&long("b"), &role), &all)?;
    scene.host("a").crash()?;
    says(&standby, "holds the role")?;
    assert_eq!(
        sh(scene.host("b"), "ip address | grep -c ffff:f0../128")?.trim(),
        "128"
    );

    // The last address is as exclusive as the first.
    scene.host("a").revive()?;
    scene.start_agent("a")?;
    let rival = run(&scene, "a", ("rival", "other"), &all[127..])?;
    says(&rival, "another host holds the address").map(drop)
}

#[test]
fn every_address_gets_through_a_switch_that_limits_arp() -> Result<()> {
    let scene = Scene::quorum(Family::V4)?;
    let all = Vec::from_iter((100..132).map(|it| format!("198.51.100.{it}/24")));
    let (b, switch) = (scene.host("b"), scene.lab.switch());
    let holder = run(&scene, "a", ("a", "web"), &all)?;
    says(&holder, "holds the role")?;
    let _standby = run(&scene, "b", ("b", "web"), &all)?;
    sh(switch, &format!(
        "nft 'table netdev policer {{ chain in {{ type filter hook ingress device {} priority 0;
            ether type arp limit rate over 20/second burst 5 packets drop; }}; }}'
         for n in $(seq 100 131); do ip neighbour replace 198.51.100.$n dev br0 lladdr {} nud stale; done",
        b.port(),
        scene.host("a").mac()
    ))?;
    scene.host("a").crash()?;
    eventually("the client has learned of every move", || {
        Ok(sh(switch, "ip neighbour")?
            .matches(&b.mac().to_string())
            .count()
            >= all.len())
    })
}

fn a_link_local_address_has_a_holder_on_each_link(rule: &str) -> Result<()> {
    let served = Served::on_second_network(smallest_lab(rule), rule, Family::V6)?;
    let (address, since): (IpAddr, _) = ("fe80::1".parse()?, now());
    let on = |link: &str| format!("fe80::1%{link}/64");
    let switch = served.lab.switch();
    sh(
        switch,
        "for it in br0 br1; do ip address add fe80::fe/64 dev $it nodad; done",
    )?;
    // Each link's holder must answer a client that has forgotten it.
    let holders = || {
        let ask = |bridge: &str| {
            sh(switch, &format!(
                "ip neighbour flush dev {bridge}; curl -s --noproxy '*' 'http://[fe80::1%25{bridge}]:1' || test $? = 7
                 ip neighbour show to fe80::1 dev {bridge} | grep -o '02:00:00:00:[0-9:]*'"
            ))
        };
        anyhow::Ok([ask("br0")?, ask("br1")?].map(|it| it.trim()[12..].to_owned()))
    };
    let first = run(&served, "a", ("a0", "zero"), &[on("eth0")])?;
    let second = run(&served, "b", ("b1", "one"), &[on("eth1")])?;
    says(&first, "holds the role").and(says(&second, "holds the role"))?;
    let standby = run(&served, "b", ("b0", "zero"), &[on("eth0")])?;
    assert_eq!(holders()?, ["00:01", "01:02"]);

    let rival = served.spawn(
        "a",
        &[
            "run",
            "--name",
            "a1",
            "--address",
            "fe80::1/64",
            "--interface",
            "eth1",
        ],
    )?;
    says(&rival, "another host holds the address")?;
    served.host("a").crash()?;
    says(&standby, "holds the role")?;
    assert_eq!(holders()?, ["00:02", "01:02"]);

    drop((second, standby));
    let both = run(&served, "b", ("both", "both"), &[on("eth0"), on("eth1")])?;
    says(&both, "holds the role")?;
    assert_eq!(holders()?, ["00:02", "01:02"]);
    let spoken = served
        .wire
        .frames()?
        .into_iter()
        .filter(|it| it.time > since && it.speaks_for(address));
    assert!(!BTreeSet::from_iter(spoken.map(|it| it.bytes[10..12].to_vec())).contains(&vec![1, 1]));
    Ok(())
}
