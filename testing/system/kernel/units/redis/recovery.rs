//! Restarts of both hosts, slow loads, and passwords.

use anyhow::Result;

use super::pair::Pair;
use crate::guides::page::Page;
use crate::units::site::LONG_TIMEOUT;

const RECOVER: &str = "When no host serves";

#[test]
#[ignore = "`make test-units` runs it"]
fn after_a_power_cut_only_the_later_primary_can_be_chosen() -> Result<()> {
    let mut pair = Pair::start("appendonly yes\nappendfsync always")?;
    pair.shows("b", "aof_rewrite_in_progress:0")?;
    pair.site.cluster.host("a").crash()?;
    let writes = pair.writing(false, || pair.serves("b"))?;
    pair.site
        .host("b")
        .until("grep -r 'epoch .* on b' /var/lib/redis")?;
    pair.site.cluster.host("b").crash()?;

    pair.boot("a")?;
    pair.is_refused("a", RECOVER, "cannot tell whether the other host has newer")?;
    pair.boot("b")?;
    pair.nobody_serves()?;
    pair.is_refused("a", RECOVER, "has the data of a later primary")?;
    pair.follow("b", RECOVER, 0)?;
    pair.stands_by("a")?;
    pair.holds("a", &writes)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn an_acl_user_serves_and_a_reboot_of_both_with_a_slow_load_loses_nothing() -> Result<()> {
    let page = Page::read("redis")?;
    let user = page.commands("Passwords", 0)?[0].replace("CHANGE-ME", "its-own");
    let page = page.with(
        "masterauth CHANGE-ME",
        "masteruser safetimer\n    masterauth \"its-own\"",
    )?;
    let mut pair = Pair::protect(page, &user, LONG_TIMEOUT)?.begin()?;

    // Neither a password that is refused nor a slip in a file ends the primary.
    let process = "systemctl show --value -p MainPID redis-server";
    let before = pair.site.sh("a", process)?;
    pair.ask("a", "ACL SETUSER safetimer off")?;
    pair.site.cluster.beats("c", 2)?;
    pair.ask("a", "ACL SETUSER safetimer on")?;
    let file = "/etc/safetimer/members/redis.conf";
    (pair.site).sh("a", &format!("echo REDIS_MAX_LAG=10s >>{file}"))?;
    pair.is_refused("a", RECOVER, "must be a whole number of seconds")?;
    pair.site.cluster.beats("c", 2)?;
    pair.site.sh("a", &format!("sed -i /MAX_LAG/d {file}"))?;
    assert_eq!(pair.site.sh("a", process)?, before);

    let slow = "key-load-delay 5000\nloading-process-events-interval-bytes 1024";
    (pair.site).sh("b", &format!("echo '{slow}' >>/etc/redis/redis.conf"))?;
    let writes = pair.writing(false, || {
        pair.serves("a")?;
        pair.site.host("a").shut_down()?;
        pair.serves("b")?;
        pair.site.host("b").shut_down()
    })?;
    pair.boot("a")?;
    pair.boot("b")?;
    pair.is_refused("a", RECOVER, "has the data of a later primary")?;
    pair.follow("b", RECOVER, 0)?;
    pair.stands_by("a")?;
    pair.holds("a", &writes)
}
