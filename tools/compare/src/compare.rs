//! Did a change slow this workload?

mod doubts;
mod headroom;
mod metric;
mod nightly;
mod pairing;
mod sides;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::data::{Dataset, Notes};
use crate::failures::Failure;
use crate::stats::{self, ALPHA};
use crate::words;

pub use headroom::Load;
pub(crate) use headroom::{Headroom, Outlook};
pub(crate) use metric::{Kind, Metric, Pair, Verdict};
pub use nightly::Nights;

#[derive(Clone, Debug)]
pub struct Settings {
    /// `same` means shown to be within this fraction.
    pub margin: f64,
    pub load: Load,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            margin: 0.02,
            load: Load::default(),
        }
    }
}

/// What two sides have to be judged on.
#[derive(Default)]
struct Paired {
    pairs: Vec<Pair>,
    failures: Vec<Failure>,
    missing: Vec<String>,
    notes: Notes,
}

/// The change in the geometric mean of the medians. A median of zero or less has no place in it.
fn geomean<'a>(metrics: impl Iterator<Item = &'a Metric>) -> Option<f64> {
    let logs = Vec::from_iter(metrics.map(|it| (it.after / it.before).ln()));
    (!logs.is_empty()).then(|| stats::mean(&logs).exp_m1())
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    version: u32,
    pub(crate) before: String,
    pub(crate) after: String,
    pub(crate) metrics: Vec<Metric>,
    pub(crate) failures: Vec<Failure>,
    /// The metrics that only the side before has.
    pub(crate) missing: Vec<String>,
    pub(crate) geomean: Option<f64>,
    pub(crate) geomeans: BTreeMap<String, f64>,
    pub(crate) margin: f64,
    /// The queries of nightly suites with no change of their own. The others are in `metrics`.
    pub(crate) queries: Vec<Metric>,
    pub(crate) headroom: Vec<Headroom>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
    #[serde(skip)]
    pub(crate) nightly: bool,
    #[serde(skip)]
    asked_for_headroom: bool,
}

/// The share of the chance of a false alarm that goes to single queries.
const QUERIES_SHARE: f64 = 0.2;

impl Comparison {
    /// Compares two files or folders.
    pub fn of(before: Dataset, after: Dataset, settings: &Settings) -> Result<Self> {
        let sides = [before.source.clone(), after.source.clone()];
        let machine = [before.machine_cpu.clone(), after.machine_cpu.clone()];
        let paired = pairing::pair(before, after)?;
        Self::judge(sides, paired, settings).with_headroom(&settings.load, machine)
    }

    /// Compares two columns, labels or commands of one file. If it has only two, they need no naming.
    pub fn within(both: Dataset, sides: Option<[&str; 2]>, settings: &Settings) -> Result<Self> {
        let [before, after] = sides::split(both, sides)?;
        Self::of(before, after, settings)
    }

    /// Compares the nights on either side of a date.
    pub fn nightly(history: Dataset, nights: &Nights, settings: &Settings) -> Result<Self> {
        let (sides, paired) = nightly::pair(history, nights)?;
        let mut found = Self::judge(sides, paired, settings);
        found.nightly = true;
        found.with_headroom(&settings.load, Default::default())
    }

    /// Forecasts from the CPU figures in the settings alone.
    pub fn of_load(settings: &Settings) -> Result<Self> {
        Self::judge(Default::default(), Paired::default(), settings)
            .with_headroom(&settings.load, Default::default())
    }

    /// Whether a metric got worse or may have, runs began to fail, or a forecast that was asked for
    /// leaves too little CPU.
    pub fn regressed(&self) -> bool {
        let short = |it: &Headroom| it.outlook != Outlook::Fits && it.cost_change > 0.0;
        self.metrics.iter().any(|it| it.verdict.fails())
            || self.failures.iter().any(|it| it.new)
            || (self.asked_for_headroom && self.headroom.iter().any(short))
    }

    /// Whether any metric has an interval, or a forecast was asked for, and nothing casts doubt on it.
    pub fn judged(&self) -> bool {
        let any = self.metrics.iter().any(Metric::is_judged) || self.asked_for_headroom;
        any && self.notes.doubt.is_none()
    }

    /// The worst forecast, if one was asked for.
    pub(crate) fn outlook(&self) -> Option<Outlook> {
        let all = self.headroom.iter().map(|it| it.outlook);
        all.max().filter(|_| self.asked_for_headroom)
    }

    fn with_headroom(mut self, load: &Load, machine: [Vec<f64>; 2]) -> Result<Self> {
        self.headroom = headroom::forecast(&self.metrics, machine, load, &mut self.notes)?;
        self.asked_for_headroom = load.is_asked();
        Ok(self)
    }

    fn judge(sides: [String; 2], paired: Paired, settings: &Settings) -> Self {
        let Paired {
            pairs,
            failures,
            missing,
            mut notes,
        } = paired;
        let queries = pairs.iter().filter(|it| it.kind == Kind::Query).count() as f64;
        let others = pairs.len() as f64 - queries;
        // Bonferroni's correction, because it gives intervals that all hold at once.
        let alpha = |kind| match kind {
            Kind::Query => ALPHA * QUERIES_SHARE / queries,
            _ if queries > 0.0 => ALPHA * (1.0 - QUERIES_SHARE) / others,
            _ => ALPHA / others,
        };
        let unknown = pairs
            .iter()
            .filter(|it| it.better.is_none() && it.kind == Kind::Total);
        note_direction(unknown.map(|it| &it.name), &mut notes);
        let judge = |pair: Pair| {
            let alpha = alpha(pair.kind);
            Metric::judge(pair, alpha, settings.margin)
        };
        let all = Vec::from_iter(pairs.into_iter().map(judge));
        let listed = |it: &Metric| {
            it.pair
                .suite
                .is_none_or(|suite| it.stands_out_from(&all[suite]))
        };
        let mut listed = Vec::from_iter(all.iter().map(listed)).into_iter();
        let (metrics, queries): (Vec<_>, _) =
            all.into_iter().partition(|_| listed.next() == Some(true));

        let counted = |it: &&Metric| it.kind == Kind::Total && it.before > 0.0 && it.after > 0.0;
        let counted = metrics.iter().filter(counted);
        let mut units = BTreeMap::<_, Vec<&Metric>>::new();
        for metric in counted.clone() {
            units.entry(metric.pair.group()).or_default().push(metric);
        }
        let unnamed = |it: &&Metric| it.unit.is_empty() && it.pair.better.is_none();
        let by_unit = |(unit, all): (String, Vec<_>)| Some((unit, geomean(all.into_iter())?));
        let [before, after] = sides;
        Self {
            version: crate::JSON_VERSION,
            before,
            after,
            geomean: geomean(counted.clone().filter(|it| it.pair.outline.is_time()))
                .or_else(|| geomean(counted.filter(unnamed))),
            geomeans: units.into_iter().filter_map(by_unit).collect(),
            metrics,
            failures,
            missing,
            queries,
            margin: settings.margin,
            notes,
            ..Self::default()
        }
    }
}

pub(crate) fn note_direction<'a>(unknown: impl Iterator<Item = &'a String>, notes: &mut Notes) {
    let names = words::list(unknown);
    if !names.is_empty() {
        notes.say(format!(
            "Which way is better is not known for {names}; say so with --higher-is-better NAME or \
             --lower-is-better NAME."
        ));
    }
}
