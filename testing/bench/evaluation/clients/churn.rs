//! What it costs to list 10,000 new connections a second, beside a holder with `--no-reset`.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::clock::thread_time;
use safetimer_lab::{Family, now};
use safetimer_protocol::Rule;

use super::crowd;
use super::site::{Site, listen};
use crate::report::Report;
use crate::stats::Estimate;

const PORT: u16 = 7000;
const PER_TICK: usize = 10;
const TICK: Duration = Duration::from_millis(1);
const TICKS: u32 = 200;

pub fn measure(report: &Report) -> Result<()> {
    let mut rows = Vec::new();
    for (label, lifetime, idle) in [
        ("each is closed at once", 0, 0),
        ("each stays for 100 ms", 1000, 0),
        ("the same, beside 100,000 idle ones", 1000, 20),
    ] {
        eprintln!("churn: {label}");
        let start = |options| Site::start(Rule::Quorum, Family::V4, options);
        let sites = [start(&["--no-reset"])?, start(&[])?];
        let figures = thread::scope(|scope| {
            let mut holds = Vec::new();
            for (site, port) in sites
                .iter()
                .flat_map(|it| (8000..8000 + idle).map(move |port| (it, port)))
            {
                let ((ready, is_ready), (hold, held)) = (mpsc::channel(), mpsc::channel::<()>());
                scope.spawn(move || {
                    crowd::open(site, port, 5000).map(|_open| ready.send(()).map(|()| held.recv()))
                });
                is_ready.recv()?;
                holds.push(hold);
            }
            compare(&sites, lifetime, report.size(60, 3))
        })?;
        rows.push([label.into()].into_iter().chain(figures).collect());
    }
    let header = [
        "connections",
        "new ones a second",
        "the service's CPU time, ratio",
        "holder's agent, % of a core more",
        "standby's",
    ];
    report.table("churn", &header, &rows)
}

fn compare(sites: &[Site; 2], lifetime: usize, rounds: usize) -> Result<[String; 4]> {
    let [off, on] = sites
        .each_ref()
        .map(|it| listen(it.hosts.host("a"), it.address, PORT));
    let (listeners, mut open) = ([off?, on?], [VecDeque::new(), VecDeque::new()]);
    let agents = || {
        let more = |host| {
            anyhow::Ok(
                sites[1].cpu_time(host)?.as_secs_f64() - sites[0].cpu_time(host)?.as_secs_f64(),
            )
        };
        anyhow::Ok([more("a")?, more("b")?])
    };
    let (before, mut ratios, mut loaded) = (agents()?, Vec::new(), Duration::ZERO);
    for round in 0..rounds {
        let mut costs = [0.0; 2];
        for which in [round % 2, 1 - round % 2] {
            let (site, began) = (&sites[which], now());
            let serve = || turn(site, &listeners[which], &mut open[which], lifetime);
            costs[which] = site.hosts.lab.switch().enter(serve)?.as_secs_f64();
            loaded += (now() - began) * which as u32;
        }
        ratios.push(costs[1] / costs[0]);
    }
    let (after, seconds) = (agents()?, loaded.as_secs_f64());
    let share = |host: usize| format!("{:.2}", (after[host] - before[host]) / seconds * 100.0);
    let rate = (rounds * PER_TICK * TICKS as usize) as f64 / seconds;
    Ok([
        format!("{rate:.0}"),
        format!("{:.3}", Estimate::of(ratios)),
        share(0),
        share(1),
    ])
}

/// Plays both ends: a request, its reply, and the server's close once so many more have opened.
/// Returns the CPU time, which includes the kernel's for the packets.
fn turn(
    site: &Site,
    listener: &TcpListener,
    open: &mut VecDeque<[TcpStream; 2]>,
    lifetime: usize,
) -> Result<Duration> {
    let (began, used) = (now(), thread_time());
    for tick in 1..=TICKS {
        for _ in 0..PER_TICK {
            let mut client = TcpStream::connect((site.address, PORT))?;
            let mut server = listener.accept()?.0;
            client
                .write_all(b"?")
                .and_then(|()| server.read_exact(&mut [0]))?;
            server
                .write_all(b"!")
                .and_then(|()| client.read_exact(&mut [0]))?;
            open.push_back([server, client]);
            open.drain(..open.len().saturating_sub(lifetime));
        }
        sleep((began + TICK * tick).saturating_sub(now()));
    }
    Ok(thread_time() - used)
}
