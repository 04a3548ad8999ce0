//! One fault, played once on one rig.

use std::fs;
use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::witness::Record;
use safetimer_lab::{Frame, Wire, now};
use safetimer_protocol::Cause;

use super::fault::Fault;
use super::rig::{Rig, Side};
use super::setting::Setting;
use super::speech::{Speech, is_announcement, is_datagram};
use super::ticker;
use super::tools::{ADDRESS, DISCARD};

/// Long enough to see a holder speak as it resumes.
const AFTERMATH: Duration = Duration::from_millis(30);

pub struct Sample {
    /// The gap in service, or the time to a report.
    pub delay: Duration,
    pub overlap: Duration,
}

/// How long a pause or a cut lasts.
pub fn outage(setting: Setting) -> Duration {
    Duration::from_millis(if setting == Setting::Etcd { 2500 } else { 400 })
}

/// How long a failover or a report is waited for.
fn patience(rig: &Rig) -> Duration {
    Duration::from_secs(1) + rig.setting.dead_time() * 3
}

/// Lets a new standby get ready, and puts the fault at a random phase of the heartbeats.
fn lead_in(rig: &Rig) {
    let dead_time = rig.setting.dead_time();
    sleep(Duration::from_millis(50) + dead_time.mul_f64(0.25 + fastrand::f64() * 2.0 / 3.0));
}

pub fn play(rig: &mut Rig, side: Side, fault: Fault) -> Result<Sample> {
    let sample = if rig.setting.only_reports() {
        report(rig, side, fault)
    } else {
        failover(rig, side, fault)
    };
    if let Err(error) = fault.mend(rig, side) {
        eprintln!("{}: {error:#}", rig.setting);
    }
    sample
}

fn report(rig: &Rig, side: Side, fault: Fault) -> Result<Sample> {
    let (began, alarm) = (now(), rig.words().alarm);
    lead_in(rig);
    ensure!(rig.active() == Some(side), "a false report came first");
    let told = fault.strike(rig, side).and_then(|struck| {
        let watcher = rig.front(side.other());
        let line = watcher.wait_for_line(
            |it| it.time > began && it.text.contains(alarm),
            patience(rig),
        );
        Ok((struck, line?))
    });
    fault.lift(rig, side)?;
    let (struck, line) = told?;
    // A fence just before the crash is reported by its goodbye.
    let by_silence = matches!(rig.setting, Setting::Bfd(..))
        || ([Cause::Silent, Cause::Unheard].iter())
            .any(|cause| line.text.contains(&format!(r#""cause":"{}""#, cause.key())));
    ensure!(
        by_silence && line.time > struck,
        "a false report came first"
    );
    Ok(Sample {
        delay: line.time - struck,
        overlap: Duration::ZERO,
    })
}

fn failover(rig: &Rig, side: Side, fault: Fault) -> Result<Sample> {
    let (wire, proxies) = (rig.hosts.lab.wire()?, proxies(rig)?);
    let sink = (rig.hosts.lab.switch().address(), DISCARD);
    let serve = || {
        let record = Record {
            tenure: 0,
            sequence: 0,
            generated: now(),
        };
        for proxy in &proxies {
            let _lacks_the_address = proxy.send_to(&record.encode(), sink);
        }
    };
    let struck = ticker::during(serve, || {
        lead_in(rig);
        let struck = fault.strike(rig, side);
        if struck.is_ok() {
            wait_out(rig, side, fault, &wire);
        }
        fault.lift(rig, side)?;
        sleep(AFTERMATH);
        struck
    })?;

    let speech = Speech::new(wire.frames()?, rig.host(side).name());
    let overlap = speech.overlap();
    // An overlap is never a reason to leave a trial out of the table of overlaps.
    if overlap.is_zero() || !matches!(fault, Fault::Pause | Fault::Cut) {
        speech.ensure_steady_until(struck, rig.setting.dead_time())?;
    }
    let mut resumed = speech.first(is_datagram)?;
    if rig.setting != Setting::Etcd {
        // Clients cannot reach the successor before they know where the address is.
        resumed = resumed.max(speech.first(is_announcement)?);
    }
    let ceased = match fault {
        // The capture still shows what a host sends into the cut.
        Fault::Crash => struck,
        _ => speech.last(resumed)?,
    };
    Ok(Sample {
        delay: resumed.saturating_sub(ceased),
        overlap,
    })
}

fn wait_out(rig: &Rig, side: Side, fault: Fault, wire: &Wire) {
    if matches!(fault, Fault::Pause | Fault::Cut) {
        return sleep(outage(rig.setting));
    }
    // Searching the capture takes CPU time from the failover, so it starts late.
    sleep(Duration::from_millis(50));
    let successor = rig.host(side.other()).name();
    let serves = |it: &Frame| it.host == successor && is_datagram(it);
    let _judged_later = wire.wait_for(serves, patience(rig));
}

/// A service that runs on both sides, and can send wherever the address is.
fn proxies(rig: &Rig) -> Result<Vec<UdpSocket>> {
    let bind = || {
        fs::write("/proc/sys/net/ipv4/ip_nonlocal_bind", "1")?;
        let socket = UdpSocket::bind((ADDRESS, 0))?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    let sides = Side::BOTH.into_iter().filter(|_| !rig.setting.is_cold());
    sides.map(|side| rig.host(side).enter(bind)).collect()
}
