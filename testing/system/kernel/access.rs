//! By default a user can neither take a role or a name, nor keep the agent from starting.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::os::unix::fs::fchown;

use anyhow::Result;
use safetimer_lab::{Family, Lab, now};

use crate::harness::*;

#[test]
fn only_root_and_those_whom_root_allows_run_members() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    let usurp = [
        "run",
        "--role",
        "db",
        "--priority",
        "255",
        "--preempt",
        "sleep",
        "120",
    ];
    for arguments in [&usurp[..], &["run", "--name", "db", "sleep", "120"]] {
        let refused = cluster.spawn_as_nobody("c", arguments)?;
        says(&refused, "add \"nobody\" to `allow`")?;
        assert_eq!(exit_code(&refused)?, 125);
    }
    assert_eq!(
        exit_code(&cluster.spawn_as_nobody("c", &["is-dead", "a"])?)?,
        1
    );
    assert_eq!(cluster.status("c")?["roles"][0]["host"], "a");

    let mut present = "#allow".to_owned();
    let entries = [
        (r#"["nobody"]"#, 0),
        (r#"["nobdy", "@root", 1]"#, 125),
        (r#"["@nogroup"]"#, 0),
        ("[65534]", 0),
    ];
    for (list, code) in entries {
        let line = format!("allow = {list} #");
        cluster.edit_config("c", &std::mem::replace(&mut present, line.clone()), &line)?;
        assert_eq!(cluster.output("c", &["reload"])?.0, 0);
        let run = cluster.spawn_as_nobody("c", &["run", "true"])?;
        assert_eq!(exit_code(&run)?, code, "{list}");
        let advice = cluster.output("c", &["doctor"])?.1;
        assert_eq!(advice.contains("nobdy"), code != 0, "{advice}");
    }
    Ok(())
}

fn bind_as_nobody(cluster: &Cluster, host: &str, address: IpAddr) -> Result<UdpSocket> {
    let socket = (cluster.host(host)).enter(|| Ok(UdpSocket::bind((address, PORT))?))?;
    fchown(&socket, Some(NOBODY.parse()?), None)?;
    Ok(socket)
}

#[test]
fn a_user_who_has_bound_the_port_stops_nothing() -> Result<()> {
    for (rule, family) in [
        ("quorum", Family::V4),
        ("quorum", Family::V6),
        ("sent", Family::V4),
    ] {
        let lab = Lab::builder().hosts(["a", "b", "c"]).family(family);
        let cluster = Cluster::configure_with(lab, rule, TIMEOUT)?;
        let squatter = bind_as_nobody(&cluster, "a", cluster.host("a").address())?;
        let _wildcard = bind_as_nobody(&cluster, "b", Ipv6Addr::UNSPECIFIED.into())?;
        let cluster = cluster.start_agents()?;
        says(&cluster.agent("a"), "another program has bound UDP port")?;
        let _runs = cluster.primary_and_standby()?;
        assert_eq!(cluster.output("a", &["reload"])?.0, 0);

        // A second agent is kept out all the same, also once the port is free.
        drop(squatter);
        let elsewhere = cluster.host("a").dir().join("elsewhere");
        let (_, text) =
            cluster.output("a", &["agent", "--run-dir", elsewhere.to_str().unwrap()])?;
        assert!(text.contains("is another agent running?"), "{text}");

        // The agent reads such packets from its socket.
        let forged = (cluster.lab.switch().address(), PORT).into();
        cluster
            .host("b")
            .inject_udp(forged, PORT, b"STMR, but too short")?;
        says(&cluster.agent("b"), "rejected a packet from")?;

        assert_eq!(cluster.output("a", &["switchover", "db"])?.0, 0);
        cluster.serves("b", now())?;
        assert_eq!(cluster.holders()?, ["a", "b"]);
    }
    Ok(())
}
