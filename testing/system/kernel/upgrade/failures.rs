//! A successor that is killed or frozen leaves the old agent serving or, at worst, its members muted.

use safetimer_kernel::process::Status;

use super::*;

fn frozen_at(cluster: &Cluster, step: &str) -> Result<Process> {
    let mut command = cluster.command("a", &["agent", "--takeover"]);
    let successor = cluster
        .host("a")
        .spawn(command.env("SAFETIMER_STOP_AT", step))?;
    eventually("the successor stops", || {
        ensure!(successor.status()?.is_none(), "{:?}", successor.lines());
        Ok(Status::of(pid_of(&successor))?.state == b'T')
    })?;
    Ok(successor)
}

fn refusals(cluster: &Cluster) -> usize {
    let lines = cluster.agent("a").lines();
    lines
        .iter()
        .filter(|it| it.text.contains("serves on"))
        .count()
}

fn the_old_agent_serves_on(cluster: &Cluster) -> Result<()> {
    let _runs = cluster.primary_and_standby()?;
    let before = tenancy(cluster, "a")?;
    for step in ["offered", "prepared", "opened", "restored"] {
        let earlier = refusals(cluster);
        frozen_at(cluster, step)?.kill()?;
        eventually("the old agent notices", || Ok(refusals(cluster) > earlier))?;
    }
    for step in ["prepared", "restored"] {
        let earlier = refusals(cluster);
        let successor = frozen_at(cluster, step)?;
        eventually("the old agent gives up", || Ok(refusals(cluster) > earlier))?;
        cluster.serves("a", now() + TIMEOUT)?;
        successor.thaw()?;
        assert_eq!(exit_code(&successor)?, 2, "{step}");
    }
    never_failed_over(cluster, &before)?;

    let successor = cluster.spawn("a", &["agent", "--takeover"])?;
    says(&successor, "took over 1 member")?;
    assert_eq!(exit_code(&cluster.agent("a"))?, 0);
    never_failed_over(cluster, &before)?;
    successor.signal(Signal::SIGTERM)?;
    assert_eq!(exit_code(&successor)?, 0);
    assert_eq!(gated_cgroups(cluster.host("a"))?.len(), 0);
    Ok(())
}

#[test]
fn before_the_commit_the_old_agent_serves_on_under_quorum() -> Result<()> {
    the_old_agent_serves_on(&Cluster::quorum()?)
}

#[test]
fn before_the_commit_the_old_agent_serves_on_under_sent() -> Result<()> {
    the_old_agent_serves_on(&Cluster::start()?)
}

/// Under `sent` nothing else would keep the lease lapsed, once word of the death cannot arrive.
#[test]
fn a_lease_that_lapses_after_the_commit_stays_lapsed() -> Result<()> {
    let cluster = Cluster::start()?;
    let run = cluster.witness("a", &[])?;
    let tenure = cluster.serves("a", now())?;
    cluster.agent("b").kill()?;
    // Or it would kill the witness, which is to go on trying.
    run.freeze()?;
    let successor = frozen_at(&cluster, "committed")?;
    let lapsed = now() + TIMEOUT;
    cluster.mutes("a")?;
    successor.thaw()?;
    run.thaw()?;
    assert_eq!(exit_code(&run)?, 75);
    assert_eq!(cluster.history()?.writes_after(tenure, lapsed).len(), 0);
    Ok(())
}

#[test]
fn a_successor_that_dies_after_the_commit_causes_one_clean_failover() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = cluster.primary_and_standby()?;
    frozen_at(&cluster, "committed")?.kill()?;
    assert_eq!(exit_code(&cluster.agent("a"))?, 1);
    cluster.serves("b", now())?;
    // With no agent to take over from, it starts as usual.
    let successor = cluster.spawn("a", &["agent", "--takeover"])?;
    says(&successor, "ready")?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}

#[test]
fn an_agent_that_cannot_hand_over_is_left_alone() -> Result<()> {
    let cluster = Cluster::start()?;
    // Nothing listens there, as while an agent starts. It would put a deleted socket back.
    let dir = cluster.run_dir("a");
    std::fs::write(dir.join("dud"), "")?;
    std::fs::rename(dir.join("dud"), dir.join("takeover.sock"))?;
    let (code, text) = cluster.output("a", &["agent", "--takeover"])?;
    assert!(code == 2 && text.contains("once it has started"), "{text}");
    cluster.status("a").map(drop)
}

#[test]
fn a_member_that_ends_during_the_pause_is_not_handed_over() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let (primary, _standby) = cluster.primary_and_standby()?;
    let service = command_of(&primary)?;
    let successor = frozen_at(&cluster, "opened")?;
    kill(service, Signal::SIGKILL)?;
    eventually("it has exited", || Ok(!is_running(service)))?;
    successor.thaw()?;
    assert_eq!(exit_code(&successor)?, 2);
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    cluster.status("a").map(drop)
}

#[test]
fn root_without_capabilities_is_offered_nothing() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut command = cluster.host("a").safetimer("setpriv");
    command.args(["--bounding-set=-sys_admin", BINARY, "agent", "--takeover"]);
    let (code, text) = outcome(cluster.host("a").output(&command)?);
    assert!(
        code == 2 && text.contains("the new agent needs CAP_SYS_ADMIN"),
        "{text}"
    );
    cluster.status("a").map(drop)
}
