//! Which OSDs the probe fences. Its limit is 3 s here.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use safetimer_ceph_suite::{Cluster, Options, Osd, PATIENCE, eventually, says};
use safetimer_lab::Signal;
use serde_json::{Value, json};

use crate::{USUAL, pass};

/// The points at which this OSD's operations have stood for longer than the probe's limit.
fn old_operations(cluster: &Cluster, id: usize) -> Result<Vec<Value>> {
    let dump = json!({"id": id, "prefix": "dump_ops_in_flight"});
    let dump = cluster.admin.call("osd", dump)?;
    let ops = dump["ops"].as_array().into_iter().flatten();
    Ok(ops
        .filter(|op| op["age"].as_f64() > Some(5.0))
        .map(|op| op["type_data"]["flag_point"].clone())
        .collect())
}

fn assert_running(osds: &[Osd]) -> Result<()> {
    for Osd { process, .. } in osds {
        assert_eq!(process.status()?, None, "{:#?}", process.lines());
    }
    Ok(())
}

#[test]
#[ignore = "make test-ceph"]
fn a_stalled_dispatch_queue_fences_its_osd_and_no_other() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let osds = cluster.start_osds([true; 3])?;
    let bridge = cluster.start_bridge("x")?;
    let stall = cluster.admin.write_through(|| {
        osds[0].stall_workers(|| {
            // The one writer may be waiting for an operation that had already left the queue.
            cluster.admin.call("flood", json!({"count": 8}))?;
            says(&bridge, "marked osd.0 down and dead").map(drop)
        })
    })?;
    println!("stalled workers held a write for {stall:.2?}");
    says(&osds[0].process, "fenced: it missed the deadline")?;
    assert_running(&osds[1..])
}

#[test]
#[ignore = "make test-ceph"]
fn operations_that_wait_for_a_peer_for_peering_or_for_a_map_fence_nobody() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let osds = cluster.start_osds([false, true, true])?;
    let _bridge = cluster.start_bridge("x")?;
    let admin = &cluster.admin;
    let waits_at = |point: &str| {
        pass(7);
        assert_running(&osds[1..])?;
        let points = [old_operations(&cluster, 1)?, old_operations(&cluster, 2)?].concat();
        assert!(points.iter().any(|it| it == point), "{points:?}");
        anyhow::Ok(())
    };
    admin.mon(json!({"prefix": "osd set", "key": "nodown"}))?;
    osds[0].signal(Signal::SIGSTOP)?;
    admin.call("flood", json!({"count": 64}))?;
    waits_at("waiting for sub ops")?;

    // A new pool's groups cannot peer with the frozen OSD.
    cluster.create_pool("peering")?;
    admin.call("open", json!({"pool": "peering"}))?;
    admin.call("flood", json!({"count": 64}))?;
    waits_at("waiting for peered")?;

    // The other two hear of no more maps, and so not of the pool that these writes are for.
    (cluster.lab).cut(&[("m", "b"), ("m", "c")])?;
    cluster.create_pool("unheard-of")?;
    admin.call("open", json!({"pool": "unheard-of"}))?;
    admin.call("flood", json!({"count": 64}))?;
    waits_at("queued for pg")
}

#[test]
#[ignore = "make test-ceph"]
fn an_osd_that_starts_slowly_or_has_a_busy_admin_socket_is_not_fenced() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let mut osds = cluster.start_osds([true; 3])?;
    let admin = &cluster.admin;
    osds[0].signal(Signal::SIGKILL)?;
    osds[0].process.wait(PATIENCE)?;
    admin.mon(json!({"prefix": "osd set", "key": "noup"}))?;
    let before = cluster.state(0)?.up_from;
    osds[0] = cluster.spawn_osd(0, true)?;

    // The admin socket serves one client at a time, and this one never finishes its command.
    let _busy = UnixStream::connect(cluster.admin_socket(1))?;
    pass(10);
    assert_running(&osds)?;
    admin.mon(json!({"prefix": "osd unset", "key": "noup"}))?;
    cluster.await_boot(0, &osds[0], before).map(drop)
}

/// mClock is the default from Ceph 17. Here it gives OSD 0 one item of recovery in eight seconds.
const MCLOCK: Options = Options {
    settings: &[
        "[osd.0]",
        "osd_op_queue = mclock_scheduler",
        "osd_op_num_shards = 1",
        "osd_mclock_skip_benchmark = true",
        "osd_mclock_profile = custom",
        "osd_mclock_cost_per_io_usec = 8",
        "osd_mclock_scheduler_client_res = 10000",
        "osd_mclock_scheduler_background_recovery_res = 1",
        "osd_mclock_scheduler_background_recovery_lim = 1",
    ],
    ..USUAL
};

#[test]
#[ignore = "make test-ceph"]
fn recovery_that_mclock_holds_back_fences_nobody() -> Result<()> {
    let cluster = Cluster::start(MCLOCK)?;
    let mut osds = cluster.start_osds([true; 3])?;
    osds[0].signal(Signal::SIGKILL)?;
    osds[0].process.wait(PATIENCE)?;
    // A primary's own steps of recovery are not listed among its operations. Pushes to it are.
    let replica_only = json!({"prefix": "osd primary-affinity", "id": 0, "weight": 0.0});
    cluster.admin.mon(replica_only)?;
    for serial in 0..16 {
        let missed = json!({"name": format!("missed-{serial}"), "text": "x"});
        cluster.admin.call("write", missed)?;
    }
    let before = cluster.state(0)?.up_from;
    osds[0] = cluster.spawn_osd(0, true)?;
    cluster.await_boot(0, &osds[0], before)?;
    eventually("recovery has waited in the queue for long", || {
        assert_running(&osds)?;
        Ok(old_operations(&cluster, 0)?.contains(&json!("queued for pg")))
    })?;
    assert_running(&osds)
}

#[test]
#[ignore = "make test-ceph"]
fn the_probe_outlasts_the_sigterm_of_a_planned_stop() -> Result<()> {
    let cluster = Cluster::start(USUAL)?;
    let osd = cluster.spawn_osd(0, true)?;
    cluster.await_boot(0, &osd, 0)?;
    osd.signal_probe(Signal::SIGTERM)?;
    pass(5);
    assert_running(&[osd])
}
