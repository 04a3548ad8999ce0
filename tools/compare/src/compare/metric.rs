//! One metric's runs, and their verdict.

use serde::Serialize;

use crate::data::Series;
use crate::stats::{Difference, Method, Spread};
use crate::units::{Better, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Worse,
    /// A real change, in a metric whose better direction is not known.
    Changed,
    Better,
    Inconclusive,
    Same,
}

impl Verdict {
    /// Nothing but the interval decides, so the two cannot disagree.
    pub fn of((low, high): (f64, f64), margin: f64, better: Option<Better>) -> Self {
        match better {
            _ if -margin <= low && high <= margin => Self::Same,
            _ if low <= 0.0 && 0.0 <= high => Self::Inconclusive,
            None => Self::Changed,
            Some(Better::Lower) if low > 0.0 => Self::Worse,
            Some(Better::Higher) if high < 0.0 => Self::Worse,
            _ => Self::Better,
        }
    }

    /// Whether this makes the command exit with 1.
    pub fn fails(self) -> bool {
        self <= Self::Changed
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Changed => "changed",
            Self::Better => "better",
            Self::Inconclusive => "inconclusive",
            Self::Same => "same",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// Measured as it stands.
    Total,
    /// The control's change.
    Platform,
    /// The change relative to the control.
    Software,
    /// One query of a nightly suite.
    Query,
}

/// One metric's runs on both sides.
#[derive(Clone, Debug)]
pub(crate) struct Pair {
    pub name: String,
    pub kind: Kind,
    /// The labels, measure and unit.
    pub outline: Series,
    pub better: Option<Better>,
    /// For a query, its suite's place among the pairs.
    pub suite: Option<usize>,
    pub runs: [Vec<f64>; 2],
    /// What the tool said of each side's noise, for when the runs are too few to show it.
    pub stated: Option<[Spread; 2]>,
}

impl Pair {
    /// The geometric mean that it belongs in. Without a unit, that goes by what was measured.
    pub fn group(&self) -> String {
        match &self.outline.unit.symbol {
            unit if !unit.is_empty() => unit.clone(),
            _ if self.better.is_none() || self.outline.stem().is_empty() => "value".into(),
            _ => self.outline.measure.clone(),
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Metric {
    pub name: String,
    /// These three are null when the median before is zero.
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub p: Option<f64>,
    pub verdict: Verdict,
    pub kind: Kind,
    pub unit: String,
    pub better: Option<Better>,
    pub before: f64,
    pub after: f64,
    /// The interval in the metric's unit.
    pub difference: Option<(f64, f64)>,
    pub runs: [usize; 2],
    pub single_run: bool,
    pub more_runs: Option<usize>,
    pub method: Method,
    #[serde(skip)]
    pub pair: Pair,
}

impl Metric {
    pub(super) fn judge(pair: Pair, alpha: f64, margin: f64) -> Self {
        let found = Difference::of(&pair.runs[0], &pair.runs[1], alpha);
        let found = pair.stated.map_or(found, |it| found.or_stated(it, alpha));
        let relative = found.before != 0.0 || found.interval == Some((0.0, 0.0));
        let (base, margin) = if relative {
            (found.before.abs(), margin)
        } else {
            (1.0, 0.0)
        };
        let better = pair.better;
        let verdict =
            (found.interval).map_or(Verdict::Inconclusive, |it| Verdict::of(it, margin, better));
        let runs = [pair.runs[0].len(), pair.runs[1].len()];
        let fewest = runs[0].min(runs[1]);
        let more = || {
            found
                .runs_needed(alpha, margin)
                .saturating_sub(fewest)
                .max(1)
        };
        let interval = found.interval.filter(|_| relative);
        Self {
            name: pair.name.clone(),
            change: (relative || found.after == 0.0).then_some(found.change),
            low: interval.map(|it| it.0),
            high: interval.map(|it| it.1),
            p: found.p,
            verdict,
            kind: pair.kind,
            unit: pair.outline.unit.symbol.clone(),
            better,
            before: found.before,
            after: found.after,
            difference: found.interval.map(|it| (it.0 * base, it.1 * base)),
            runs,
            single_run: fewest == 1,
            more_runs: (verdict == Verdict::Inconclusive).then(more),
            method: found.method,
            pair,
        }
    }

    /// Whether this query changed, and not merely along with its suite.
    pub(super) fn stands_out_from(&self, suite: &Self) -> bool {
        let along =
            self.verdict == suite.verdict && self.low <= suite.change && suite.change <= self.high;
        self.verdict <= Verdict::Better && !along
    }

    pub fn is_judged(&self) -> bool {
        self.difference.is_some()
    }

    pub fn measure(&self) -> &Unit {
        &self.pair.outline.unit
    }
}
