//! The rule's stated limit: a partition gives a role two holders. When it heals, one serves on.

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use crate::harness::*;

#[test]
fn the_later_holder_serves_on_whichever_side_it_is() -> Result<()> {
    let cluster = Cluster::start()?;
    let (a, b) = cluster.primary_and_standby()?;
    for (earlier, run, later) in [("a", &a, "b"), ("b", &b, "a")] {
        let watch = cluster.watch(earlier)?;
        cluster.stands_by(earlier, later)?;
        cluster.lab.partition(&["a"])?;
        let tenure = cluster.serves(later, now())?;
        watch.wait("dead", later)?;
        cluster.serves(earlier, now())?;
        let status = cluster.output(later, &["status"])?.1;
        assert!(status.contains("may hold the role too"), "{status}");

        cluster.lab.heal()?;
        says(run, "already reported it dead")?;
        says(&cluster.agent(earlier), "keeps its role")?;
        says(&cluster.agent(earlier), "was still serving")?;
        cluster.stands_by(later, earlier)?;
        let since = now();
        cluster.takes_no_role(earlier, 2)?;
        assert_eq!(cluster.serves(later, now())?, tenure);
        assert_eq!(cluster.is_dead(earlier, later)?, 1);
        let history = cluster.history()?;
        let serving = history
            .tenures()
            .iter()
            .filter(|it| it.last > since)
            .count();
        assert_eq!(serving, 1);
    }
    Ok(())
}

#[test]
fn the_later_holder_serves_on_although_its_agent_has_forgotten_the_earlier() -> Result<()> {
    let cluster = Cluster::start()?;
    let a = cluster.witness("a", &["--role", "db"])?;
    cluster.serves("a", now())?;
    // Terms count in seconds.
    cluster.beats(
        "a",
        1 + Duration::from_secs(1).div_duration_f64(TIMEOUT) as u32,
    )?;
    cluster.lab.partition(&["a"])?;
    cluster.stop_agent("b")?;
    cluster.start_agent("b")?;
    let _b = cluster.witness("b", &["--role", "db"])?;
    let tenure = cluster.serves("b", now())?;
    cluster.lab.heal()?;
    says(&a, "fenced: ")?;
    cluster.stands_by("b", "a")?;
    assert_eq!(cluster.serves("b", now())?, tenure);
    Ok(())
}

#[test]
fn a_holder_that_nobody_replaced_serves_on() -> Result<()> {
    let cluster = Cluster::start()?;
    let _holder = cluster.witness("a", &["--role", "db"])?;
    let tenure = cluster.serves("a", now())?;
    let watch = cluster.watch("b")?;
    watch.wait("alive", "a")?;
    cluster.lab.partition(&["a"])?;
    watch.wait("dead", "a")?;
    cluster.lab.heal()?;
    says(&cluster.agent("b"), "keeps its role")?;
    cluster.beats("a", 2)?;
    assert_eq!(cluster.serves("a", now())?, tenure);
    Ok(())
}

#[test]
fn a_standby_that_saw_the_winner_go_silent_does_not_become_a_third_holder() -> Result<()> {
    let cluster = Cluster::three_under("sent")?;
    let (a, _b) = cluster.primary_and_standby()?;
    let watch = cluster.watch("c")?;
    cluster.stands_by("c", "b")?;
    cluster.lab.partition(&["b"])?;
    let tenure = cluster.serves("b", now())?;
    watch.wait("dead", "b")?;
    // Host b has never heard it, and so has no verdict to stop it with.
    let _c = cluster.witness("c", &["--role", "db"])?;
    cluster.stands_by("a", "c")?;
    cluster.beats("c", 3)?;

    cluster.lab.heal()?;
    says(&a, "already reported it dead")?;
    cluster.takes_no_role("c", 3)?;
    assert_eq!(cluster.serves("b", now())?, tenure);
    assert_eq!(cluster.history()?.tenures().len(), 2);
    assert_eq!(
        cluster.output("b", &["switchover", "db", "--to", "c"])?.0,
        0
    );
    cluster.serves("c", now()).map(drop)
}
