//! docs/guide/bgp.md: the switch is the router, and only BGP tells it where the address is.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use super::page::Page;
use super::site::Site;
use super::units;
use super::web::Waiting;
use crate::harness::*;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 100));

fn router_has_route_from(site: &Site, host: &str) -> Result<bool> {
    let router = site.lab.switch();
    let show = units::shell(router, &format!("birdc show route protocol {host}"))?;
    let (code, routes) = outcome(router.output(&show)?);
    ensure!(code == 0, "{routes}");
    Ok(routes.contains(&ADDRESS.to_string()))
}

fn moves(site: &Site, to: &str, client: Waiting, fault: Duration) -> Result<()> {
    site.is_served_by(ADDRESS, to)?;
    let served = now() - fault;
    client.gets_reset()?;
    eprintln!(
        "{to} serves after {served:.2?}, and resets by {:.2?}",
        now() - fault
    );
    Ok(())
}

#[test]
fn the_route_follows_the_role_while_the_old_one_is_still_there() -> Result<()> {
    // With BIRD's usual hold time, no route expires during the test.
    let a = Page::read("bgp")?.with("hold time 9;", "")?;
    let b = a.with("router id 198.51.100.1;", "router id 198.51.100.2;")?;
    let router = a.file("/etc/bird/bird.conf, on the router")?;
    let mut site = Site::new(a, b)?;
    let _router = units::bird(site.lab.switch(), &router)?;
    site.follow("a", "Start", 0)?;
    site.follow("b", "Start", 0)?;
    let mut holder = None;
    eventually("a host is promoted", || {
        let promoted = |it: &&str| site.unit(it, "safetimer-member@web").has_said("succeeded");
        holder = ["a", "b"].into_iter().find(promoted);
        Ok(holder.is_some())
    })?;
    let (first, second) = if holder == Some("a") {
        ("a", "b")
    } else {
        ("b", "a")
    };
    site.is_served_by(ADDRESS, first)?;
    site.stands_by(first, &format!("web@{second}"))?;
    assert!(!router_has_route_from(&site, second)?);

    let (client, fault) = (site.waiting_client(ADDRESS)?, now());
    site.follow("c", "Start", 1)?;
    moves(&site, second, client, fault)?;
    eventually("the old route is withdrawn", || {
        Ok(!router_has_route_from(&site, first)?)
    })?;

    site.stands_by(second, &format!("web@{first}"))?;
    let (client, talker) = (site.waiting_client(ADDRESS)?, site.talker(second, ADDRESS)?);
    site.beats(second, 1)?;
    moves(&site, first, client, site.freeze(second)?)?;
    talker.tries()?;
    assert!(router_has_route_from(&site, second)?);
    site.thaw(second)?;

    let client = site.waiting_client(ADDRESS)?;
    site.stands_by(first, &format!("web@{second}"))?;
    site.beats(first, 1)?;
    moves(&site, second, client, site.host(first).crash()?)?;
    assert!(router_has_route_from(&site, first)?);

    let client = site.waiting_client(ADDRESS)?;
    site.boot(first)?;
    site.stands_by(second, &format!("web@{first}"))?;
    assert!(!router_has_route_from(&site, first)?);
    site.is_served_by(ADDRESS, second)?;

    let fault = now();
    site.unit(second, "bird").kill()?;
    moves(&site, first, client, fault)?;

    let turns = [first, second, first, second, first];
    assert_eq!(site.speakers(ADDRESS)?, turns);
    Ok(())
}
