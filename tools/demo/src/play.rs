//! One fault under one detector, from an empty lab to the result.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use safetimer_client::Verdict;
use safetimer_lab::{Deployment, Lab, Process, Wire, now};

use crate::clients::Clients;
use crate::cluster::Cluster;
use crate::report::{Detector, Fault, Run, millis, offset};
use crate::{Demo, PATIENCE, PRIMARY, STANDBY, WITNESS, judge};

/// The schedule, in [beats](Demo::beat).
const BEFORE: u32 = 2;
const DURING: u32 = 6;
const AFTER: u32 = 4;
const CLIENT_PATIENCE: u32 = 2;
/// Spans resolve gaps of this fraction of a beat.
const GRAIN: u32 = 12;

const MOST_FALSE_STARTS: usize = 4;

pub fn play(demo: &Demo, fault: Fault, detector: Detector) -> Result<Run> {
    for false_starts in 0..=MOST_FALSE_STARTS {
        if let Some(run) = attempt(demo, fault, detector)? {
            return Ok(Run {
                false_starts,
                ..run
            });
        }
    }
    bail!(
        "the primary keeps losing its role before any fault is played: this machine is too busy \
         for a timeout of {:?}, so raise --timeout",
        demo.timing.timeout
    )
}

/// Gives `None` if the fault would not have struck the holder of the role.
fn attempt(demo: &Demo, fault: Fault, detector: Detector) -> Result<Option<Run>> {
    let beat = demo.beat();
    let lab = Lab::builder().hosts([PRIMARY, STANDBY, WITNESS]).build().context(
        "cannot build the private hosts, which takes all of root's capabilities, and a kernel with \
         veth and bridge devices",
    )?;
    let hosts = Deployment::new(lab, &demo.safetimer);
    let (lab, wire) = (&hosts.lab, hosts.lab.wire()?);
    let _clients = Clients::start(lab, beat * CLIENT_PATIENCE)?;
    let cluster = Cluster::start(demo, &hosts, &wire, detector)?;
    sleep(beat * BEFORE);

    let so_far = judge::history(&wire.frames()?);
    let verdicts = cluster.verdicts(Duration::ZERO, Duration::ZERO);
    let deposed =
        so_far.tenures().len() > 1 || verdicts.iter().any(|it| it.verdict == Verdict::Dead);
    // A run that shows split brain is never thrown away.
    if deposed && so_far.split_brain_writes() == 0 {
        return Ok(None);
    }

    let (origin, fault_end) = inflict(fault, lab, &cluster, beat * DURING)?;
    await_recovery(&wire, now());
    sleep(beat * AFTER);
    let window = origin - beat * BEFORE..now();
    let history = judge::history(&wire.frames()?);
    cluster.check_running(|host| fault != Fault::Crash || host != PRIMARY)?;

    Ok(Some(Run {
        writes: history.writes().len(),
        split_brain_writes: history.split_brain_writes(),
        outage_ms: millis(judge::outage(&history, &window)),
        failovers: history.tenures().len() - 1,
        false_starts: 0,
        start_ms: offset(origin, window.start),
        fault_end_ms: fault_end.map(|end| offset(origin, end)),
        end_ms: offset(origin, window.end),
        spans: judge::spans(&history, origin, beat / GRAIN),
        verdicts: cluster.verdicts(origin, origin),
    }))
}

/// Returns after `length`, with the times at which the fault began and ended.
fn inflict(
    fault: Fault,
    lab: &Lab,
    cluster: &Cluster<'_>,
    length: Duration,
) -> Result<(Duration, Option<Duration>)> {
    let hold = |start: Duration| {
        sleep((start + length).saturating_sub(now()));
        (start, Some(now()))
    };
    match fault {
        Fault::Partition | Fault::Blip => {
            match fault {
                Fault::Blip => lab.blackout()?,
                _ => lab.partition(&[PRIMARY])?,
            }
            let span = hold(now());
            lab.heal()?;
            Ok(span)
        }
        Fault::FrozenDaemon => {
            let start = now();
            cluster.primary_daemons().try_for_each(Process::freeze)?;
            let span = hold(start);
            cluster.primary_daemons().try_for_each(Process::thaw)?;
            Ok(span)
        }
        Fault::FrozenService => {
            let service = cluster.primary_service();
            ensure!(!service.is_empty(), "the primary has no service to freeze");
            (service.iter()).try_for_each(|&pid| kill(pid, Signal::SIGSTOP))?;
            let span = hold(now());
            // The detector may have killed it meanwhile, and its id may be a stranger's by now.
            for pid in cluster.primary_service() {
                let _just_killed = kill(pid, Signal::SIGCONT);
            }
            Ok(span)
        }
        Fault::StalledRing => {
            let stall = lab.host(STANDBY).stall_ring(length + PATIENCE)?;
            let span = hold(now());
            ensure!(
                stall.is_holding(),
                "the standby's rings did not stay stalled"
            );
            stall.release()?;
            Ok(span)
        }
        Fault::Crash => {
            let (start, _) = hold(lab.host(PRIMARY).crash()?);
            Ok((start, None))
        }
    }
}

/// Keeps a slow failover from being cut short. One that never comes shows as an outage.
fn await_recovery(wire: &Wire, since: Duration) {
    let _shows_in_the_result = wire.wait_for(
        |frame| frame.time > since && judge::is_acknowledgement(frame),
        PATIENCE,
    );
}
