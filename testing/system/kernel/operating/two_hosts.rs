//! What the network can do to two hosts under `sent`, as an operator is told of it.

use safetimer_lab::now;

use super::*;

#[test]
fn history_tells_a_partition_from_a_stall() -> Result<()> {
    let cluster = Cluster::start()?;
    let (a, _b) = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    cluster.lab.partition(&["a"])?;
    cluster.serves("b", now())?;
    cluster.beats("a", 2)?;
    cluster.lab.heal()?;
    says(&a, "already reported it dead")?;
    for host in ["a", "b"] {
        answers(&cluster, host, "history", (0, "both held it for about"))?;
    }
    assert!(failovers(&cluster, "b")?[0]["overlap_ms"].as_f64() > Some(0.0));

    cluster.stands_by("b", "a")?;
    cluster.agent("b").signal(Signal::SIGSTOP)?;
    cluster.serves("a", now())?;
    cluster.agent("b").signal(Signal::SIGCONT)?;
    answers(&cluster, "a", "history", (0, "agent-late"))?;
    assert!(failovers(&cluster, "a")?[1]["overlap_ms"].is_null());
    Ok(())
}

#[test]
fn a_standby_whose_packets_are_lost_does_not_count_on_itself() -> Result<()> {
    let cluster = Cluster::start()?;
    let _members = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    cluster.lab.cut(&[("b", "a")])?;
    let why = "b hears a, but its own packets do not arrive there";
    answers(&cluster, "b", "status --check", (1, why))?;
    answers(&cluster, "b", "ok-to-stop a", (1, why))?;
    cluster.lab.heal()?;
    answers(&cluster, "b", "ok-to-stop a", (0, "")).map(drop)
}
