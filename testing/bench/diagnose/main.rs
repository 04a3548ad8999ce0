//! The figures of `diagnose` in `docs/internals/performance.md`, each against the tool that it
//! stands in for.
//!
//!     cargo bench --bench diagnose -- [capture] [sockets] [abort]

#[path = "../../../tools/diagnose/tests/evidence/packets.rs"]
#[allow(dead_code)]
mod packets;
#[path = "../../system/diagnose/scene.rs"]
#[allow(dead_code)]
mod scene;

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use packets::{Format, MSS, PLAIN, Talk};
use safetimer_lab::cluster::says;
use scene::Scene;

const BINARY: &str = env!("CARGO_BIN_EXE_safetimer");
const GIGABYTE: u64 = 1_000_000_000;
const CONNECTIONS: u32 = 1000;
const SOCKETS: usize = 100_000;
/// Below the usual hard limit on a process's descriptors.
const PER_HOLDER: usize = 4000;
const RUNS: usize = 7;

struct Cost {
    wall: f64,
    cpu: f64,
    megabytes: f64,
}

/// Runs a command under GNU time, on the calling thread's network.
fn cost(command: &[&str]) -> Result<(Cost, String)> {
    let start = Instant::now();
    let output = Command::new("time")
        .args(["-f", "%U %S %M"])
        .args(command)
        .output()?;
    let (wall, errors) = (
        start.elapsed().as_secs_f64(),
        String::from_utf8(output.stderr)?,
    );
    ensure!(
        matches!(output.status.code(), Some(0 | 1)),
        "{command:?} failed: {errors}"
    );
    let last = errors.lines().last().context("time printed nothing")?;
    let figures = last
        .split(' ')
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let cost = Cost {
        wall,
        cpu: figures[0] + figures[1],
        megabytes: figures[2] / 1e3,
    };
    Ok((cost, String::from_utf8(output.stdout)?))
}

fn row(
    what: &str,
    Cost {
        wall,
        cpu,
        megabytes,
    }: &Cost,
) {
    println!("| {what} | {wall:.2} s | {cpu:.2} s | {megabytes:.0} MB |");
}

/// Full-size packets of interleaved uploads, with a loss now and then, and one stall at the end.
fn write_capture(path: &Path, bytes: u64) -> Result<()> {
    let format = Format {
        snap: 65_535,
        ..PLAIN
    };
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(&format.header())?;
    let talk = |n| {
        Talk::between(
            &format!("192.0.2.1:{}", 20_000 + n),
            "198.51.100.1:5001",
            n * 4_000_000,
        )
    };
    let mut talks = Vec::from_iter((0..CONNECTIONS).map(talk));
    let (mut time, mut round) = (0.0, 0);
    while out.stream_position()? < bytes {
        for talk in &mut talks {
            talk.time = time;
            let (from, to) = (round * 8 * MSS, (round + 1) * 8 * MSS);
            match round % 20 {
                _ if round == 0 => talk.connect().deliver(from, to),
                19 => talk
                    .send(from, to)
                    .packet(false, ".", from, 0, Some((from + MSS, to)))
                    .send(from, from + MSS)
                    .ack(to),
                _ => talk.deliver(from, to),
            };
            time = talk.time;
            talk.packets
                .drain(..)
                .for_each(|packet| format.write(&mut out, &packet));
        }
        round += 1;
    }
    let mut last = Talk::new();
    (last.wait(time).hole_never_resent(5000).packets.iter())
        .for_each(|it| format.write(&mut out, it));
    Ok(out.flush()?)
}

fn capture() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = directory.path().join("capture.pcap");
    let name = path.to_str().context("the path is not text")?;
    for (label, bytes) in [("0.1 GB", GIGABYTE / 10), ("1 GB", GIGABYTE)] {
        write_capture(&path, bytes)?;
        File::open(&path)?.sync_all()?;
        let (ours, report) = cost(&[BINARY, "diagnose", name])?;
        ensure!(
            report.starts_with("1 finding.") && report.contains("22,138"),
            report
        );
        row(&format!("{label} capture, `diagnose`"), &ours);
        if bytes == GIGABYTE {
            let mut tshark = vec![
                "tshark",
                "-n",
                "-q",
                "-r",
                name,
                "-o",
                "tcp.desegment_tcp_streams:false",
            ];
            tshark.extend([
                "-z",
                "io,stat,0,tcp.analysis.retransmission,tcp.analysis.zero_window",
            ]);
            let theirs = cost(&tshark)?.0;
            row("1 GB capture, `tshark`", &theirs);
            eprintln!("{:.0} times as fast as tshark", theirs.wall / ours.wall);
        }
    }
    Ok(())
}

/// Opens loopback connections, both ends of each, and keeps them until it is killed, or for five minutes.
fn hold(number: u8) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::new(127, 0, 1, number), 8080))?;
    let pair = |_| {
        Ok((
            TcpStream::connect(listener.local_addr()?)?,
            listener.accept()?,
        ))
    };
    let _pairs = (0..PER_HOLDER / 2).map(pair).collect::<Result<Vec<_>>>()?;
    println!("holding");
    std::thread::sleep(std::time::Duration::from_secs(300));
    Ok(())
}

fn sockets() -> Result<()> {
    let scene = Scene::new()?;
    let holder = |number: usize| {
        let mut command = Command::new("prlimit");
        command.arg("--nofile=4096").arg(std::env::current_exe()?);
        let holder = scene
            .client()
            .spawn(command.args(["hold", &number.to_string()]))?;
        says(&holder, "holding").map(|_| holder)
    };
    let _holders = (0..SOCKETS / PER_HOLDER)
        .map(holder)
        .collect::<Result<Vec<_>>>()?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    scene.client().enter(|| {
        for _ in 0..RUNS {
            let (spent, report) = cost(&[BINARY, "diagnose"])?;
            ensure!(report.contains("100,000 connections"), report);
            ours.push(spent);
            theirs.push(cost(&["ss", "-tmi"])?.0);
        }
        Ok(())
    })?;
    for (tool, mut costs) in [("diagnose", ours), ("ss -tmi", theirs)] {
        costs.sort_by(|one, other| one.wall.total_cmp(&other.wall));
        row(&format!("100,000 sockets, `{tool}`"), &costs[RUNS / 2]);
    }
    Ok(())
}

fn abort() -> Result<()> {
    let scene = Scene::new()?;
    let mut watch = Command::new(BINARY);
    watch.args([
        "diagnose",
        "--watch",
        "--yes",
        "--abort",
        &scene.address()?.to_string(),
    ]);
    let _watch = scene.client().spawn(&watch)?;
    let start = Instant::now();
    ensure!(scene.upload(|_| Ok(()))? == 2);
    println!(
        "| a stalled upload under `--watch --abort`, start to finish | {:.1} s | | |",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}

fn main() -> Result<()> {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    if let [verb, number] = &wanted[..]
        && verb == "hold"
    {
        return hold(number.parse()?);
    }
    println!("| work | time | CPU time | peak memory |\n| --- | --- | --- | --- |");
    let sections = [
        ("capture", capture as fn() -> _),
        ("sockets", sockets),
        ("abort", abort),
    ];
    let mut chosen = sections
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name));
    chosen.try_for_each(|(_, section)| section())
}
