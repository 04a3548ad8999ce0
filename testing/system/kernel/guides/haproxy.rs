//! docs/guide/haproxy.md: two addresses, each with a host that it prefers.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;

use super::page::Page;
use super::site::Site;
use crate::harness::*;

const ONE: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 100));
const TWO: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 101));

fn serves_both(site: &Site, host: &str) -> Result<()> {
    site.is_served_by(ONE, host)?;
    site.is_served_by(TWO, host)
}

fn stands_by_for_both(site: &Site, host: &str) -> Result<()> {
    eventually(&format!("{host} is ready for both roles"), || {
        let status = site.status("c")?;
        let members = status["members"].as_array().into_iter().flatten();
        let alive = members.filter(|it| it["host"] == host && it["verdict"] == "alive");
        // One that preempts may hold its role already.
        let states = alive.filter_map(|it| it["candidacy"]["state"].as_str());
        Ok(states
            .filter(|it| ["standby", "holder"].contains(it))
            .count()
            == 2)
    })
}

#[test]
fn each_address_leaves_a_host_in_trouble_and_comes_back() -> Result<()> {
    let a = Page::read("haproxy")?.with("--preempt-delay 10s", "--preempt-delay 1ms")?;
    let b = (a.with("100/24 --priority 150", "100/24 --priority 100")?)
        .with("101/24 --priority 100", "101/24 --priority 150")?;
    let mut site = Site::new(a, b)?;
    site.follow("a", "Start", 0)?;
    serves_both(&site, "a")?;
    site.follow("b", "Start", 0)?;
    stands_by_for_both(&site, "b")?;

    let client = site.waiting_client(ONE)?;
    site.follow("a", "Working on a host", 0)?;
    client.gets_reset()?;
    serves_both(&site, "b")?;
    site.follow("a", "Working on a host", 1)?;

    let client = site.waiting_client(TWO)?;
    stands_by_for_both(&site, "a")?;
    site.beats("b", 1)?;
    site.host("b").crash()?;
    client.gets_reset()?;
    serves_both(&site, "a")?;

    let (spared, client) = (site.waiting_client(ONE)?, site.waiting_client(ONE)?);
    let moved = site.waiting_client(TWO)?;
    site.boot("b")?;
    moved.gets_reset()?;
    site.is_served_by(TWO, "b")?;
    site.is_served_by(ONE, "a")?;
    spared.can_still_be_answered()?;

    let talker = site.talker("a", ONE)?;
    site.freeze("a")?;
    client.gets_reset()?;
    serves_both(&site, "b")?;
    talker.tries()?;
    site.thaw("a")?;

    site.unit("b", "haproxy").kill()?;
    serves_both(&site, "a")?;

    for address in [ONE, TWO] {
        assert_eq!(site.speakers(address)?, ["a", "b", "a", "b", "a"]);
    }
    Ok(())
}
