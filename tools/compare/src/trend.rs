//! When did a series shift?

mod cuts;
mod fit;
mod history;
mod modes;
mod noise;
mod search;
mod season;
mod since;
mod timeline;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::compare::{Verdict, note_direction};
use crate::data::{self, Dataset, Notes, Series};
use crate::failures::{self, Broken};
use crate::stats::ALPHA;
use crate::suite;
use crate::units::Better;
use crate::words::{self, count};
use cuts::SHORTEST;
pub(crate) use history::{History, Shift};
use since::Since;
use timeline::timeline;

/// The chance of a false shift that one series is allowed, if the number of series allows as much.
const SERIES_ALPHA: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct Trend {
    version: u32,
    pub(crate) source: String,
    pub(crate) series: Vec<History>,
    pub(crate) failures: Vec<Broken>,
    pub(crate) margin: f64,
    pub(crate) since: Option<String>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
}

impl Trend {
    /// A shift that is shown to be within `margin`, a fraction, is listed but is no regression. Nor
    /// is one that came before `since`, or that has recovered.
    pub fn of(mut set: Dataset, margin: f64, since: Option<&str>) -> Result<Self> {
        ensure!(
            !set.series.is_empty(),
            "{} has no usable result: {}",
            set.source,
            words::list(&set.notes.warnings)
        );
        let start = since.map(|it| Since::parse(it, &set)).transpose()?;
        suite::label_queries(&mut set);
        let queries = suite::query_columns(&set, None);
        let by_hand = !set.reading.by.is_empty();

        set.settle_history(|column| queries.iter().any(|it| it == column));
        let means = suite::means(&set);
        if !means.is_empty() {
            set.notes.say(format!(
                "geomean is each night's geometric mean over {}.",
                queries.join(" and ")
            ));
            set.series.retain(|_| !by_hand);
        }
        set.settle_history(|column| !queries.iter().any(|it| it == column));
        let mut failures = failures::latest(&set);
        // Failures that reach the present come after every index.
        failures.retain(|it| start.is_none_or(|start| start.covers(usize::MAX, &it.since)));
        set.series.retain(|it| !it.is_faultless());
        set.series.splice(..0, means);
        let (names, mut notes) = (data::names(set.series.iter()), set.notes);
        let alpha = SERIES_ALPHA.min(ALPHA / 2.0 / names.len() as f64);
        let directions = Vec::from_iter(set.series.iter().map(|it| it.direction(&set.reading)));
        let unknown = names.iter().zip(&directions).filter(|it| it.1.is_none());
        note_direction(unknown.map(|it| it.0), &mut notes);
        let all = set.series.iter().flat_map(|it| it.usable());
        let nights = BTreeSet::from_iter(all.filter_map(|it| it.night(0)));
        let examine = |((name, better), series): ((String, Option<Better>), Series)| {
            let absent = match series.usable().filter_map(|it| it.night(0)).max() {
                Some(last) => nights.range(last + 1..).count(),
                None => 0,
            };
            let mut blanks = Vec::from_iter(
                series
                    .points
                    .iter()
                    .map(|it| (it.position(), it.value.is_nan())),
            );
            blanks.sort_unstable();
            let absent = absent.max(blanks.iter().rev().take_while(|it| it.1).count());
            let rows = timeline(series.points, set.reading.per.as_deref(), &mut notes);
            let mut history = History {
                name,
                judged: rows.len() >= 2 * SHORTEST,
                points: rows.len(),
                absent,
                unit: series.unit.symbol.clone(),
                better,
                measure: series.unit,
                rows,
                ..History::default()
            };
            if history.judged {
                history.examine(alpha, margin);
                history.weigh(margin, start);
            }
            history
        };
        let series = Vec::from_iter(
            names
                .into_iter()
                .zip(directions)
                .zip(set.series)
                .map(examine),
        );
        ensure!(!series.is_empty(), "{} holds no series", set.source);
        let short = series.iter().filter(|it| it.points < 2 * SHORTEST);
        let short = words::list(short.map(|it| &it.name));
        if !short.is_empty() {
            let least = count(2 * SHORTEST, "point");
            notes.warn(format!("Too short to judge, with under {least}: {short}."));
        }
        // Read backwards, a slowdown is a speed-up.
        let mut shifts = series.iter().flat_map(|it: &History| &it.changes);
        if let Some(why) = set
            .disorder
            .filter(|_| shifts.any(|it| it.verdict != Verdict::Same))
        {
            notes.distrust(why);
        }
        Ok(Self {
            version: crate::JSON_VERSION,
            source: set.source,
            series,
            failures,
            margin,
            since: since.map(String::from),
            notes,
        })
    }

    /// Whether any series has shifted for the worse and stayed there, or has begun to fail.
    pub fn regressed(&self) -> bool {
        let mut shifts = self.series.iter().flat_map(|it| &it.changes);
        shifts.any(|it| it.fails) || !self.failures.is_empty()
    }

    pub fn judged(&self) -> bool {
        self.series.iter().any(|it| it.judged) && self.notes.doubt.is_none()
    }
}
