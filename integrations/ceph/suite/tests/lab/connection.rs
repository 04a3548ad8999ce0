//! An order that crosses a reconnection ends the bridge, so its connection has to last.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use safetimer_ceph_suite::{Cluster, eventually};
use safetimer_lab::Signal;

use crate::USUAL;

/// Longer than librados takes to give up an idle connection.
const SETTLED: Duration = Duration::from_secs(12);

#[test]
#[ignore = "make test-ceph"]
fn a_bridge_settles_on_one_connection_after_its_monitor_was_silent() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let bridge = cluster.start_bridge("x")?;
    let own_ends = || {
        let mut ss = Command::new("ss");
        let listed = (cluster.lab.host("x")).output(ss.args(["-Htn", "state", "established"]))?;
        let text = String::from_utf8(listed.stdout)?;
        let ends = text.lines().filter_map(|it| it.split_whitespace().nth(2));
        anyhow::Ok(Vec::from_iter(ends.map(String::from)))
    };
    let first = own_ends()?;
    cluster.monitors["m"].signal(Signal::SIGSTOP)?;
    eventually("the bridge leaves the monitor", || Ok(own_ends()? != first))?;
    cluster.monitors["m"].signal(Signal::SIGCONT)?;
    let (mut last, mut since) = (Vec::new(), Instant::now());
    eventually("the bridge keeps a new connection", || {
        let present = own_ends()?;
        ensure!(
            bridge.status()?.is_none(),
            "it ended: {:#?}",
            bridge.lines()
        );
        if present != last {
            println!("its connections are {present:?}");
            (last, since) = (present, Instant::now());
        }
        Ok(last.len() == 1 && since.elapsed() > SETTLED)
    })
}
