//! The process that is a unit's command, as far as `run` and the agent know. It starts the unit,
//! stops it on SIGTERM, and exits or stands still when the unit's main process does. In a pause
//! it leaves the unit to the operator, who may stop and start it behind the same gate.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, raise};
use nix::unistd::Pid;
use safetimer_kernel::cgroup::{self, Cgroup, Hierarchy};
use safetimer_kernel::clock;
use safetimer_kernel::process::Process;
use safetimer_member::FreezeDetector;
use safetimer_protocol::Instant;
use serde::{Deserialize, Serialize};

use super::description::{Description, Unit};
use super::state::State;
use super::systemctl::{self, Pending};
use super::{drop_in, permit};
use crate::notices::say;
use crate::signals::Signals;

/// After a failure, the time that `ExecStop=` and `ExecStopPost=` may keep the role from moving.
const TIDYING: Duration = Duration::from_millis(250);
/// Between looks at the main process and the cgroup, which are cheap.
const GLANCE_GAP: Duration = Duration::from_millis(50);

/// Between questions to systemd about a unit that is down in a pause.
const LOOK_GAP: Duration = Duration::from_millis(200);

/// What it says to `run`.
const UP: u8 = b'+';
const DOWN: u8 = b'-';
const STOPPING: u8 = b'x';
/// What `run` says to it.
const LOOK: u8 = b'?';
const PAUSE: u8 = b'p';
const GO_ON: u8 = b'g';

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub unit: Unit,
    /// The gated cgroup.
    pub slice: PathBuf,
    /// How long the main process may stand still.
    pub stillness: Duration,
    /// The other end of [`Line`].
    pub line: RawFd,
}

/// What `run` knows from the stand-in.
pub struct Line {
    stream: UnixStream,
    is_open: bool,
    pub is_up: bool,
    /// Somebody else is stopping the unit, in order.
    pub is_stopping: bool,
}

impl Line {
    pub fn new(stream: UnixStream) -> std::io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            is_open: true,
            is_up: false,
            is_stopping: false,
        })
    }

    pub fn read(&mut self) {
        let mut word = [0];
        while self.is_open
            && let Ok(length) = self.stream.read(&mut word)
        {
            self.is_open = length > 0;
            self.is_up = word == [UP] || (self.is_up && word != [DOWN]);
            self.is_stopping |= word == [STOPPING];
            // It must be seen to be down, however soon it is up again.
            if word == [DOWN] {
                break;
            }
        }
    }

    /// Nothing but systemd shows that a stop has begun, and asking it all along would cost too much.
    pub fn ask_whether_it_is_stopping(&self) {
        let _has_exited_or_been_asked = (&self.stream).write(&[LOOK]);
    }

    pub fn set_paused(&self, paused: bool) {
        let _has_exited = (&self.stream).write(&[if paused { PAUSE } else { GO_ON }]);
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.is_open.then(|| self.stream.as_fd())
    }
}

/// The cgroup in which the agent has put a member's first process.
pub fn leaf_of(pid: Pid, slice: &Path) -> Result<PathBuf> {
    let leaf = cgroup::path_of(pid)?;
    ensure!(
        leaf.parent() == Some(slice),
        "the agent is too old to gate a unit; run `systemctl reload safetimer`"
    );
    Ok(leaf)
}

/// Returns the exit code.
pub fn serve(order: &Order, line: UnixStream, variables: &BTreeMap<String, String>) -> Result<u8> {
    let name = &order.unit.name;
    line.set_nonblocking(true)?;
    let mut stand_in = StandIn {
        order,
        variables,
        line,
        signals: Signals::catch()?,
        paused: false,
    };
    let started = stand_in.start();
    // A restart by hand then ends the member, as a stop does.
    permit::withdraw(name)?;
    let started = started.with_context(|| format!("cannot start {name}"))?;
    let mut state = stand_in.look();
    match started {
        Some(Ok(())) if state.is_up() => state = stand_in.watch(state)?,
        Some(Ok(())) if state.was_skipped() => {
            bail!("a condition of {name} is not met; see `systemctl status {name}`")
        }
        Some(Err(error)) if state.failure().is_none() => bail!("cannot start {name}: {error}"),
        _ => {}
    }
    permit::withdraw(name)?;
    stand_in.see_out(state)
}

struct StandIn<'a> {
    order: &'a Order,
    variables: &'a BTreeMap<String, String>,
    line: UnixStream,
    signals: Signals,
    paused: bool,
}

impl StandIn<'_> {
    /// Returns the result of the job, unless it has been asked to stop.
    fn start(&self) -> Result<Option<Result<()>>> {
        self.permit()?;
        let mut job = Pending::begin(&["start", &self.order.unit.name])?;
        Ok(job.wait(&self.signals, Instant::NEVER))
    }

    fn permit(&self) -> Result<()> {
        let Order { unit, slice, .. } = self.order;
        let leaf = leaf_of(Pid::this(), slice)?;
        // Its files may have changed in the months that this has stood by.
        let description = Description::read(&unit.name)?;
        description.unit()?;
        let is_protected = description.obeys(&drop_in::path(&unit.name), unit);
        ensure!(is_protected, "its drop-in is gone or overridden");
        ensure!(
            !State::of(&unit.name)?.is_outside(slice),
            "some of its processes are outside the gate"
        );
        permit::grant(&unit.name, &leaf, self.variables)
    }

    fn tell(&mut self, word: u8) {
        let _run_has_gone = self.line.write(&[word]);
    }

    /// Obeys `run`. Returns whether it has said anything.
    fn listen(&mut self) -> bool {
        let (name, mut words) = (&self.order.unit.name, [0; 64]);
        let Ok(length) = self.line.read(&mut words) else {
            return false;
        };
        if length == 0 {
            // `run` has gone. If the agent has too, nobody else would stop the unit.
            let _is_blocked = raise(Signal::SIGTERM);
            self.signals.discard();
        }
        let last = words[..length].iter().rfind(|it| **it != LOOK);
        let paused = last.map_or(self.paused, |it| *it == PAUSE);
        let changed = match (std::mem::replace(&mut self.paused, paused), paused) {
            (false, true) => self.permit(),
            (true, false) => permit::withdraw(name),
            _ => Ok(()),
        };
        if let Err(error) = changed {
            say!("cannot leave {name} to the operator: {error:#}");
        }
        true
    }

    /// Returns once the unit is no longer up, or has to stop.
    fn watch(&mut self, mut state: State) -> Result<State> {
        let name = &self.order.unit.name;
        loop {
            let cgroup = self.cgroup_of(&state)?.filter(|_| state.is_up());
            // It changes when a server replaces its own program, as nginx can.
            let main = state.main_process().map(Process::open).transpose();
            match (&cgroup, main) {
                (Some(cgroup), Ok(main)) => {
                    self.tell(UP);
                    self.await_change(main.as_ref(), cgroup);
                }
                // With RemainAfterExit=, systemd goes on calling it active.
                (None, Ok(None)) if state.is_up() && !self.paused => {
                    bail!("every process of {name} has exited")
                }
                _ if self.paused || !state.is_up() => {
                    self.tell(DOWN);
                    let sources = [self.signals.as_fd(), self.line.as_fd()];
                    clock::wait(sources, clock::now() + LOOK_GAP);
                    self.signals.discard();
                }
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
            let last = std::mem::replace(&mut state, self.look());
            self.listen();
            if !state.is_same_start(&last) {
                self.tell(DOWN);
            }
            // A start from the last moment of a pause may still be under way.
            let may_be_down = self.paused || state.is_starting();
            if self.signals.asked_to_stop() || !(state.is_up() || may_be_down) {
                return Ok(state);
            }
        }
    }

    /// `None` if it has no process.
    fn cgroup_of(&self, state: &State) -> Result<Option<Cgroup>> {
        let place = state.cgroup();
        if place.as_os_str().is_empty() {
            return Ok(None);
        }
        if state.is_outside(&self.order.slice) {
            self.order.unit.kill();
            bail!(
                "{} ran in {}, outside its gate, and was killed",
                self.order.unit.name,
                place.display()
            );
        }
        let found = Hierarchy::find()?.open(place).ok();
        Ok(found.filter(|it| it.occupancy().populated))
    }

    /// systemd does not answer while it replaces itself, which is no fault of the service.
    fn look(&self) -> State {
        loop {
            match State::of(&self.order.unit.name) {
                Ok(state) => return state,
                Err(_) => std::thread::sleep(GLANCE_GAP),
            }
        }
    }

    fn await_change(&mut self, main: Option<&Process>, cgroup: &Cgroup) {
        let (name, mut detector) = (&self.order.unit.name, FreezeDetector::default());
        loop {
            let exit = main.map_or(self.line.as_fd(), AsFd::as_fd);
            let sources = [self.signals.as_fd(), self.line.as_fd(), exit];
            let [_, _, exited] = clock::wait(sources, clock::now() + GLANCE_GAP);
            for caught in self.signals.pending() {
                match (caught.signal, main) {
                    _ if self.signals.asked_to_stop() => return,
                    (Signal::SIGHUP, _) => _ = systemctl::run(&["reload", "--no-block", name]),
                    (signal, Some(main)) => _ = main.signal(signal),
                    _ => {}
                }
            }
            let occupancy = cgroup.occupancy();
            if self.listen() || exited || !occupancy.populated {
                return;
            }
            let (now, stillness) = (clock::now(), self.order.stillness);
            let main = main.filter(|_| !self.paused);
            if main.is_some_and(|it| detector.look(it, occupancy.frozen, now, stillness)) {
                say!("the main process of {name} is stopped or frozen");
                safetimer_agent::log::flush();
                let _cannot_fail = raise(Signal::SIGSTOP);
                detector = FreezeDetector::default();
            }
        }
    }

    /// Returns once the unit has stopped, or soon after it has failed.
    fn see_out(&mut self, mut state: State) -> Result<u8> {
        let (name, began) = (&self.order.unit.name, clock::now());
        let was_asked = self.signals.asked_to_stop();
        if was_asked && !state.is_down() {
            let _the_state_tells =
                Pending::begin(&["stop", name])?.wait(&self.signals, Instant::NEVER);
            state = self.look();
        } else if !state.is_down() && state.failure().is_none() {
            say!("{name} is being stopped");
            self.tell(STOPPING);
        }
        while !state.is_down() && (state.failure().is_none() || clock::now() < began + TIDYING) {
            std::thread::sleep((clock::now().since(began) / 4).min(GLANCE_GAP));
            state = self.look();
        }
        let Some((result, code)) = state.failure() else {
            return Ok(0);
        };
        say!("{name} has failed, with the result `{result}`; see `journalctl -u {name}`");
        Ok(code)
    }
}
