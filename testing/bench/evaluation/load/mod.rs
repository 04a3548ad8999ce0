//! Needless failovers while the machine is loaded, for every setting at once.

mod packets;
mod plot;
mod replay;
mod stalls;
mod stress;

use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_protocol::Rule;

use crate::report::Report;
use crate::rivals::rig::Rig;
use crate::rivals::setting::{Service, Setting};
use crate::rivals::{self, needless, tools};
use stress::Stress;

/// Each rig's needless failovers, as [`needless::count`] gives them.
type Counts = Vec<Option<usize>>;

pub fn measure(report: &Report) -> Result<()> {
    tools::program("sbin/keepalived")?;
    let stress = Stress::new(report)?;
    let rigs = Rig::start_all(&settings(report));
    ensure!(!rigs.is_empty(), "nothing started");
    eprintln!("load: {} settings, for {:?}", rigs.len(), stress.time);
    let (all, mut rates, mut stalls) = (Vec::from_iter(&rigs), Vec::new(), Default::default());
    let loaded = needless::count(&all, || {
        stalls = stalls::during(stress.time, || {
            rates = packets::during(&rigs, stress.time, || stress.run())?;
            Ok(())
        })?;
        Ok(())
    })?;
    let (longest, mut met) = (replay::longest(&stalls.total), Vec::new());
    eprintln!("load: {} stalls of the holders alone", longest.len());
    let alone = needless::count(&all, || {
        met = replay::play(&rigs, &longest)?;
        Ok(())
    })?;

    let minutes = stress.time.as_secs_f64() / 60.0;
    let (mut rows, mut points) = (Vec::new(), Vec::new());
    for (place, rig) in rigs.iter().enumerate() {
        points.extend(loaded[place].map(|count| (rig.setting, count as f64 / minutes)));
        rows.push(vec![
            rig.setting.to_string(),
            rig.setting.dead_time().as_millis().to_string(),
            needless::shown(loaded[place]),
            format!("{} of {}", needless::shown(alone[place]), met[place]),
            format!("{:.0}", rates[place]),
        ]);
    }
    let failovers = format!("needless failovers in {} s", stress.time.as_secs());
    let header = [
        "setting",
        "silence that it waits for, ms",
        &failovers,
        "when only the holder stalls, of so many stalls",
        "load, packets a second",
    ];
    report.table("load", &header, &rows)?;
    report.table("stalls", &stalls::HEADER, &stalls.rows)?;
    plot::draw(&report.plot("load")?, &points)?;

    let settings = Vec::from_iter(rigs.iter().map(|it| it.setting));
    drop(rigs);
    let cases = [
        ("all hosts stall", loaded),
        ("only the holder stalls", alone),
    ];
    gaps(report, &settings, cases)
}

/// The gap after a crash, for each tool at its shortest setting that held.
fn gaps(report: &Report, settings: &[Setting], cases: [(&str, Counts); 2]) -> Result<()> {
    let chosen = cases.map(|(case, counts)| (case, shortest_that_held(settings, &counts)));
    let is_chosen = |it: &&Setting| chosen.iter().any(|(_, held)| held.contains(it));
    let played = Vec::from_iter(settings.iter().filter(is_chosen).copied());
    let gaps = rivals::crash_gaps(report, &played);
    let gap = |setting| {
        gaps[played
            .iter()
            .position(|it| it == setting)
            .expect("it was played")]
    };
    let mut rows = Vec::new();
    for (case, held) in &chosen {
        let rival = held.iter().find(|it| matches!(it, Setting::Keepalived(_)));
        for setting in held {
            let ratio =
                rival.map(|rival| format!("{:.2}", gap(setting).median / gap(rival).median));
            let cells = [
                case.to_string(),
                setting.to_string(),
                gap(setting).to_string(),
            ];
            rows.push(
                cells
                    .into_iter()
                    .chain([ratio.unwrap_or_default()])
                    .collect(),
            );
        }
    }
    let header = ["load", "setting", "gap, ms", "over keepalived's"];
    report.table("equal-gaps", &header, &rows)
}

/// For each tool. A setting counts only if every longer one held too.
fn shortest_that_held(settings: &[Setting], counts: &Counts) -> Vec<Setting> {
    let all = Vec::from_iter(settings.iter().zip(counts));
    let tools = all.chunk_by(|a, b| a.0.tool() == b.0.tool());
    let held = tools.filter_map(|it| it.iter().rev().take_while(|it| *it.1 == Some(0)).last());
    held.map(|it| *it.0).collect()
}

/// Each tool's are together, shortest first. More clusters would starve each other, since all run at
/// real-time priority.
fn settings(report: &Report) -> Vec<Setting> {
    let ms = |it: &u64| Duration::from_millis(*it);
    let ours = |rule| move |it| Setting::Ours(rule, ms(it), Service::AddressOnly);
    let quorum = report.size(&[10, 15, 20, 25, 35, 50][..], &[10, 50]);
    let adverts = report.size(&[10, 20, 30][..], &[10, 20]);
    (quorum.iter().map(ours(Rule::Quorum)))
        .chain([50, 100, 200].iter().map(ours(Rule::Sent)))
        .chain(adverts.iter().map(ms).map(Setting::Keepalived))
        .collect()
}
