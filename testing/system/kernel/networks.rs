//! The shapes of network that barriers must find their own way through.

use anyhow::Result;
use safetimer_lab::{Builder, Family, Lab, SecondPort};

use crate::harness::*;

fn fails_over(lab: Builder, way: &str, queues: u32) -> Result<()> {
    let cluster = Cluster::start_on(lab)?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    let working = || Ok(cluster.status("b")?["barriers"]["working"] == true);
    eventually("barriers come back", working)?;
    let barriers = &cluster.status("b")?["barriers"];
    assert!(
        barriers["detail"].as_str().unwrap().contains(way),
        "{barriers}"
    );
    assert_eq!(barriers["queues"], queues);
    cluster.spares(&watch, "a", 2)?;
    cluster.serves("b", cluster.host("a").crash()?)?;
    assert_eq!(watch.wait("dead", "a")?["cause"], "silent");
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
fn by_the_gateway_over_ipv4_and_ipv6() -> Result<()> {
    fails_over(Lab::builder(), "gateway 198.51.100.", 4)?;
    fails_over(Lab::builder().family(Family::V6), "gateway 2001:db8:", 4)
}

#[test]
fn through_many_queues() -> Result<()> {
    fails_over(Lab::builder().queues(32), "gateway", 32)
}

#[test]
fn on_a_veth_without_rings() -> Result<()> {
    fails_over(Lab::builder().rings(false), "gateway", 1)
}

#[test]
fn between_subnets() -> Result<()> {
    fails_over(Lab::builder().routed("b"), "gateway 203.0.113.", 4)
}

#[test]
fn by_a_second_port() -> Result<()> {
    let lab = Lab::builder().gateway(false);
    fails_over(
        lab.second_port(SecondPort::SameBridge),
        "second port eth1",
        4,
    )
}

#[test]
fn by_the_gateway_of_a_second_subnet() -> Result<()> {
    let lab = Lab::builder().gateway(false);
    fails_over(lab.second_port(SecondPort::OwnSubnet), "on eth1", 4)
}

#[test]
fn with_no_way_a_crash_stays_suspect_and_says_what_to_change() -> Result<()> {
    let cluster = Cluster::start_on(Lab::builder().gateway(false))?;
    let watch = cluster.watch("b")?;
    let _both = cluster.primary_and_standby()?;
    cluster.host("a").crash()?;
    watch.suspects("a", "give it a default gateway or a second port")?;
    cluster.takes_no_role("b", 3)?;
    watch.assert_never_dead("a");
    assert_eq!(cluster.holders()?, ["a"]);
    let (code, text) = cluster.output("b", &["doctor"])?;
    assert!(
        code == 1 && text.contains("no way to send itself a barrier"),
        "{text}"
    );

    let forward = || Ok(std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?);
    cluster.lab.switch().enter(forward)?;
    let route = format!(
        "ip route add default via {}",
        cluster.lab.switch().address()
    );
    assert_eq!(exit_code(&cluster.shell("b", &route)?)?, 0);
    watch.wait("dead", "a").map(drop)
}

#[test]
fn a_host_that_is_not_a_watcher_is_watched_but_holds_no_role() -> Result<()> {
    let cluster = Cluster::configure(Lab::builder().hosts(["a", "b", "c"]))?;
    for host in ["a", "b", "c"] {
        cluster.edit_config(host, r#"["a", "b", "c"]"#, r#"["a", "b"]"#)?;
        cluster.start_agent(host)?;
    }
    let (code, text) = cluster.output("c", &["run", "--role", "db", "--", "true"])?;
    assert!(
        code == 125 && text.contains("only watchers hold roles"),
        "{text}"
    );
    let watch = cluster.watch("b")?;
    let _run = cluster.witness("c", &[])?;
    watch.wait("alive", "c")?;
    cluster.host("c").crash()?;
    watch.wait("dead", "c").map(drop)
}
