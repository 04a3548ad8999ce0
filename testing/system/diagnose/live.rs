use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::cluster::{eventually, says};
use safetimer_lab::{Family, Lab};
use serde_json::{Value, json};

use crate::BINARY;
use crate::scene::{Scene, diagnose, fill, finding, sh, subject};

fn verdict(report: &Value, stream: &TcpStream) -> Result<Value> {
    let found = finding(report, &subject(stream)?);
    Ok(json!([found["cause"], found["fault"]]))
}

#[test]
fn four_connections_are_told_apart() -> Result<()> {
    let scene = Scene::new()?;
    let [dropped, holed, unread, idle] = [
        scene.connect()?,
        scene.connect()?,
        scene.connect()?,
        scene.connect()?,
    ];
    let calm = diagnose(scene.client(), &[])?;
    assert_eq!(
        (&calm["connections"], &calm["findings"]),
        (&json!(4), &json!([]))
    );

    scene.drop_retransmissions(&dropped.0)?;
    scene.black_hole(&holed.0)?;
    fill(&unread.0)?;
    let expected = json!([
        ["not-leaving-host", "this-host"],
        ["peer-silent", "network"],
        ["zero-window", "peer"],
        [null, null]
    ]);
    let verdicts = |report: &Value| -> Result<Value> {
        [&dropped, &holed, &unread, &idle]
            .iter()
            .map(|it| verdict(report, &it.0))
            .collect()
    };
    eventually("all three stalls are named", || {
        Ok(verdicts(&diagnose(scene.client(), &[])?)? == expected)
    })?;

    let saved = scene.client().dir().join("ss.txt");
    std::fs::write(&saved, sh(scene.client(), "ss -tanmoi")?)?;
    assert_eq!(
        verdicts(&diagnose(scene.lab.switch(), &[saved.to_str().unwrap()])?)?,
        expected
    );

    let inside = scene
        .lab
        .host("b")
        .spawn(Command::new("sh").args(["-c", "echo in; exec sleep 60"]))?;
    says(&inside, "in")?;
    let server = diagnose(scene.lab.switch(), &["--netns", &inside.pid().to_string()])?;
    assert_eq!(
        verdict(&server, &unread.1)?,
        json!(["unread", "application"])
    );
    let process = finding(&server, &subject(&unread.1)?)["process"].to_string();
    assert!(
        process.contains(&format!("(pid {})", std::process::id())),
        "{process}"
    );
    Ok(())
}

#[test]
fn a_close_wait_leak_is_named_with_its_process() -> Result<()> {
    let scene = Scene::new()?;
    let kept = (0..25).map(|_| Ok(scene.connect()?.1));
    let kept = kept.collect::<Result<Vec<_>>>()?;
    let (server, mut leak) = (scene.lab.host("b"), Value::Null);
    eventually("all of them are counted", || {
        leak = diagnose(server, &["--min-stall", "10ms"])?["findings"][0].clone();
        Ok(leak["figures"]["sockets"] == kept.len())
    })?;
    assert_eq!(leak["cause"], "close-wait-leak");
    let pid = format!("(pid {})", std::process::id());
    assert!(leak["process"].to_string().contains(&pid), "{leak}");
    Ok(())
}

#[test]
fn a_busy_transfer_is_healthy_at_both_ends() -> Result<()> {
    let scene = Scene::new()?;
    let (mut client, mut server) = scene.connect()?;
    let stop = client.try_clone()?;
    let reports = std::thread::scope(|scope| {
        scope.spawn(move || while client.write_all(&[0; 1 << 16]).is_ok() {});
        // The reader is the slower, so that both queues stay full.
        scope.spawn(move || {
            while server.read(&mut [0; 1 << 16]).is_ok_and(|len| len > 0) {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let reports = ["a", "b"].map(|host| diagnose(scene.lab.host(host), &["--min-stall", "5s"]));
        stop.shutdown(Shutdown::Write).map(|()| reports)
    })?;
    for report in reports {
        assert_eq!(report?["findings"], json!([]));
    }
    Ok(())
}

#[test]
fn a_full_accept_queue_shows_at_both_ends_over_ipv6() -> Result<()> {
    let lab = Lab::builder().family(Family::V6).build()?;
    let (client, server) = (lab.host("a"), lab.host("b"));
    let listener = server.enter(|| Ok(std::net::TcpListener::bind((server.address(), 8080))?))?;
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::new(1)?)?;
    let script = format!(
        "for n in 3 4 5; do eval \"exec $n<>/dev/tcp/{}/8080\"; done",
        server.address()
    );
    let _connects = client.spawn(Command::new("bash").args(["-c", &script]))?;
    for (host, cause) in [(server, "accept-queue-full"), (client, "connect-failing")] {
        eventually(cause, || {
            Ok(diagnose(host, &[])?["findings"][0]["cause"] == cause)
        })?;
    }
    Ok(())
}

#[test]
fn a_neighbour_that_is_gone_is_not_this_hosts_fault() -> Result<()> {
    let scene = Scene::new()?;
    let (mut client, _server) = scene.connect()?;
    scene.lab.partition(&["a"])?;
    sh(scene.client(), "ip neighbour flush all")?;
    client.write_all(b"hello")?;
    let mut report = Value::Null;
    eventually("it is found", || {
        report = diagnose(scene.client(), &[])?;
        Ok(report["findings"][0].is_object())
    })?;
    assert_eq!(
        verdict(&report, &client)?,
        json!(["peer-silent", "network"])
    );
    Ok(())
}

#[test]
fn piped_evidence_is_read_and_a_script_on_standard_input_is_not() -> Result<()> {
    let scene = Scene::new()?;
    let slow = sh(
        scene.client(),
        &format!("(sleep 0.5; ss -t) | '{BINARY}' diagnose"),
    )?;
    assert!(slow.contains("Read standard input"), "{slow}");
    let script = sh(
        scene.client(),
        &format!("printf '\"%s\" diagnose\\necho after\\n' '{BINARY}' | bash"),
    )?;
    assert!(
        script.contains("Read live") && script.contains("after"),
        "{script}"
    );
    Ok(())
}

#[test]
fn watch_reports_a_stall_once_and_then_its_end() -> Result<()> {
    let scene = Scene::new()?;
    let (mut client, _server) = scene.connect()?;
    let watch = scene.client().spawn(Command::new(BINARY).args([
        "diagnose",
        "--watch",
        "--json",
        "--interval",
        "200ms",
    ]))?;
    says(&watch, "Watching")?;
    scene.lab.cut(&[("a", "b")])?;
    client.write_all(b"hello")?;
    let alert: Value = serde_json::from_str(&says(&watch, r#""stall""#)?.text)?;
    assert_eq!(
        (&alert["cause"], &alert["subject"]),
        (&json!("peer-silent"), &json!(subject(&client)?))
    );
    scene.lab.heal()?;
    says(&watch, r#""cleared""#)?;
    assert_eq!(watch.lines().len(), 3);
    Ok(())
}
