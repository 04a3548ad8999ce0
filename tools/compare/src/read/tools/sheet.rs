//! A tool's CSV, which may have been through a spreadsheet, or have gained columns in a script.

use anyhow::Result;
use csv::{ReaderBuilder, StringRecord, Trim};

use super::results::Results;
use crate::read::{date, number};
use crate::words;

/// The header is looked for among so many lines.
const SEARCHED: usize = 10_000;

/// Its cells go by the names in the header, without their case and punctuation.
pub struct Row<'a> {
    pub line: u32,
    header: &'a StringRecord,
    folded: &'a [String],
    cells: StringRecord,
    decimal_comma: bool,
}

impl Row<'_> {
    /// Each cell with its column's name, as written and folded.
    pub fn cells(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        let names = self.header.iter().zip(self.folded);
        names
            .zip(&self.cells)
            .map(|((name, folded), cell)| (name, folded.as_str(), cell))
    }

    pub fn get(&self, folded: &str) -> &str {
        self.cells().find(|it| it.1 == folded).map_or("", |it| it.2)
    }

    /// NaN if the cell is no bare number.
    pub fn parse(&self, cell: &str) -> f64 {
        let parsed = number::parse(cell, self.decimal_comma)
            .or_else(|| number::parse(cell, !self.decimal_comma));
        parsed
            .filter(|it| it.1.is_empty())
            .map_or(f64::NAN, |it| it.0)
    }

    pub fn number(&self, folded: &str) -> f64 {
        self.parse(self.get(folded))
    }

    /// The same for the row's main figure, whose loss is worth a warning.
    pub fn result(&self, folded: &str, results: &mut Results) -> f64 {
        let value = self.number(folded);
        if value.is_nan() {
            let (line, cell) = (self.line, words::excerpt(self.get(folded)));
            (results.notes()).warn(format!(
                "left out line {line}, where {cell:?} is no number."
            ));
        }
        value
    }

    /// The date, the commit and the labels in the columns that the tool did not write.
    pub fn additions(&self, is_own: impl Fn(&str) -> bool) -> Additions {
        let mut found = Additions::default();
        for (name, _, cell) in self.cells().filter(|it| !is_own(it.1) && !it.2.is_empty()) {
            if words::DATE.ends(name) {
                found.time = date::parse_day(cell, None).and(
                    date::parse(cell, false)
                        .or(date::parse(cell, true))
                        .or(date::from_number(cell)),
                );
            } else if words::COMMIT.within(name) {
                found.commit = cell.into();
            } else if !words::REMARK.ends(name) && !words::RUN.is(name) && self.parse(cell).is_nan()
            {
                found.labels.push((words::excerpt(name), cell.into()));
            }
        }
        found
    }
}

#[derive(Default)]
pub struct Additions {
    time: Option<crate::data::Moment>,
    commit: String,
    labels: Vec<(String, String)>,
}

impl Additions {
    pub fn apply(&self, results: &mut Results) -> Result<()> {
        if self.time.is_some() || !self.commit.is_empty() {
            results.made(self.time, &self.commit);
        }
        self.labels
            .iter()
            .try_for_each(|it| results.under(&it.0, &it.1))
    }
}

/// Visits the rows below each header that has all these columns, which are given folded.
pub fn read(text: &str, columns: &[&str], mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let heads = |line: &str| {
        let line = words::fold(line);
        columns.iter().all(|it| line.contains(it))
    };
    let Some((skipped, first)) = text
        .lines()
        .take(SEARCHED)
        .enumerate()
        .find(|it| heads(it.1))
    else {
        return Ok(());
    };
    let start: usize = text.split_inclusive('\n').take(skipped).map(str::len).sum();
    let delimiter = first
        .bytes()
        .find(|it| b",;\t|".contains(it))
        .unwrap_or(b',');
    let bytes = &text.as_bytes()[start..];
    let parts_digits =
        |it: &[u8]| it[1] == b',' && it[0].is_ascii_digit() && it[2].is_ascii_digit();
    let decimal_comma = delimiter == b';' && bytes.windows(3).any(parts_digits);
    let mut builder = ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(delimiter);
    let (mut header, mut folded) = (StringRecord::new(), Vec::new());
    for cells in builder.from_reader(bytes).into_records() {
        let cells = cells?;
        if heads(cells.as_slice()) {
            folded = cells.iter().map(words::fold).collect();
            let whole = columns
                .iter()
                .all(|name| folded.iter().any(|it| it == name));
            header = if whole { cells } else { StringRecord::new() };
            header
                .iter()
                .try_for_each(crate::read::limits::check_name)?;
        } else if !header.is_empty() && cells.len() >= columns.len() {
            let line = skipped as u32 + cells.position().map_or(0, |it| it.line() as u32);
            visit(Row {
                line,
                header: &header,
                folded: &folded,
                cells,
                decimal_comma,
            })?;
        }
    }
    Ok(())
}
