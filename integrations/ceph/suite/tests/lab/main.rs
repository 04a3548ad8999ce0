//! `make test-ceph` runs these. They are ignored elsewhere, because they need Ceph and minutes.

mod connection;
mod failover;
mod late_orders;
mod probe;
mod rule;
mod units;

use std::time::Duration;

use safetimer_ceph_suite::Options;

/// A long timeout, so that a busy machine fences nobody needlessly, and monitors that drop a silent
/// client's session after 15 s instead of 300.
const USUAL: Options = Options {
    timeout: Some(Duration::from_secs(1)),
    rule: "quorum",
    monitors: &["m"],
    store: "bluestore",
    tuned: true,
    settings: &[
        "mon_session_timeout = 15",
        "mon_client_ping_interval = 1",
        "mon_tick_interval = 1",
    ],
};

/// Lets time pass, to show that something does not happen.
fn pass(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}
