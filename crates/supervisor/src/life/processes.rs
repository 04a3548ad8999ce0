//! The processes of one incarnation: its command, its hook, its checks, and their descendants.

use std::path::Path;

use nix::unistd::Pid;
use safetimer_kernel::cgroup::{self, Cgroup, Hierarchy};
use safetimer_kernel::{clock, process};
use safetimer_protocol::Instant;

use crate::family::Family;
use crate::health::{CHECK_RUNNER, Health};
use crate::hooks::Promotion;
use crate::job::Job;
use crate::launch::Launcher;
use crate::lease::Keeper;
use crate::notices::say;
use crate::signals::Caught;
use crate::unit::stand_in;

pub struct Processes<'a> {
    /// Dropped first, so that it cannot fork the hook's process after that has been sought.
    pub launcher: Launcher,
    pub family: Family,
    pub promotion: Option<Promotion>,
    pub health: Health<'a>,
    /// The gated one. `None` if it cannot be seen from here.
    pub cgroup: Option<Cgroup>,
    has_command: bool,
    next_search: Instant,
    /// Of the check, at the last look.
    failures: u32,
}

impl<'a> Processes<'a> {
    /// The launcher has been put behind its gate, and has not run the command yet.
    pub fn new(launcher: Launcher, health: Health<'a>, job: &Job) -> Self {
        Self {
            family: Family::gather(launcher.pid()),
            cgroup: gated_cgroup_of(launcher.pid(), job.terms.slice.as_deref()),
            launcher,
            promotion: None,
            health,
            has_command: job.has_command(),
            failures: 0,
            next_search: Instant::ZERO,
        }
    }

    pub fn runs_command(&self) -> bool {
        self.has_command && self.launcher.is_released()
    }

    pub fn hear_unit(&mut self, now: Instant) {
        self.launcher.read_line();
        if let Some(line) = self.launcher.line() {
            self.health.note_unit(line.is_up, now);
        }
    }

    pub fn set_paused(&mut self, paused: bool, now: Instant) {
        if !self.health.set_paused(paused, now) {
            return;
        }
        self.launcher
            .line()
            .iter()
            .for_each(|it| it.set_paused(paused));
        match paused {
            true => say!("paused: no check ends this member until `safetimer pause off`"),
            false => say!("the pause is over"),
        }
    }

    /// A check that fails may be the first sign that somebody is stopping the unit.
    pub fn question_unit(&mut self) {
        let is_new = std::mem::replace(&mut self.failures, self.health.failures()) < self.failures;
        if let Some(line) = self.launcher.line().filter(|_| is_new) {
            line.ask_whether_it_is_stopping();
        }
    }

    /// A process that the command has left behind, other than the one that waits to be its hook.
    pub fn leftover(&mut self) -> Option<String> {
        let (cgroup, hook) = (
            self.cgroup.as_ref()?,
            self.promotion.as_mut().and_then(Promotion::pid),
        );
        let mut others = cgroup.open_processes(cgroup.processes());
        let found = others.find(|it| Some(it.pid()) != hook && !it.has_exited())?;
        Some(format!("{} (process {})", found.name()?, found.pid()))
    }

    pub fn pass_on(&mut self, caught: impl IntoIterator<Item = Caught>) {
        for caught in caught {
            if self.runs_command() && !caught.from_terminal {
                self.launcher.signal(caught.signal);
            }
        }
    }

    /// For a member that is muted: no gate or freezer holds a process that has been moved out, and
    /// the agent may be too late to kill it. The search takes at most a tenth of the time.
    pub fn has_escapee(&mut self) -> bool {
        let began = clock::now();
        let Some(cgroup) = self.cgroup.as_ref().filter(|_| began >= self.next_search) else {
            return false;
        };
        // One that is exiting has no arguments any more.
        let name = |pid| process::program_of(pid).filter(|it| !it.is_empty());
        let is_outside = |pid| {
            cgroup::path_of(pid).is_ok_and(|it| !it.starts_with(cgroup.path()))
                && name(pid).is_some()
        };
        let is_check = |pid| name(pid).is_some_and(|it| it == CHECK_RUNNER);
        let found = self.family.has(is_outside, is_check);
        self.next_search = began + clock::now().since(began) * 10;
        found
    }

    pub fn reap(&mut self, keeper: Option<&Keeper>) {
        self.family.reap(|| {
            let hook = self.promotion.as_mut().and_then(Promotion::pid);
            let keeper = keeper.map(Keeper::pid);
            let own = [Some(self.launcher.pid()), hook, keeper, self.health.pid()];
            own.into_iter().flatten().collect()
        });
    }
}

fn gated_cgroup_of(command: Pid, slice: Option<&Path>) -> Option<Cgroup> {
    if let Some(slice) = slice {
        stand_in::leaf_of(command, slice).ok()?;
        return Hierarchy::find().ok()?.open(slice.into()).ok();
    }
    let cgroup = Hierarchy::find().ok()?.around(command).ok()?;
    // Every process in it will be signalled, so it must be the one that was made for us.
    let is_ours = cgroup.path().parent() == Some(&cgroup::path_of(Pid::this()).ok()?);
    is_ours.then_some(cgroup)
}
