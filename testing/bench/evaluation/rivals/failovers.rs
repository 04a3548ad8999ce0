//! The gap in service and the overlap, when the holder fails and when it hands over.

use std::time::Duration;

use anyhow::Result;
use safetimer_agent::config::DEFAULT_TIMEOUT;
use safetimer_lab::now;
use safetimer_protocol::Rule;

use super::fault::Fault::{self, Crash, Cut, Exit, Pause, Stop, Switchover};
use super::rig::Rig;
use super::schedule::{self, Case};
use super::setting::Service::{AddressOnly, Cold};
use super::setting::Setting;
use super::trial::outage;
use crate::report::Report;

const KEEPALIVED: Setting = Setting::Keepalived(Duration::from_millis(10));
const COLD: Setting = Setting::Ours(Rule::Quorum, DEFAULT_TIMEOUT, Cold);
const BARE: Setting = Setting::Ours(Rule::Quorum, DEFAULT_TIMEOUT, AddressOnly);
const SWITCHOVERS: [(Setting, Fault, &str); 5] = [
    (COLD, Exit, "cold standby: the service exits"),
    (COLD, Switchover, "cold standby: `switchover`"),
    (BARE, Switchover, "address only: `switchover`"),
    (BARE, Stop, "address only: `run` is stopped"),
    (KEEPALIVED, Stop, "keepalived is stopped"),
];

/// The two groups run apart, so that the switchovers do not wait behind other labs' heartbeats.
pub fn measure(report: &Report, shortest: Option<Duration>, deadline: Duration) -> Result<()> {
    switchovers(report, now() + deadline.saturating_sub(now()) / 3)?;
    failures(report, shortest, deadline)
}

fn switchovers(report: &Report, deadline: Duration) -> Result<()> {
    let trials = report.size(31, 1);
    let mut cases = SWITCHOVERS.map(|(setting, fault, _)| Case::new(setting, fault, trials));
    let mut rigs = Rig::start_all(&[COLD, BARE, KEEPALIVED]);
    schedule::run(&mut rigs, &mut cases, deadline);
    let rows = cases.iter().zip(SWITCHOVERS).map(|(it, (.., event))| {
        let gap = format!("{:.2}", it.delay());
        vec![event.into(), gap, it.overlap(), it.trials()]
    });
    let header = ["event", "gap, ms", "both hosts send for, ms", "trials"];
    report.table("switchovers", &header, &Vec::from_iter(rows))
}

fn failures(report: &Report, shortest: Option<Duration>, deadline: Duration) -> Result<()> {
    let mut timeouts = vec![Duration::from_millis(20), DEFAULT_TIMEOUT];
    timeouts.extend(shortest);
    timeouts.sort();
    timeouts.dedup();
    let ours = |timeout| Setting::Ours(Rule::Quorum, timeout, AddressOnly);
    let mut settings = Vec::from_iter(timeouts.into_iter().map(ours));
    settings.extend([KEEPALIVED, Setting::Etcd]);

    let case = |setting, fault, trials| Case::new(setting, fault, report.size(trials, 1));
    let mut cases = Vec::new();
    for fault in [Crash, Pause, Cut] {
        cases.extend(settings.iter().map(|it| match (*it, fault) {
            (Setting::Etcd, Crash) => case(*it, fault, 4),
            (Setting::Etcd, _) => case(*it, fault, 2),
            (_, Crash) => case(*it, fault, 21),
            _ => case(*it, fault, 6),
        }));
    }
    let mut rigs = Rig::start_all(&settings);
    schedule::run(&mut rigs, &mut cases, deadline);

    let (crashes, outages) = cases.split_at(settings.len());
    let row = |it: &Case| vec![it.setting.to_string(), it.delay().to_string(), it.trials()];
    let header = ["setting", "gap after a silent crash, ms", "trials"];
    report.table("gaps", &header, &Vec::from_iter(crashes.iter().map(row)))?;

    let row = |it: &Case| {
        let what = if it.fault == Pause {
            "daemon paused"
        } else {
            "host cut off"
        };
        let fault = format!("{what} for {} ms", outage(it.setting).as_millis());
        vec![it.setting.to_string(), fault, it.overlap(), it.trials()]
    };
    let header = ["setting", "fault", "both hosts send for, ms", "trials"];
    report.table(
        "overlaps",
        &header,
        &Vec::from_iter(outages.iter().map(row)),
    )
}
