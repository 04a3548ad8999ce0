//! An order that is held up, anywhere between the bridge's check and the monitors' commit.

use anyhow::Result;
use safetimer_ceph_suite::{Cluster, Options, Osd, OsdState, PATIENCE, eventually, says};
use safetimer_lab::{Process, Signal};

use crate::{USUAL, pass};

/// OSD 0 is dead, and a bridge has decided to say so.
struct Scene {
    bridge: Process,
    _osds: Vec<Osd>,
    old: OsdState,
    cluster: Cluster,
}

impl Scene {
    fn set(options: Options) -> Result<Self> {
        let cluster = Cluster::start(options)?;
        let osds = cluster.start_osds([true; 3])?;
        let bridge = cluster.start_held_bridge("x")?;
        let old = cluster.state(0)?;
        osds[0].signal(Signal::SIGSTOP)?;
        says(&bridge, "holding the order")?;
        osds[0].process.wait(PATIENCE)?;
        Ok(Self {
            bridge,
            _osds: osds,
            old,
            cluster,
        })
    }

    /// Starts OSD 0 again, and sees that it waits for this reason.
    fn restart(&self, reason: &str) -> Result<Osd> {
        let osd = self.cluster.spawn_osd(0, true)?;
        says(&osd.process, reason)?;
        Ok(osd)
    }

    fn await_boot(&self, osd: &Osd) -> Result<OsdState> {
        self.cluster.await_boot(0, osd, self.old.up_from)
    }

    fn assert_unharmed(&self, booted: OsdState) -> Result<()> {
        pass(3);
        assert_eq!(self.cluster.state(0)?, booted);
        assert!(!booted.is_dead());
        Ok(())
    }
}

#[test]
#[ignore = "make test-ceph"]
fn an_osd_waits_for_a_paused_bridge() -> Result<()> {
    let scene = Scene::set(USUAL)?;
    let osd = scene.restart("ceph-bridge@x is not proven dead")?;
    let withdraw = scene.cluster.spawn_integration("a", &["withdraw", "0"])?;
    says(&withdraw, "ceph-bridge@x is not proven dead")?;
    // This is longer than a boot, and than the probe's limit.
    pass(10);
    assert_eq!(scene.cluster.state(0)?.up_from, scene.old.up_from);
    assert_eq!(withdraw.status()?, None);

    scene.bridge.write_stdin(b"\n")?;
    says(&scene.bridge, "marked osd.0 down and dead")?;
    assert!(withdraw.wait(PATIENCE)?.success());
    scene.assert_unharmed(scene.await_boot(&osd)?)
}

#[test]
#[ignore = "make test-ceph"]
fn an_osd_that_does_not_wait_is_hit() -> Result<()> {
    let scene = Scene::set(USUAL)?;
    let osd = scene.cluster.spawn_osd(0, false)?;
    let booted = scene.await_boot(&osd)?;
    scene.bridge.write_stdin(b"\n")?;
    says(&scene.bridge, "marked osd.0 down and dead")?;
    assert!(scene.cluster.state(0)?.dead_epoch > booted.up_from);
    Ok(())
}

/// The order passes the bridge's gate, and stays in its host's queue while the bridge dies.
#[test]
#[ignore = "make test-ceph"]
fn an_order_that_outlives_its_bridge_lands_before_the_boot() -> Result<()> {
    // With Ceph's default, the session outlasts the delay.
    let settings = &[];
    let scene = Scene::set(Options { settings, ..USUAL })?;
    let delay = scene.cluster.lab.host("x").delay_egress()?;
    scene.bridge.write_stdin(b"\n")?;
    let osd = scene.restart("mon.m still has the dead bridge's session")?;
    pass(10);
    let waiting = scene.cluster.state(0)?;
    assert_eq!(waiting.up_from, scene.old.up_from);

    // So the proof of the bridge's death would not have been enough.
    delay.release()?;
    eventually("the order lands", || {
        Ok(scene.cluster.state(0)?.dead_epoch > waiting.dead_epoch)
    })?;
    scene.assert_unharmed(scene.await_boot(&osd)?)
}

#[test]
#[ignore = "make test-ceph"]
fn an_order_that_outlives_its_session_never_lands() -> Result<()> {
    let scene = Scene::set(USUAL)?;
    let delay = scene.cluster.lab.host("x").delay_egress()?;
    scene.bridge.write_stdin(b"\n")?;
    let osd = scene.restart("mon.m still has the dead bridge's session")?;
    let booted = scene.await_boot(&osd)?;
    delay.release()?;
    scene.assert_unharmed(booted)
}

/// The first copy stays with a frozen monitor, and the second is answered by another.
#[test]
#[ignore = "make test-ceph"]
fn an_osd_waits_for_the_monitor_that_has_the_first_copy_of_a_resent_order() -> Result<()> {
    let monitors = &["m", "n", "o"];
    let scene = Scene::set(Options { monitors, ..USUAL })?;
    let Scene { cluster, .. } = &scene;
    let holder = says(&scene.bridge, "holding the order")?.text;
    let holds = |name: &&&str| holder.contains(&format!("{}:", cluster.lab.host(name).address()));
    let holder = monitors.iter().find(holds).expect("it names its monitor");
    cluster.monitors[holder].freeze()?;
    scene.bridge.write_stdin(b"resend\n")?;
    says(&scene.bridge, "may have been sent twice")?;
    assert_eq!(scene.bridge.wait(PATIENCE)?.code(), Some(1));

    let osd = scene.restart(&format!("mon.{holder} is out of the quorum"))?;
    cluster.monitors[holder].thaw()?;
    scene.assert_unharmed(scene.await_boot(&osd)?)
}
