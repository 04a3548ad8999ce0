//! One thread that plays every host but the real watcher.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use safetimer_kernel::clock::{now, wait};
use safetimer_kernel::realtime::raise_thread;

use super::phantom::Phantom;
use super::stand_in::StandIn;

/// Hosts start about this far apart, since a birth costs the watcher more than a heartbeat.
const STAGGER: Duration = Duration::from_millis(25);

/// Plays all but the first `crashed` hosts, until none is left or `limit` has passed.
pub fn run(
    hosts: &mut [Phantom],
    mut stand_in: StandIn,
    crashed: &AtomicUsize,
    interval: Duration,
    limit: Duration,
) {
    // As in the agent. Without it, the generator's own delays would pass for deaths.
    if let Err(error) = raise_thread(1) {
        eprintln!("the generator {error:#}");
    }
    let (start, count) = (now(), hosts.len() as u32);
    let mut due = start;
    for place in (0..hosts.len()).cycle() {
        let crashed = crashed.load(Relaxed);
        if crashed >= hosts.len() || now() > start + limit {
            return;
        }
        // Time that is lost beyond one interval is not made up.
        let late = now().since(due).saturating_sub(interval);
        due = due + late + interval / count;
        while wait([stand_in.socket.as_fd()], due) == [true] {
            stand_in.serve();
            if now() >= due {
                break;
            }
        }
        if place >= crashed && due >= start + STAGGER * place as u32 {
            hosts[place].beat();
        }
    }
}
