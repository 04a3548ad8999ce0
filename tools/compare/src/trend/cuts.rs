//! Where a series might be cut, going by least squares alone.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::stats;

/// A level lasts for at least this many points. Anything shorter is a spike.
pub const SHORTEST: usize = 3;
/// A cut is judged on at most this many points of each side, which keeps the whole search linear.
pub const REACH: usize = 256;

/// For each length of a first part, the squares that its mean explains, or its line if `sloped`.
fn explained(values: impl Iterator<Item = f64>, sloped: bool) -> Vec<f64> {
    let (mut sum, mut moment, mut all) = (0.0, 0.0, vec![0.0]);
    for (at, value) in values.enumerate() {
        let n = at as f64 + 1.0;
        (sum, moment) = (sum + value, moment + at as f64 * value);
        let tilt = || (moment - sum * (n - 1.0) / 2.0).powi(2) / (n * (n * n - 1.0) / 12.0);
        all.push(sum * sum / n + if sloped && at > 0 { tilt() } else { 0.0 });
    }
    all
}

/// Each allowed cut of a range, with the squares that it explains beyond the mean.
pub fn gains(
    values: &[f64],
    range: Range<usize>,
    sloped: bool,
) -> impl Iterator<Item = (usize, f64)> {
    let (start, n) = (range.start, range.len());
    let mean = stats::mean(&values[range.clone()]);
    let centred = values[range].iter().map(move |it| it - mean);
    let (left, right) = (
        explained(centred.clone(), sloped),
        explained(centred.rev(), sloped),
    );
    (SHORTEST..=n - SHORTEST).map(move |at| (start + at, left[at] + right[n - at]))
}

pub fn best_cut(values: &[f64], range: Range<usize>, sloped: bool) -> (usize, f64) {
    let best = gains(values, range, sloped).max_by(|a, b| a.1.total_cmp(&b.1));
    best.expect("a range has room for two levels")
}

/// Seeded binary segmentation: the best cuts of overlapping ranges of every size, strongest first.
pub fn candidates(clean: &[f64]) -> Vec<usize> {
    let n = clean.len();
    let least = (2.0 * (n as f64).ln() - 4.0).max(4.0);
    let (mut found, mut size) = (Vec::new(), 8);
    while size <= 2 * REACH && (size < 2 * n || size == 8) {
        for start in (0..n).step_by(size / 2) {
            let end = n.min(start + size);
            let range = end.saturating_sub(size)..end;
            let (at, gain) = best_cut(clean, range.clone(), false);
            if gain > least {
                found.push((gain, at, range));
            }
        }
        size *= 2;
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut cuts = BTreeSet::new();
    for (_, at, range) in found {
        if cuts.range(range.start + 1..range.end).next().is_none() {
            cuts.insert(at);
        }
    }
    cuts.into_iter().collect()
}
