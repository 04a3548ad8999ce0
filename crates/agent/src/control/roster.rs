//! This host's members, from before their gated cgroups are made until those are destroyed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::socket::UnixCredentials;

use crate::member::LocalMember;
use crate::threads::lock;

/// Half of a host's members are kept for root.
const MAX_UNPRIVILEGED: usize = safetimer_protocol::MAX_MEMBERS / 2;

#[derive(Default)]
pub struct Roster {
    state: Mutex<State>,
    left: Condvar,
}

#[derive(Default)]
struct State {
    entries: usize,
    unprivileged: usize,
    by_cgroup: HashMap<PathBuf, Arc<LocalMember>>,
}

/// Takes a member off the roster when it is dropped.
pub struct Entry {
    roster: Arc<Roster>,
    unprivileged: bool,
    /// A unit's next member has the same path, and may be listed before this one has gone.
    cgroup: (PathBuf, u64),
}

impl Roster {
    pub fn enter(self: &Arc<Self>, uid: u32) -> Result<Entry> {
        let state = lock(&self.state);
        ensure!(
            uid == 0 || state.unprivileged < MAX_UNPRIVILEGED,
            "users other than root may run {MAX_UNPRIVILEGED} members in all"
        );
        Ok(self.add(state, uid != 0))
    }

    /// For a member that an earlier agent let in.
    pub fn enter_anyway(self: &Arc<Self>, uid: u32) -> Entry {
        self.add(lock(&self.state), uid != 0)
    }

    fn add(self: &Arc<Self>, mut state: MutexGuard<'_, State>, unprivileged: bool) -> Entry {
        state.entries += 1;
        state.unprivileged += usize::from(unprivileged);
        Entry {
            roster: Arc::clone(self),
            unprivileged,
            cgroup: Default::default(),
        }
    }

    pub fn wait_until_empty(&self, limit: Duration) {
        drop((self.left).wait_timeout_while(lock(&self.state), limit, |it| it.entries > 0));
    }

    /// The innermost member whose cgroup holds the caller, by the kernel's account alone.
    pub fn find(&self, caller: UnixCredentials) -> Option<Arc<LocalMember>> {
        let read = |file| fs::read(format!("/proc/{}/{file}", caller.pid())).ok();
        let (cgroups, status) = (read("cgroup")?, read("status")?);
        // The caller may have exited, and its id gone to a process that it could not even signal.
        let mut users = field(&status, "Uid:")?.split_whitespace();
        if caller.uid() != 0 && !users.any(|user| user.parse() == Ok(caller.uid())) {
            return None;
        }
        let state = lock(&self.state);
        let mut outwards = Path::new(field(&cgroups, "0::")?).ancestors();
        outwards.find_map(|cgroup| state.by_cgroup.get(cgroup).cloned())
    }
}

impl Entry {
    /// Lets the member's processes find it.
    pub fn list(&mut self, member: &Arc<LocalMember>) {
        self.cgroup = (member.gated.cgroup.path().into(), member.gated.cgroup.id());
        (lock(&self.roster.state).by_cgroup).insert(self.cgroup.0.clone(), Arc::clone(member));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = lock(&self.roster.state);
        state.entries -= 1;
        state.unprivileged -= usize::from(self.unprivileged);
        let (path, id) = &self.cgroup;
        if (state.by_cgroup.get(path)).is_some_and(|it| it.gated.cgroup.id() == *id) {
            state.by_cgroup.remove(path);
        }
        self.roster.left.notify_all();
    }
}

/// Other lines, such as a process's name, need not be UTF-8.
fn field<'a>(file: &'a [u8], label: &str) -> Option<&'a str> {
    let mut lines = file.split(|byte| *byte == b'\n');
    std::str::from_utf8(lines.find_map(|line| line.strip_prefix(label.as_bytes()))?).ok()
}
