//! The history that github-action-benchmark keeps, as `data.js` or as JSON.

use anyhow::Result;
use serde_json::Value;

use super::google::split_aggregate;
use super::results::{Measure, Results, higher, lower, unsaid};
use super::scan::{fields, float, items, moment, string};

fn measure<'a>(tool: &str, unit: &'a str) -> Measure<'a> {
    match tool {
        "customBiggerIsBetter" => higher("value", unit),
        "customSmallerIsBetter" => lower("value", unit),
        _ if unit.ends_with("/op") || unit.ends_with("/iter") => lower("value", unit),
        _ => unsaid("value", unit),
    }
}

pub fn json(document: &Value, results: &mut Results) -> Result<()> {
    if document["entries"].is_object() && document["lastUpdate"].is_number() {
        results.recognised();
    }
    for (suite, entries) in fields(&document["entries"]) {
        for entry in items(entries) {
            let time = moment(&entry["date"]).or_else(|| moment(&entry["commit"]["timestamp"]));
            results.made(time, &string(&entry["commit"]["id"]));
            let (tool, benches) = (string(&entry["tool"]), items(&entry["benches"]));
            let names = std::collections::HashSet::<_>::from_iter(
                benches.iter().map(|it| string(&it["name"])),
            );
            for bench in benches {
                let (whole, unit) = (string(&bench["name"]), string(&bench["unit"]));
                // For Go, the rest of the line trails the first unit, and each unit may be listed again.
                let unit = unit.split('\t').next().unwrap_or("").trim();
                let name = match split_aggregate(&whole) {
                    (name, "mean") if tool == "googlecpp" && !names.contains(name) => name,
                    (_, aggregate) if tool == "googlecpp" && !aggregate.is_empty() => continue,
                    _ if tool == "go"
                        && whole
                            .strip_suffix(" - ns/op")
                            .is_some_and(|it| names.contains(it)) =>
                    {
                        continue;
                    }
                    _ => &whole,
                };
                results.about(&[("chart", suite.as_str()), ("benchmark", name)])?;
                let value = float(&bench["value"]);
                results.figure(measure(&tool, unit), value)?;
            }
        }
    }
    Ok(())
}
