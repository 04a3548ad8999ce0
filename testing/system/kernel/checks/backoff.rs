//! Back-off yields to a vacant role, and to nothing else.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use safetimer_lab::{Process, Signal, now};

use super::{PATIENT, QUICK, address_only};
use crate::harness::*;
use crate::service::{checks_again, count, flag, says_after};

/// A member whose check passes while its flag exists.
struct Member {
    run: Process,
    flag: PathBuf,
}

impl Member {
    fn start(cluster: &Cluster, host: &str, kind: &str, options: &[&str]) -> Result<Self> {
        let (flag, check) = flag(cluster, host);
        fs::write(&flag, "")?;
        let options = [&["--check", &check], &QUICK, &PATIENT, options].concat();
        let role = [&options[..], &["--role", "web"]].concat();
        let run = match kind {
            "address" => address_only(cluster, host, &options)?,
            "warm" => cluster.witness(host, &[&role[..], &["--on-promote", ":"]].concat())?,
            _ => cluster.witness(host, &role)?,
        };
        Ok(Self { run, flag })
    }

    /// Fails until it has ended, and is then healthy again.
    fn stutters(&self) -> Result<()> {
        checks_again(&self.flag)?;
        let since = now();
        fs::remove_file(&self.flag)?;
        says_after(&self.run, since, "backing off")?;
        Ok(fs::write(&self.flag, "")?)
    }

    /// Leaves it with a back-off that outlasts the tests' patience, though it is the only member.
    fn stutters_often(&self) -> Result<()> {
        for round in 1..=10 {
            self.has_held(round)?;
            self.stutters()?;
        }
        says(&self.run, "backing off for 30000 ms")?;
        self.has_held(11)
    }

    fn has_held(&self, times: usize) -> Result<()> {
        let held = || Ok(count(&self.run, "holds the role") >= times);
        eventually("it takes the role", held)
    }
}

fn back_off_lasts_only_while_another_host_can_serve(kind: &str) -> Result<()> {
    let cluster = Cluster::quorum()?;
    let a = Member::start(&cluster, "a", kind, &["--priority", "200", "--preempt"])?;
    a.stutters_often()?;

    let b = Member::start(&cluster, "b", kind, &[])?;
    cluster.stands_by("a", "b")?;
    a.stutters()?;
    b.has_held(1)?;
    cluster.takes_no_role("a", 3)?;

    // Nor does it come before a standby that has been steady.
    let c = Member::start(&cluster, "c", kind, &[])?;
    cluster.stands_by("a", "c")?;
    b.run.signal(Signal::SIGTERM)?;
    c.has_held(1)?;
    cluster.takes_no_role("a", 3)?;
    assert_eq!(count(&a.run, "holds the role"), 11);

    cluster.host("c").isolate()?;
    a.has_held(12)
}

#[test]
fn of_an_address() -> Result<()> {
    back_off_lasts_only_while_another_host_can_serve("address")
}

#[test]
fn of_a_warm_standby() -> Result<()> {
    back_off_lasts_only_while_another_host_can_serve("warm")
}

#[test]
fn of_a_cold_standby() -> Result<()> {
    back_off_lasts_only_while_another_host_can_serve("cold")
}

under_both_rules!(two_members_that_both_back_off_leave_no_role_vacant);

fn two_members_that_both_back_off_leave_no_role_vacant(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let a = Member::start(&cluster, "a", "address", &[])?;
    a.has_held(1)?;
    let b = Member::start(&cluster, "b", "address", &[])?;
    cluster.stands_by("a", "b")?;
    for round in 1..=10 {
        a.stutters()?;
        b.has_held(round)?;
        b.stutters()?;
        a.has_held(round + 1)?;
    }
    says(&b.run, "backing off for 30000 ms").map(drop)
}

#[test]
fn a_crash_loop_is_slowed_though_the_role_is_vacant() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let began = now();
    let run = cluster.spawn("a", &["run", "--role", "web", "--check", "true", "false"])?;
    let slowed = says(&run, "backing off for 3200 ms")?;
    assert!((slowed.time - began).as_millis() >= 100 + 200 + 400 + 800 + 1600);
    Ok(())
}
