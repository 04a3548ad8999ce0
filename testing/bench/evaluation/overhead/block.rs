//! A block measures each case once, in a fresh lab. Where a lab's memory happens to lie shifts its
//! speed for its whole life, so only blocks are independent samples.

use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Context, Result};

use super::ends::SIZES;
use super::pair::{Case, Pair};
use crate::stats::Estimate;

pub struct Load {
    pub table: &'static str,
    /// With its decimals, for the unprotected figure.
    pub unit: (&'static str, usize),
    /// A share of the unprotected peak, and the percentile of the latencies at that pace. The peak has none.
    paced: Option<(f64, usize)>,
    /// A 99th percentile needs many more round trips than a median.
    turn_seconds: f64,
    /// In each sitting.
    rounds: usize,
}

/// The peak comes first.
pub const LOADS: [Load; 4] = [
    Load {
        table: "throughput",
        unit: ("round trips a second", 0),
        paced: None,
        turn_seconds: 0.0015,
        rounds: 5,
    },
    Load {
        table: "median-40",
        unit: ("median in µs", 1),
        paced: Some((0.4, 50)),
        turn_seconds: 0.002,
        rounds: 2,
    },
    Load {
        table: "latency-40",
        unit: ("p99 in µs", 1),
        paced: Some((0.4, 99)),
        turn_seconds: 0.008,
        rounds: 3,
    },
    Load {
        table: "latency-90",
        unit: ("p99 in µs", 1),
        paced: Some((0.9, 99)),
        turn_seconds: 0.004,
        rounds: 3,
    },
];
/// The kernel dismantles a lab in the background.
const SETTLE: Duration = Duration::from_millis(150);

/// By size, then by load: round trips a second at the peak, and else a latency in microseconds.
pub type Figures = [[f64; LOADS.len()]; SIZES.len()];

#[derive(Default)]
pub struct Samples {
    pub unprotected: Vec<Figures>,
    pub ratios: Vec<(Case, Figures)>,
}

/// Indexed like `Figures`: the rate of each turn at the peak, and else every latency.
#[derive(Clone, Default)]
struct Tally([[Vec<f64>; LOADS.len()]; SIZES.len()]);

impl Tally {
    fn figures(&self) -> Figures {
        each(|size, load| match LOADS[load].paced {
            None => Estimate::of(self.0[size][load].iter().copied()).median,
            Some((_, percentile)) => {
                let mut sorted = self.0[size][load].clone();
                sorted.sort_by(f64::total_cmp);
                *sorted
                    .get(sorted.len() * percentile / 100)
                    .unwrap_or(&f64::NAN)
            }
        })
    }

    /// Peaks are compared round by round, which cancels the machine's drift.
    fn over(&self, base: &Self) -> Figures {
        let (ours, theirs) = (self.figures(), base.figures());
        each(|size, load| match LOADS[load].paced {
            None => {
                let rounds = self.0[size][load].iter().zip(&base.0[size][load]);
                let ratios = Vec::from_iter(rounds.map(|(ours, theirs)| ours / theirs));
                let of_sitting = |it: &[f64]| Estimate::of(it.iter().copied()).median;
                let sittings = ratios.chunks(LOADS[load].rounds).map(of_sitting);
                sittings.clone().sum::<f64>() / sittings.len() as f64
            }
            Some(_) => ours[size][load] / theirs[size][load],
        })
    }

    fn and(&self, later: &Self) -> Self {
        Self(each(|size, load| {
            [&self.0[size][load][..], &later.0[size][load]].concat()
        }))
    }
}

fn each<T>(cell: impl Fn(usize, usize) -> T) -> [[T; LOADS.len()]; SIZES.len()] {
    std::array::from_fn(|size| std::array::from_fn(|load| cell(size, load)))
}

/// A case that fails is left out of this block.
pub fn measure(samples: &mut Samples, cases: &[Case], sittings: usize) -> Result<()> {
    let mut base = Pair::start(Case::Unprotected)?;
    let mut others: Vec<_> = scope(|threads| {
        let starting = Vec::from_iter(cases.iter().map(|it| threads.spawn(move || start(*it))));
        (starting.into_iter().filter_map(|it| it.join().ok()?)).collect()
    });
    let peaks = alone(&mut base, None, 1)?.figures();

    let mut pairs = Vec::from_iter([&mut base].into_iter().chain(&mut others));
    let mut tallies = interleave(&mut pairs, Some(&peaks), sittings).into_iter();
    let unprotected = tallies.next().context("no pair")??;
    samples.unprotected.push(unprotected.figures());
    for (pair, tally) in others.iter().zip(tallies) {
        samples.add(pair.case, tally, &unprotected);
    }
    scope(|threads| {
        others
            .drain(..)
            .for_each(|it| drop(threads.spawn(|| drop(it))))
    });

    // Tracepoints slow the whole machine, so the unprotected pair has its turns before that agent
    // starts and after it ends.
    sleep(SETTLE);
    let before = alone(&mut base, Some(&peaks), 1)?;
    let tally = start(Case::InDoubt).map(|mut pair| alone(&mut pair, Some(&peaks), 2));
    sleep(SETTLE);
    let after = alone(&mut base, Some(&peaks), 1)?;
    if let Some(tally) = tally {
        samples.add(Case::InDoubt, tally, &before.and(&after));
    }
    Ok(())
}

impl Samples {
    fn add(&mut self, case: Case, tally: Result<Tally>, base: &Tally) {
        match tally {
            Ok(tally) => self.ratios.push((case, tally.over(base))),
            Err(error) => eprintln!("{case} failed, and is left out: {error:#}"),
        }
    }
}

fn start(case: Case) -> Option<Pair> {
    let left_out = |error: &_| eprintln!("{case} did not start, and is left out: {error:#}");
    Pair::start(case).inspect_err(left_out).ok()
}

fn alone(pair: &mut Pair, peaks: Option<&Figures>, sittings: usize) -> Result<Tally> {
    interleave(&mut [pair], peaks, sittings).remove(0)
}

/// Without `peaks`, nothing is paced.
fn interleave(
    pairs: &mut [&mut Pair],
    peaks: Option<&Figures>,
    sittings: usize,
) -> Vec<Result<Tally>> {
    let mut tallies = Vec::from_iter(pairs.iter().map(|_| Ok(Tally::default())));
    let mut order = Vec::from_iter(0..pairs.len());
    let loads = if peaks.is_some() { LOADS.len() } else { 1 };
    let cells = each(|size, load| std::iter::repeat_n((size, load), LOADS[load].rounds));
    let turns = Vec::from_iter(
        cells
            .into_iter()
            .flat_map(|it| it.into_iter().take(loads).flatten()),
    );
    for _ in 0..sittings {
        for (pair, tally) in pairs.iter_mut().zip(&mut tallies) {
            if let Some(error) = tally.as_ref().ok().and_then(|_| pair.begin_sitting().err()) {
                *tally = Err(error);
            }
        }
        for &(size, load) in &turns {
            let rate = (LOADS[load].paced)
                .zip(peaks)
                .map(|((share, _), it)| share * it[size][0]);
            fastrand::shuffle(&mut order);
            for &place in &order {
                let Ok(tally) = &mut tallies[place] else {
                    continue;
                };
                let cell = &mut tally.0[size][load];
                match pairs[place].turn((size, LOADS[load].turn_seconds, rate)) {
                    Ok((peak, _)) if rate.is_none() => cell.push(peak),
                    Ok((_, nanos)) => cell.extend(nanos.iter().map(|it| *it as f64 / 1e3)),
                    Err(error) => tallies[place] = Err(error),
                }
            }
        }
    }
    tallies
}
