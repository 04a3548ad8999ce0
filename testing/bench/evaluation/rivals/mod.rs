//! Failovers and reports of a crash, beside keepalived, etcd and BIRD in the same run.

mod failovers;
mod fault;
mod idle;
pub mod needless;
pub mod rig;
mod schedule;
pub mod setting;
mod speech;
mod ticker;
pub mod tools;
mod trial;

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;
use safetimer_protocol::Rule;

use crate::report::Report;
use crate::stats::Estimate;
use fault::Fault;
use rig::Rig;
use schedule::Case;
use setting::Setting;

pub fn measure(report: &Report) -> Result<()> {
    // What is left of five minutes is for the last trial, and for clearing the labs away.
    let deadline = now() + Duration::from_secs(report.size(270, 34));
    for path in ["sbin/keepalived", "sbin/bird", "bin/etcd", "bin/etcdctl"] {
        tools::program(path)?;
    }
    let fastest = idle::fastest(report)?;
    let shortest = fastest.iter().find_map(|(_, rig)| match rig.setting {
        Setting::Ours(Rule::Quorum, timeout, _) => Some(timeout),
        _ => None,
    });
    reports(report, fastest)?;
    failovers::measure(report, shortest, deadline)
}

/// The gap in service after a silent crash, at each of these settings.
pub fn crash_gaps(report: &Report, settings: &[Setting]) -> Vec<Estimate> {
    let case = |it: &Setting| Case::new(*it, Fault::Crash, report.size(41, 1));
    let mut cases = Vec::from_iter(settings.iter().map(case));
    let deadline = now() + Duration::from_secs(report.size(150, 10));
    schedule::run(&mut Rig::start_all(settings), &mut cases, deadline);
    cases.iter().map(Case::delay).collect()
}

fn reports(report: &Report, fastest: Vec<(bool, Rig)>) -> Result<()> {
    let (held, mut rigs): (Vec<_>, Vec<_>) = fastest.into_iter().unzip();
    let case = |rig: &Rig| Case::new(rig.setting, Fault::Crash, report.size(41, 1));
    let mut cases = Vec::from_iter(rigs.iter().map(case));
    let deadline = now() + Duration::from_secs(report.size(40, 3));
    schedule::run(&mut rigs, &mut cases, deadline);
    let rows = cases.iter().zip(held).map(|(case, held)| {
        vec![
            case.setting.to_string(),
            if held { "yes" } else { "no" }.into(),
            case.delay().to_string(),
            case.trials(),
        ]
    });
    let header = ["setting", "held when idle", "reported after, ms", "trials"];
    report.table("reports", &header, &Vec::from_iter(rows))
}
