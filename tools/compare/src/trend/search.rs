//! Cuts a series in too many places, and then removes each cut that its neighbourhood cannot justify.

use std::ops::Range;

use statrs::distribution::{Binomial, DiscreteCDF};

use super::cuts::{REACH, SHORTEST, best_cut, candidates, gains};
use super::fit::Term::{Left, Line, Right, Step};
use super::fit::{Fit, Term, Window};
use super::noise::Noise;
use crate::stats::{self, ALPHA, normal_tails, t_critical};

/// A cut may also move within this many points, where the rest of its range cannot pull at it.
const NEAR: usize = 12;
/// What a slope must add to the likelihood, in the units of [`Fit::score`].
const SLOPE_PRICE: f64 = 8.0;
/// Places that fit worse than the best by less than this make up a 95% interval for a step's place.
const PLACE_DOUBT: f64 = 7.35;

/// The chance allowed for a streak. Its test is crude, and only backs up the other.
const STREAK_ALPHA: f64 = 0.005;

const NO_CHANGE: &[&[Term]] = &[&[], &[Line]];
const BENDS: &[&[Term]] = &[&[Left], &[Right], &[Left, Right]];
const STEPS: &[&[Term]] = &[
    &[Step],
    &[Line, Step],
    &[Left, Step],
    &[Right, Step],
    &[Left, Right, Step],
];

#[derive(Clone)]
pub struct Boundary {
    /// Otherwise only the slope changes.
    pub is_step: bool,
    pub levels: [f64; 2],
    /// Half the width of the step's 95% interval.
    pub reach: f64,
    /// Corrected for the number of places that were tried.
    pub p: f64,
    pub place: (usize, usize),
    /// Under 1, the cut goes.
    strength: f64,
    fit: Fit,
}

pub struct Segment {
    pub start: usize,
    pub end: usize,
    /// The fitted level at the first and last point.
    pub ends: [f64; 2],
    pub boundary: Option<Boundary>,
}

struct Search<'a> {
    noise: &'a Noise,
    /// The gain in score that noise alone reaches somewhere, with the allowed chance.
    threshold: f64,
    /// The number of spikes up, and down, before each point.
    spikes: [Vec<u32>; 2],
}

impl Search<'_> {
    /// The chance that a side is only a streak of the outliers, or of the second mode, seen elsewhere.
    fn streak(&self, fit: &Fit, range: &Range<usize>, at: usize) -> f64 {
        let (mut short, mut long, mut edge) = (range.start..at, at..range.end, 0.5);
        if short.len() > long.len() {
            (short, long, edge) = (long, short, -0.5);
        }
        let (raw, fitted) = (&self.noise.raw, |i: usize| {
            fit.at(i as f64 - at as f64 + 0.5)
        });
        // The long side's line, carried on over the short side.
        let carried = |i: usize| {
            let slope = (fit.at(3.0 * edge) - fit.at(edge)) / (2.0 * edge);
            fit.at(edge) + slope * (i as f64 - at as f64 + 0.5 - edge)
        };
        let gap = stats::median(short.clone().map(|i| raw[i] - carried(i)));
        // A second mode may be cleaned away on one side and kept on the other. Medians are not fooled.
        let usual = stats::median(long.clone().map(|i| raw[i] - fitted(i)));
        let claimed = stats::median(short.clone().map(|i| fitted(i) - carried(i)));
        if (gap - usual) / claimed < 0.4 {
            return 1.0;
        }
        let beyond = |departure: f64| departure / gap > 0.5;
        let hits = short
            .clone()
            .filter(|i| beyond(raw[*i] - carried(*i)))
            .count();
        let strays = long
            .clone()
            .filter(|i| beyond(raw[*i] - fitted(*i)))
            .count();
        let around = at.saturating_sub(REACH)..raw.len().min(at + REACH);
        let spikes = &self.spikes[usize::from(gap < 0.0)];
        let spike_rate = f64::from(spikes[around.end] - spikes[around.start]) / around.len() as f64;
        let rate = (strays as f64 / long.len() as f64).max(spike_rate);
        // A streak may be anywhere, but only one can reach the present. That is where news matters.
        let places = if short.end == raw.len() {
            SHORTEST
        } else {
            raw.len()
        };
        match Binomial::new(rate, short.len() as u64) {
            Ok(streaks) if hits > 0 => streaks.sf(hits as u64 - 1) * places as f64,
            _ => 1.0,
        }
    }

    fn judge(&self, range: Range<usize>, at: usize) -> Boundary {
        let clean = &self.noise.clean;
        let least = self.noise.least_correlation;
        let window = Window::new(&clean[range.clone()], at - range.start, least);
        let [none, bend, step] = [NO_CHANGE, BENDS, STEPS].map(|it| window.best(it, SLOPE_PRICE));
        // Beside a slope, a jump has to prove itself against a mere bend.
        let handicap = if step.slopes > 0 {
            self.threshold * 0.5
        } else {
            0.0
        };
        let is_step = step.score + handicap < bend.score;
        let fit = if is_step { step } else { bend };
        let gain = (none.score - fit.score).max(0.0);
        let mut strength = gain / self.threshold;
        let mut p = normal_tails(gain.sqrt()) * clean.len() as f64;
        if strength >= 1.0 {
            let streak = self.streak(&fit, &range, at);
            p = p.max(streak);
            strength = if streak > STREAK_ALPHA {
                0.999
            } else {
                strength
            };
        }
        Boundary {
            is_step,
            levels: [-1e-9, 1e-9].map(|it| fit.at(it)),
            reach: step.error,
            p: p.min(1.0),
            place: (at, at),
            strength,
            fit,
        }
    }

    /// Moves a cut to the best place between its neighbours.
    fn settle(&self, range: Range<usize>, at: usize) -> (usize, Boundary) {
        let mut best = (at, self.judge(range.clone(), at));
        let near = range.start.max(at.saturating_sub(NEAR))..range.end.min(at + NEAR);
        for (within, sloped) in [(&near, false), (&range, false), (&range, true)] {
            let other = best_cut(&self.noise.clean, within.clone(), sloped).0;
            if other != best.0 && (!sloped || best.1.fit.slopes > 0) {
                let boundary = self.judge(range.clone(), other);
                if boundary.fit.score < best.1.fit.score {
                    best = (other, boundary);
                }
            }
        }
        best
    }

    /// Fills in the intervals of a cut that stays.
    fn finish(&self, range: Range<usize>, at: usize, boundary: &mut Boundary) {
        let (left, right) = ((at - range.start) as f64, (range.end - at) as f64);
        let variance = boundary.reach.powi(2) / (1.0 / left + 1.0 / right);
        let sloped = boundary.fit.slopes > 0;
        let all = Vec::from_iter(gains(&self.noise.clean, range.clone(), sloped));
        let here = all.iter().find(|it| it.0 == at).map_or(f64::MAX, |it| it.1);
        let plausible = |it: &&(usize, f64)| (here - it.1).abs() < PLACE_DOUBT * variance;
        // Far from the cut, a place that fits as well is another change.
        let span = NEAR.max(
            ((PLACE_DOUBT * variance) / (boundary.levels[1] - boundary.levels[0]).powi(2) * 4.0)
                as usize,
        );
        let near = all
            .iter()
            .filter(plausible)
            .filter(|it| it.0.abs_diff(at) <= span);
        boundary.place = near.fold((at, at), |(low, high), it| (low.min(it.0), high.max(it.0)));
        boundary.reach *= t_critical(ALPHA, left + right - 2.0);
    }
}

/// The gain in score that noise alone reaches somewhere in so many points, with chance `alpha`.
pub fn threshold(alpha: f64, points: usize) -> f64 {
    t_critical(alpha / points as f64, f64::INFINITY).powi(2)
}

/// With no shift in the series, the chance of a cut is about `alpha`.
pub fn segments(noise: &Noise, alpha: f64) -> Vec<Segment> {
    let n = noise.clean.len();
    let spikes = [1.0, -1.0].map(|side: f64| {
        let all = noise.raw.iter().zip(&noise.clean);
        let counts = all.scan(0, |seen, (raw, clean)| {
            *seen += u32::from((raw - clean) * side > 0.0);
            Some(*seen)
        });
        [0].into_iter().chain(counts).collect()
    });
    let search = Search {
        noise,
        threshold: threshold(alpha, n),
        spikes,
    };
    let range = |cuts: &[Cut], i: usize| {
        let start = i.checked_sub(1).map_or(0, |it| cuts[it].at);
        let end = cuts.get(i + 1).map_or(n, |it| it.at);
        start.max(cuts[i].at.saturating_sub(REACH))..end.min(cuts[i].at + REACH)
    };
    let unjudged = |at| Cut { at, judged: None };
    let mut cuts = Vec::from_iter(candidates(&noise.clean).into_iter().map(unjudged));
    // Once nothing is weak, cuts get a few more rounds to answer their neighbours' moves.
    let mut calm = 0;
    while calm < 3 {
        for i in 0..cuts.len() {
            let range = range(&cuts, i);
            if cuts[i].judged.as_ref().is_none_or(|it| it.0 != range) {
                let (at, boundary) = search.settle(range.clone(), cuts[i].at);
                cuts[i] = Cut {
                    at,
                    judged: Some((range, boundary)),
                };
            }
        }
        // Of weak neighbours only the weakest goes, since the others may stand once it has.
        let strengths = Vec::from_iter(
            cuts.iter()
                .flat_map(|it| &it.judged)
                .map(|it| it.1.strength),
        );
        let strength = |i: usize| strengths.get(i).copied().unwrap_or(f64::INFINITY);
        let (mut i, mut dropped) = (0, false);
        cuts.retain(|_| {
            let lowest =
                strength(i) <= strength(i + 1) && (i == 0 || strength(i) <= strength(i - 1));
            dropped = strength(i) < 1.0 && lowest && !dropped;
            i += 1;
            !dropped
        });
        calm = if cuts.len() == strengths.len() {
            calm + 1
        } else {
            0
        };
    }

    let starts = [0].into_iter().chain(cuts.iter().map(|it| it.at));
    let ends = Vec::from_iter(cuts.iter().map(|it| it.at).chain([n]));
    let boundaries = cuts.iter().map(|cut| {
        let (range, mut boundary) = cut.judged.clone()?;
        search.finish(range, cut.at, &mut boundary);
        Some(boundary)
    });
    let segment = |((start, end), boundary): ((usize, usize), _)| {
        let (values, middle) = (&noise.clean[start..end], (end - start) / 2);
        // Claiming a drift takes as much evidence as claiming a shift.
        let fit =
            Window::new(values, middle, noise.least_correlation).best(NO_CHANGE, search.threshold);
        Segment {
            start,
            end,
            ends: [0, end - start - 1].map(|it| fit.at(it as f64 - middle as f64 + 0.5)),
            boundary,
        }
    };
    (starts
        .zip(ends)
        .zip([None].into_iter().chain(boundaries))
        .map(segment))
    .collect()
}

struct Cut {
    at: usize,
    /// The range that it was last judged in, and the result.
    judged: Option<(Range<usize>, Boundary)>,
}
