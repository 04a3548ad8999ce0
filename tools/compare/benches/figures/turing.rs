//! Scores `trend` on the Turing Change Point Dataset, by the F1 of van den Burg and Williams.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use safetimer_compare::{Dataset, Reading, Trend};
use serde_json::Value;

const MARGIN: u64 = 5;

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
pub fn run(folder: &Path) -> Result<()> {
    let path = folder.join("annotations.json");
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let all: BTreeMap<String, BTreeMap<String, Vec<u64>>> = serde_json::from_str(&text)?;
    crate::header("series | `trend` | finding nothing");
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
        let trend = Trend::of(Dataset::read(&path, &Reading::default())?, 0.02)?;
        let result = serde_json::to_value(trend)?;
        let changes = result["series"][0]["changes"]
            .as_array()
            .context("no series")?;
        let with_start = |labels: Vec<u64>| labels.into_iter().chain([0]).collect();
        let annotators = Vec::from_iter(annotators.into_values().map(with_start));
        let ours = f1(
            &annotators,
            changes.iter().filter_map(|it| it["index"].as_u64()),
        );
        let nothing = f1(&annotators, [].into_iter());
        println!("| {name} | {ours:.3} | {nothing:.3} |");
        scores.push([ours, nothing]);
    }
    let [ours, nothing] =
        [0, 1].map(|side| scores.iter().map(|it| it[side]).sum::<f64>() / scores.len() as f64);
    println!("| mean of {} | {ours:.3} | {nothing:.3} |", scores.len());
    Ok(())
}
