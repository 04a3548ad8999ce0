//! The processes that descend from the supervisor. Orphans become its children, so a double fork
//! does not hide one, and it can kill them all when the agent is frozen or gone.

use std::fs;

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

/// Takes in orphans until it is dropped, so that what `--on-demote` leaves running is not kept.
pub struct Family {
    /// Children that are not the member's: the keeper of a lease, and any from before this life.
    strangers: Vec<Pid>,
}

impl Family {
    /// The command has not run yet.
    pub fn gather(command: Pid) -> Self {
        let _orphans_go_to_init = set_child_subreaper(true);
        let mut strangers = children_of(Pid::this());
        strangers.retain(|pid| *pid != command);
        Self { strangers }
    }

    /// Waits for the children that have exited, but for those that something else `waits_for`.
    pub fn reap(&mut self, waits_for: impl FnOnce() -> Vec<Pid>) {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if matches!(waitid(Id::All, peek), Ok(WaitStatus::StillAlive)) {
            return;
        }
        // A hook reports its id before it can exit, so the zombies are found first.
        let has_exited =
            |pid: &Pid| !matches!(waitid(Id::Pid(*pid), peek), Ok(WaitStatus::StillAlive));
        let zombies = Vec::from_iter(children_of(Pid::this()).into_iter().filter(has_exited));
        let spared = waits_for();
        for pid in zombies.into_iter().filter(|pid| !spared.contains(pid)) {
            let _its_status_is_of_no_use = waitpid(pid, Some(WaitPidFlag::WNOHANG));
            self.strangers.retain(|it| *it != pid);
        }
    }

    /// Whether any of the member's processes is `wanted`. It does not look below one that is `alien`.
    pub fn has(&self, wanted: impl Fn(Pid) -> bool, alien: impl Fn(Pid) -> bool) -> bool {
        let mut found = children_of(Pid::this());
        found.retain(|pid| !self.strangers.contains(pid) && !alien(*pid));
        while let Some(pid) = found.pop() {
            if wanted(pid) {
                return true;
            }
            found.extend(children_of(pid));
        }
        false
    }

    /// Kills those of the member's processes that are `doomed`.
    pub fn kill(&self, doomed: impl Fn(Pid) -> bool) {
        kill_below(Pid::this(), self.strangers.clone(), doomed);
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        let _was_never_on = set_child_subreaper(false);
    }
}

/// `reaper` takes in orphans, and is this process or a child that has not been waited for.
pub fn kill_descendants(reaper: Pid) {
    kill_below(reaper, Vec::new(), |_| true);
}

/// Each is stopped before its children are sought, so it can neither start more nor free their ids.
/// Those that are `seen` are spared, with their descendants.
fn kill_below(reaper: Pid, mut seen: Vec<Pid>, doomed: impl Fn(Pid) -> bool) {
    let (mut parents, mut stopped) = (Vec::new(), Vec::new());
    // An orphan may be handed to the reaper at any time, so it is asked last as well.
    loop {
        let parent = parents.pop().unwrap_or(reaper);
        let mut children = children_of(parent);
        children.retain(|pid| !seen.contains(pid));
        if children.is_empty() && parent == reaper {
            break;
        }
        for &pid in children.iter().filter(|pid| doomed(**pid)) {
            let _just_exited = kill(pid, Signal::SIGSTOP);
            stopped.push(pid);
        }
        seen.extend(&children);
        parents.extend(children);
    }
    for pid in stopped.into_iter().rev() {
        let _just_exited = kill(pid, Signal::SIGKILL);
    }
}

fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let ids = lists.collect::<String>();
    let pids = ids.split_whitespace().filter_map(|it| it.parse().ok());
    pids.map(Pid::from_raw).collect()
}
