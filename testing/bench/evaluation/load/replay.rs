//! The machine's stalls, played again to the holders alone.
//!
//! The lab's hosts all stall together, so the watchers of a stalled holder are seldom awake to miss
//! it. Real hosts stall one at a time.

use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use safetimer_kernel::realtime;
use safetimer_lab::now;

use crate::rivals::rig::Rig;

/// Above that of every contender, so that no stall lasts longer than it should.
const PRIORITY: i32 = 60;
/// Between two stalls, with up to as much again at random.
const GAP: Duration = Duration::from_millis(150);
const MOST: usize = 300;

/// The longest of the `stalls`, in the order in which they came.
pub fn longest(stalls: &[Duration]) -> Vec<Duration> {
    let mut places = Vec::from_iter(0..stalls.len());
    places.sort_by_key(|it| std::cmp::Reverse(stalls[*it]));
    places.truncate(MOST);
    places.sort();
    places.into_iter().map(|it| stalls[it]).collect()
}

/// Stops the daemon of each rig's holder for each of these times. Returns how many each rig met: one
/// that is still recovering from the last is left alone.
pub fn play(rigs: &[Rig], stalls: &[Duration]) -> Result<Vec<usize>> {
    let mut met = vec![0; rigs.len()];
    for stall in stalls {
        sleep(GAP.mul_f64(1.0 + fastrand::f64()));
        let holders = rigs.iter().map(|rig| rig.daemon(rig.active()?).ok());
        let holders = Vec::from_iter(holders);
        let signal = |signal| {
            holders
                .iter()
                .flatten()
                .try_for_each(|it| kill(*it, signal))
        };
        scope(|threads| {
            let stop = threads.spawn(|| {
                realtime::raise_thread(PRIORITY)?;
                let (until, stopped) = (now() + *stall, signal(Signal::SIGSTOP));
                sleep(until.saturating_sub(now()));
                anyhow::Ok(signal(Signal::SIGCONT).and(stopped)?)
            });
            stop.join().expect("it does not panic")
        })?;
        for (count, holder) in met.iter_mut().zip(holders) {
            *count += usize::from(holder.is_some());
        }
    }
    Ok(met)
}
