//! `make soak-postgres`: rounds of random faults under load. After each, the cluster must return to
//! protected by itself, with no acknowledged commit lost and no read stale.
//!
//! A seed replays the draws. What they meet also depends on the machine's timing.

mod damage;
mod disk;
mod load;
mod options;
mod plan;
mod recovery;
mod report;
mod rig;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use safetimer_lab::now;

use options::Options;
use plan::Plan;
use report::Tally;
use rig::Rig;

/// Long enough for the longest back-off of `run`, a copy that fails, and another.
const RECOVERY: Duration = Duration::from_secs(120);

#[test]
#[ignore = "make soak-postgres"]
fn survives_random_pairs_of_faults() -> Result<()> {
    let options = Options::from_environment()?;
    let (seed, hosts) = (options.seed, options.hosts);
    println!("\nseed {seed}, {hosts} database hosts");
    let mut rig = Rig::start(hosts)?;
    let mut tally = Tally::new();
    let outcome = soak(&mut rig, &options, &mut tally);
    if outcome.is_err() {
        report::explain(&rig.cluster, tally.round_began);
    }
    println!("seed {seed}: {tally}");
    outcome.with_context(|| format!("to replay: make soak-postgres SEED={seed} HOSTS={hosts}"))
}

fn soak(rig: &mut Rig, options: &Options, tally: &mut Tally) -> Result<()> {
    let mut random = Rng::with_seed(options.seed);
    while tally.failovers < options.failovers && now() - tally.began < options.duration {
        let plan = Plan::draw(&mut random);
        let title = format!("seed {} round {}: {plan}", options.seed, tally.rounds + 1);
        let outcome = round(rig, &plan, tally).with_context(|| title.clone())?;
        println!("{title} => {outcome}");
    }
    tally.add_audit(&rig.client.audit()?)?;
    tally.wal_megabytes = rig.load.check(rig.cluster.on(&rig.primary))?;
    Ok(())
}

fn round(rig: &mut Rig, plan: &Plan, tally: &mut Tally) -> Result<String> {
    rig.tidy()?;
    tally.round_began = now();
    let from = rig.primary.clone();
    rig.play(plan)?;
    let recovery = rig.recover(RECOVERY)?;
    let mut primaries = vec![from];
    primaries.extend(recovery::promoted(&rig.cluster, tally.round_began));
    primaries.dedup();
    tally.add_round(primaries.len() - 1, recovery);

    // A commit that is lost stays lost, so the audits of all commits can be ever further apart.
    tally.add_audit(&rig.client.audit_recent()?)?;
    if tally.rounds.is_power_of_two() {
        tally.add_audit(&rig.client.audit()?)?;
    }
    if tally.rounds.is_multiple_of(10) {
        tally.wal_megabytes = rig.load.check(rig.cluster.on(&rig.primary))?;
    }
    let seconds = recovery.as_secs_f64();
    Ok(format!(
        "{}, recovered in {seconds:.1} s",
        primaries.join(">")
    ))
}

#[test]
#[ignore = "make test-postgres"]
fn each_check_can_fail() -> Result<()> {
    fn fails<T>(outcome: Result<T>, reason: &str) -> Result<()> {
        let error = outcome.err().with_context(|| format!("no {reason:?}"))?;
        ensure!(format!("{error:#}").contains(reason), "{error:#}");
        Ok(())
    }

    let mut rig = Rig::start(2)?;
    rig.recover(RECOVERY)?;
    let primary = rig.cluster.on(&rig.primary);
    let mut tally = Tally::new();
    tally.add_audit(&rig.client.audit_recent()?)?;
    rig.client.commits()?;
    primary.sql("delete from numbers")?;
    fails(tally.add_audit(&rig.client.audit_recent()?), "lost")?;

    primary.sql("update pgbench_tellers set tbalance = tbalance + 1")?;
    fails(rig.load.check(primary), "balances")?;

    let standby = rig.cluster.others(&rig.primary)[0];
    (rig.cluster.on(standby)).shell("safetimer maintenance on")?;
    rig.cluster.reaches(standby, "standby-blocked")?;
    fails(rig.recover(Duration::from_secs(2)), "not protected")
}
