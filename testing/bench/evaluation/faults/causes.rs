//! The causes of long delays that the paper met in real systems.

use std::thread::scope;

use anyhow::{Context, Result, ensure};
use safetimer_lab::cluster::PATIENCE;
use safetimer_lab::{Host, Line, now, udp_frame};

use super::FAULT;
use super::cases::Reach;
use super::scene::Scene;
use super::tools::read;

const CLOSED_PORT: u16 = 9;
const FLOODERS: usize = 2;
const MOST_FRAMES: usize = 1_000_000;
/// Fewer than this, on each receiver, is no flood.
const FEWEST_FRAMES: u64 = 2_000;

pub fn collect_garbage(scene: &Scene) -> Result<Reach> {
    let (jvm, asked) = (scene.supervisor(), now());
    let logged = |tag: &str| {
        let wanted = |line: &Line| {
            let tags = line.text.replace(' ', "");
            line.time > asked && tags.contains(tag) && line.text.contains("Pause Full")
        };
        jvm.wait_for_line(wanted, PATIENCE)
    };
    jvm.write_stdin(b"collect\n")?;
    logged("[gc,start]")?;
    scene.hold();
    // A JVM that is fenced is killed in mid-pause, and never logs the end.
    if let Ok(end) = logged("[gc]") {
        let (_, length) = end.text.rsplit_once(' ').context("no length")?;
        let length = length.trim_end_matches("ms").parse::<f64>()?;
        eprintln!("the collection took {length} ms");
        ensure!(length >= FAULT.as_millis() as f64, "that is too short");
    }
    Ok(Reach::Met)
}

pub fn block_disk(scene: &Scene) -> Result<Reach> {
    let disk = scene.disk.as_ref().context("no disk")?;
    disk.server.stall(|| {
        scene.hold();
        Ok(Reach::Met)
    })
}

pub fn flood(scene: &Scene) -> Result<Reach> {
    let (hosts, switch) = (scene.receivers(), scene.cluster.lab.switch());
    let mut frames = Vec::new();
    // Many source ports reach every ring.
    for port in 1024..1088 {
        for host in hosts {
            let from = (switch.mac(), (switch.address(), port).into());
            let to = (host.mac(), (host.address(), CLOSED_PORT).into());
            frames.push((host, udp_frame(from, to, &[0; 18])?));
        }
    }
    let end = now() + FAULT;
    let send = || {
        let endless = frames.iter().cycle();
        let mut due = endless.take(MOST_FRAMES).take_while(|_| now() < end);
        due.try_for_each(|(host, frame)| host.inject(frame))
    };
    scope(|threads| {
        let flooders = [(); FLOODERS].map(|()| threads.spawn(send));
        scene.hold();
        (flooders.into_iter()).try_for_each(|it| it.join().expect("it does not panic"))
    })?;
    for host in hosts {
        let refused = refused(host)?;
        eprintln!("{} refused {refused} datagrams in {FAULT:?}", host.name());
        ensure!(refused >= FEWEST_FRAMES, "that is no flood");
    }
    Ok(Reach::Met)
}

fn refused(host: &Host) -> Result<u64> {
    let snmp = read(host, "/proc/thread-self/net/snmp")?;
    let counters = snmp.lines().rfind(|line| line.starts_with("Udp:"));
    let no_ports = counters.and_then(|line| line.split(' ').nth(2));
    Ok(no_ports.context("no UDP counters")?.parse()?)
}
