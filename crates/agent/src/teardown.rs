//! Clearing away all that an agent or `run --lease` has put in the kernel, whatever has become of it.
//!
//! No gate is ever opened or detached while something is behind it. The kernel drops a member's
//! gate by itself, once its cgroup and its last socket have gone.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::fence::late;
use safetimer_kernel::gate::Gate;
use safetimer_kernel::process::{self, Process};
use safetimer_kernel::{clock, privileges, tc};
use safetimer_member::{GateRecords, Seized};

use crate::config::Config;
use crate::fence;

const PATIENCE: Duration = Duration::from_secs(10);

const HOST_FENCED: &str = "this host is fenced, and would speak again without its gate; stop or \
    demote whatever must not, start the agent if it is not running, and run `safetimer unfence`";

pub enum Outcome {
    Done,
    /// The reason for leaving the host's gate in place.
    Refused(String),
}

/// Asks the agent, if it answers, whether a teardown would meet or cause a fence of the host.
pub fn check(run_dir: &Path) -> Outcome {
    let fences = safetimer_client::status(run_dir).map(|status| status.fences);
    match fences.unwrap_or_default() {
        fences if fences.host_fenced => Outcome::Refused(HOST_FENCED.into()),
        fences => fences.host_scope.map_or(Outcome::Done, |member| {
            Outcome::Refused(format!(
                "the member {member} has host scope, so its end would mute this host; stop it \
                 yourself, and then run `safetimer unfence`"
            ))
        }),
    }
}

pub fn run(config_path: &Path, run_dir: &Path) -> Result<Outcome> {
    if !run_dir.exists() {
        return Ok(Outcome::Done);
    }
    privileges::check_capabilities()?;
    if let refused @ Outcome::Refused(_) = check(run_dir) {
        return Ok(refused);
    }
    let _lock = displace_agent(run_dir)?;
    let leases = GateRecords::of_leases(run_dir);
    stop_lease_members(&leases)?;
    destroy_members(&[GateRecords::of_agent(run_dir), leases])?;
    late::sweep()?;
    remove_filters(config_path)?;
    let _none_left_over = fs::remove_file(safetimer_client::socket_path(run_dir));
    Ok(match fence::teardown::remove(run_dir)? {
        true => Outcome::Done,
        false => Outcome::Refused(HOST_FENCED.into()),
    })
}

/// Returns the run directory's lock, which keeps a new agent out.
fn displace_agent(run_dir: &Path) -> Result<File> {
    let path = run_dir.join("lock");
    let lock = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path);
    let lock = lock.with_context(|| format!("cannot open {}", path.display()))?;
    // An agent that stops in order says goodbye, so its standbys need not wait for a timeout.
    for signals in [&[Signal::SIGTERM, Signal::SIGCONT][..], &[Signal::SIGKILL]] {
        if lock.try_lock().is_ok() {
            return Ok(lock);
        }
        for agent in holders(&path) {
            for signal in signals {
                let _already_gone = kill(agent, *signal);
            }
        }
        // One that still answers is giving its members their time to stop.
        let is_gone = || lock.try_lock().is_ok();
        while !wait_until(is_gone) && signals.len() > 1 && safetimer_client::status(run_dir).is_ok()
        {
        }
    }
    (lock.try_lock()).context("the agent cannot be stopped from here")?;
    Ok(lock)
}

/// The processes that hold the lock. One that merely has its file open is left alone.
fn holders(lock: &Path) -> Vec<Pid> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let holds_it = |pid: &Pid| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
        descriptors.into_iter().flatten().flatten().any(|fd| {
            let info = format!("/proc/{pid}/fdinfo/{}", fd.file_name().display());
            // The name comes first, because a look at some other file could hang.
            fs::read_link(fd.path()).is_ok_and(|it| it.file_name() == lock.file_name())
                && identity(&fd.path()) == identity(lock)
                && fs::read_to_string(info).is_ok_and(|it| it.contains("FLOCK"))
        })
    };
    process::all().into_iter().filter(holds_it).collect()
}

/// `run --lease` needs no agent, and would start its member again. A stop in order also lets the
/// member save its data, and release its lease.
fn stop_lease_members(leases: &GateRecords) -> Result<()> {
    let mut stopping = Vec::new();
    for record in leases.list(drop)? {
        for keeper in holders(&leases.path(&record)) {
            let Some(run) = supervisor_of(keeper) else {
                continue;
            };
            let _already_gone = (run.signal(Signal::SIGTERM))
                .and(run.signal(Signal::SIGCONT))
                .and(kill(keeper, Signal::SIGCONT));
            stopping.push((record.clone(), run));
        }
    }
    for (record, run) in stopping {
        let gate = Gate::find(record.map_id, record.token)?;
        // The gate of one that is stopping closes at its `--stop-timeout`.
        let is_open = || gate.as_ref().is_some_and(Gate::is_open);
        let cgroup = Hierarchy::find()?.around(run.pid()).ok();
        let is_frozen = || cgroup.as_ref().is_some_and(|it| it.occupancy().frozen);
        while !wait_until(|| run.has_exited()) && is_open() && !is_frozen() {}
    }
    Ok(())
}

/// The `safetimer run` that started this `safetimer-lease`. An orphan's parent is someone else.
fn supervisor_of(keeper: Pid) -> Option<Process> {
    let keeper = Process::open(keeper).ok()?;
    let parent = Process::open(keeper.status().ok()?.parent?).ok()?;
    (keeper.name()? == "safetimer-lease" && parent.name()? == "safetimer").then_some(parent)
}

/// Every gate is shut before the first step that can wait or fail.
fn destroy_members(kinds: &[GateRecords]) -> Result<()> {
    let mut members = Vec::new();
    for records in kinds {
        for record in records.list(|error| log::warn!("{error:#}"))? {
            members.push((Seized::shut(record)?, records));
        }
    }
    for (member, records) in members {
        let muted = format!(
            "the member in {} stays muted",
            member.record.cgroup.display()
        );
        (member.destroy(&Hierarchy::find()?, records, clock::now() + PATIENCE)).context(muted)?;
    }
    Ok(())
}

fn remove_filters(config_path: &Path) -> Result<()> {
    let name = Config::load(config_path).and_then(|config| {
        let cluster = config.cluster(config.read_key()?, config.find_me()?);
        Ok(cluster.name(cluster.me))
    });
    name.map_or(Ok(()), tc::remove_agents_filters)
}

fn wait_until(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
