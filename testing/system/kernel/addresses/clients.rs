//! Clients with default settings learn at once that their server has gone.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use safetimer_lab::{Family, Signal};

use super::scene::*;
use super::served::*;
use crate::harness::*;

under_both_rules!(
    a_silent_crash_resets_idle_waiting_and_sending_clients,
    a_switchover_and_a_failed_check_reset_them,
    the_same_host_resets_them_when_it_takes_the_address_again,
);

fn a_silent_crash_resets_idle_waiting_and_sending_clients(rule: &str) -> Result<()> {
    for family in FAMILIES {
        let served = Served::start(rule, family)?;
        let _members = served.pair(&[])?;
        let mut clients = served.clients("a", 200)?;
        served.knows_of("b", 200)?;
        served.host("a").crash()?;
        // On a slow machine the reset can come first, and the write then takes the error.
        let sends = |(_, client): &(_, TcpStream)| {
            (&*client)
                .write_all(b"into the void")
                .map_err(|it| it.kind())
        };
        let senders = clients.split_off(150).into_iter();
        clients.extend(senders.filter(|it| sends(it) != Err(ErrorKind::ConnectionReset)));
        are_reset(&clients)?;
        served.clients("b", 1)?;
    }
    Ok(())
}

#[test]
fn peers_behind_their_own_firewall_and_on_the_next_holder_are_reset_too() -> Result<()> {
    for family in FAMILIES {
        let served = Served::start("quorum", family)?;
        let (switch, to) = (served.lab.switch(), (served.address, SERVICE_PORT));
        sh(
            switch,
            "nft 'table inet own { chain in { type filter hook input priority 0; ct state invalid drop; }; }'",
        )?;
        let _members = served.pair(&[])?;
        let mut clients = served.clients("a", 40)?;
        // Here the holder is the client.
        let listener = listen(switch, served.address.is_ipv6())?;
        let dial = format!(
            "curl -s --noproxy '*' --interface {} telnet://{}",
            served.address,
            SocketAddr::new(switch.address(), SERVICE_PORT)
        );
        let _dials = served.shell(
            "a",
            &format!("for it in 1 2 3 4 5 6 7 8; do sleep 60 | {dial} & done; wait"),
        )?;
        for _ in 0..8 {
            let peer = listener.accept()?.0;
            peer.set_read_timeout(Some(PATIENCE))?;
            clients.push((peer.try_clone()?, peer));
        }
        let mut own = served.host("b").enter(|| Ok(TcpStream::connect(to)?))?;
        own.set_read_timeout(Some(PATIENCE))?;
        served.knows_of("b", 49)?;
        served.host("a").crash()?;
        are_reset(&clients)?;
        assert_ne!(
            own.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
        assert_eq!(served.count("b", "listed")?, 0);
    }
    Ok(())
}

#[test]
fn with_no_reset_they_go_on_waiting() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let [_holder, standby] = served.pair(&["--no-reset"])?;
    let clients = served.clients("a", 10)?;
    served.beats("a", 1)?;
    served.host("a").crash()?;
    says(&standby, "holds the role")?;
    served.beats("b", 3)?;
    for (_, client) in clients {
        assert!(client.take_error()?.is_none());
    }
    Ok(())
}

fn a_switchover_and_a_failed_check_reset_them(rule: &str) -> Result<()> {
    let served = Served::start(
        rule,
        if rule == "sent" {
            Family::V4
        } else {
            Family::V6
        },
    )?;
    let sick = served.host("b").dir().join("sick");
    let check = format!("test $SAFETIMER_MEMBER = a -o ! -e {}", sick.display());
    let [_a, b] = served.pair(&["--check", &check])?;
    // The last of these may reach the successor only after it has taken over.
    let clients = served.clients("a", 50)?;
    assert_eq!(served.output("a", &["switchover", "web"])?.0, 0);
    are_reset(&clients)?;

    served.stands_by("b", "a")?;
    let clients = served.clients("b", 50)?;
    std::fs::write(sick, "")?;
    says(&b, "health check failed")?;
    are_reset(&clients)
}

fn the_same_host_resets_them_when_it_takes_the_address_again(rule: &str) -> Result<()> {
    let served = Served::start(rule, Family::V4)?;
    let holder = served.member("a", &[])?;
    says(&holder, "holds the role")?;
    let clients = served.clients("a", 20)?;
    holder.kill()?;
    let holder = served.member("a", &[])?;
    are_reset(&clients)?;

    let clients = served.clients("a", 20)?;
    served.agent.signal(Signal::SIGTERM)?;
    exit_code(&served.agent)?;
    served.start_agent("a")?;
    are_reset(&clients)?;

    let clients = served.clients("a", 20)?;
    served.cluster.agent("a").kill()?;
    served.start_agent("a")?;
    are_reset(&clients)?;
    assert!(holder.status()?.is_none());
    Ok(())
}

#[test]
fn a_late_standby_and_reloads_on_both_hosts_miss_nobody() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let holder = served.member("a", &[])?;
    says(&holder, "holds the role")?;
    let mut clients = served.clients("a", 100)?;
    let _standby = served.member("b", &[])?;
    served.knows_of("b", 100)?;
    for host in ["a", "b"] {
        assert_eq!(served.output(host, &["reload"])?.0, 0);
        clients.extend(served.clients("a", 100)?);
    }
    served.knows_of("b", 300)?;
    served.host("a").crash()?;
    are_reset(&clients)
}

#[test]
fn a_member_that_was_away_for_the_whole_tenure_still_resets_its_clients() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let [first, second] = served.pair(&[])?;
    first.kill()?;
    says(&second, "holds the role")?;
    let clients = served.clients("b", 10)?;
    served.knows_of("a", 10)?;
    served.host("b").crash()?;
    let _again = served.member("a", &[])?;
    are_reset(&clients)
}

#[test]
fn connections_that_have_ended_leave_the_list() -> Result<()> {
    let served = Served::start("quorum", Family::V6)?;
    let _members = served.pair(&[])?;
    let clients = served.clients("a", 40)?;
    served.knows_of("b", 40)?;
    // A server that has unread data sends a reset, and the others a FIN.
    drop(clients);
    eventually("the copy is empty", || {
        Ok(served.count("b", "to_reset")? == 0)
    })?;
    assert_eq!(served.count("a", "listed")?, 0);
    Ok(())
}

#[test]
fn clients_of_a_container_are_reset_through_stateful_firewalls() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let inside = Inside::start(served.host("a"))?;
    let listener = inside.enter(|| Ok(std::net::TcpListener::bind("10.88.0.2:80")?))?;
    for host in ["a", "b"] {
        sh(served.host(host), &format!(
            "nft 'table ip site {{
                chain published {{ type nat hook prerouting priority -100; ip daddr {} tcp dport 80 dnat to 10.88.0.2; }}
                chain in {{ type filter hook input priority 0; policy drop;
                    ct state invalid drop; ct state established,related accept; udp dport {PORT} accept; }}
            }}'",
            served.address
        ))?;
    }
    let _members = served.pair(&[])?;
    let mut clients = Vec::new();
    // The agent that takes over on `a` has only connection tracking to go by.
    for _ in 0..2 {
        clients.push(connect(&served, &listener, served.address)?);
        for host in ["a", "b"] {
            assert_eq!(served.output(host, &["reload"])?.0, 0);
        }
    }
    clients.push(connect(&served, &listener, served.address)?);
    served.knows_of("b", 3)?;
    served.host("a").crash()?;
    are_reset(&clients)
}

#[test]
fn a_client_that_keeps_its_port_gets_back_to_the_container() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let mut containers = Vec::new();
    for host in ["a", "b"].map(|it| served.host(it)) {
        let inside = Inside::start(host)?;
        containers.push((
            inside.enter(|| Ok(std::net::TcpListener::bind("10.88.0.2:80")?))?,
            inside,
        ));
        sh(
            host,
            "nft 'table ip site { chain published { type nat hook prerouting priority -100; tcp dport 80 dnat to 10.88.0.2; }; }'",
        )?;
    }
    let _members = served.pair(&[])?;
    let fetch = format!("curl -sS --noproxy '*' --local-port 700 {}", served.address);
    let again = format!("{fetch}; until {fetch}; do sleep 0.05; done");
    let client = served
        .lab
        .switch()
        .spawn(Command::new("sh").args(["-c", &again]))?;
    served.knows_of("b", 1)?;
    served.host("a").crash()?;
    says(&client, "reset by peer")?;
    containers[1].0.set_nonblocking(true)?;
    eventually("it is back", || Ok(containers[1].0.accept().is_ok()))
}

#[test]
fn redis_cli_and_curl_fail_at_once_when_the_commands_host_crashes() -> Result<()> {
    let served = Served::start("quorum", Family::V4)?;
    let address = served.address.to_string();
    let redis = [
        "run",
        "--address",
        &served.cidr,
        "--",
        "redis-server",
        "--protected-mode",
        "no",
        "--save",
        "",
    ];
    let holder = served.spawn("a", &redis)?;
    says(&holder, "Ready to accept")?;
    let standby = served.spawn("b", &redis)?;
    says(&standby, "standing by")?;
    let client = |program: &str, arguments: &[&str]| {
        served
            .lab
            .switch()
            .spawn(Command::new(program).args(arguments))
    };
    let blocked = client("redis-cli", &["-h", &address, "blpop", "queue", "0"])?;
    let url = format!("http://{address}:{SERVICE_PORT}");
    let unanswered = client("curl", &["-sS", "--noproxy", "*", &url])?;
    served.knows_of("b", 2)?;
    served.host("a").crash()?;
    for client in [blocked, unanswered] {
        says(&client, "reset by peer")?;
        assert_ne!(exit_code(&client)?, 0);
    }
    says(&standby, "Ready to accept")?;
    served
        .lab
        .switch()
        .enter(|| Ok(TcpStream::connect((served.address, 6379)).map(drop)?))
}
