//! How long it takes to reset every client after a silent crash, and the memory for that.

use std::net::TcpStream;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::sched::{CloneFlags, unshare};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use safetimer_lab::cluster::says;
use safetimer_lab::{Family, now};
use safetimer_protocol::Rule;

use super::site::{Site, listen};
use crate::report::Report;
use crate::stats::Estimate;

/// Both ends of so many fit under the usual limit on a thread's open files.
const GROUP: usize = 5000;
/// The youngest connection is about so old at the crash.
const AGE: Duration = Duration::from_millis(50);
const PATIENCE_MS: u16 = 10_000;

pub fn measure(report: &Report) -> Result<()> {
    let mut rows = Vec::new();
    for (rule, family, count, trials) in [
        (Rule::Quorum, Family::V4, 200, 11),
        (Rule::Sent, Family::V6, 200, 11),
        (Rule::Quorum, Family::V4, 2000, 7),
        (Rule::Quorum, Family::V4, 100_000, 3),
        (Rule::Quorum, Family::V6, 100_000, 3),
    ] {
        eprintln!("{count} clients under {rule}");
        let trials =
            (0..report.size(trials, 1)).map(|_| trial(&Site::start(rule, family, &[])?, count));
        let trials = trials.collect::<Result<Vec<_>>>()?;
        let median = |figure: fn(&Trial) -> f64| Estimate::of(trials.iter().map(figure)).median;
        rows.push(vec![
            format!("`{rule}`, IP{}", format!("{family:?}").to_lowercase()),
            count.to_string(),
            trials.iter().map(|it| it.missed).sum::<usize>().to_string(),
            Estimate::of(trials.iter().map(|it| it.millis)).to_string(),
            format!(
                "{:.1} and {:.1}",
                median(|it| it.memory[0]),
                median(|it| it.memory[1])
            ),
            trials.len().to_string(),
        ]);
    }
    let header = [
        "case",
        "connections",
        "missed",
        "last reset after, ms",
        "MiB more on holder and standby",
        "trials",
    ];
    report.table("resets", &header, &rows)
}

struct Trial {
    missed: usize,
    millis: f64,
    memory: [f64; 2],
}

fn trial(site: &Site, count: usize) -> Result<Trial> {
    let before = [site.memory("a")?, site.memory("b")?];
    thread::scope(|scope| {
        let mut groups = Vec::new();
        for (group, port) in (0..count).step_by(GROUP).zip(8000..) {
            let (ready, is_ready) = mpsc::channel();
            let (crashed, has_crashed) = mpsc::channel::<()>();
            let size = GROUP.min(count - group);
            let wait = move || _ = ready.send(()).map(|()| has_crashed.recv());
            groups.push((
                crashed,
                scope.spawn(move || await_resets(site, port, size, wait)),
            ));
            let _failed = is_ready.recv();
        }
        sleep(AGE);
        site.hosts.host("a").isolate()?;
        let groups = Vec::from_iter(groups.into_iter().map(|(_, it)| it));
        let memory = [site.memory("a")? - before[0], site.memory("b")? - before[1]];
        let failover = says(&site.standby, "holds the role")?.time;
        let (mut missed, mut last) = (0, Duration::ZERO);
        for group in groups {
            let (left, at) = group.join().expect("it does not panic")?;
            (missed, last) = (missed + left, last.max(at));
        }
        let millis = (last.as_secs_f64() - failover.as_secs_f64()) * 1e3;
        Ok(Trial {
            missed,
            millis,
            memory,
        })
    })
}

/// Returns how many were never reset, and when the last of the others was.
fn await_resets(
    site: &Site,
    port: u16,
    count: usize,
    when_open: impl FnOnce(),
) -> Result<(usize, Duration)> {
    let open = open(site, port, count)?;
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for (client, _) in &open {
        epoll.add(client, EpollEvent::new(EpollFlags::EPOLLONESHOT, 0))?;
    }
    when_open();
    let (mut left, mut last, mut events) = (count, Duration::ZERO, [EpollEvent::empty(); GROUP]);
    while left > 0 {
        match epoll.wait(&mut events, PATIENCE_MS)? {
            0 => break,
            reset => (left, last) = (left - reset, now()),
        }
        // To wake for each would slow the sender down, which clients on other machines do not.
        sleep(Duration::from_millis(1));
    }
    // To close them takes a core for a while.
    sleep(Duration::from_secs(if count == GROUP { 3 } else { 0 }));
    Ok((left, last))
}

/// Idle connections to `a`, in a table of open files that the calling thread has to itself.
pub fn open(site: &Site, port: u16, count: usize) -> Result<Vec<(TcpStream, TcpStream)>> {
    unshare(CloneFlags::CLONE_FILES)?;
    let listener = listen(site.hosts.host("a"), site.address, port)?;
    let connect = |_| {
        Ok((
            TcpStream::connect((site.address, port))?,
            listener.accept()?.0,
        ))
    };
    site.hosts
        .lab
        .switch()
        .enter(|| (0..count).map(connect).collect())
}
