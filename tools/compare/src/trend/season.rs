//! Patterns that repeat, which would otherwise count as noise: shared machines are quieter at
//! weekends and at night, and a server checkpoints every so often.

use std::f64::consts::TAU;

use statrs::distribution::{ChiSquared, ContinuousCDF};

use crate::stats;

const WEEK: usize = 7;
/// Kruskal and Wallis's statistic for seven groups exceeds this by chance once in 10,000 times.
const CONVINCING: f64 = 27.9;
const LONGEST: usize = 64;
/// With fewer turns of a cycle, too much of the noise would go with it.
const FEWEST_TURNS: usize = 6;
/// The chance allowed for each length of cycle that is tried.
const CYCLE_ALPHA: f64 = 1e-6;
/// Only so many of the latest points are searched for a cycle.
const SEARCHED: usize = 4096;

/// Each value's rank, from the middle one. Equal values share theirs.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_unstable_by(|a, b| values[*a].total_cmp(&values[*b]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0.0);
    for equal in order.chunk_by(|a, b| values[*a] == values[*b]) {
        let rank = below + (equal.len() as f64 - values.len() as f64) / 2.0;
        equal.iter().for_each(|it| ranks[*it] = rank);
        below += equal.len() as f64;
    }
    ranks
}

/// Kruskal and Wallis's statistic.
fn disparity(ranks: &[f64], phases: impl Iterator<Item = usize>, period: usize) -> f64 {
    let (mut groups, n) = (vec![(0.0, 0.0); period], ranks.len() as f64);
    for (rank, phase) in ranks.iter().zip(phases) {
        groups[phase] = (groups[phase].0 + rank, groups[phase].1 + 1.0);
    }
    let spread = groups
        .iter()
        .map(|(sum, size)| sum * sum / f64::max(*size, 1.0));
    12.0 / (n * (n + 1.0)) * spread.sum::<f64>()
}

/// The same for one smooth wave, which has two degrees of freedom however long it is.
fn wave(ranks: &[f64], period: usize) -> f64 {
    let turn = Vec::from_iter((0..period).map(|it| (TAU * it as f64 / period as f64).sin_cos()));
    let add = |sums: (f64, f64), (rank, (sin, cos)): (&f64, &(f64, f64))| {
        (sums.0 + rank * sin, sums.1 + rank * cos)
    };
    let ((sines, cosines), n) = (
        ranks.iter().zip(turn.iter().cycle()).fold((0.0, 0.0), add),
        ranks.len() as f64,
    );
    // Short cycles are not smooth, and are left to the other test.
    if period < 8 {
        0.0
    } else {
        24.0 / (n * n * (n + 1.0)) * (sines * sines + cosines * cosines)
    }
}

/// Takes from each value the median departure of its phase. The departures start at `first`.
fn subtract(values: &mut [f64], departures: &[f64], first: usize, phases: &[usize], period: usize) {
    let mut groups = vec![Vec::new(); period];
    (departures.iter().zip(&phases[first..])).for_each(|it| groups[*it.1].push(*it.0));
    let effect = |it: Vec<f64>| {
        if it.is_empty() {
            0.0
        } else {
            stats::median(it)
        }
    };
    let effects = Vec::from_iter(groups.into_iter().map(effect));
    (values.iter_mut().zip(phases)).for_each(|(value, phase)| *value -= effects[*phase]);
}

/// Takes out what each day of the week adds, if the days clearly differ, and says whether they did.
pub fn remove_week(values: &mut [f64], weekdays: &[usize]) -> bool {
    if values.len() < 4 * WEEK {
        return false;
    }
    // Measured against the week around it, a day is free of shifts and drift.
    let departure = |week: &[f64]| {
        let mut sorted: [f64; WEEK] = std::array::from_fn(|it| week[it]);
        sorted.sort_unstable_by(f64::total_cmp);
        week[WEEK / 2] - sorted[WEEK / 2]
    };
    let departures = Vec::from_iter(values.windows(WEEK).map(departure));
    let days = weekdays[WEEK / 2..].iter().copied();
    let clear = disparity(&ranks(&departures), days, WEEK) >= CONVINCING;
    if clear {
        subtract(values, &departures, WEEK / 2, weekdays, WEEK);
    }
    clear
}

/// Takes out a cycle of any other number of points, and returns that number.
pub fn remove_cycle(values: &mut [f64]) -> Option<usize> {
    // Steps between neighbours show a cycle, and are nearly free of shifts, drift and wandering.
    let latest = &values[values.len().saturating_sub(SEARCHED)..];
    let steps = ranks(&Vec::from_iter(latest.windows(2).map(|it| it[1] - it[0])));
    let evidence = |period: usize| {
        let freedom = (period - 1) as f64;
        // Neighbouring steps share a point, which inflates the statistic.
        let found = disparity(&steps, (0..period).cycle(), period) / 1.5;
        let chance = ChiSquared::new(freedom).ok()?.sf(found);
        let chance = chance.min((-wave(&steps, period) / 1.5 / 2.0).exp());
        (chance < CYCLE_ALPHA).then_some(((found - freedom) / freedom.sqrt(), period))
    };
    let periods = 2..=LONGEST.min(values.len() / FEWEST_TURNS);
    let (_, period) = periods
        .filter_map(evidence)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let departures = values
        .windows(period)
        .map(|turn| turn[period / 2] - stats::mean(turn));
    let departures = Vec::from_iter(departures);
    let phases = Vec::from_iter((0..period).cycle().take(values.len()));
    subtract(values, &departures, period / 2, &phases, period);
    Some(period)
}
