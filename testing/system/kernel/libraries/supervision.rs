//! How `run` treats a command that uses a library.

use anyhow::Result;
use safetimer_lab::Signal;

use super::driver::{Driver, Kit, stands};
use crate::harness::*;

#[test]
fn a_fenced_command_comes_back_as_a_new_incarnation_with_restart() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = Driver::of(kit.run((&cluster, "a"), &["--restart"], "driver")?);
    let first = app.attach()?;
    let fenced = command_of(&app.process)?;
    app.ask("extend 1")?;
    says(&app.process, "fenced: it missed the deadline")?;
    assert!(!is_running(fenced), "it may linger for only so long");
    assert_ne!(app.attach()?, first);
    app.expect("heartbeat", "ok true")?;
    app.process.signal(Signal::SIGTERM)?;
    exit_code(&app.process).map(drop)
}

#[test]
fn only_a_command_that_has_attached_lingers() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = kit.gated(&cluster, "a", &["--watchdog", "100ms"])?;
    assert_eq!(exit_code(&app.process)?, 75);
    Ok(())
}

#[test]
fn a_command_that_releases_its_role_keeps_its_exit_code() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    // Only the flag says where the agent is.
    let script = format!(
        r#"exec env -u SAFETIMER_RUN_DIR "$0" run --run-dir {} --linger 1min -- sh -c '{}; exit 3'"#,
        cluster.run_dir("a").display(),
        kit.program("driver")
    );
    let app = Driver::of(cluster.shell("a", &script)?);
    app.attach()?;
    app.expect("acquire db", "ok")?;
    app.expect("release", "ok")?;
    assert_eq!(app.quit()?, 3);
    eventually("its cgroup is gone", || {
        Ok(gated_cgroups(cluster.host("a"))?.is_empty())
    })
}

#[test]
fn a_role_that_run_was_given_is_the_one_that_the_library_acquires() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = kit.gated(&cluster, "a", &["--role", "db"])?;
    app.attach()?;
    app.expect("acquire other", "error refused")?;
    let epoch = app.expect("acquire db", "ok")?;
    says(&app.process, &format!("holds the role db in epoch {epoch}")).map(drop)
}

#[test]
fn a_command_with_host_scope_may_acquire_a_role() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = kit.gated(&cluster, "a", &["--scope", "host"])?;
    app.attach()?;
    app.expect("acquire db", "ok")?;
    app.expect("heartbeat", "ok true")?;
    assert_eq!(cluster.status("a")?["fences"]["host_fenced"], false);
    Ok(())
}

#[test]
fn a_holder_that_ignores_a_switchover_is_fenced() -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::quorum()?);
    let app = kit.gated(&cluster, "a", &["--stop-timeout", "200ms"])?;
    app.attach()?;
    app.expect("acquire db", "ok")?;
    app.expect("extend 86400000", "ok")?;
    let _standby = cluster.witness("b", &["--role", "db"])?;
    stands(&cluster, "a", "b", "standby")?;
    assert_eq!(cluster.output("a", &["switchover", "db"])?.0, 0);
    app.expect("end", "ok this member has ended (handed-over)")
        .map(drop)
}
