//! When did a series shift?

mod cuts;
mod fit;
mod noise;
mod search;
mod timeline;
mod weekly;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::compare::{Verdict, note_direction};
use crate::data::{self, Dataset, Notes, Point, Series};
use crate::stats::ALPHA;
use crate::suite;
use crate::units::{Better, Unit};
use crate::words::{self, count};
use cuts::SHORTEST;
use noise::Noise;
use search::Segment;
use timeline::timeline;

/// The chance of a false shift that one series is allowed, if the number of series allows as much.
const SERIES_ALPHA: f64 = 0.01;

#[derive(Debug, Serialize)]
pub(crate) struct Shift {
    /// Among the series' own rows in order of time, with blank and failed ones counted.
    pub index: usize,
    /// These three are null when the level before is zero.
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub confidence: f64,
    pub verdict: Verdict,
    pub before: f64,
    pub after: f64,
    pub earliest: usize,
    pub latest: usize,
    /// Where the new level is reached, if that took a while.
    pub until: Option<usize>,
    pub line: Option<u32>,
    pub date: Option<String>,
    pub commit: Option<String>,
    /// The labels that changed at the same place.
    pub setting: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Drift {
    pub index: usize,
    pub until: usize,
    pub change: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct History {
    pub name: String,
    pub changes: Vec<Shift>,
    pub drifts: Vec<Drift>,
    pub spikes: Vec<usize>,
    /// How many of the last points are off the level, too few yet to be a shift.
    pub pending: usize,
    pub points: usize,
    /// Whether a pattern of seven days, or of seven rows, was taken out first.
    pub weekly: bool,
    pub unit: String,
    pub better: Better,
    #[serde(skip)]
    pub measure: Unit,
    /// Each point with its index.
    #[serde(skip)]
    pub rows: Vec<(usize, Point)>,
    /// The fitted level, as the indices and values of the ends of each stretch.
    #[serde(skip)]
    pub levels: Vec<[(usize, f64); 2]>,
}

#[derive(Debug, Serialize)]
pub struct Trend {
    version: u32,
    pub(crate) source: String,
    pub(crate) series: Vec<History>,
    pub(crate) margin: f64,
    #[serde(flatten)]
    pub(crate) notes: Notes,
}

impl History {
    fn examine(&mut self, alpha: f64, margin: f64) {
        let rows = &self.rows;
        // Slowdowns multiply, and noise grows with the level.
        let logs = rows.iter().all(|it| it.1.value > 0.0);
        let scaled = rows
            .iter()
            .map(|it| if logs { it.1.value.ln() } else { it.1.value });
        let mut scaled = Vec::from_iter(scaled);
        let weekday = |(index, point): &(usize, Point)| {
            point
                .night(0)
                .map_or(index % 7, |it| it.rem_euclid(7) as usize)
        };
        self.weekly = weekly::remove(&mut scaled, &Vec::from_iter(rows.iter().map(weekday)));
        let noise = Noise::of(scaled);
        let level = |it: f64| {
            if logs {
                noise.restore(it).exp()
            } else {
                noise.restore(it)
            }
        };
        // Rounding must not turn a level of zero into a tiny one.
        let level = |it: f64| Some(level(it)).filter(|it| logs || it.abs() > 1e-9 * noise.scale);
        let level = |it: f64| level(it).unwrap_or(0.0);
        let segments = search::segments(&noise, alpha);
        let ends = |it: &Segment| [(it.start, it.ends[0]), (it.end - 1, it.ends[1])];
        let placed = |it: &Segment| ends(it).map(|(at, value)| (rows[at].0, level(value)));
        self.levels = segments.iter().map(placed).collect();

        let shift = |segment: &Segment, [old, new]: [f64; 2], reach: f64, p: f64| {
            let (before, after) = (level(old), level(new));
            let base = if before == 0.0 { 1.0 } else { before.abs() };
            let [low, high] = [new - reach, new + reach].map(|it| (level(it) - before) / base);
            let relative = |value: f64| (before != 0.0).then_some(value);
            let (index, point) = &rows[segment.start];
            let (first, last) = segment.boundary.as_ref().map_or((0, 0), |it| it.place);
            let settings =
                (first.max(1)..=last).map(|at| [at - 1, at].map(|it| &rows[it].1.setting));
            let mut settings = settings.filter(|it| it[0] != it[1]).map(|it| it[1]);
            let margin = if before == 0.0 { 0.0 } else { margin };
            Shift {
                index: *index,
                change: relative((after - before) / base),
                low: relative(low),
                high: relative(high),
                confidence: 1.0 - p,
                verdict: Verdict::of((low, high), margin, self.better),
                before,
                after,
                earliest: rows[first].0,
                latest: rows[last].0,
                until: None,
                line: Some(point.line).filter(|it| *it > 0),
                date: point.time.map(data::Moment::text),
                commit: point
                    .commit
                    .as_deref()
                    .or(point.run.as_deref())
                    .map(String::from),
                setting: settings
                    .next()
                    .and_then(|it| it.as_deref())
                    .map(String::from),
            }
        };
        for (place, segment) in segments.iter().enumerate() {
            let step = segment.boundary.as_ref().filter(|it| it.is_step);
            (self.changes).extend(step.map(|it| shift(segment, it.levels, it.reach, it.p)));
            let [(index, from), (until, to)] = placed(segment);
            let flat = |it: Option<&Segment>| it.is_some_and(|it| it.ends[0] == it.ends[1]);
            let ramp = flat(segments.get(place + 1)) && place > 0 && flat(segments.get(place - 1));
            match &segment.boundary {
                _ if from == to => {}
                Some(bend) if ramp && step.is_none() => {
                    let levels = [segments[place - 1].ends[1], segments[place + 1].ends[0]];
                    let mut gradual = shift(segment, levels, bend.reach, bend.p);
                    gradual.until = Some(until);
                    self.changes.push(gradual);
                }
                _ if from != 0.0 && (to - from).abs() > margin * from.abs() => {
                    let change = (to - from) / from.abs();
                    self.drifts.push(Drift {
                        index,
                        until,
                        change,
                    });
                }
                _ => {}
            }
        }
        let spiky = |at: &usize| noise.raw[*at] != noise.clean[*at];
        self.spikes = (0..rows.len()).filter(spiky).map(|it| rows[it].0).collect();
        self.pending = (0..rows.len()).rev().take_while(spiky).count();
    }
}

impl Trend {
    /// A shift that is shown to be within `margin`, a fraction, is listed but is no regression.
    pub fn of(mut set: Dataset, margin: f64) -> Result<Self> {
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
        set.series.splice(..0, means);
        let (names, mut notes) = (data::names(set.series.iter()), set.notes);
        let alpha = SERIES_ALPHA.min(ALPHA / 2.0 / names.len() as f64);
        let directions = Vec::from_iter(set.series.iter().map(|it| it.direction(&set.reading)));
        let guessed = names.iter().zip(&directions).filter(|it| it.1.is_none());
        note_direction(guessed.map(|it| it.0), &mut notes);
        let examine = |((name, better), series): ((String, Option<Better>), Series)| {
            let rows = timeline(series.points, set.reading.per.as_deref(), &mut notes);
            let mut history = History {
                name,
                changes: Vec::new(),
                drifts: Vec::new(),
                spikes: Vec::new(),
                pending: 0,
                weekly: false,
                points: rows.len(),
                unit: series.unit.symbol.clone(),
                better: better.unwrap_or(Better::Lower),
                measure: series.unit,
                rows,
                levels: Vec::new(),
            };
            if history.points >= 2 * SHORTEST {
                history.examine(alpha, margin);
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
        Ok(Self {
            version: crate::JSON_VERSION,
            source: set.source,
            series,
            margin,
            notes,
        })
    }

    /// Whether any series shifted for the worse.
    pub fn regressed(&self) -> bool {
        let mut shifts = self.series.iter().flat_map(|it| &it.changes);
        shifts.any(|it| it.verdict == Verdict::Worse)
    }
}
