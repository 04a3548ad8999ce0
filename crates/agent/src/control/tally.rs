//! Counts connections and members by user, so that no user can crowd out root.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};

const MAX_CONNECTIONS: usize = 1024;
const MAX_UNPRIVILEGED_CONNECTIONS: usize = 512;
const MAX_CONNECTIONS_PER_USER: usize = 128;
/// Half of a host's members are kept for root.
const MAX_UNPRIVILEGED_MEMBERS: usize = safetimer_protocol::MAX_MEMBERS / 2;

#[derive(Default)]
struct Counts {
    connections: HashMap<u32, usize>,
    members: usize,
    unprivileged_members: usize,
}

#[derive(Default)]
pub struct Tally {
    counts: Mutex<Counts>,
    member_left: Condvar,
}

impl Tally {
    pub fn open(&self, uid: u32) -> Result<()> {
        let connections = &mut self.lock().connections;
        let of = |uid| connections.get(&uid).copied().unwrap_or(0);
        let all: usize = connections.values().sum();
        let (used, limit) = match uid {
            0 => (all, MAX_CONNECTIONS),
            _ if of(uid) >= MAX_CONNECTIONS_PER_USER => (of(uid), MAX_CONNECTIONS_PER_USER),
            _ => (all - of(0), MAX_UNPRIVILEGED_CONNECTIONS),
        };
        ensure!(used < limit, "the limit of {limit} connections is reached");
        *connections.entry(uid).or_default() += 1;
        Ok(())
    }

    /// For a connection that an earlier agent let in.
    pub fn open_anyway(&self, uid: u32) {
        *self.lock().connections.entry(uid).or_default() += 1;
    }

    pub fn close(&self, uid: u32) {
        self.lock().connections.retain(|user, count| {
            *count -= usize::from(*user == uid);
            *count > 0
        });
    }

    /// Counts a member for as long as `life` runs.
    pub fn with_member(&self, uid: u32, life: impl FnOnce() -> Result<()>) -> Result<()> {
        let unprivileged = usize::from(uid != 0);
        let counts = self.lock();
        ensure!(
            counts.unprivileged_members + unprivileged <= MAX_UNPRIVILEGED_MEMBERS,
            "users other than root may run {MAX_UNPRIVILEGED_MEMBERS} members in all"
        );
        self.count_member(counts, unprivileged, life)
    }

    /// The same, for a member that an earlier agent let in.
    pub fn with_member_anyway(&self, uid: u32, life: impl FnOnce() -> Result<()>) -> Result<()> {
        self.count_member(self.lock(), usize::from(uid != 0), life)
    }

    fn count_member(
        &self,
        mut counts: MutexGuard<'_, Counts>,
        unprivileged: usize,
        life: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        counts.members += 1;
        counts.unprivileged_members += unprivileged;
        drop(counts);
        let outcome = life();
        let mut counts = self.lock();
        counts.members -= 1;
        counts.unprivileged_members -= unprivileged;
        self.member_left.notify_all();
        outcome
    }

    /// Waits until every member has been cleared away.
    pub fn wait_for_members(&self, limit: Duration) {
        drop(
            (self.member_left).wait_timeout_while(self.lock(), limit, |counts| counts.members > 0),
        );
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
