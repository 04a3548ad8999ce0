//! Which labels tell series apart, and what counts as one run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;

use crate::data::{self, DAY, Dataset, Label, Point, Series};
use crate::stats;
use crate::words;

impl Dataset {
    /// Each column of labels, with its values.
    pub(crate) fn labels(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut columns = BTreeMap::<&String, BTreeSet<&String>>::new();
        for label in self.all().flat_map(|it| &it.labels) {
            columns
                .entry(&label.column)
                .or_default()
                .insert(&label.value);
        }
        let owned = |(column, values): (&String, BTreeSet<&String>)| {
            (column.clone(), values.into_iter().cloned().collect())
        };
        columns.into_iter().map(owned).collect()
    }

    /// The user's word on whether a column tells series apart. Files come on top of the rest.
    pub(crate) fn wants(&self, column: &str) -> Option<bool> {
        let by = &self.reading.by;
        let named = by.iter().any(|it| words::same(it, column));
        (named || by.iter().any(|it| it != "file")).then_some(named)
    }

    /// Makes a column mere description, and joins the series that only it told apart.
    pub(crate) fn demote(&mut self, column: &str) {
        let mut values = BTreeSet::new();
        for series in self.all_mut() {
            let Some(place) = series.labels.iter().position(|it| it.column == column) else {
                continue;
            };
            let value = series.labels.remove(place).value;
            if value.is_empty() {
                continue;
            }
            let value = words::excerpt(&value);
            let setting: Rc<str> = format!("{column} {value}").into();
            let mut joined = (None, setting.clone());
            for point in &mut series.points {
                if point.setting != joined.0 {
                    let both = point
                        .setting
                        .as_ref()
                        .map(|it| format!("{it}, {setting}").into());
                    joined = (point.setting.take(), both.unwrap_or(setting.clone()));
                }
                point.setting = Some(joined.1.clone());
            }
            values.insert(value);
        }
        values.iter().for_each(|it| self.describe(column, it));
        self.series = data::merge(std::mem::take(&mut self.series));
    }

    /// In a history, a label that only changes as time passes, like a kernel's version, describes
    /// one series and does not start another. Labels that `stay` are left alone.
    pub(crate) fn settle_history(&mut self, stay: impl Fn(&str) -> bool) {
        let mut columns = Vec::from_iter(self.labels());
        columns.sort_by_key(|it| std::cmp::Reverse(it.1.len()));
        for (column, values) in columns.iter().filter(|it| !stay(&it.0)) {
            let keep = self.wants(column).unwrap_or_else(|| match values.len() {
                1 => words::names_series(column),
                _ => !self.follows_time(column),
            });
            if !keep {
                self.demote(column);
                if values.len() > 1 && self.wants(column).is_none() {
                    self.notes.say(format!(
                        "{column} is taken to describe the runs; --by {column:?} makes a series \
                         of each value."
                    ));
                }
            }
        }
    }

    pub(crate) fn follows_time(&self, column: &str) -> bool {
        if self.fixed.contains(column) {
            return false;
        }
        let dated = self.points().any(|it| it.time.is_some());
        let position = |it: &Point| match it.time {
            Some(time) => time.utc,
            None => (i64::from(it.file) << 32) + i64::from(it.line),
        };
        let mut spans = HashMap::<_, Vec<(i64, i64)>>::new();
        for series in &self.series {
            let others = Vec::from_iter(series.labels.iter().filter(|it| it.column != column));
            let positions = series.points.iter().map(position);
            let span = positions.clone().min().zip(positions.max());
            (spans.entry((others, &series.measure)).or_default()).extend(span);
        }
        let (mut handovers, mut overlaps) = (0, 0);
        for spans in spans.values_mut() {
            spans.sort_unstable();
            let overlap = |it: &&[(i64, i64)]| it[1].0 < it[0].1 || it[1].0 == it[0].0;
            handovers += spans.len().saturating_sub(1);
            overlaps += spans.windows(2).filter(overlap).count();
        }
        let in_turn = handovers > 0 && overlaps * 5 <= handovers;
        let points = self.points().count() as f64 / self.series.len() as f64;
        if words::names_series(column) && !words::CONFIGURATION.ends(column) {
            return in_turn && points < 2.0;
        }
        let fleeting = dated && words::ENVIRONMENT.within(column) && self.has_one_a_day(column);
        fleeting || (in_turn && (dated || points < 4.0 || words::ENVIRONMENT.within(column)))
    }

    /// Whether most days have a single value of this label, as when CI takes whichever host is free.
    fn has_one_a_day(&self, column: &str) -> bool {
        let mut days = HashMap::<_, BTreeSet<_>>::new();
        for series in &self.series {
            for point in &series.points {
                days.entry(point.night(0))
                    .or_default()
                    .insert(series.label(column));
            }
        }
        days.values().filter(|it| it.len() > 1).count() * 5 <= days.len()
    }

    /// How far to set the clock back so that a night which spans midnight has one date.
    pub(crate) fn night_offset(&self) -> i64 {
        let mut hours = [false; 24];
        for time in self.points().filter_map(|it| it.time) {
            hours[(time.local().rem_euclid(DAY) / 3600) as usize] = true;
        }
        let any = |range: std::ops::Range<usize>| hours[range].contains(&true);
        if any(21..24) && any(0..3) && !any(9..16) {
            DAY / 2
        } else {
            0
        }
    }
}

impl Series {
    /// This series' labels and measure without the one that a user named, if it has that one.
    pub fn without(&self, name: &str) -> Option<(Vec<Label>, String)> {
        let mut labels = self.labels.clone();
        if let Some(place) = labels.iter().position(|it| it.is(name)) {
            labels.remove(place);
            return Some((labels, self.measure.clone()));
        }
        if words::same(name, &self.measure) || words::same(name, &self.stem()) {
            return Some((labels, "value".into()));
        }
        let (measure, name) = (words::split(&self.measure), words::split(name));
        let place = measure
            .windows(name.len().max(1))
            .position(|it| it == name)?;
        let rest = [&measure[..place], &measure[place + name.len()..]].concat();
        Some((labels, rest.join(" ")))
    }

    /// The median of each batch of usable points, in order of first appearance. A part of a run
    /// stands for the run's own figure.
    pub fn medians<K: Hash + Eq + Clone>(&self, key: impl Fn(&Point) -> K) -> Vec<(K, f64)> {
        let (mut places, mut batches) = (HashMap::new(), Vec::new());
        for point in self.usable() {
            let place = *places.entry(key(point)).or_insert_with_key(|key| {
                batches.push((key.clone(), Vec::new()));
                batches.len() - 1
            });
            batches[place].1.push(point.whole().unwrap_or(point.value));
        }
        let median = |(key, values): (K, Vec<f64>)| (key, stats::median(values));
        batches.into_iter().map(median).collect()
    }
}

/// What shares its noise, and so counts as one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Batch {
    Day,
    File,
    Run,
    Row,
}

impl Batch {
    pub fn asked(per: &str) -> Self {
        match per {
            "day" => Self::Day,
            "file" => Self::File,
            "row" => Self::Row,
            _ => Self::Run,
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::File => "file",
            Self::Run => "numbered run",
            Self::Row => "row",
        }
    }

    pub fn values(self, series: &Series, night_offset: i64) -> Vec<f64> {
        if self == Self::Row {
            return series.usable().map(|it| it.value).collect();
        }

        let medians = series.medians(|it| match self {
            Self::Day => (it.night(night_offset), 0, None),
            Self::File => (None, it.file, None),
            _ => (None, it.file, it.run.clone()),
        });
        medians.into_iter().map(|it| it.1).collect()
    }
}
