//! A thread that does something often enough to date events by.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use safetimer_kernel::realtime;
use safetimer_lab::now;

const PERIOD: Duration = Duration::from_micros(200);
const LONGEST: Duration = Duration::from_secs(30);
/// Ahead of ordinary work, and behind every tool's own real-time threads.
const PRIORITY: i32 = 1;

pub fn during<T>(mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (done, deadline) = (AtomicBool::new(false), now() + LONGEST);
    scope(|threads| {
        threads.spawn(|| {
            let _only_less_exact = realtime::raise_thread(PRIORITY);
            while !done.load(Ordering::Relaxed) && now() < deadline {
                tick();
                sleep(PERIOD);
            }
        });
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        outcome
    })
}
