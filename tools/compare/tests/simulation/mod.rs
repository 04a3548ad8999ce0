//! Seeded workloads whose truth is known, for the tests and for the published tables.

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use safetimer_compare::{Comparison, Dataset, Nights, Reading, Settings, Trend};
use serde_json::{Value, to_value};

/// Each is added to a logarithm, with a scale of 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    Normal,
    /// Student's t with three degrees of freedom.
    Heavy,
    /// One value in twenty is slower by 5 to 30 times the scale.
    Spiky,
    /// This share of values sits in a second mode, ten times the scale away.
    Bimodal(f64),
    /// Rounded to twice the scale.
    Tied,
    /// Each value keeps this much of the last.
    Wandering(f64),
    /// Normal, on a steady climb of this many times the scale in all.
    Drifting(f64),
    /// Normal, with two days in seven faster by five times the scale.
    Weekly,
    /// Normal, on a wave of so many points that rises and falls by five times the scale.
    Cycle(f64),
    /// Normal, and five times as large from halfway on.
    Growing,
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

impl Noise {
    pub fn draw(self, n: usize, random: &mut Rng) -> Vec<f64> {
        let mut last = normal(random);
        let one = |at: usize| {
            let z = normal(random);
            match self {
                Self::Heavy => {
                    z / ((0..3).map(|_| normal(random).powi(2)).sum::<f64>() / 3.0).sqrt()
                }
                Self::Spiky if random.f64() < 0.05 => z + 5.0 + 25.0 * random.f64(),
                Self::Bimodal(share) if random.f64() < share => z + 10.0,
                Self::Tied => 2.0 * (z / 2.0 + 0.3).round(),
                Self::Wandering(kept) => {
                    last = kept * last + (1.0 - kept * kept).sqrt() * z;
                    last
                }
                Self::Drifting(climb) => z + climb * at as f64 / n as f64,
                Self::Weekly if at % 7 >= 5 => z - 5.0,
                Self::Cycle(length) => z + 5.0 * (std::f64::consts::TAU * at as f64 / length).sin(),
                Self::Growing if at > n / 2 => 5.0 * z,
                _ => z,
            }
        };
        (0..n).map(one).collect()
    }
}

fn parse(text: &str) -> Dataset {
    let reading = Reading {
        delimiter: Some(b','),
        ..Reading::default()
    };
    Dataset::parse("simulated", text, &reading).unwrap()
}

/// Shares of all trials.
#[derive(Debug, Default)]
pub struct Rates {
    /// Any metric was said to have changed.
    pub alarms: f64,
    /// The first metric was called worse.
    pub found: f64,
    /// Every interval held the true change.
    pub covered: f64,
}

fn rates(trials: u64, truth: f64, trial: impl Fn(&mut Rng) -> Comparison) -> Rates {
    let mut rates = Rates::default();
    for seed in 0..trials {
        let result = to_value(trial(&mut Rng::with_seed(seed))).unwrap();
        let metrics = result["metrics"].as_array().unwrap();
        let changed = |it: &Value| it["verdict"] != "same" && it["verdict"] != "inconclusive";
        let holds = |it: &Value| {
            let [low, high] = ["low", "high"].map(|key| it[key].as_f64().unwrap());
            (low - 1e-9..=high + 1e-9).contains(&truth)
        };
        rates.alarms += f64::from(metrics.iter().any(changed)) / trials as f64;
        rates.found += f64::from(metrics[0]["verdict"] == "worse") / trials as f64;
        rates.covered += f64::from(metrics.iter().all(holds)) / trials as f64;
    }
    rates
}

/// Two files of runs with 2% noise, where every metric slows by `change`.
pub fn runs(trials: u64, noise: Noise, sizes: [usize; 2], metrics: usize, change: f64) -> Rates {
    rates(trials, change, |random| {
        let [before, after] = [(sizes[0], 1.0), (sizes[1], 1.0 + change)].map(|(runs, factor)| {
            let mut text = String::from("benchmark,time_ms\n");
            for metric in 0..metrics {
                // Ties come from a clock that counts in steps of 5%.
                let (noise, digits) = match noise {
                    Noise::Tied => (Noise::Normal, 0),
                    other => (other, 12),
                };
                for it in noise.draw(runs, random) {
                    let value = 20.3 * factor * (0.02 * it).exp();
                    writeln!(text, "m{metric},{value:.digits$}").unwrap();
                }
            }
            parse(&text)
        });
        Comparison::of(before, after, &Settings::default()).unwrap()
    })
}

/// Seven nights a side of twenty queries. Each query has 3% of heavy-tailed noise, on top of its
/// night's. With `by_night` off, every row counts as a run, which is the mistake to avoid.
pub fn nightly(trials: u64, noise: Noise, scale: f64, change: f64, by_night: bool) -> Rates {
    rates(trials, change, |random| {
        let mut sides = [(); 2].map(|()| String::new());
        for (day, night) in noise.draw(15, random).into_iter().enumerate() {
            let factor = if day > 7 { 1.0 + change } else { 1.0 };
            for (query, own) in Noise::Heavy.draw(20, random).into_iter().enumerate() {
                let value = 10.0 * factor * (scale * night + 0.03 * own).exp();
                let side = &mut sides[usize::from(day > 7)];
                match by_night {
                    true => writeln!(
                        side,
                        "2018-01-{:02},q{query},{}",
                        day + 1,
                        value * (1 + query) as f64
                    ),
                    false => writeln!(side, "{value:.6}"),
                }
                .unwrap();
            }
        }
        let settings = Settings::default();
        if !by_night {
            return Comparison::of(parse(&sides[0]), parse(&sides[1]), &settings).unwrap();
        }
        let nights = Nights {
            at: "2018-01-08".into(),
            window: Duration::from_secs(7 * 86_400),
            control: None,
        };
        let history = parse(&format!("date,query,seconds\n{}", sides.concat()));
        Comparison::nightly(history, &nights, &settings).unwrap()
    })
}

#[derive(Debug, Default)]
pub struct Shifts {
    /// The share of series with a shift where there is none.
    pub alarms: f64,
    /// The share of true shifts that were found, within five points.
    pub found: f64,
    /// The share of those whose interval held their true size.
    pub covered: f64,
}

/// A series of `n` points with 2% noise, and shifts whose sizes are multiples of that.
pub fn history(seed: u64, noise: Noise, n: usize, shifts: &[(usize, f64)]) -> Vec<f64> {
    let value = |(at, it): (usize, f64)| {
        let level: f64 = shifts.iter().filter(|it| it.0 <= at).map(|it| it.1).sum();
        (50e6 * (0.02 * (level + it)).exp()).round() / 1e6
    };
    let noise = noise.draw(n, &mut Rng::with_seed(seed));
    noise.into_iter().enumerate().map(value).collect()
}

#[derive(serde::Deserialize)]
pub struct Change {
    pub index: u64,
    low: Option<f64>,
    high: Option<f64>,
}

pub fn detect(values: &[f64]) -> Vec<Change> {
    let text = String::from_iter(values.iter().map(|it| format!("{it}\n")));
    let trend = Trend::of(parse(&format!("time_ms\n{text}")), 0.02, None).unwrap();
    serde_json::from_value(to_value(trend).unwrap()["series"][0]["changes"].take()).unwrap()
}

pub fn near(found: u64, truth: usize) -> bool {
    found.abs_diff(truth as u64) <= 5
}

pub fn series(trials: u64, noise: Noise, n: usize, shifts: &[(usize, f64)]) -> Shifts {
    let (mut alarms, mut found, mut covered) = (0.0, 0.0, 0.0);
    for seed in 0..trials {
        let mut changes = detect(&history(seed, noise, n, shifts));
        for (at, size) in shifts {
            if let Some(place) = changes.iter().position(|it| near(it.index, *at)) {
                let change = changes.remove(place);
                let [low, high] = [change.low, change.high].map(Option::unwrap);
                found += 1.0;
                covered += f64::from((low - 1e-6..=high + 1e-6).contains(&(0.02 * size).exp_m1()));
            }
        }
        alarms += f64::from(!changes.is_empty());
    }
    Shifts {
        alarms: alarms / trials as f64,
        found: found / (trials as f64 * shifts.len() as f64),
        covered: covered / found,
    }
}
