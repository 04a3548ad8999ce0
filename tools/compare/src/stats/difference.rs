//! The change between two sets of runs, with its interval.

use serde::Serialize;

use super::{first_where, mean, median, ranks, sorted, t_critical, t_tails};

/// With fewer on a side, nothing can be said of the noise.
pub const FEWEST_RUNS: usize = 3;
/// Asking for this many more standard errors gives four chances in five of a verdict.
const POWER: f64 = 0.84;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    None,
    Ranks,
    T,
}

#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub before: f64,
    pub after: f64,
    /// As a fraction of the median before, or in the metric's unit if that is zero.
    pub change: f64,
    /// In the same terms. It always holds `change`.
    pub interval: Option<(f64, f64)>,
    pub p: Option<f64>,
    pub method: Method,
    /// One run's noise, in the same terms.
    noise: Option<f64>,
}

/// The standard error of a side's figure, and how many samples it was found from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub error: f64,
    pub samples: u32,
}

impl Spread {
    /// There are at least two values.
    pub fn of(values: &[f64]) -> Self {
        let (n, mean) = (values.len() as f64, mean(values));
        let variance = values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (n - 1.0);
        Self {
            error: (variance / n).sqrt(),
            samples: values.len() as u32,
        }
    }
}

/// The last decimal place that these values use, and at most 1.
fn resolution(values: &[f64]) -> f64 {
    let fits = |scale: &f64| {
        (values.iter())
            .all(|it| ((it * scale).round() - it * scale).abs() <= 1e-9 * it.abs() * scale)
    };
    let scale = (0..10).map(|it| 10f64.powi(it)).find(fits);
    scale.map_or(0.0, f64::recip)
}

/// Spreads equal values evenly over all that would be rounded to them. Otherwise a coarse clock
/// would seem to prove that nothing changed.
fn unrounded(values: &[f64], step: f64) -> Vec<f64> {
    let mut values = sorted(values.iter().copied());
    for equal in values.chunk_by_mut(|a, b| a == b) {
        let n = equal.len() as f64;
        for (place, value) in equal.iter_mut().enumerate() {
            *value += step * ((place as f64 + 0.5) / n - 0.5);
        }
    }
    values
}

/// Student's interval and p-value: pooled or by Welch, whichever claims less.
fn student(sides: [&[f64]; 2], least_variance: f64, alpha: f64) -> ((f64, f64), f64) {
    let [(n, before, u), (m, after, v)] = sides.map(|side| {
        let (n, mean) = (side.len() as f64, mean(side));
        let variance = side.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (n - 1.0);
        (n, mean, variance.max(least_variance))
    });
    let pooled = ((n - 1.0) * u + (m - 1.0) * v) / (n + m - 2.0) * (1.0 / n + 1.0 / m);
    let (u, v, shift) = (u / n, v / m, after - before);
    let welch = (u + v).powi(2) / (u * u / (n - 1.0) + v * v / (m - 1.0));
    let (mut reach, mut p) = (0f64, 0f64);
    for (variance, freedom) in [(pooled, n + m - 2.0), (u + v, welch)] {
        reach = reach.max(t_critical(alpha, freedom) * variance.sqrt());
        p = p.max(t_tails(shift / variance.sqrt(), freedom));
    }
    ((shift - reach, shift + reach), p)
}

impl Difference {
    /// The interval misses the true change with a chance of at most `alpha`. Neither side is empty.
    pub fn of(before: &[f64], after: &[f64], alpha: f64) -> Self {
        let [old, new] = [before, after].map(|it| median(it.iter().copied()));
        let base = if old == 0.0 { 1.0 } else { old.abs() };
        let mut found = Self {
            before: old,
            after: new,
            change: (new - old) / base,
            interval: None,
            p: None,
            method: Method::None,
            noise: None,
        };
        if before.len().min(after.len()) < FEWEST_RUNS {
            return found;
        }
        // Slowdowns multiply, so logarithms turn them into shifts.
        let logs = before.iter().chain(after).all(|it| *it > 0.0);
        let scaled = |it: &f64| if logs { it.ln() } else { it / base + 0.0 };
        let [x, y] = [before, after].map(|it| sorted(it.iter().map(scaled)));
        let step = resolution(&[before, after].concat());
        // Counts that never vary, such as allocations, are exact.
        let exact = [&x, &y].iter().all(|it| it.first() == it.last());
        let [u, v] = [before, after].map(|it| {
            sorted(
                unrounded(it, if exact { 0.0 } else { step })
                    .iter()
                    .map(scaled),
            )
        });
        let ((low, high), p);
        if let Some(interval) = ranks::interval(&u, &v, alpha) {
            ((low, high), p, found.method) = (interval, ranks::test(&x, &y), Method::Ranks);
        } else if x.iter().chain(&y).all(|it| *it == x[0]) {
            ((low, high), p, found.method) = ((0.0, 0.0), 1.0, Method::T);
        } else {
            // Equal values may only have been rounded alike, so they do not prove that there is no noise.
            let least_variance = ((step / base).powi(2) / 12.0).max(1e-24);
            ((low, high), p) = student([&x, &y], least_variance, alpha);
            found.method = Method::T;
        }
        let (n, m) = (x.len() as f64, y.len() as f64);
        let errors = 2.0 * t_critical(alpha, n + m - 2.0);
        found.noise = Some((high - low) / errors / (1.0 / n + 1.0 / m).sqrt());
        let [low, high] = [low, high].map(|it| if logs { it.min(700.0).exp_m1() } else { it });
        found.interval = Some((low.min(found.change), high.max(found.change)));
        found.p = Some(p);
        found
    }

    /// Where runs are too few for an interval, takes Welch's from the errors that a tool stated.
    pub fn or_stated(mut self, spreads: [Spread; 2], alpha: f64) -> Self {
        if self.interval.is_some() || self.before <= 0.0 || self.after <= 0.0 {
            return self;
        }
        let rounding = resolution(&[self.before, self.after]).powi(2) / 12.0;
        let [(u, n), (v, m)] =
            [(spreads[0], self.before), (spreads[1], self.after)].map(|(it, level)| {
                let variance = (it.error.powi(2) + rounding) / level.powi(2);
                (variance.max(1e-24), f64::from(it.samples) - 1.0)
            });
        let freedom = ((u + v).powi(2) / (u * u / n + v * v / m)).floor().max(1.0);
        let (shift, error) = ((self.after / self.before).ln(), (u + v).sqrt());
        let reach = t_critical(alpha, freedom) * error;
        let [low, high] = [shift - reach, shift + reach].map(|it| it.min(700.0).exp_m1());
        self.interval = Some((low, high));
        (self.p, self.method) = (Some(t_tails(shift / error, freedom)), Method::T);
        self
    }

    /// About how many runs a side would show either this change, or that it is within the margin.
    pub fn runs_needed(&self, alpha: f64, margin: f64) -> usize {
        let Some(noise) = self.noise else {
            return FEWEST_RUNS;
        };
        let size = self.change.abs().ln_1p();
        let target = size.max(margin - size).max(1e-6);
        let enough = |runs: u64| {
            let errors = t_critical(alpha, 2.0 * runs as f64 - 2.0) + POWER;
            errors * noise * (2.0 / runs as f64).sqrt() <= target
        };
        let normal = 2.0 * ((t_critical(alpha, 1e4) + POWER) * noise / target).powi(2);
        let least = (normal.min(1e9) as u64).max(FEWEST_RUNS as u64);
        first_where(least, least + 15, enough) as usize
    }
}
