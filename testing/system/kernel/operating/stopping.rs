//! `ok-to-stop`, and whether it is right.

use safetimer_lab::now;

use super::*;

#[test]
fn the_witness_may_stop_only_while_both_others_run() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _members = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    answers(&cluster, "c", "ok-to-stop", (0, "safe to stop c"))?;
    answers(&cluster, "c", "ok-to-stop a", (0, "`db` will move, to b"))?;
    answers(&cluster, "c", "ok-to-stop z", (2, "not in [hosts]"))?;

    answers(&cluster, "b", "ok-to-stop", (0, ""))?;
    cluster.stop_agent("b")?;
    for (host, asked) in [
        ("c", "ok-to-stop"),
        ("a", "ok-to-stop c"),
        ("a", "ok-to-stop"),
    ] {
        let (code, said) = cluster.output(host, &Vec::from_iter(asked.split(' ')))?;
        assert!(
            code == 1 && said.contains("watcher b does not answer"),
            "{said}"
        );
    }
    assert_eq!(cluster.output("a", &["ok-to-stop", "b"])?.0, 0);
    cluster.serves("a", now())?;
    cluster.stop_agent("c")?;
    says(&cluster.agent("c"), "ok-to-stop")?;
    answers(&cluster, "a", "status", (0, "DOWN: `db` has been muted"))?;
    answers(&cluster, "a", "ok-to-stop", (1, "reaches 1 of 3")).map(drop)
}

under_both_rules!(a_holder_may_stop_only_with_a_standby);

fn a_holder_may_stop_only_with_a_standby(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _members = cluster.primary_and_standby()?;
    answers(&cluster, "a", "ok-to-stop", (0, "will move"))?;
    cluster.output("b", &["maintenance", "on"])?;
    let reason = "`db` would be left vacant: the standby on b is in maintenance";
    answers(&cluster, "a", "ok-to-stop", (1, reason)).map(drop)
}

#[test]
fn a_watcher_that_cannot_store_an_epoch_does_not_count() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _members = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    protect_disk(&cluster, "c", true)?;
    answers(&cluster, "a", "ok-to-stop b", (1, "no role could move"))?;
    assert_eq!(cluster.output("a", &["ok-to-stop"])?.0, 1);
    assert_eq!(cluster.output("a", &["ok-to-stop", "c"])?.0, 0);
    Ok(())
}
