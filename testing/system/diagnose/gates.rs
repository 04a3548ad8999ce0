//! Sockets that SafeTimer itself mutes, while its agent cannot be asked.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use safetimer_lab::cluster::{Cluster, eventually, says};
use serde_json::{Value, json};

use crate::scene::{diagnose, finding, subject};

fn await_muted(cluster: &Cluster, pick: impl Fn(&Value) -> &Value) -> Result<Value> {
    let mut found = Value::Null;
    eventually("a socket is reported muted", || {
        let report = diagnose(cluster.host("a"), &["--abort", "all"])?;
        found = pick(&report).clone();
        let muted = found["cause"] == "muted";
        assert!(!muted || report["aborts"] == json!([]));
        Ok(muted)
    })?;
    Ok(found)
}

#[test]
fn a_members_socket_is_reported_as_muted() -> Result<()> {
    let cluster = Cluster::start()?;
    let switch = cluster.lab.switch();
    let listener = switch.enter(|| Ok(TcpListener::bind((switch.address(), 8080))?))?;
    let script = format!(
        "exec 3<>/dev/tcp/{}/8080; for n in $(seq 600); do echo $n >&3; sleep 0.1; done",
        switch.address()
    );
    let run = cluster.spawn(
        "a",
        &["run", "--name", "my-db", "--", "bash", "-c", &script],
    )?;
    let _accepted = listener.accept()?;
    assert_eq!(diagnose(cluster.host("a"), &[])?["findings"], json!([]));
    run.freeze()?;
    cluster.agent("a").freeze()?;
    let found = await_muted(&cluster, |report| &report["findings"][0])?;
    assert_eq!(found["kind"], "process");
    assert!(found["evidence"].to_string().contains("`my-db`"));
    Ok(())
}

#[test]
fn so_is_a_local_client_of_a_member() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let script = "import socket, time\n\
                  held = socket.create_server(('', 8080))\n\
                  print('serving', flush=True)\n\
                  time.sleep(60)";
    let run = cluster.spawn("a", &["run", "--name", "db", "--", "python3", "-c", script])?;
    says(&run, "serving")?;
    let host = cluster.host("a");
    let mut client = host.enter(|| Ok(TcpStream::connect(("127.0.0.1", 8080))?))?;
    cluster.lab.blackout()?;
    says(&run, "muted and frozen")?;
    client.write_all(b"hello")?;
    let subject = subject(&client)?;
    let found = await_muted(&cluster, |report| finding(report, &subject))?;
    assert_eq!(found["kind"], "server");
    Ok(())
}

/// The socket is not the member's, so only the gate on the link can mute it.
fn bystander_is_muted(options: &[&str], address: Option<&str>, kind: &str) -> Result<()> {
    let cluster = Cluster::start()?;
    let host = cluster.host("a");
    let run = cluster.spawn(
        "a",
        &[
            &["run"],
            options,
            &["--", "sh", "-c", "echo serving; exec sleep 60"],
        ]
        .concat(),
    )?;
    says(&run, "serving")?;
    let address = address.map_or(Ok(host.address()), str::parse)?;
    let listener = host.enter(|| Ok(TcpListener::bind((address, 8080))?))?;
    let _client = cluster
        .lab
        .switch()
        .enter(|| Ok(TcpStream::connect((address, 8080))?))?;
    let mut server = listener.accept()?.0;
    run.freeze()?;
    cluster.agent("a").kill()?;
    cluster.watch("b")?.wait("dead", "a")?;
    server.write_all(b"hello")?;
    let subject = subject(&server)?;
    assert_eq!(
        await_muted(&cluster, |report| finding(report, &subject))?["kind"],
        kind
    );
    Ok(())
}

#[test]
fn a_socket_on_a_service_address_is_reported_as_muted() -> Result<()> {
    bystander_is_muted(
        &["--role", "web", "--address", "198.51.100.77/24"],
        Some("198.51.100.77"),
        "address",
    )
}

#[test]
fn a_fenced_hosts_socket_is_reported_as_muted() -> Result<()> {
    bystander_is_muted(&["--scope", "host"], None, "host")
}
