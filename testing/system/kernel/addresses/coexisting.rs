//! A service address beside whatever else manages or uses the host's network.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Family, Node, now};

use super::scene::*;
use super::served::*;
use crate::harness::*;

fn routes_directly(node: &Node, to: &str) -> Result<bool> {
    Ok(sh(node, &format!("ip route get {to} || echo via nothing"))?
        .split(' ')
        .all(|it| it != "via"))
}

#[test]
fn the_route_to_a_subnet_outlasts_renewal_and_pruning() -> Result<()> {
    let served = Served::on_second_network(smallest_lab("quorum"), "quorum", Family::V4)?;
    let a = served.host("a");
    sh(a, "echo 0 >/proc/sys/net/ipv6/conf/eth1/disable_ipv6")?;
    let before = sh(a, "ip route")?;
    let more = [
        "--address",
        "10.9.0.1/24%eth1",
        "--address",
        "2001:db8:9::1/64%eth1",
    ];
    let holder = served.member("a", &more)?;
    says(&holder, "holds the role")?;
    for meddling in [
        "ip address delete 192.0.2.1/24 dev eth1; ip address add 192.0.2.1/24 dev eth1",
        "ip address flush dev eth1; ip address add 192.0.2.1/24 dev eth1",
        "ip route flush proto static",
        "ip route flush dev eth1; ip -6 route flush dev eth1",
    ] {
        sh(a, meddling)?;
        for client in ["10.9.0.7", "192.0.2.7", "2001:db8:9::7"] {
            eventually(&format!("{client} is routed after `{meddling}`"), || {
                routes_directly(a, client)
            })?;
        }
        eventually("the host sends from its own address", || {
            Ok(sh(a, "ip route get 10.9.0.7")?.contains("src 192.0.2.1 "))
        })?;
    }
    assert!(!holder.has_said("fenced"));
    holder.signal(safetimer_lab::Signal::SIGTERM)?;
    eventually("its routes are gone", || {
        Ok(sh(a, "ip route; ip -6 route")?
            .lines()
            .all(|it| before.contains(it) || it.starts_with("fe80")))
    })
}

#[test]
fn an_address_with_no_prefix_length_keeps_the_hosts_subnet_routed() -> Result<()> {
    for family in FAMILIES {
        let mut served = Served::on_second_network(smallest_lab("quorum"), "quorum", family)?;
        served.scene.cidr = served.address.to_string();
        let (a, holder) = (served.host("a"), served.member("a", &[])?);
        says(&holder, "holds the role")?;
        sh(a, "ip route flush dev eth1; ip -6 route flush dev eth1")?;
        let client = a.eth1().and_then(|it| it.gateway).unwrap().0;
        eventually("it is routed", || routes_directly(a, &client.to_string()))?;
        holder.kill()?;
        eventually("the route is gone", || {
            Ok(!routes_directly(a, &client.to_string())?)
        })?;
    }
    Ok(())
}

#[test]
fn a_direct_routing_standby_answers_only_once_the_holder_passes_clients_on() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let (a, b, address) = (served.host("a"), served.host("b"), served.address);
    for host in [a, b] {
        sh(
            host,
            &format!(
                "ip address add {address}/32 dev lo; echo 2 >/proc/sys/net/ipv4/conf/all/arp_announce"
            ),
        )?;
    }
    // It would answer ARP, too.
    sh(b, "echo 0 | tee /proc/sys/net/ipv4/conf/*/arp_ignore")?;
    let _members = served.pair(&[])?;
    let (since, _proxy) = (now(), served.proxy("b")?);
    served.solicit()?;
    served.clients("a", 1)?;
    let switch = served.lab.switch();
    sh(
        switch,
        &format!(
            "ip neighbour replace {address} dev br0 lladdr {} nud stale",
            b.mac()
        ),
    )?;
    let to = SocketAddr::new(address, SERVICE_PORT);
    assert!(
        switch
            .enter(|| Ok(TcpStream::connect_timeout(&to, Duration::from_millis(300)).is_err()))?
    );
    served.proxy_tries("b")?;
    assert!(served.spoken_since("b", since)?.is_empty());
    b.enter(|| {
        Ok(TcpStream::connect_timeout(&(address, 1).into(), PATIENCE)
            .is_err_and(|it| it.kind() == std::io::ErrorKind::ConnectionRefused))
    })
    .map(|is_refused| assert!(is_refused, "its own processes get answers"))?;

    // This is what IPVS does.
    sh(a, &format!(
        "nft 'table netdev balancer {{ chain in {{ type filter hook ingress device eth0 priority 0;
            ip daddr {address} tcp dport {SERVICE_PORT} ether saddr set {} ether daddr set {} fwd to eth0; }}; }}'",
        a.mac(),
        b.mac()
    ))?;
    served.solicit()?;
    served.clients("b", 1)?;
    served.solicit()?;
    served.proxy_tries("b")?;
    assert!(
        served
            .spoken_since("b", since)?
            .iter()
            .all(|it| it.packet().is_some()),
        "it has sent ARP"
    );

    assert_eq!(served.output("a", &["switchover", "web"])?.0, 0);
    eventually("only loopback has it", || {
        Ok(sh(a, &format!("ip -brief address show to {address}"))?
            .trim()
            .starts_with("lo ")
            && sh(a, &format!("ip -brief address show dev eth0 to {address}"))?
                .trim()
                .is_empty())
    })
}

#[test]
fn a_standbys_own_container_is_answered_through_nat_and_the_network_is_not() -> Result<()> {
    for without in ["", OLD_KERNEL] {
        let served = Served::on(Scene::start(Family::V4, without)?)?;
        let (a, address) = (served.host("a"), served.address);
        let holder = served.member("b", &[])?;
        says(&holder, "holds the role")?;
        let _standby = served.member("a", &[])?;
        let (since, inside) = (now(), Inside::start(a)?);
        let listener = a.enter(|| Ok(std::net::TcpListener::bind("10.88.0.1:80")?))?;
        sh(a, &format!(
            "nft 'table ip site {{
                chain routed {{ type nat hook prerouting priority -100; ip daddr {address} tcp dport 80 dnat to 10.88.0.1; }}
                chain own {{ type nat hook output priority -100; ip daddr {address} tcp dport 80 dnat to 10.88.0.1; }}
            }}'"
        ))?;
        let dial = |patience| TcpStream::connect_timeout(&(address, 80).into(), patience);
        for mut client in [
            inside.enter(|| Ok(dial(PATIENCE)?))?,
            a.enter(|| Ok(dial(PATIENCE)?))?,
        ] {
            listener.accept()?.0.write_all(b"!")?;
            assert_eq!(client.read(&mut [0])?, 1);
        }
        let switch = served.lab.switch();
        sh(
            switch,
            &format!("ip route add {address} via {}", a.address()),
        )?;
        assert!(switch.enter(|| Ok(dial(Duration::from_millis(300)).is_err()))?);
        assert!(served.spoken_since("a", since)?.is_empty());
    }
    Ok(())
}
