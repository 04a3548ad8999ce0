//! The time from files on disk to JSON, at two sizes.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use safetimer_compare::{Comparison, Dataset, Median, Nights, Reading, Settings, Trend};

use crate::simulation::Noise;

fn read(path: &Path) -> Result<Dataset> {
    Dataset::read(path, &Reading::default())
}

fn compare(path: &Path) -> Result<String> {
    let result = Comparison::of(read(path)?, read(path)?, &Settings::default())?;
    Ok(serde_json::to_string(&result)?)
}

fn nightly(path: &Path) -> Result<String> {
    let nights = Nights {
        at: "2018-01-08".into(),
        window: Duration::from_secs(7 * 86_400),
        control: None,
    };
    let result = Comparison::nightly(read(path)?, &nights, &Settings::default())?;
    Ok(serde_json::to_string(&result)?)
}

fn trend(path: &Path) -> Result<String> {
    Ok(serde_json::to_string(&Trend::of(read(path)?, 0.02, None)?)?)
}

type Case = (
    &'static str,
    &'static str,
    fn(usize, f64) -> String,
    fn(&Path) -> Result<String>,
);

const CASES: [Case; 5] = [
    (
        "`compare`, one column, on each side",
        "ms",
        |_, it| format!("{it:.4}"),
        compare,
    ),
    (
        "`compare`, JSON lines of 100 metrics, on each side",
        "",
        |row, it| format!(r#"{{"name":"b{}","ms":{it:.4}}}"#, row % 100),
        compare,
    ),
    (
        "`compare --at`, 4 configurations of 99 queries",
        "date,config,query,seconds",
        |row, it| {
            format!(
                "2018-01-{:02},c{},q{},{it:.4}",
                1 + row / 396 % 15,
                row % 4,
                row / 4 % 99
            )
        },
        nightly,
    ),
    (
        "`trend`, one dated series",
        "timestamp,ms",
        |row, it| format!("{},{it:.4}", 1_500_000_000 + 60 * row),
        trend,
    ),
    (
        "`trend`, with a shift every 1,000 rows",
        "ms",
        |row, it| format!("{:.4}", it + (row / 1000 % 2 * 10) as f64),
        trend,
    ),
];

pub fn run() -> Result<()> {
    crate::header("input | 100,000 rows | 1,000,000 rows | ratio");
    let file = tempfile::NamedTempFile::new()?;
    for (name, header, line, work) in CASES {
        let time = |rows: usize| -> Result<f64> {
            let mut text = format!("{header}\n");
            let noise = Noise::Heavy.draw(rows, &mut fastrand::Rng::with_seed(1));
            for (row, it) in noise.into_iter().enumerate() {
                writeln!(text, "{}", line(row, 50.0 * (0.02 * it).exp()))?;
            }
            std::fs::write(&file, text)?;
            let once = |_| {
                let start = Instant::now();
                work(file.path()).map(|_| start.elapsed().as_secs_f64())
            };
            Ok(Median::of((0..3).map(once).collect::<Result<Vec<_>>>()?).median)
        };
        let (small, large) = (time(100_000)?, time(1_000_000)?);
        println!(
            "| {name} | {small:.2} s | {large:.2} s | {:.1} |",
            large / small
        );
    }
    Ok(())
}
