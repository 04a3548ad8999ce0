//! The two threads that work on the gate on the links.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use safetimer_kernel::changes::Changes;
use safetimer_kernel::{clock, realtime};
use safetimer_protocol::{Cause, Instant};

use super::fences::Fences;
use super::standby::Exceptions;
use super::state::State;
use crate::inbox::Inbox;
use crate::quiesce::Activity;
use crate::threads::{lock, priority, spawn};

/// The kernel gives no notice when a program is detached.
const INSPECTION_GAP: Duration = Duration::from_millis(500);
/// Lets a failover have the lock during a storm of changes.
const BREATH: Duration = Duration::from_millis(1);

pub fn start(fences: &Arc<Fences>, engine: Inbox, activity: Arc<Activity>) -> Result<()> {
    let (fences, for_grants) = (Arc::clone(fences), Arc::clone(fences));
    let changes = Changes::with_routes()?;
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
            let engage = |state: &mut State| {
                // Only with the lock in hand, since its last holder may be waiting for the links.
                fences.engaging.store(true, SeqCst);
                let outcome = state.engage(&lease);
                fences.engaging.store(false, SeqCst);
                outcome
            };
            let _session_has_ended = answer.send(fences.change(engage));
        }
    }
}

/// Follows the links, repeats announcements and lets go of what is not needed.
fn keep(fences: &Fences, changes: &Changes, engine: &Inbox, activity: &Arc<Activity>) {
    let (mut wake, mut inspection) = (Instant::ZERO, Instant::ZERO);
    let (mut exceptions, mut had_changed) = (Exceptions::default(), true);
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
        let (changed, mut lost) = (changed && changes.acknowledge(), Vec::new());
        // Routes go with an address, unannounced and a moment later, so each change gets a second look.
        let may_have_changed = changed || (had_changed && clock::now() >= inspection);
        if changed || clock::now() >= inspection {
            (inspection, had_changed) = (clock::now() + INSPECTION_GAP, changed);
            if let Some(egress) = fences.with(|state| Some(Arc::clone(&state.fence()?.egress))) {
                let hole = fences
                    .cover(&egress)
                    .err()
                    .map(|error| format!("{error:#}"));
                lost = fences.with(|state| state.inspect(hole, may_have_changed));
            }
        }
        for (id, trouble) in lost {
            log::warn!("{trouble}");
            engine.end(id, Cause::AddressLost);
        }
        if let Err(error) = exceptions.update(fences, may_have_changed) {
            engine.warn(format!("{error:#}; this host may not answer its containers or a balancer while it stands by"));
        }
        let forgotten = std::mem::take(&mut *lock(&fences.forgotten));
        wake = fences.with(|state| {
            (forgotten.into_iter()).for_each(|it| state.services.announce_again(it));
            state.prune();
            let announcement = state.services.announce();
            (state.fence()).map_or(Instant::NEVER, |_| announcement.min(inspection))
        });
        drop(busy);
        std::thread::sleep(BREATH);
    }
}
