//! What every reader produces: named series of values.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use chrono::DateTime;
use serde::Serialize;

use crate::reading::Reading;
use crate::stats::Spread;
use crate::units::{self, Better, Dimension, Unit};
use crate::words;

pub const DAY: i64 = 86_400;
/// The measure of how many of a run's operations failed.
pub const FAILED: &str = "failed operations";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub utc: i64,
    /// Seconds east of UTC, as written.
    pub offset: i32,
}

impl Moment {
    pub fn at(utc: i64) -> Self {
        Self { utc, offset: 0 }
    }

    pub fn local(self) -> i64 {
        self.utc + i64::from(self.offset)
    }

    pub fn day(self) -> i64 {
        self.local().div_euclid(DAY)
    }

    pub fn text(self) -> String {
        let format = match self.local().rem_euclid(DAY) {
            0 => "%Y-%m-%d",
            _ => "%Y-%m-%d %H:%M",
        };
        DateTime::from_timestamp(self.local(), 0)
            .map_or_else(String::new, |it| it.format(format).to_string())
    }
}

pub fn day_text(day: i64) -> String {
    Moment::at(day * DAY).text()
}

/// What a value is, to the run that it comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detail {
    /// A row of a table, or a line that is like one.
    #[default]
    Row,
    /// A tool's figure for a whole run.
    Figure,
    /// The same, with the error that the tool found within the run.
    Estimate(Spread),
    /// One repeat within a run, whose own figure is `whole`.
    Sample { whole: f64 },
    /// One progress report, `end` seconds into such a run.
    Interval { end: f64, whole: f64 },
}

#[derive(Clone, Debug, Default)]
pub struct Point {
    /// NaN where a row has no usable value. Such a row still counts towards a shift's index.
    pub value: f64,
    pub detail: Detail,
    pub time: Option<Moment>,
    pub file: u32,
    /// Counted from 1; 0 where the format has no line for a value.
    pub line: u32,
    pub run: Option<Rc<str>>,
    pub commit: Option<Rc<str>>,
    /// Labels that do not tell series apart, such as a kernel's version.
    pub setting: Option<Rc<str>>,
}

/// Where a point comes in a history: by its time, and then by its file and line.
pub type Position = (Option<i64>, u32, u32);

impl Point {
    pub fn position(&self) -> Position {
        (self.time.map(|it| it.utc), self.file, self.line)
    }

    pub fn of(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    /// The figure of the run that this is a part of, if it is one.
    pub fn whole(&self) -> Option<f64> {
        match self.detail {
            Detail::Sample { whole } | Detail::Interval { whole, .. } => Some(whole),
            _ => None,
        }
    }

    /// The number of its day, with the clock set back by `offset` seconds.
    pub fn night(&self, offset: i64) -> Option<i64> {
        self.time.map(|it| (it.local() - offset).div_euclid(DAY))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub column: String,
    pub value: String,
}

impl Label {
    pub fn new(column: &str, value: &str) -> Self {
        Self {
            column: column.into(),
            value: value.into(),
        }
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.column.len() + self.value.len()
    }

    /// Whether a user means this label, by `VALUE` or `COLUMN=VALUE`.
    pub fn is(&self, name: &str) -> bool {
        let alike = |value: &str| value.eq_ignore_ascii_case(&self.value);
        alike(name)
            || name
                .split_once('=')
                .is_some_and(|it| words::same(it.0, &self.column) && alike(it.1))
    }

    fn text(&self) -> String {
        match self.value.parse::<f64>() {
            Ok(_) => format!("{}={}", self.column, self.value),
            Err(_) => self.value.clone(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub labels: Vec<Label>,
    /// What was measured, as the file names it.
    pub measure: String,
    pub unit: Unit,
    pub better: Option<Better>,
    pub points: Vec<Point>,
}

impl Series {
    pub fn new(labels: Vec<Label>, measure: &str, unit: Unit, points: Vec<Point>) -> Self {
        Self {
            labels,
            measure: measure.into(),
            unit,
            better: None,
            points,
        }
    }

    /// The same series with no points.
    pub fn outline(&self) -> Self {
        Self {
            better: self.better,
            ..Self::new(
                self.labels.clone(),
                &self.measure,
                self.unit.clone(),
                vec![],
            )
        }
    }

    /// The measure without its unit, case and punctuation; empty if it says nothing, like `value`.
    pub fn stem(&self) -> String {
        let stem = Unit::split_name(&self.measure).0;
        match words::VALUE.is(&stem) {
            true => String::new(),
            false => words::split(&stem).join(" "),
        }
    }

    pub fn name(&self, with_measure: bool) -> String {
        let mut parts = Vec::from_iter(self.labels.iter().map(Label::text));
        if parts.is_empty() || (with_measure && !self.stem().is_empty()) {
            parts.push(self.measure.clone());
        }
        parts.retain(|it| !it.is_empty());
        parts.dedup();
        match parts.is_empty() {
            true => "value".into(),
            false => parts.join(" "),
        }
    }

    pub fn label(&self, column: &str) -> Option<&str> {
        let found = self.labels.iter().find(|it| it.column == column);
        found.map(|it| it.value.as_str())
    }

    pub fn usable(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(|it| !it.value.is_nan())
    }

    pub fn is_time(&self) -> bool {
        self.unit.dimension == Dimension::Time
            || (!self.unit.is_stated() && words::TIME.within(&self.measure))
    }

    /// The label that says what was measured, where the measure does not. A benchmark's name is no
    /// such label: `cache_hit` may well be a time.
    fn named_measure(&self) -> Option<&str> {
        let stem = self.stem();
        let names = |it: &&Label| words::METRIC.is(&it.column) || words::same(&it.column, "name");
        let label = self.labels.iter().find(names)?;
        (stem.is_empty() || words::SUMMARY.is(&stem)).then_some(&label.value)
    }

    /// Whether this only says that no operation failed, which is not worth a row.
    pub fn is_faultless(&self) -> bool {
        self.measure == FAILED && self.usable().all(|it| it.value == 0.0)
    }

    /// Which way is better, unless nothing says.
    pub fn direction(&self, reading: &Reading) -> Option<Better> {
        let name = format!("{} {}", self.name(true), self.measure).to_lowercase();
        let best = |flags: &[String]| {
            let matches = |flag: &&String| *flag == "all" || name.contains(&flag.to_lowercase());
            let length = |flag: &String| if flag == "all" { 0 } else { flag.len() };
            flags.iter().filter(matches).map(length).max()
        };
        match (best(&reading.higher), best(&reading.lower)) {
            (None, None) => (self.better)
                .or_else(|| Better::of(&self.measure, &self.unit))
                .or_else(|| Better::of(self.named_measure()?, &self.unit)),
            (higher, lower) if higher > lower => Some(Better::Higher),
            _ => Some(Better::Lower),
        }
    }

    /// Does nothing if the units do not convert.
    pub fn convert_to(&mut self, unit: &Unit) {
        if let Some(factor) = self.unit.factor_to(unit).filter(|_| unit.is_stated()) {
            for point in &mut self.points {
                point.value = units::convert(point.value, factor);
                match &mut point.detail {
                    Detail::Estimate(spread) => spread.error *= factor,
                    Detail::Sample { whole } | Detail::Interval { whole, .. } => {
                        *whole = units::convert(*whole, factor);
                    }
                    Detail::Row | Detail::Figure => {}
                }
            }
            self.unit = unit.clone();
        }
    }
}

/// Joins the series that have the same labels and measure, and units that convert.
pub fn merge(all: impl IntoIterator<Item = Series>) -> Vec<Series> {
    let mut merged: Vec<Series> = Vec::new();
    let mut places: HashMap<_, Vec<usize>> = HashMap::new();
    let mut stems = HashMap::new();
    for mut series in all {
        let stem = (stems.entry(series.measure.clone())).or_insert_with(|| series.stem());
        let alike = places
            .entry((series.labels.clone(), stem.clone()))
            .or_default();
        let joins = |other: &Series| {
            let stated = series.unit.is_stated() == other.unit.is_stated();
            series.unit.factor_to(&other.unit).is_some()
                && (stated || series.measure == other.measure)
        };
        match alike.iter().find(|it| joins(&merged[**it])) {
            Some(&place) => {
                series.convert_to(&merged[place].unit);
                merged[place].points.append(&mut series.points);
            }
            None => {
                alike.push(merged.len());
                merged.push(series);
            }
        }
    }
    merged
}

/// The shortest names that tell these series apart.
pub fn names<'a>(all: impl Iterator<Item = &'a Series> + Clone) -> Vec<String> {
    let measures = BTreeSet::from_iter(all.clone().map(|it| &it.measure));
    let names = Vec::from_iter(all.clone().map(|it| it.name(measures.len() > 1)));
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in &names {
        *uses.entry(name).or_default() += 1;
    }
    let distinct = |(name, series): (&String, &Series)| match uses[name.as_str()] {
        1 => name.clone(),
        _ => format!("{name} {}", series.unit.symbol).trim_end().into(),
    };
    names.iter().zip(all).map(distinct).collect()
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Notes {
    /// What was read as what.
    #[serde(rename = "notes")]
    pub read: Vec<String>,
    /// What was left out, and what may be wrong.
    pub warnings: Vec<String>,
    /// How many files and sheets could not be read.
    #[serde(skip)]
    pub unread: usize,
    /// The first reason not to give good news. It is among the warnings too.
    #[serde(skip)]
    pub doubt: Option<String>,
}

impl Notes {
    pub fn say(&mut self, note: String) {
        Self::add(&mut self.read, note);
    }

    pub fn warn(&mut self, warning: String) {
        Self::add(&mut self.warnings, warning);
    }

    fn add(lines: &mut Vec<String>, line: String) {
        if !lines.iter().rev().take(100).any(|it| *it == line) {
            lines.push(line);
        }
    }

    /// With the name of the file or sheet that they are about before each.
    pub fn under(mut self, source: &str) -> Self {
        for line in self.read.iter_mut().chain(&mut self.warnings) {
            *line = format!("{source}: {line}");
        }
        self
    }

    pub fn distrust(&mut self, why: String) {
        self.warn(why.clone());
        self.doubt.get_or_insert(why);
    }

    pub fn leave_out(&mut self, source: &str, why: &anyhow::Error) {
        self.warn(format!("{source} is left out: {why:#}."));
        self.unread += 1;
    }

    pub fn absorb(&mut self, other: Self) {
        self.unread += other.unread;
        other.read.into_iter().for_each(|it| self.say(it));
        other.warnings.into_iter().for_each(|it| self.warn(it));
    }
}

/// The results in one file, or in one folder of runs.
#[derive(Clone, Debug, Default)]
pub struct Dataset {
    pub(crate) source: String,
    pub(crate) series: Vec<Series>,
    /// A point for each run that failed: NaN if it gave no result, and otherwise the share of its
    /// operations that failed.
    pub(crate) failures: Vec<Series>,
    /// Why the rows may not be in the order of time.
    pub(crate) disorder: Option<String>,
    /// The labels that, going by the format, tell one benchmark from another.
    pub(crate) fixed: BTreeSet<String>,
    pub(crate) metadata: BTreeMap<String, BTreeSet<String>>,
    /// The whole machine's CPU use in each gathered run, as a fraction.
    pub(crate) machine_cpu: Vec<f64>,
    pub(crate) notes: Notes,
    pub(crate) reading: Reading,
}

impl Dataset {
    pub(crate) fn describe(&mut self, key: &str, value: &str) {
        let values = self.metadata.entry(key.into()).or_default();
        values.insert(value.into());
    }

    /// Takes over everything but the notes, and returns those.
    pub(crate) fn absorb(&mut self, other: Self) -> Notes {
        self.series.extend(other.series);
        self.failures.extend(other.failures);
        self.fixed.extend(other.fixed);
        self.machine_cpu.extend(other.machine_cpu);
        for (key, values) in other.metadata {
            self.metadata.entry(key).or_default().extend(values);
        }
        other.notes
    }

    /// The series and the failures.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Series> + Clone {
        self.series.iter().chain(&self.failures)
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Series> {
        self.series.iter_mut().chain(&mut self.failures)
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = &Point> + Clone {
        self.series.iter().flat_map(|it| &it.points)
    }
}
