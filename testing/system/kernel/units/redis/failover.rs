//! A replica that is in sync takes over, and what it then has.

use anyhow::Result;

use super::client::{Client, PASSWORD};
use super::pair::{ADDRESS, NO_PERSISTENCE, OLD_KEYS, Pair};

#[test]
#[ignore = "`make test-units` runs it"]
fn switchovers_lose_nothing_and_the_guide_can_be_undone() -> Result<()> {
    let pair = Pair::start(NO_PERSISTENCE)?;
    pair.is_refused("b", "When no host serves", "A primary already serves")?;
    // It never reads what is published, which must not hold the role back.
    let mut subscriber = Client::open(pair.site.cluster.lab.switch(), ADDRESS)?;
    subscriber.ask("SUBSCRIBE news")?;
    let publish = "EVAL \"return redis.call('PUBLISH', 'news', string.rep('x', 4e6))\" 0";
    assert_eq!(pair.ask("a", publish)?, "1");

    let writes = pair.writing(false, || {
        let switchover = pair.page.commands("Move the primary", 0)?[0];
        let restart = "systemctl restart redis-server";
        for (old, new, command) in [("a", "b", switchover), ("b", "a", restart)] {
            pair.serves(old)?;
            pair.ask(old, "CONFIG REWRITE")?;
            pair.ask(new, "CONFIG REWRITE")?;
            pair.site.sh(old, command)?;
            pair.serves(new)?;
            pair.stands_by(old)?;
            pair.shows(old, "master_link_status:up")?;
            (pair.site).sh(old, "safetimer-redis status | grep 'could take over'")?;
        }
        Ok(())
    })?;
    pair.holds("a", &writes)?;

    for name in ["b", "a"] {
        pair.follow(name, "Take it out", 0)?;
    }
    pair.site.sh("a", "systemctl start redis-server")?;
    assert!(pair.client("a")?.is_primary()?);
    pair.holds("a", &writes)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_freeze_a_partition_a_hang_and_a_crash_lose_no_write_that_wait_confirmed() -> Result<()> {
    let mut pair = Pair::start("enable-debug-command yes")?;
    let cluster = &pair.site.cluster;
    let writes = pair.writing(true, || {
        pair.serves("a")?;
        // As a long fork does.
        pair.ask("a", "DEBUG SLEEP 1.5")?;
        assert!(pair.client("a")?.is_primary()?);

        pair.signal("a", "STOP")?;
        pair.serves("b")?;
        pair.stands_by("a")?;

        pair.serves("b")?;
        cluster.lab.partition(&["b"])?;
        pair.serves("a")?;
        cluster.lab.heal()?;
        pair.stands_by("b")?;

        pair.serves("a")?;
        let hang = format!("timeout 1 redis-cli -a {PASSWORD} debug sleep 60");
        pair.site.fails("a", &hang)?;
        pair.serves("b")?;
        pair.stands_by("a")?;

        pair.serves("b")?;
        cluster.host("b").crash()?;
        pair.serves("a")
    })?;
    pair.holds("a", &writes)?;
    pair.boot("b")?;
    pair.stands_by("b")?;
    assert!(!pair.client("b")?.is_primary()?);
    pair.holds("b", &writes)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_write_that_wait_did_not_confirm_can_be_lost_and_min_replicas_refuses_more() -> Result<()> {
    let pair = Pair::start("min-replicas-max-lag 1")?;
    let mut client = pair.client("a")?;
    client.ask("SET confirmed x")?;
    assert_eq!(client.ask("WAIT 1 0")?, "1");
    pair.cut_replication()?;
    assert_eq!(client.ask("SET unconfirmed x")?, "OK");
    assert_eq!(client.ask("WAIT 1 100")?, "0");
    client.ask("CONFIG SET min-replicas-to-write 1")?;
    let refusal = client.ask("SET refused x").unwrap_err();
    assert!(refusal.to_string().contains("NOREPLICAS"), "{refusal}");

    pair.signal("a", "KILL")?;
    pair.shows("b", "role:master")?;
    assert_eq!(pair.ask("b", "KEYS *confirmed")?, "confirmed");
    assert_eq!(pair.old_keys("b")?, OLD_KEYS);
    Ok(())
}
