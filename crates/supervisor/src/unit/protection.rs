//! A unit between its members: putting it under protection, making sure that it has stopped, and
//! giving it back.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use safetimer_kernel::{cgroup, clock};
use safetimer_protocol::Instant;

use super::description::{Description, Unit};
use super::state::State;
use super::systemctl::{self, Pending, Properties};
use super::{drop_in, permit};
use crate::notices::say;
use crate::signals::Signals;

/// A member that is stopped cannot see that it is disabled, and a path unit misses what happens just
/// before a `daemon-reload`. So this waits for it.
const AWAIT_DISABLING: &str = r#"while set -- "$1" /etc/systemd/system/*.wants/"$1"; [ -L "$2" ]; do sleep 0.25; done
    exec "$0" unprotect --disabled"#;

pub struct Protection {
    unit: Unit,
    /// The slice's cgroup.
    slice: PathBuf,
    /// The service that `run` is the main process of.
    own_unit: Option<String>,
    /// An upgrade hides where it was.
    program: String,
    _lock: File,
}

impl Protection {
    /// It does not touch the unit yet.
    pub fn claim(unit: Unit) -> Result<Self> {
        let lock = permit::lock(&unit.name)?
            .with_context(|| format!("another `safetimer run` protects {} already", unit.name))?;
        permit::withdraw(&unit.name)?;
        let _was_not_running = systemctl::run(&["stop", &lookout(&unit.name)]);
        let dependents = Description::read(&unit.name)?.dependents();
        if !dependents.is_empty() {
            let (name, list) = (&unit.name, dependents.join(" "));
            say!(
                "warning: systemd stops {list} before {name}, within the same --stop-timeout, and does \
                 not start that again; to have it follow, run `systemctl add-wants {name} {list}`"
            );
        }
        Ok(Self {
            slice: start_slice(&unit.slice)?,
            unit,
            own_unit: own_unit(),
            program: std::env::current_exe()?.display().to_string(),
            _lock: lock,
        })
    }

    pub fn slice(&self) -> PathBuf {
        self.slice.clone()
    }

    /// Whether the unit cannot start by itself, and does not run outside its slice.
    pub fn is_in_place(&self) -> Result<bool> {
        let (name, file) = (&self.unit.name, drop_in::path(&self.unit.name));
        let is_known = Description::read(name)?.obeys(&file, &self.unit);
        Ok(is_known && file.exists() && !self.runs_ungated()?)
    }

    fn runs_ungated(&self) -> Result<bool> {
        Ok(State::of(&self.unit.name)?.is_outside(&self.slice))
    }

    /// A copy that runs with no gate is given all the time that its unit allows. What that leaves
    /// behind, as with `KillMode=process`, gets `patience`.
    pub fn put_in_place(&self, signals: &Signals, patience: Duration) -> Result<()> {
        let (name, file) = (&self.unit.name, drop_in::path(&self.unit.name));
        let obeys = || anyhow::Ok(Description::read(name)?.obeys(&file, &self.unit));
        // One that has just been disabled stays on record, so that its stop gives the unit back.
        let recorded = drop_in::keeper(name).filter(|it| Some(it) == self.own_unit.as_ref());
        let keeper = self.keeper()?.or(recorded);
        if drop_in::write(&self.unit, keeper.as_deref())? || !obeys()? {
            systemctl::run(&["daemon-reload"])?;
            ensure!(
                obeys()?,
                "another drop-in of {name} overrides {}; `systemctl cat {name}` shows them",
                file.display()
            );
        }
        if self.runs_ungated()? {
            say!("stopping {name}, which runs with no gate; only its member starts it from now on");
            let stopped = Pending::begin(&["stop", name])?.wait(signals, Instant::NEVER);
            stopped.transpose()?;
        }
        let (began, mut signal) = (clock::now(), Some("--signal=TERM"));
        while !signals.asked_to_stop() && self.runs_ungated()? {
            ensure!(
                clock::now() < began + patience * 2,
                "processes of {name} that have no gate do not die; `systemctl status {name}` lists them"
            );
            let overdue = (clock::now() >= began + patience).then_some("--signal=KILL");
            if let Some(signal) = signal.take().or(overdue) {
                let _have_just_gone = systemctl::run(&["kill", signal, name]);
            }
            signals.sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Has systemd finish with the last member's slice, so that the agent may replace it. What is
    /// left in there is muted, and gets `patience` to tidy up. Returns early if asked to stop.
    pub fn clear(&self, signals: &Signals, patience: Duration) -> Result<()> {
        let Unit { name, slice, .. } = &self.unit;
        permit::withdraw(name)?;
        // One that is not protected yet may be about to start, and is none of this member's business.
        if !drop_in::path(name).exists() || self.runs_ungated()? {
            return Ok(());
        }
        let mut stop = Pending::begin(&["stop", name])?;
        let mut was_killed = false;
        loop {
            match stop.wait(signals, clock::now() + patience) {
                Some(result) => break result?,
                None if was_killed && signals.asked_to_stop() => return Ok(()),
                None => was_killed = true,
            }
            say!("{name} has not stopped yet, so what is left of it is killed");
            self.unit.kill();
        }
        self.unit.kill();
        systemctl::run(&["stop", slice])?;
        // A standby has not failed, and the starts of its members must not add up to a limit.
        let _was_not_loaded = systemctl::run(&["reset-failed", name]);
        Ok(())
    }

    /// The enabled unit that would start a `run` for it again.
    fn keeper(&self) -> Result<Option<String>> {
        let candidates = self.own_unit.clone().into_iter();
        for unit in candidates.chain(drop_in::keeper(&self.unit.name)) {
            if is_enabled(&unit)? {
                return Ok(Some(unit));
            }
        }
        Ok(None)
    }

    /// The stop of a unit that was never enabled may be half of a restart.
    fn is_a_service(&self) -> Result<bool> {
        let own = self
            .own_unit
            .as_deref()
            .map(|it| Properties::of(it, "Transient"));
        Ok(own
            .transpose()?
            .is_some_and(|it| it.get("Transient") != "yes"))
    }

    /// For the end of `run`. The protection stays unless the unit is plainly being taken out, so a `run`
    /// that has never `joined`, as after a typo, does not end that of an earlier one.
    pub fn finish(self, joined: bool) -> Result<()> {
        let name = &self.unit.name;
        if !drop_in::path(name).exists() {
            return systemctl::run(&["stop", &self.unit.slice]).map(drop);
        }
        if systemctl::ask(&["is-system-running"])? == "stopping" {
            return Ok(());
        }
        match self.keeper()? {
            Some(keeper) => {
                if drop_in::write(&self.unit, Some(&keeper))? {
                    systemctl::run(&["daemon-reload"])?;
                }
                let script = ["/bin/sh", "-c", AWAIT_DISABLING, &self.program, &keeper];
                let description = format!("Give {name} back once {keeper} is disabled");
                drop(self._lock);
                systemctl::leave_running(&lookout(name), &description, &script)?;
                say!("{name} cannot start here until {keeper} is started again, or disabled");
            }
            None if (joined && !self.is_a_service()?) || drop_in::keeper(name).is_some() => {
                release(name)?;
                say!("{name} is stopped, and no longer protected");
            }
            None => say!("{name} stays protected; `safetimer unprotect {name}` ends that"),
        }
        Ok(())
    }
}

impl Unit {
    /// Whatever is in its cgroup, be it stopped already.
    pub(crate) fn kill(&self) {
        let _nothing_was_left = systemctl::run(&["kill", "--signal=KILL", &self.name]);
    }
}

/// Returns its cgroup. Only a slice that systemd has started loses that when it is stopped.
fn start_slice(slice: &str) -> Result<PathBuf> {
    systemctl::run(&["start", slice])?;
    let path = PathBuf::from(Properties::of(slice, "ControlGroup")?.get("ControlGroup"));
    permit::mounted(&path)?;
    Ok(path)
}

fn lookout(unit: &str) -> String {
    format!("safetimer-unprotect-{}", unit.replace('@', "-"))
}

fn own_unit() -> Option<String> {
    let path = cgroup::path_of(Pid::this()).ok()?;
    let mut outwards = path.iter().rev().filter_map(|it| it.to_str());
    let unit = outwards.find(|it| it.ends_with(".service"))?;
    // Any shell that is opened over SSH may be in a service too.
    let main = State::of(unit).ok()?.main_process()?;
    (main == Pid::this() || main == Pid::parent()).then(|| unit.into())
}

/// Masking a member's unit keeps it from starting, and does not take its service out.
fn is_enabled(unit: &str) -> Result<bool> {
    let state = systemctl::ask(&["is-enabled", "--", unit]);
    match state {
        Ok(state) => Ok(state.starts_with("enabled") || state.starts_with("masked")),
        Err(_) if Properties::of(unit, "LoadState")?.get("LoadState") == "not-found" => Ok(false),
        Err(error) => Err(error),
    }
}

/// The caller has the unit's lock. Stopping the slice stops the unit too, if it is in there.
fn release(unit: &str) -> Result<()> {
    let slice = Description::read(unit)?.slice();
    permit::withdraw(unit)?;
    start_slice(&slice)?;
    systemctl::run(&["stop", &slice])?;
    drop_in::remove(unit)?;
    let _was_never_started = std::fs::remove_file(permit::variables_path(unit));
    systemctl::run(&["daemon-reload"]).map(drop)
}

pub enum Selection {
    One(String),
    All,
    /// Those whose member was stopped, and has been disabled since.
    Disabled,
}

/// Returns the units that are no longer protected.
pub fn unprotect(selection: &Selection) -> Result<Vec<String>> {
    let mut units = drop_in::units();
    if let Selection::One(given) = selection {
        let name = Description::read(given)?.name().to_owned();
        units.retain(|it| *it == name);
    }
    let (mut released, mut refusals) = (Vec::new(), Vec::new());
    for unit in units {
        let (lock, keeper) = (permit::lock(&unit)?, drop_in::keeper(&unit));
        let is_kept = keeper.as_deref().map(is_enabled).transpose()?;
        match (selection, is_kept) {
            (Selection::Disabled, _) if lock.is_none() || is_kept != Some(false) => {}
            (Selection::One(_), Some(true)) => refusals.push(format!(
                "{unit} belongs to a member that is enabled; run `systemctl disable --now {}`",
                keeper.unwrap_or_default()
            )),
            _ if lock.is_none() => refusals.push(format!(
                "a `safetimer run` protects {unit} at this moment; stop that first"
            )),
            _ => released.push(release(&unit).map(|()| unit)?),
        }
    }
    if !refusals.is_empty() {
        bail!("{}", refusals.join("; "));
    }
    Ok(released)
}
