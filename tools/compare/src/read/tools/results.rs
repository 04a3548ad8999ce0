//! Collects what a tool's reader finds into series.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::data::{Dataset, Detail, Label, Moment, Notes, Point, Series};
use crate::read::limits::{LONGEST_NAME, LONGEST_SUBJECT, Names};
use crate::stats::{self, Spread};
use crate::units::{Better, Unit};
use crate::words;

#[derive(Clone, Copy)]
pub struct Measure<'a> {
    /// `value`, where a benchmark has one main figure.
    pub name: &'a str,
    pub unit: &'a str,
    /// None where the format does not say.
    pub better: Option<Better>,
}

pub const fn lower<'a>(name: &'a str, unit: &'a str) -> Measure<'a> {
    let better = Some(Better::Lower);
    Measure { name, unit, better }
}

pub const fn higher<'a>(name: &'a str, unit: &'a str) -> Measure<'a> {
    let better = Some(Better::Higher);
    Measure { name, unit, better }
}

pub const fn unsaid<'a>(name: &'a str, unit: &'a str) -> Measure<'a> {
    let better = None;
    Measure { name, unit, better }
}

/// A value that is NaN is passed over, so a reader may offer whatever its format might hold.
#[derive(Default)]
pub struct Results {
    set: Dataset,
    places: HashMap<(Vec<Label>, String, String), usize>,
    names: Names,
    subject: Vec<Label>,
    /// The time, commit and line of the figures that follow.
    pub stamp: Point,
    runs: u32,
    found: usize,
}

impl Results {
    /// How many figures and failures there have been.
    pub fn found(&self) -> usize {
        self.found
    }

    /// Says that the input is of this format, so that it is not taken for a table if it has no results.
    pub fn recognised(&mut self) {
        self.found += 1;
    }

    pub fn notes(&mut self) -> &mut Notes {
        &mut self.set.notes
    }

    /// Notes something of the machine or the set-up, which draws a warning if the sides differ in it.
    pub fn describe(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            self.set.describe(key, &words::excerpt(value));
        }
    }

    pub fn made(&mut self, time: Option<Moment>, commit: &str) {
        self.stamp.time = time;
        self.stamp.commit = (!commit.is_empty()).then(|| words::excerpt(commit).into());
    }

    /// Says what the figures that follow are of. Series that differ in these are never joined.
    pub fn about<K: AsRef<str>, V: AsRef<str>>(&mut self, labels: &[(K, V)]) -> Result<()> {
        self.unnamed();
        (labels.iter()).try_for_each(|it| self.identified(it.0.as_ref(), it.1.as_ref()))
    }

    pub fn unnamed(&mut self) {
        self.subject.clear();
    }

    /// Adds one more such label.
    pub fn identified(&mut self, column: &str, value: &str) -> Result<()> {
        if !value.is_empty() && !self.set.fixed.contains(column) {
            self.set.fixed.insert(column.into());
        }
        self.under(column, value)
    }

    /// Adds a label that may only describe a side, or a stretch of a history.
    pub fn under(&mut self, column: &str, value: &str) -> Result<()> {
        if !value.is_empty() {
            self.subject.push(Label::new(column, value));
        }
        ensure!(
            self.subject.iter().map(Label::size).sum::<usize>() <= LONGEST_SUBJECT,
            "a benchmark's name and settings are longer than the limit of {LONGEST_SUBJECT} bytes"
        );
        Ok(())
    }

    fn add(&mut self, measure: Measure, values: impl Iterator<Item = (f64, Detail)>) -> Result<()> {
        let mut values = values.filter(|it| it.0.abs() < 1e100).peekable();
        if values.peek().is_none() {
            return Ok(());
        }
        ensure!(
            measure.name.len() + measure.unit.len() <= LONGEST_NAME,
            "a metric's name is longer than the limit of {LONGEST_NAME} bytes"
        );
        let key = (
            self.subject.clone(),
            measure.name.into(),
            measure.unit.into(),
        );
        let place = *self.places.entry(key).or_insert(self.set.series.len());
        if place == self.set.series.len() {
            let unit = Unit::named(measure.unit);
            let mut series = Series::new(self.subject.clone(), measure.name, unit, Vec::new());
            series.better = measure.better;
            self.names.admit(&series)?;
            self.set.series.push(series);
        }
        for (value, detail) in values {
            self.found += 1;
            let stamp = self.stamp.clone();
            (self.set.series[place].points).push(Point {
                value,
                detail,
                ..stamp
            });
        }
        Ok(())
    }

    /// One run's figure, in a format whose lines a shift's index counts.
    pub fn row(&mut self, measure: Measure, value: f64) -> Result<()> {
        self.add(measure, [(value, Detail::Row)].into_iter())
    }

    /// One run's figure.
    pub fn figure(&mut self, measure: Measure, value: f64) -> Result<()> {
        self.add(measure, [(value, Detail::Figure)].into_iter())
    }

    /// One run's figure, with the standard error that the tool found over so many samples.
    pub fn estimate(
        &mut self,
        measure: Measure,
        value: f64,
        error: f64,
        samples: f64,
    ) -> Result<()> {
        let detail = match (0.0..1e100).contains(&error) && samples >= 2.0 {
            true => Detail::Estimate(Spread {
                error,
                samples: samples as u32,
            }),
            false => Detail::Figure,
        };
        self.add(measure, [(value, detail)].into_iter())
    }

    fn parts(
        &mut self,
        measure: Measure,
        parts: impl Iterator<Item = (f64, Detail)>,
    ) -> Result<()> {
        self.runs += 1;
        self.stamp.run = Some(self.runs.to_string().into());
        let added = self.add(measure, parts);
        self.stamp.run = None;
        added
    }

    /// The repeats within one run. The run as a whole counts by their mean, if `whole` is NaN.
    pub fn samples(&mut self, measure: Measure, values: &[f64], whole: f64) -> Result<()> {
        let whole = or_mean(whole, values.iter().copied());
        self.parts(
            measure,
            values.iter().map(|it| (*it, Detail::Sample { whole })),
        )
    }

    /// The same for a run's progress reports, each with the second at which it ends.
    pub fn intervals(&mut self, measure: Measure, values: &[(f64, f64)], whole: f64) -> Result<()> {
        let whole = or_mean(whole, values.iter().map(|it| it.1));
        let part = |&(end, value): &(f64, f64)| (value, Detail::Interval { end, whole });
        self.parts(measure, values.iter().map(part))
    }

    /// A run that gave no result.
    pub fn failure(&mut self, why: &str) -> Result<()> {
        let who = Series::new(self.subject.clone(), "a run", Unit::default(), Vec::new());
        let (who, why) = (words::excerpt(&who.name(false)), words::excerpt(why));
        self.notes()
            .warn(format!("{who} failed, and is left out: {why}."));
        self.fail(f64::NAN)
    }

    /// A run that gave a result, though this share of its operations failed.
    pub fn fail(&mut self, share: f64) -> Result<()> {
        let point = Point {
            value: share,
            ..self.stamp.clone()
        };
        let series = Series::new(self.subject.clone(), "", Unit::default(), vec![point]);
        self.names.admit(&series)?;
        self.set.failures.push(series);
        self.found += 1;
        Ok(())
    }

    /// How many of a run's operations failed. Failing fast would otherwise look like a speed-up.
    pub fn operations(&mut self, failed: f64, all: f64) -> Result<()> {
        /// Under load, a stray reset or deadlock is normal.
        const STRAY: f64 = 0.001;
        if failed > 0.0 && failed >= STRAY * all {
            self.fail(failed / all)?;
        }
        self.figure(lower(crate::data::FAILED, "%"), 100.0 * failed / all)
    }

    pub fn finish(self) -> Option<Dataset> {
        (self.found > 0).then_some(self.set)
    }
}

fn or_mean(whole: f64, values: impl Iterator<Item = f64>) -> f64 {
    match whole.abs() < 1e100 {
        true => whole,
        false => stats::mean(&Vec::from_iter(values.filter(|it| it.abs() < 1e100))),
    }
}
