//! Estimates with honest intervals.

mod difference;
mod ranks;

use std::cell::RefCell;
use std::collections::HashMap;

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};
use statrs::function::erf::erfc;

pub use difference::{Difference, FEWEST_RUNS, Method, Spread};

/// The chance of any false alarm in one report.
pub const ALPHA: f64 = 0.05;

/// A median, and its 95% confidence interval, which assumes nothing of the distribution. Under six
/// samples, that is just their range.
#[derive(Clone, Copy, Debug)]
pub struct Median {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Median {
    /// With no samples, every field is NaN.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let sorted = sorted(samples);
        let n = sorted.len();
        // The number of samples below the true median is binomial.
        let outside = Binomial::new(0.5, n as u64).map_or(0, |below| {
            first_where(0, n as u64, |it| below.cdf(it) > ALPHA / 2.0) as usize
        });
        let at = |place: usize| sorted.get(place).copied().unwrap_or(f64::NAN);
        Self {
            median: (at(n.saturating_sub(1) / 2) + at(n / 2)) / 2.0,
            low: at(outside.saturating_sub(1)),
            high: at(n.saturating_sub(outside.max(1))),
        }
    }
}

/// The least number from `low` to `high` that passes a test which, once true, stays true.
pub(crate) fn first_where(mut low: u64, mut high: u64, test: impl Fn(u64) -> bool) -> u64 {
    while low < high {
        let middle = low + (high - low) / 2;
        if test(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

pub(crate) fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// NaN if there are no values.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    if values.is_empty() {
        return f64::NAN;
    }
    let place = share * (values.len() - 1) as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let high = above.iter().copied().reduce(f64::min).unwrap_or(low);
    low + (high - low) * place.fract()
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The standard error of a median of so many samples, from the distance between their quartiles.
pub(crate) fn median_error(quartile_range: f64, samples: f64) -> f64 {
    1.2533 * quartile_range / 1.349 / samples.sqrt()
}

/// The chance that a standard normal lies further than `z` from zero.
pub(crate) fn normal_tails(z: f64) -> f64 {
    erfc(z.abs() / std::f64::consts::SQRT_2)
}

pub(crate) fn t_tails(t: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(1.0, |it| 2.0 * it.sf(t.abs()))
}

/// The distance from zero that Student's t exceeds with chance `alpha`.
pub(crate) fn t_critical(alpha: f64, freedom: f64) -> f64 {
    thread_local! {
    // The inverse is slow, and the metrics of one report ask for the same few.
    static KNOWN: RefCell<HashMap<(u64, u64), f64>> = RefCell::default();
    }
    let freedom = freedom.min(1e4);
    let find = || {
        let t = StudentsT::new(0.0, 1.0, freedom);
        t.map_or(f64::INFINITY, |it| -it.inverse_cdf(alpha / 2.0))
    };
    if freedom.fract() != 0.0 {
        return find();
    }
    KNOWN.with_borrow_mut(|known| {
        *known
            .entry((alpha.to_bits(), freedom as u64))
            .or_insert_with(find)
    })
}

/// Whether each value leans clearly on the one before, which an interval does not allow for.
pub(crate) fn is_serial(values: &[f64]) -> bool {
    let middle = median(values.iter().copied());
    let sides = Vec::from_iter((values.iter().filter(|it| **it != middle)).map(|it| *it > middle));
    let stays = sides.windows(2).filter(|it| it[0] == it[1]).count() as f64;
    let n = sides.len() as f64;
    n >= 20.0 && !values.is_sorted() && 2.0 * stays / (n - 1.0) - 1.0 > (3.3 / n.sqrt()).max(0.2)
}
