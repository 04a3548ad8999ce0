//! JSON as a table: lines or an array of records, or columns of numbers.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

use super::grid::Grid;
use crate::read::limits::{MOST_COLUMNS, check_name};
use crate::read::{foreign, json};
use crate::words;

struct Records {
    grid: Grid,
    places: HashMap<String, usize>,
    /// The lists of lists or of objects inside records, which fit no column.
    nested: BTreeSet<String>,
    /// How many numbers the records have outside those, and inside.
    numbers: [usize; 2],
}

fn numbers(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(numbers).sum(),
        Value::Object(fields) => fields.values().map(numbers).sum(),
        single => single.is_number().into(),
    }
}

fn is_nested(value: &Value) -> bool {
    let items = value.as_array().into_iter().flatten();
    items.into_iter().any(|it| it.is_object() || it.is_array())
}

type Cells<'a> = Vec<(String, &'a Value)>;

/// Collects all but objects, under names such as `latency.p99`.
fn flatten<'a>(name: String, value: &'a Value, cells: &mut Cells<'a>) -> Result<()> {
    check_name(&name)?;
    let inner = |key: &str| match name.is_empty() {
        true => key.to_owned(),
        false => format!("{name}.{key}"),
    };
    match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .try_for_each(|it| flatten(inner(it.0), it.1, cells));
        }
        _ if name.is_empty() => cells.push(("value".into(), value)),
        _ => cells.push((name, value)),
    }
    ensure!(
        cells.len() <= MOST_COLUMNS,
        "it has more than the limit of {MOST_COLUMNS} columns"
    );
    Ok(())
}

impl Records {
    /// A record with arrays of numbers makes a row for each place in them.
    fn add<'a>(&mut self, line: usize, record: &'a Value, mut cells: Cells<'a>) -> Result<()> {
        flatten(String::new(), record, &mut cells)?;
        cells.retain(|(name, value)| {
            let nested = is_nested(value);
            self.numbers[usize::from(nested)] += numbers(value);
            if nested && numbers(value) > 0 {
                self.nested.insert(name.clone());
            }
            !nested
        });
        let numbers = |items: &&Vec<Value>| items.iter().any(Value::is_number);
        let arrays = cells.iter().filter_map(|it| it.1.as_array());
        let length = arrays.filter(numbers).map(Vec::len).max();
        self.grid.expect(length.unwrap_or(1), cells.len())?;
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
                flatten(String::new(), document, &mut shared)?;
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

pub fn read(text: &str, mut grid: Grid) -> Result<Grid> {
    grid.format = "JSON".into();
    grid.decimal_comma = Some(false);
    let mut records = Records {
        grid,
        places: HashMap::new(),
        nested: BTreeSet::new(),
        numbers: [0; 2],
    };
    let text = json::standard(text);
    let mut stream = Deserializer::from_str(&text).into_iter::<Value>();
    let (mut line, mut counted) = (1, 0);
    while let Some(document) = stream.next() {
        let document = match document {
            Err(error) if error.is_eof() && counted > 0 => {
                (records.grid.notes).warn("its last record is cut short, and is left out.".into());
                break;
            }
            other => other.context("this is not valid JSON")?,
        };
        line += text[counted..stream.byte_offset()].matches('\n').count();
        counted = stream.byte_offset();
        records.add_document(line, &document)?;
    }
    let nested = words::list(&records.nested);
    if records.numbers[1] > records.numbers[0] {
        let what =
            format!("JSON of an unknown kind, with most of its numbers in nested lists ({nested})");
        return Err(foreign::refusal(&what));
    }
    ensure!(!records.places.is_empty(), "this JSON holds no records");
    if !nested.is_empty() {
        (records.grid.notes).warn(format!(
            "the lists inside its records are not read: {nested}."
        ));
    }
    Ok(records.grid)
}
