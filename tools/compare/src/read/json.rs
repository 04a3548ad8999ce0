//! JSON: lines or an array of records, hyperfine's export, columns of numbers, and gathered runs.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Deserializer, Value};

use super::grid::Grid;
use super::{runs, tabular};
use crate::data::{Dataset, Label, Point, Series};
use crate::reading::Reading;
use crate::units::Unit;
use crate::words::{self, count};

fn is_remark(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || ["#", "//", "```"].iter().any(|it| line.starts_with(it))
}

/// Blanks comment lines, and turns the `NaN` and `Infinity` that Python writes into `null`.
fn standard(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for line in text.lines() {
        let suspect = line.contains("NaN") || line.contains("Infinity");
        if suspect && !is_remark(line) {
            let mut quoted = false;
            for piece in line.split_inclusive('"') {
                let words = ["NaN", "-Infinity", "Infinity"].iter().filter(|_| !quoted);
                result += &words.fold(piece.to_owned(), |piece, word| piece.replace(word, "null"));
                let escapes = piece.bytes().rev().skip(1).take_while(|it| *it == b'\\');
                quoted ^= escapes.count() % 2 == 0;
            }
        } else if !is_remark(line) {
            result += line;
        }
        result.push('\n');
    }
    result
}

pub fn recognises(text: &str) -> bool {
    let remarks = text.split_inclusive('\n').take_while(|it| is_remark(it));
    let text = text[remarks.map(str::len).sum()..].trim_start();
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
    exit_codes: Vec<Option<f64>>,
}

fn hyperfine(export: Hyperfine, set: &mut Dataset) {
    set.notes.say("hyperfine's JSON.".into());
    for result in export.results {
        let succeeded = |run: usize| result.exit_codes.get(run).is_none_or(|it| *it == Some(0.0));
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
    fn add<'a>(&mut self, line: usize, record: &'a Value, mut cells: Cells<'a>) -> Result<()> {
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
            Some(records) => {
                // What describes the whole document, such as its date, describes each record.
                let mut shared = Vec::new();
                flatten(String::new(), document, &mut shared);
                shared.retain(|(name, value)| {
                    value.is_string()
                        || (value.is_number() && (words::DATE.ends(name) || words::RUN.is(name)))
                });
                records
                    .iter()
                    .try_for_each(|it| self.add(line, it, shared.clone()))
            }
            None => self.add(line, document, Vec::new()),
        }
    }
}

pub fn read(text: &str, reading: &Reading) -> Result<Dataset> {
    let mut set = Dataset::default();
    let mut records = Records::default();
    records.grid.format = "JSON".into();
    records.grid.decimal_comma = Some(false);
    let text = standard(text);
    let mut stream = Deserializer::from_str(&text).into_iter::<Value>();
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
        if document.get(runs::MARK).is_some() {
            runs::read(document, line, &mut set)?;
        } else if ["command", "times"]
            .iter()
            .all(|it| document["results"][0].get(it).is_some())
        {
            let export =
                Hyperfine::deserialize(&document).context("this is not as hyperfine writes it")?;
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
