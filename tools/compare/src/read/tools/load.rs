//! One run of a load generator, whose progress, settings and totals come in any order.

use anyhow::Result;

use super::results::{Measure, Results};
use crate::stats::FEWEST_RUNS;
use crate::units::{self, Better, Unit};

struct Gauge {
    name: String,
    unit: Unit,
    better: Option<Better>,
    intervals: Vec<(f64, f64)>,
    total: f64,
}

#[derive(Default)]
pub struct Run {
    gauges: Vec<Gauge>,
    settings: Vec<(&'static str, String)>,
    /// How many operations failed, and how many there were in all.
    pub operations: Option<(f64, f64)>,
    /// Whether it has said that it is running, so that it owes a report.
    pub started: bool,
    /// Why its figures must not count.
    pub failure: Option<String>,
}

impl Run {
    /// The measure's gauge, and the value in that gauge's unit.
    fn gauge(&mut self, measure: Measure, value: f64) -> (&mut Gauge, f64) {
        let unit = Unit::named(measure.unit);
        let place = self.gauges.iter().position(|it| it.name == measure.name);
        let place = place.unwrap_or_else(|| {
            self.gauges.push(Gauge {
                name: measure.name.into(),
                unit: unit.clone(),
                better: measure.better,
                intervals: Vec::new(),
                total: f64::NAN,
            });
            self.gauges.len() - 1
        });
        let gauge = &mut self.gauges[place];
        let factor = unit.factor_to(&gauge.unit).unwrap_or(f64::NAN);
        (gauge, units::convert(value, factor))
    }

    pub fn set(&mut self, setting: &'static str, value: &str) {
        self.settings.retain(|it| it.0 != setting);
        self.settings.push((setting, value.trim().into()));
        self.settings.sort();
    }

    pub fn interval(&mut self, measure: Measure, end: f64, value: f64) {
        let (gauge, value) = self.gauge(measure, value);
        gauge.intervals.push((end, value));
    }

    pub fn total(&mut self, measure: Measure, value: f64) {
        let (gauge, value) = self.gauge(measure, value);
        gauge.total = value;
    }

    pub fn has(&self, measure: Measure) -> bool {
        (self.gauges.iter()).any(|it| it.name == measure.name && !it.total.is_nan())
    }

    /// Whether a progress report at this second must belong to the next run.
    pub fn is_past(&self, second: f64) -> bool {
        let last = self.gauges.iter().filter_map(|it| it.intervals.last());
        last.into_iter().any(|it| it.0 >= second)
    }

    /// Hands the run over, and starts the next.
    pub fn finish(&mut self, results: &mut Results) -> Result<()> {
        let run = std::mem::take(self);
        results.about(&run.settings)?;
        let is_cut = run.started && run.gauges.is_empty();
        if let Some(why) = (run.failure).or(is_cut.then(|| "it ended with no report".into())) {
            return results.failure(&why);
        }
        for it in &run.gauges {
            let measure = Measure {
                name: &it.name,
                unit: &it.unit.symbol,
                better: it.better,
            };
            match it.intervals.len() >= FEWEST_RUNS || it.total.is_nan() {
                true => results.intervals(measure, &it.intervals, it.total)?,
                false => results.figure(measure, it.total)?,
            }
        }
        match run.operations.filter(|_| !run.gauges.is_empty()) {
            Some((failed, all)) => results.operations(failed, all),
            None => Ok(()),
        }
    }
}
