//! The fastest settings that hold on an idle machine.
//!
//! All candidates at once would fill two cores with real-time work. So each rule and BFD run one
//! at a time, side by side, and move to their next after a false report.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use super::needless;
use super::rig::Rig;
use super::setting::{Service, Setting};
use crate::RULES;
use crate::report::Report;

const TIMEOUTS: [u64; 11] = [2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100];
/// Intervals and multipliers.
const SESSIONS: [(u64, u32); 10] = [
    (1, 2),
    (1, 3),
    (1, 4),
    (1, 5),
    (2, 4),
    (3, 4),
    (5, 3),
    (7, 3),
    (10, 4),
    (20, 4),
];

struct Contender {
    rig: Rig,
    /// The next is last.
    slower: Vec<Setting>,
    watched: Duration,
    alarms: Option<usize>,
}

impl Contender {
    fn start(mut slower: Vec<Setting>) -> Option<Self> {
        let rig = std::iter::from_fn(|| slower.pop()).find_map(Rig::try_start)?;
        Some(Self {
            rig,
            slower,
            watched: Duration::ZERO,
            alarms: Some(0),
        })
    }

    fn holds(&self) -> bool {
        self.alarms == Some(0)
    }

    fn stays(&self) -> bool {
        self.holds() || self.slower.is_empty()
    }

    fn row(&self) -> Vec<String> {
        let (setting, watched) = (self.rig.setting, self.watched.as_secs_f64());
        let dead_time = format!("{:.1}", setting.dead_time().as_secs_f64() * 1e3);
        let alarms = needless::shown(self.alarms);
        vec![
            setting.to_string(),
            dead_time,
            format!("{watched:.1}"),
            alarms,
        ]
    }
}

/// For each rule and for BFD: whether it held through the whole of the last period, and its rig.
pub fn fastest(report: &Report) -> Result<Vec<(bool, Rig)>> {
    let period = Duration::from_secs(report.size(15, 1));
    let last_call = now() + Duration::from_secs(report.size(65, 5));
    let mut field = Vec::from_iter(ladders(report).into_iter().filter_map(Contender::start));
    let mut tried = Vec::new();
    loop {
        let is_last = now() > last_call;
        heat(&mut field, period, is_last)?;
        if is_last || field.iter().all(Contender::stays) {
            break;
        }
        let advance = |it: Contender| {
            if it.stays() {
                return Some(it);
            }
            eprintln!("{} does not hold", it.rig.setting);
            tried.push((it.rig.setting, it.row()));
            drop(it.rig);
            Contender::start(it.slower)
        };
        field = field.into_iter().filter_map(advance).collect();
    }
    tried.extend(field.iter().map(|it| (it.rig.setting, it.row())));
    tried.sort_by_key(|(setting, _)| setting.tool());
    let header = [
        "setting",
        "silence that it waits for, ms",
        "watched for, s",
        "false reports",
    ];
    let rows = Vec::from_iter(tried.into_iter().map(|(_, row)| row));
    report.table("holding", &header, &rows)?;
    Ok(field.into_iter().map(|it| (it.holds(), it.rig)).collect())
}

fn ladders(report: &Report) -> [Vec<Setting>; 3] {
    let ms = Duration::from_millis;
    let ours = |rule| TIMEOUTS.map(|it| Setting::Ours(rule, ms(it), Service::Watched));
    let [quorum, sent] = RULES.map(|rule| ours(rule).to_vec());
    let bfd = SESSIONS.map(|(interval, multiplier)| Setting::Bfd(ms(interval), multiplier));
    // The shortest timeouts would take a core from whatever else runs beside a quick run.
    let skipped = report.size(0, 6);
    [quorum, sent, bfd.to_vec()].map(|ladder| ladder.into_iter().skip(skipped).rev().collect())
}

/// Unless it is the last, it ends as soon as a contender has to move on.
fn heat(field: &mut [Contender], period: Duration, is_last: bool) -> Result<()> {
    // Building and removing labs leaves the kernel work to do.
    sleep(period / 30);
    let mut lasted = Duration::ZERO;
    let counts = needless::count(&Vec::from_iter(field.iter().map(|it| &it.rig)), || {
        let climbers = field.iter().filter(|it| !is_last && !it.slower.is_empty());
        let alarms = || climbers.clone().map(|it| it.rig.alarms()).sum::<usize>();
        let (began, before) = (now(), alarms());
        while lasted < period && alarms() == before {
            sleep(Duration::from_millis(100));
            lasted = now() - began;
        }
        Ok(())
    })?;
    for (contender, count) in field.iter_mut().zip(counts) {
        contender.watched += lasted;
        contender.alarms = contender.alarms.zip(count).map(|(old, new)| old + new);
    }
    Ok(())
}
