//! JSON: lines or an array of records, hyperfine's export, columns of numbers, and gathered runs.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Deserializer, Value};

use super::grid::Grid;
use super::{Reading, tabular};
use crate::data::{Dataset, Label, Point, Series};
use crate::gather;
use crate::units::Unit;
use crate::words::count;

pub fn recognises(text: &str) -> bool {
    let text = text.trim_start();
    let opens = |it: char| it.is_ascii_digit() || "{[]-".contains(it);
    let inside = text.strip_prefix('[').map(str::trim_start);
    let stamped = text.lines().next().is_some_and(|it| it.contains("] "));
    text.starts_with('{') || (inside.is_some_and(|it| it.starts_with(opens)) && !stamped)
}

#[derive(Deserialize)]
struct Hyperfine {
    results: Vec<Timed>,
}

#[derive(Deserialize)]
struct Timed {
    command: String,
    times: Vec<f64>,
    #[serde(default)]
    exit_codes: Vec<Option<i32>>,
}

fn hyperfine(export: Hyperfine, set: &mut Dataset) {
    set.notes.say("hyperfine's JSON.".into());
    for result in export.results {
        let succeeded = |run: usize| result.exit_codes.get(run).is_none_or(|it| *it == Some(0));
        let times = result.times.iter().enumerate();
        let points = Vec::from_iter(
            times
                .filter(|it| succeeded(it.0))
                .map(|it| Point::of(*it.1)),
        );
        if points.len() < result.times.len() {
            let failed = count(result.times.len() - points.len(), "failed run");
            (set.notes).warn(format!("left out {failed} of {}.", result.command));
        }
        let labels = vec![Label::new("command", &result.command)];
        (set.series).push(Series::new(labels, "time", Unit::named("s"), points));
    }
}

#[derive(Default)]
struct Records {
    grid: Grid,
    places: HashMap<String, usize>,
}

type Cells<'a> = Vec<(String, &'a Value)>;

/// Collects single values and arrays of numbers, under names such as `latency.p99`.
fn flatten<'a>(name: String, value: &'a Value, cells: &mut Cells<'a>) {
    let inner = |key: &str| match name.is_empty() {
        true => key.to_owned(),
        false => format!("{name}.{key}"),
    };
    match value {
        Value::Object(fields) => (fields.iter()).for_each(|it| flatten(inner(it.0), it.1, cells)),
        Value::Array(items) if items.iter().any(|it| it.is_object() || it.is_array()) => {}
        _ if name.is_empty() => cells.push(("value".into(), value)),
        _ => cells.push((name, value)),
    }
}

impl Records {
    /// A record with arrays of numbers makes a row for each place in them.
    fn add(&mut self, line: usize, record: &Value) -> Result<()> {
        let mut cells = Vec::new();
        flatten(String::new(), record, &mut cells);
        let numbers = |items: &&Vec<Value>| items.iter().any(Value::is_number);
        let arrays = cells.iter().filter_map(|it| it.1.as_array());
        let length = arrays.filter(numbers).map(Vec::len).max();
        for place in 0..length.unwrap_or(1) {
            let mut row = vec![String::new(); self.places.len()];
            for (name, value) in &cells {
                let value = match value {
                    Value::Array(items) if length.is_some() => items.get(place),
                    Value::Array(_) => None,
                    // A summary beside its samples must not count once for each.
                    Value::Number(number) if place > 0 && number.is_f64() => None,
                    single => Some(*single),
                };
                let text = match value {
                    None | Some(Value::Null) => continue,
                    Some(Value::String(text)) => text.trim().into(),
                    Some(other) => other.to_string(),
                };
                if text.contains(',') {
                    self.grid.decimal_comma = None;
                }
                if let Some(column) = self.places.get(name) {
                    row[*column] = text;
                } else {
                    self.grid.add_column(name)?;
                    self.places.insert(name.clone(), row.len());
                    row.push(text);
                }
            }
            self.grid.add_row(line, row.iter().map(String::as_str))?;
        }
        Ok(())
    }

    fn add_document(&mut self, line: usize, document: &Value) -> Result<()> {
        let is_table = |it: &&Vec<Value>| it.first().is_some_and(Value::is_object);
        let fields = document.as_object().into_iter().flat_map(|it| it.values());
        let inner = fields.filter_map(Value::as_array).filter(is_table);
        match document.as_array().or(inner.max_by_key(|it| it.len())) {
            Some(records) => records.iter().try_for_each(|it| self.add(line, it)),
            None => self.add(line, document),
        }
    }
}

pub fn read(text: &str, reading: &Reading) -> Result<Dataset> {
    let mut set = Dataset::default();
    let mut records = Records::default();
    records.grid.format = "JSON".into();
    records.grid.decimal_comma = Some(false);
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let (mut line, mut counted) = (1, 0);
    while let Some(document) = stream.next() {
        let document = match document {
            Err(error) if error.is_eof() && counted > 0 => {
                (set.notes).warn("its last record is cut short, and is left out.".into());
                break;
            }
            other => other.context("this is not valid JSON")?,
        };
        line += text[counted..stream.byte_offset()].matches('\n').count();
        counted = stream.byte_offset();
        if document.get(gather::MARK).is_some() {
            gather::read(document, line, &mut set)?;
        } else if document.get("results").is_some()
            && let Ok(export) = Hyperfine::deserialize(&document)
        {
            hyperfine(export, &mut set);
        } else {
            records.add_document(line, &document)?;
        }
    }
    if !records.places.is_empty() {
        let notes = set.absorb(tabular::read(records.grid, reading)?);
        set.notes.absorb(notes);
    } else if set.notes.read.is_empty() {
        bail!("this JSON holds no records");
    }
    Ok(set)
}
