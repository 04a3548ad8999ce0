//! Finds the member that a caller runs in, from the kernel's account of the caller alone.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::sys::socket::UnixCredentials;

use super::Seat;
use crate::mailbox::lock;

/// This host's members, by the paths of their cgroups.
#[derive(Default)]
pub struct Roster(Mutex<HashMap<PathBuf, Arc<Seat>>>);

/// Takes a member off the roster when it is dropped.
pub struct Listing(Arc<Roster>, PathBuf);

impl Roster {
    pub fn list(self: &Arc<Self>, cgroup: &Path, seat: &Arc<Seat>) -> Listing {
        lock(&self.0).insert(cgroup.into(), Arc::clone(seat));
        Listing(Arc::clone(self), cgroup.into())
    }

    /// The innermost member whose cgroup holds the caller.
    pub fn find(&self, caller: UnixCredentials) -> Option<Arc<Seat>> {
        let read = |file| fs::read(format!("/proc/{}/{file}", caller.pid())).ok();
        let (cgroups, status) = (read("cgroup")?, read("status")?);
        // The caller may have exited, and its id gone to a process that it could not even signal.
        let mut users = field(&status, "Uid:")?.split_whitespace();
        if caller.uid() != 0 && !users.any(|user| user.parse() == Ok(caller.uid())) {
            return None;
        }
        let seats = lock(&self.0);
        let mut outwards = Path::new(field(&cgroups, "0::")?).ancestors();
        outwards.find_map(|cgroup| seats.get(cgroup).cloned())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

/// Other lines, such as a process's name, need not be UTF-8.
fn field<'a>(file: &'a [u8], label: &str) -> Option<&'a str> {
    let mut lines = file.split(|byte| *byte == b'\n');
    std::str::from_utf8(lines.find_map(|line| line.strip_prefix(label.as_bytes()))?).ok()
}
