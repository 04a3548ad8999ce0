//! One series, and the shifts, drifts and spikes in it.

use serde::Serialize;

use super::noise::Noise;
use super::search::{self, Segment};
use super::since::Since;
use super::{modes, season};
use crate::compare::Verdict;
use crate::data::{self, Detail, Point};
use crate::units::{Better, Unit};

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
    /// How far into a run, for a series of progress reports.
    pub seconds: Option<f64>,
    /// For a shift that would fail, the index by which the level was back.
    pub recovered: Option<usize>,
    /// Whether it makes the command exit with 1.
    pub fails: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Drift {
    pub index: usize,
    pub until: usize,
    pub change: f64,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct History {
    pub name: String,
    pub changes: Vec<Shift>,
    pub drifts: Vec<Drift>,
    pub spikes: Vec<usize>,
    /// How many of the last points are off the level, too few yet to be a shift.
    pub pending: usize,
    pub points: usize,
    /// For how many of the last days or rows it has no result.
    pub absent: usize,
    /// Whether a pattern of seven days, or of seven rows, was taken out first.
    pub weekly: bool,
    /// The length of another cycle that was taken out, in points.
    pub cycle: Option<usize>,
    /// Whether the noise has two modes, whose gap was taken out first.
    pub bimodal: bool,
    /// Whether it is long enough, and has points since `--since`.
    pub judged: bool,
    pub unit: String,
    pub better: Option<Better>,
    #[serde(skip)]
    pub measure: Unit,
    /// Each point with its index.
    #[serde(skip)]
    pub rows: Vec<(usize, Point)>,
    /// The fitted level, as the indices and values of the ends of each stretch.
    #[serde(skip)]
    pub levels: Vec<[(usize, f64); 2]>,
}

impl History {
    /// Where the level next came back from the shift at this place, to within the margin or the noise.
    fn recovery(&self, place: usize, margin: f64) -> Option<usize> {
        let shift = &self.changes[place];
        let size = shift.after - shift.before;
        let reach = |it: &Shift| {
            (it.high.zip(it.low)).map_or(0.0, |(high, low)| (high - low) / 2.0 * it.before.abs())
        };
        let is_back = |level: f64, doubt: f64| {
            let slack = (margin * shift.before.abs())
                .max(reach(shift).hypot(doubt))
                .min(size.abs() / 2.0);
            let left = (level - shift.before) * size.signum();
            left <= slack && (self.better.is_some() || left >= -slack)
        };
        let back = self.changes[place + 1..]
            .iter()
            .take(1000)
            .find(|it| is_back(it.after, reach(it)));
        let drifted = self
            .levels
            .last()
            .map(|it| it[1])
            .filter(|it| is_back(it.1, 0.0));
        back.map(|it| it.until.unwrap_or(it.index))
            .or(drifted.map(|it| it.0))
    }

    /// Decides which shifts still matter today.
    pub(super) fn weigh(&mut self, margin: f64, since: Option<Since>) {
        let first = self
            .rows
            .iter()
            .find(|it| since.is_none_or(|since| since.covers(it.0, &it.1)));
        let first = first.map_or(usize::MAX, |it| it.0);
        self.judged &= first < usize::MAX;
        for place in 0..self.changes.len() {
            if self.changes[place].verdict.fails() {
                let recovered = self.recovery(place, margin);
                // With no direction, the way back is a change too, and no fault.
                let index = self.changes[place]
                    .until
                    .unwrap_or(self.changes[place].index);
                let returns = self.better.is_none()
                    && self.changes[..place]
                        .iter()
                        .rev()
                        .take(1000)
                        .any(|it| it.recovered == Some(index));
                let shift = &mut self.changes[place];
                shift.recovered = if returns { Some(index) } else { recovered };
                shift.fails = shift.recovered.is_none() && index >= first;
            }
        }
    }

    pub(super) fn examine(&mut self, alpha: f64, margin: f64) {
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
        self.weekly = season::remove_week(&mut scaled, &Vec::from_iter(rows.iter().map(weekday)));
        self.cycle = season::remove_cycle(&mut scaled);
        let threshold = search::threshold(alpha, scaled.len());
        self.bimodal = modes::merge(&mut scaled, threshold);
        // Choosing each point's mode flatters the fit, and the modes may differ in their noise.
        let alpha = if self.bimodal { alpha / 4.0 } else { alpha };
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
                    .or(point.run.as_deref().filter(|_| point.whole().is_none()))
                    .map(String::from),
                seconds: match point.detail {
                    Detail::Interval { end, .. } => Some(end),
                    _ => None,
                },
                recovered: None,
                fails: false,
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
            let slope = |it: &Segment| it.ends[1] - it.ends[0];
            let (last, next) = (
                place.checked_sub(1).map(|it| &segments[it]),
                segments.get(place + 1),
            );
            // A ramp leads from one level to the next, or sets in and is still going on.
            let ramp = last.is_some_and(|last| match next {
                Some(next) => slope(last) == 0.0 && slope(next) == 0.0,
                None => slope(last) * slope(segment) <= 0.0,
            });
            match &segment.boundary {
                _ if from == to => {}
                Some(bend) if ramp && step.is_none() => {
                    let reached = next.map_or(segment.ends[1], |it| it.ends[0]);
                    let levels = [segments[place - 1].ends[1], reached];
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
