//! The two threads that work on the gate on the links.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use safetimer_kernel::changes::Changes;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::{Cause, Instant};

use super::fences::Fences;
use super::state::State;
use crate::inbox::Inbox;
use crate::quiesce::Activity;
use crate::threads::{priority, spawn};

/// The kernel gives no notice when a program is detached.
const INSPECTION_GAP: Duration = Duration::from_millis(500);
/// Lets a failover have the lock during a storm of changes.
const BREATH: Duration = Duration::from_millis(1);

pub fn start(fences: &Arc<Fences>, engine: Inbox, activity: Arc<Activity>) -> Result<()> {
    let (fences, for_grants) = (Arc::clone(fences), Arc::clone(fences));
    let changes = Changes::subscribe()?;
    spawn("addresses", move || add_addresses(&for_grants))?;
    Ok(spawn("fence", move || {
        keep(&fences, &changes, &engine, &activity)
    })?)
}

/// This is the last step of a failover. An upgrade need not quiesce it: until it answers, the grant
/// is unread or its session is busy, and either holds the upgrade back.
fn add_addresses(fences: &Fences) {
    let _warned_of_elsewhere = realtime::raise_thread(priority::FAILOVER);
    loop {
        clock::wait([fences.grants.waker.as_fd()], Instant::NEVER);
        for (lease, answer) in fences.grants.collect() {
            let _session_has_ended = answer.send(fences.change(|state| state.engage(&lease)));
        }
    }
}

/// Follows the links, repeats announcements and lets go of what is not needed.
fn keep(fences: &Fences, changes: &Changes, engine: &Inbox, activity: &Arc<Activity>) {
    let (mut wake, mut inspection) = (Instant::ZERO, Instant::ZERO);
    let busy = activity.begin();
    fences.with(State::settle);
    drop(busy);
    loop {
        let sources = [
            changes.as_fd(),
            fences.changed.as_fd(),
            fences.exits.0.as_fd(),
        ];
        let [changed, ..] = clock::wait(sources, wake);
        let busy = activity.begin();
        fences.changed.clear();
        let _ = (fences.exits).wait(&mut [EpollEvent::empty(); 16], EpollTimeout::ZERO);
        let inspect = changed || clock::now() >= inspection;
        if inspect {
            changes.acknowledge();
            inspection = clock::now() + INSPECTION_GAP;
        }
        let mut lost = Vec::new();
        wake = fences.with(|state| {
            state.prune();
            if inspect {
                lost = state.inspect();
            }
            let announcement = state.services.announce();
            (state.fence()).map_or(Instant::NEVER, |_| announcement.min(inspection))
        });
        for (id, trouble) in lost {
            log::warn!("{trouble}");
            engine.end(id, Cause::AddressLost);
        }
        drop(busy);
        std::thread::sleep(BREATH);
    }
}
