//! The records that the release left in each coordinator. Its term was 30 s, and ours is shorter.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::candidate::{Candidate, Contest};
use crate::says;
use crate::servers::{MEMBERS, SHARED};

const WAITS_OUT_THE_TERM: &str = "waiting 30000 ms";

fn fixture(path: &str) -> Result<String> {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testing/fixtures");
    Ok(fs::read_to_string(format!("{fixtures}/f2cf03c/{path}"))?)
}

fn serves_at_once(candidate: &Candidate) -> Result<u64> {
    let epoch = candidate.epoch()?;
    assert!(!candidate.has_said("no earlier holder has released it"));
    Ok(epoch)
}

/// Puts the keys of the role `db` into etcd, as those of a role named after the file.
fn in_etcd(file: &str) -> Result<Contest<'static>> {
    let dump = fixture(&format!("etcd/{file}.txt"))?.replace("/db/", &format!("/{file}/"));
    for [key, value] in Vec::from_iter(dump.lines()).as_chunks().0 {
        SHARED.etcdctl(&format!("put {key} {value}"))?;
    }
    Contest::new(&SHARED, file, SHARED.lease(&MEMBERS))
}

#[test]
fn a_holder_in_etcd_is_heeded_and_its_term_waited_out() -> Result<()> {
    let candidate = in_etcd("held")?.enter("a", "")?;
    says(&candidate, "the lease is held by a_7e4d3fe7a3169480")?;
    SHARED.etcdctl("del /safetimer/held/holder")?;
    says(&candidate, WAITS_OUT_THE_TERM).map(drop)
}

#[test]
fn a_release_in_etcd_is_believed() -> Result<()> {
    serves_at_once(&in_etcd("released")?.enter("a", "")?).map(drop)
}

/// Serves the file as the only Lease of an API server, which spares `make test` a real one.
fn in_kubernetes(file: &str) -> Result<(Contest<'static>, Arc<Mutex<Value>>)> {
    let lease: Value = serde_json::from_str(&fixture(&format!("kubernetes/{file}.json"))?)?;
    let (lease, switch) = (Arc::new(Mutex::new(lease)), SHARED.lab.switch());
    let listener = switch.enter(|| Ok(TcpListener::bind((switch.address(), 0))?))?;
    let server = format!("http://{}", listener.local_addr()?);
    let config = json!({
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
    });
    fs::write(SHARED.files().join(file), config.to_string())?;
    let served = Arc::clone(&lease);
    std::thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let _it_has_given_up = answer(&client, &served);
        }
    });
    let options = format!("--lease kubernetes://default --lease-kubeconfig {file}");
    let contest = Contest::new(&SHARED, &format!("{file}-lease"), options)?;
    Ok((contest, lease))
}

/// A request with a body replaces the Lease. Any request is answered with it.
fn answer(mut client: &TcpStream, lease: &Mutex<Value>) -> Result<()> {
    let (mut request, mut body) = (BufReader::new(client), Vec::new());
    let lines = request.by_ref().lines().map_while(Result::ok);
    for header in lines.take_while(|line| !line.is_empty()) {
        if let Some(length) = header.to_lowercase().strip_prefix("content-length: ") {
            body.resize(length.parse()?, 0);
        }
    }
    request.read_exact(&mut body)?;
    let mut lease = lease.lock().unwrap();
    if !body.is_empty() {
        *lease = serde_json::from_slice(&body)?;
        let version = &mut lease["metadata"]["resourceVersion"];
        let old: u64 = version.as_str().context("no version")?.parse()?;
        *version = (old + 1).to_string().into();
    }
    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";
    Ok(client.write_all(format!("{head}{lease}").as_bytes())?)
}

#[test]
fn a_holder_in_kubernetes_is_heeded_and_its_term_waited_out() -> Result<()> {
    let (contest, lease) = in_kubernetes("held")?;
    let candidate = contest.enter("a", "")?;
    says(&candidate, "the lease is held by a_814a2b42d40e550c")?;
    // As client-go empties a Lease. Only the annotation still has the term.
    lease.lock().unwrap()["spec"] = json!({"leaseDurationSeconds": 1});
    says(&candidate, WAITS_OUT_THE_TERM).map(drop)
}

#[test]
fn a_release_in_kubernetes_is_believed() -> Result<()> {
    let (contest, _) = in_kubernetes("released")?;
    assert!(serves_at_once(&contest.enter("a", "")?)? > 95);
    Ok(())
}
