//! The text of `go test -bench`.

use std::collections::HashMap;

use crate::data::{Dataset, Label, Point, Series};
use crate::units::{Better, Unit};
use crate::words;

/// `BenchmarkName-8  1000  1726 ns/op  24 B/op`, as the name and each value with its unit.
fn result(line: &str) -> Option<(&str, Vec<(f64, &str)>)> {
    let fields = Vec::from_iter(
        line.trim_start()
            .strip_prefix("Benchmark")?
            .split_whitespace(),
    );
    let [name, iterations, values @ ..] = &fields[..] else {
        return None;
    };
    iterations.parse::<u64>().ok()?;
    let mut found = Vec::new();
    for pair in values.chunks(2) {
        let [value, unit] = pair else { return None };
        let value = value.parse::<f64>().ok()?;
        if unit.parse::<f64>().is_ok() {
            return None;
        }
        found.push((if value.abs() < 1e100 { value } else { f64::NAN }, *unit));
    }
    (!found.is_empty()).then_some((name, found))
}

pub fn read(text: &str) -> Option<Dataset> {
    let mut lines = text.lines();
    lines.find(|it| result(it).is_some() || it.starts_with("--- FAIL: Benchmark"))?;
    let mut set = Dataset::default();
    set.notes.say("Go benchmark text.".into());
    let (mut package, mut commit) = ("", None);
    let (mut places, mut ways) = (HashMap::new(), HashMap::new());
    for (number, line) in text.lines().enumerate() {
        if let Some((name, values)) = result(line) {
            for (value, unit) in values {
                let place = *places.entry((package, name, unit)).or_insert_with(|| {
                    let labels = vec![Label::new("pkg", package), Label::new("benchmark", name)];
                    let measure = if unit == "ns/op" { "value" } else { unit };
                    (set.series).push(Series::new(labels, measure, Unit::named(unit), vec![]));
                    set.series.len() - 1
                });
                set.series[place].points.push(Point {
                    line: number as u32 + 1,
                    commit: commit.clone(),
                    ..Point::of(value)
                });
            }
        } else if line.contains("--- FAIL") || line.starts_with("panic:") {
            let line = words::excerpt(line.trim());
            (set.notes).warn(format!("a run failed, on line {}: {line}", number + 1));
        } else if let ["Unit", unit, ref rest @ ..] = Vec::from_iter(line.split_whitespace())[..] {
            if rest.contains(&"better=higher") {
                ways.insert(unit, Better::Higher);
            } else if rest.contains(&"better=lower") {
                ways.insert(unit, Better::Lower);
            }
        } else if let Some((key, value)) = line.split_once(": ") {
            match key {
                "pkg" => package = value.trim(),
                "commit" => commit = Some(value.trim().into()),
                _ if key.bytes().all(|it| it.is_ascii_lowercase()) && key != "date" => {
                    set.describe(key, value.trim());
                }
                _ => {}
            }
        }
    }
    for series in &mut set.series {
        let symbol = series.unit.symbol.as_str();
        let each = symbol.ends_with("/op").then_some(Better::Lower);
        series.better = ways.get(symbol).copied().or(each);
    }
    Some(set)
}
