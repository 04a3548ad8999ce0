//! Scores `trend` on the Turing Change Point Dataset, by the F1 of van den Burg and Williams.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::otava::Otava;
use crate::simulation::detect;

const MARGIN: u64 = 5;
/// The series that `trend`'s constants were chosen on.
const TUNED_ON: [&str; 7] = [
    "bank",
    "centralia",
    "construction",
    "gdp_croatia",
    "global_co2",
    "lga_passengers",
    "usd_isk",
];

/// How many labels have a change of their own nearby. The start counts as both.
fn hits(labels: &BTreeSet<u64>, changes: &BTreeSet<u64>) -> f64 {
    let mut free = changes.clone();
    let claim = |label: &&u64| {
        let near = free.iter().filter(|it| it.abs_diff(**label) <= MARGIN);
        let nearest = near.min_by_key(|it| it.abs_diff(**label)).copied();
        nearest.is_some_and(|it| free.remove(&it))
    };
    labels.iter().filter(claim).count() as f64
}

fn f1(annotators: &[BTreeSet<u64>], changes: impl Iterator<Item = u64>) -> f64 {
    let changes = BTreeSet::from_iter(changes.chain([0]));
    let anyone = annotators.iter().flatten().copied().collect();
    let precision = hits(&anyone, &changes) / changes.len() as f64;
    let recalls = annotators
        .iter()
        .map(|it| hits(it, &changes) / it.len() as f64);
    let recall = recalls.sum::<f64>() / annotators.len() as f64;
    2.0 * precision * recall / (precision + recall)
}

/// The folder holds `annotations.json` and each series as `NAME.json`.
pub fn run(folder: &Path, mut otava: Option<&mut Otava>) -> Result<()> {
    let path = folder.join("annotations.json");
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let all: BTreeMap<String, BTreeMap<String, Vec<u64>>> = serde_json::from_str(&text)?;
    crate::header("series | `trend` | finding nothing | Otava");
    let mut scores = Vec::new();
    for (name, annotators) in all {
        let path = folder.join(format!("{name}.json"));
        let Ok(text) = fs::read_to_string(&path) else {
            continue;
        };
        let source: Value = serde_json::from_str(&text)?;
        // The published averages cover the real, complete series of one dimension.
        if source["n_dim"] != 1 || text.contains("null") || name.starts_with("quality_control") {
            continue;
        }
        let values: Vec<f64> = serde_json::from_value(source["series"][0]["raw"].clone())?;
        let with_start = |labels: Vec<u64>| labels.into_iter().chain([0]).collect();
        let annotators = Vec::from_iter(annotators.into_values().map(with_start));
        let ours = f1(&annotators, detect(&values).iter().map(|it| it.index));
        let theirs = otava.as_mut().map(|it| it.changes(&values)).transpose()?;
        let theirs = theirs.map_or(f64::NAN, |it| f1(&annotators, it.into_iter()));
        let row = [ours, f1(&annotators, [].into_iter()), theirs];
        print(&name, row);
        scores.push((TUNED_ON.contains(&name.as_str()), row));
    }
    for (name, wanted) in [
        ("tuned on", &[true][..]),
        ("not tuned on", &[false]),
        ("in all", &[true, false]),
    ] {
        let rows = Vec::from_iter(scores.iter().filter(|it| wanted.contains(&it.0)));
        let mean = |at: usize| rows.iter().map(|it| it.1[at]).sum::<f64>() / rows.len() as f64;
        print(
            &format!("mean of {} {name}", rows.len()),
            [0, 1, 2].map(mean),
        );
    }
    Ok(())
}

fn print(name: &str, scores: [f64; 3]) {
    let cells = scores.map(|it| {
        if it.is_nan() {
            String::new()
        } else {
            format!("{it:.3}")
        }
    });
    println!("| {name} | {} |", cells.join(" | "));
}
