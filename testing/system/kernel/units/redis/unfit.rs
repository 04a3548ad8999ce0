//! A server that lacks data is neither promoted nor copied.

use anyhow::Result;

use super::pair::{NO_PERSISTENCE, OLD_KEYS, Pair};
use crate::guides::page::Page;
use crate::units::site::LONG_TIMEOUT;

const RECOVER: &str = "When no host serves";

/// a serves, and b has never reached it.
fn with_unsynced_replica(page: Page, name_primary: impl Fn(&Pair) -> Result<()>) -> Result<Pair> {
    let pair = Pair::protect(page, NO_PERSISTENCE, LONG_TIMEOUT)?;
    pair.cut_replication()?;
    name_primary(&pair)?;
    pair.shows("a", "role:master")?;
    assert_eq!([pair.old_keys("a")?, pair.old_keys("b")?], [OLD_KEYS, 0]);
    Ok(pair)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn an_unsynced_replica_gets_neither_a_switchover_nor_a_failover() -> Result<()> {
    let pair = with_unsynced_replica(Page::read("redis")?, |it| {
        it.follow("a", RECOVER, 0).map(drop)
    })?;
    pair.is_refused("a", "Move the primary", "standby")?;
    let status = pair.site.fails("b", "safetimer-redis status")?;
    assert!(status.contains("has not caught up"), "{status}");
    assert!(pair.client("a")?.is_primary()?);
    pair.signal("a", "KILL")?;
    pair.mend_replication()?;
    pair.nobody_serves()?;
    pair.is_refused("b", RECOVER, "this host's Redis is empty")?;
    pair.follow("a", RECOVER, 0)?;
    pair.stands_by("b")?;
    assert_eq!([pair.old_keys("a")?, pair.old_keys("b")?], [OLD_KEYS; 2]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn with_a_naive_check_the_same_switchover_empties_both_hosts() -> Result<()> {
    let cli = "redis-cli -a CHANGE-ME";
    // The file keeps either host from taking the role while the two are set up.
    let check = format!("test -e /run/go && {cli} ping");
    let page = (Page::read("redis")?.with("safetimer-redis check", &check)?).with(
        "safetimer-redis promote",
        &format!("{cli} replicaof no one"),
    )?;
    let pair = with_unsynced_replica(page, |it| it.site.sh("a", "touch /run/go").map(drop))?;
    pair.site.sh("b", "touch /run/go")?;
    pair.stands_by("b")?;
    pair.follow("a", "Move the primary", 0)?;
    pair.shows("a", "master_link_status:up")?;
    assert_eq!([pair.old_keys("a")?, pair.old_keys("b")?], [0, 0]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_replica_that_is_out_of_touch_keeps_its_copy_and_waits_to_be_chosen() -> Result<()> {
    let pair = Pair::start(NO_PERSISTENCE)?;
    let copied = pair.writing(true, || pair.serves("a"))?;
    pair.cut_replication()?;
    let missed = pair.writing(false, || pair.is_unready("b"))?;
    pair.site.logs("b", "and the limit is 10 s")?;

    // The primary restarts empty.
    pair.site.sh("a", "rm /var/lib/redis/dump.rdb")?;
    pair.signal("a", "KILL")?;
    pair.mend_replication()?;
    pair.nobody_serves()?;
    assert_eq!(pair.old_keys("a")?, 0);
    pair.is_refused("a", RECOVER, "this host's Redis is empty")?;
    pair.holds("b", &copied)?;
    assert_eq!(pair.client("b")?.lacks(&missed)?, missed.len());

    pair.follow("a", RECOVER, 1)?;
    pair.stands_by("b")?;
    assert_eq!(pair.old_keys("b")?, 0);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_switchover_to_a_replica_that_has_just_dropped_out_loses_nothing() -> Result<()> {
    let pair = Pair::start(NO_PERSISTENCE)?;
    let writes = pair.writing(false, || {
        pair.cut_replication()?;
        pair.serves("a")?;
        pair.is_refused("a", "Move the primary", "redis")
    })?;
    let log = pair.site.sh("a", "journalctl -u redis-server")?;
    assert!(log.contains("has not confirmed the last writes"), "{log}");
    pair.mend_replication()?;
    pair.nobody_serves()?;
    pair.is_refused("b", RECOVER, "has later writes")?;
    pair.follow("a", RECOVER, 0)?;
    pair.stands_by("b")?;
    pair.holds("b", &writes)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_replica_is_not_promoted_while_it_receives_or_loads_a_later_copy() -> Result<()> {
    let mut pair =
        Pair::start("enable-debug-command yes\nloading-process-events-interval-bytes 1024")?;
    pair.ask("a", "SAVE")?;
    for (slow, setting, sign) in [
        ("a", "rdb-key-save-delay", "master_sync_in_progress:1"),
        ("b", "key-load-delay", "\nloading:1"),
    ] {
        pair.ask(slow, &format!("CONFIG SET {setting} 10000"))?;
        pair.ask("a", "DEBUG CHANGE-REPL-ID")?;
        pair.ask("a", "CLIENT KILL TYPE replica")?;
        pair.shows("b", sign)?;
        pair.site.cluster.host("a").crash()?;
        pair.is_unready("b")?;
        pair.boot("a")?;
        pair.nobody_serves()?;
        assert_eq!([pair.old_keys("a")?, pair.old_keys("b")?], [OLD_KEYS; 2]);
        pair.follow("a", RECOVER, 1)?;
        pair.stands_by("b")?;
    }
    Ok(())
}
