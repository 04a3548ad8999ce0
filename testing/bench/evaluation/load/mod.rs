//! Needless failovers while the machine is loaded, for every setting at once.

mod packets;
mod plot;
mod stalls;
mod stress;

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_protocol::Rule;

use crate::report::Report;
use crate::rivals::rig::Rig;
use crate::rivals::setting::{Service, Setting};
use crate::rivals::{needless, tools};
use stress::Stress;

pub fn measure(report: &Report) -> Result<()> {
    tools::program("sbin/keepalived")?;
    let stress = Stress::new(report)?;
    let rigs = Rig::start_all(&settings(report));
    ensure!(!rigs.is_empty(), "nothing started");
    eprintln!("load: {} settings, for {:?}", rigs.len(), stress.time);
    let (mut rates, mut stalled) = (Vec::new(), Vec::new());
    let counts = needless::count(&Vec::from_iter(&rigs), || {
        stalled = stalls::during(stress.time, || {
            rates = packets::during(&rigs, stress.time, || stress.run())?;
            Ok(())
        })?;
        Ok(())
    })?;

    let minutes = stress.time.as_secs_f64() / 60.0;
    let (mut rows, mut points) = (Vec::new(), Vec::new());
    for ((rig, count), packets) in rigs.iter().zip(counts).zip(rates) {
        let rate = count.map(|count| count as f64 / minutes);
        points.extend(rate.map(|rate| (rig.setting, rate)));
        rows.push(vec![
            rig.setting.to_string(),
            rig.setting.dead_time().as_millis().to_string(),
            needless::shown(count),
            rate.map_or(String::new(), |rate| format!("{rate:.1}")),
            format!("{packets:.0}"),
        ]);
    }
    let failovers = format!("needless failovers in {} s", stress.time.as_secs());
    let header = [
        "setting",
        "silence that it waits for, ms",
        &failovers,
        "a minute",
        "load, packets a second",
    ];
    report.table("load", &header, &rows)?;
    report.table("stalls", &stalls::HEADER, &stalled)?;
    plot::draw(&report.plot("load")?, &points)
}

/// `quorum` waits for 6/5 of its timeout and keepalived for three adverts, so from 25 ms up each
/// timeout has its match. More clusters would starve each other, since all run at real-time
/// priority.
fn settings(report: &Report) -> Vec<Setting> {
    let ms = |it: &u64| Duration::from_millis(*it);
    let ours = |rule| move |it| Setting::Ours(rule, ms(it), Service::AddressOnly);
    let quorum = report.size(&[10, 25, 50, 100][..], &[10, 50]);
    let adverts = report.size(&[10, 20, 40][..], &[10, 20]);
    (quorum.iter().map(ours(Rule::Quorum)))
        .chain([50].iter().map(ours(Rule::Sent)))
        .chain(adverts.iter().map(ms).map(Setting::Keepalived))
        .collect()
}
