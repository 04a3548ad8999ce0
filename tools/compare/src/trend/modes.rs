//! Noise with two modes, as when each run lands on one of two kinds of host. The gap between them
//! would otherwise count as noise, and hide every shift that is smaller.

use std::ops::Range;

use super::cuts::SHORTEST;
use crate::stats::{self, quantile};

/// The chance allowed for the latest points all to be in one mode by accident.
const STREAK_ALPHA: f64 = 0.002;
/// What a change of share must gain beyond a change of level, so that the second test adds few alarms.
const SECOND_TEST: f64 = 5.0;
const FEWEST_POINTS: usize = 24;
/// The modes are at least this many deviations of one mode apart, so that a point's mode is plain.
const APART: f64 = 5.5;
/// The most that one step can cost a labelling, in squared deviations. It is the price of a shift.
const SHIFT_PRICE: f64 = 14.0;

/// The gap between the modes, and the deviation of a step within one. A step between neighbours is
/// about zero or about the gap, wherever the level is.
fn gap(values: &[f64]) -> Option<(f64, f64)> {
    let steps = Vec::from_iter(values.windows(2).map(|it| (it[1] - it[0]).abs()));
    let mut gap = quantile(steps.iter().copied(), 0.92);
    let near = |gap: f64| {
        steps
            .iter()
            .copied()
            .filter(move |it| (it / gap - 1.0).abs() < 0.5)
    };
    for _ in 0..4 {
        gap = stats::median(near(gap));
    }
    let within = stats::median(steps.iter().copied().filter(|it| *it <= gap / 2.0)) / 0.6745;
    let across = stats::median(near(gap).map(|it| (it - gap).abs())) / 0.6745;
    let often = near(gap).count() >= (steps.len() / 10).max(6);
    // Where steps within a mode are zero, the modes are only the ticks of a coarse clock.
    (often && within > 0.0 && gap > APART * within.max(across * 0.7) / 2f64.sqrt())
        .then_some((gap, within))
}

/// Which points are in the upper mode: by Viterbi's method, the choice that leaves the smoothest series.
fn label(values: &[f64], gap: f64, deviation: f64) -> Vec<bool> {
    let (mut costs, mut trail) = ([0.0; 2], Vec::with_capacity(values.len()));
    for pair in values.windows(2) {
        let best = [0, 1].map(|now| {
            let cost = |last: usize| {
                let squared = ((pair[1] - pair[0] - gap * (f64::from(now) - last as f64))
                    / deviation)
                    .powi(2);
                // Past the price it still rises a little, so the smaller of two possible shifts is taken.
                costs[last] + squared.min(SHIFT_PRICE + squared.ln_1p())
            };
            if cost(0) <= cost(1) {
                (cost(0), 0)
            } else {
                (cost(1), 1)
            }
        });
        costs = best.map(|it| it.0);
        trail.push(best.map(|it| it.1));
    }
    let mut mode = usize::from(costs[1] < costs[0]);
    let mut upper = vec![mode == 1];
    for from in trail.iter().rev() {
        mode = from[mode];
        upper.push(mode == 1);
    }
    upper.reverse();
    upper
}

/// For each point, the share of the upper mode in its stretch. A change in that share is a shift too.
fn shares(upper: &[bool], threshold: f64) -> Vec<f64> {
    let counts = upper.iter().scan(0.0, |seen, it| {
        *seen += f64::from(*it);
        Some(*seen)
    });
    let counts = Vec::from_iter([0.0].into_iter().chain(counts));
    let share = |part: &Range<usize>| (counts[part.end] - counts[part.start]) / part.len() as f64;
    let likelihood = |part: Range<usize>| {
        let terms =
            [share(&part), 1.0 - share(&part)].map(|it| if it > 0.0 { it * it.ln() } else { 0.0 });
        2.0 * part.len() as f64 * (terms[0] + terms[1])
    };
    let (mut shares, mut open) = (vec![0.0; upper.len()], Vec::new());
    // Only one streak can reach the present, so it needs less evidence than one that may be anywhere.
    let last = upper.last() == Some(&true);
    let streak = upper.iter().rev().take_while(|it| **it == last).count();
    let earlier = 0..upper.len() - streak;
    // Real modes are often sticky, so the chance of staying in one is measured.
    let follows = upper[earlier.clone()].windows(2).filter(|it| it[0] == last);
    let stays =
        follows.clone().filter(|it| it[1] == last).count() as f64 / follows.count().max(1) as f64;
    let usual = if last {
        share(&earlier)
    } else {
        1.0 - share(&earlier)
    };
    let usual = stays.max(usual + 1.0 / earlier.len() as f64);
    if streak >= SHORTEST && usual.powf(streak as f64) < STREAK_ALPHA {
        shares[earlier.end..].fill(f64::from(last));
        open.push(earlier);
    } else {
        open.push(0..upper.len());
    }
    while let Some(Range { start, end }) = open.pop() {
        let cuts = start + SHORTEST..=end.saturating_sub(SHORTEST);
        let gains = cuts.map(|at| (likelihood(start..at) + likelihood(at..end), at));
        match gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((gain, at)) if gain - likelihood(start..end) > threshold => {
                open.extend([start..at, at..end])
            }
            _ => shares[start..end].fill(share(&(start..end))),
        }
    }
    shares
}

/// Whether the labels leave two tight modes, and make the series likelier by clearly more than it
/// costs to name them. Any noise gets smoother when each point may move by a gap.
fn pays(values: &[f64], upper: &[bool], shares: &[f64], gap: f64) -> bool {
    let steps = |gap: f64| {
        let step = move |(pair, modes): (&[f64], &[bool])| {
            (pair[1] - pair[0] - gap * (f64::from(modes[1]) - f64::from(modes[0]))).abs()
        };
        values.windows(2).zip(upper.windows(2)).map(step)
    };
    let switching = steps(gap)
        .zip(upper.windows(2))
        .filter(|it| it.1[0] != it.1[1]);
    let tight = quantile(switching.map(|it| it.0), 0.8).max(quantile(steps(gap), 0.9)) < 0.34 * gap;
    let chance = |(upper, share): (&bool, &f64)| if *upper { *share } else { 1.0 - share };
    let cost: f64 = upper.iter().zip(shares).map(|it| -chance(it).ln()).sum();
    let n = values.len() as f64;
    let gain = n * (steps(0.0).sum::<f64>() / steps(gap).sum::<f64>()).ln();
    tight && gain - cost > 6.0 + 0.15 * n
}

/// If the noise clearly has two modes, moves each point to their mean, and says whether it did.
pub fn merge(values: &mut [f64], threshold: f64) -> bool {
    let Some((gap, deviation)) = (values.len() >= FEWEST_POINTS)
        .then(|| gap(values))
        .flatten()
    else {
        return false;
    };
    let upper = label(values, gap, deviation);
    let shares = shares(&upper, threshold + SECOND_TEST);
    // A mode that lasts is a level, and its changes are shifts.
    let switches = upper.windows(2).filter(|it| it[0] != it[1]).count() as f64;
    let expected: f64 = shares.iter().map(|it| 2.0 * it * (1.0 - it)).sum();
    if switches < 0.6 * expected || switches < 6.0 {
        return false;
    }
    // The labels give the gap more exactly than the steps' median did.
    let across = values
        .windows(2)
        .zip(upper.windows(2))
        .filter(|it| it.1[0] != it.1[1]);
    let across = across.map(|(pair, modes)| {
        if modes[1] {
            pair[1] - pair[0]
        } else {
            pair[0] - pair[1]
        }
    });
    let across =
        Vec::from_iter(across.map(|it| it.clamp(gap - 3.0 * deviation, gap + 3.0 * deviation)));
    let gap = stats::mean(&across);
    if !pays(values, &upper, &shares, gap) {
        return false;
    }
    for ((value, upper), share) in values.iter_mut().zip(upper).zip(shares) {
        *value -= gap * (f64::from(upper) - share);
    }
    true
}
