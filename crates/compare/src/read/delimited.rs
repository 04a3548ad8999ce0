//! Finds the table in CSV, TSV and their kin: its delimiter, its header, and the rows that are data.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::grid::{Grid, is_missing};
use super::{Reading, date, number};
use crate::units::Unit;
use crate::words::{self, count};

/// The delimiter of a single column.
const NONE: u8 = 0;
const SURVEYED: usize = 200;
/// How many rows at the end may be totals and remarks.
const FOOTER: usize = 8;

/// Each row that is not blank or a rule, with its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<(usize, StringRecord)>> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(if delimiter == b' ' { NONE } else { delimiter })
        .from_reader(text.as_bytes());
    let rows = reader.into_records().map(move |record| {
        let record = record?;
        // The reader's position comes before the blank lines that it skips.
        let line = record.position().map_or(0, |it| {
            let blank = text.as_bytes()[it.byte() as usize..].iter();
            it.line() as usize + blank.take_while(|it| **it == b'\n').count()
        });
        Ok(match delimiter {
            b' ' => (line, record.as_slice().split_whitespace().collect()),
            _ => (line, record),
        })
    });
    rows.filter(|row: &Result<(usize, StringRecord)>| {
        let Ok((_, row)) = row else { return true };
        let text = row.as_slice().trim();
        text == "-" || !text.chars().all(|it| "-=:+ ".contains(it))
    })
}

fn cells(row: &StringRecord) -> impl Iterator<Item = &str> + Clone {
    row.iter().map(|it| it.trim().trim_matches('"'))
}

fn is_datum(cell: &str) -> bool {
    number::is_number(cell) || date::is_date(cell)
}

/// What stands in place of a number, and could not be a column's name.
fn is_spoilt(cell: &str) -> bool {
    let failure = words::FAILURE.is(cell) && !["error", "failed", "timeout"].contains(&cell);
    let infinite = cell.parse::<f64>().is_ok();
    is_missing(cell) || failure || infinite || is_formula_error(cell)
}

fn is_formula_error(cell: &str) -> bool {
    cell == "#N/A" || (cell.starts_with('#') && cell.ends_with(['!', '?']) && !cell.contains(' '))
}

fn is_comment(row: &StringRecord) -> bool {
    let first = cells(row).next().unwrap_or("");
    let numbered = first.strip_prefix('#').is_some_and(number::is_number) && row.len() > 1;
    (first.starts_with('#') && !numbered && !is_formula_error(first)) || first.starts_with("//")
}

fn commonest(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|it| *counts.entry(it).or_insert(0) += 1);
    counts.into_iter().max_by_key(|it| it.1)
}

fn survey(text: &str, delimiter: u8) -> Vec<(usize, StringRecord)> {
    let rows = records(text, delimiter).map_while(Result::ok);
    rows.take(SURVEYED).collect()
}

/// The delimiter that gives the most rows of one width with a number in them.
fn delimiter(text: &str, grid: &mut Grid) -> u8 {
    let score = |delimiter: u8| {
        let rows = survey(text, delimiter);
        let rows = rows.iter().map(|it| &it.1);
        let numeric = rows.filter(|it| !is_comment(it) && cells(it).any(number::is_number));
        let widths = numeric.map(StringRecord::len);
        commonest(widths.filter(|it| *it > 1 || delimiter == NONE)).map_or(0, |it| it.1)
    };
    let scores = [b'\t', b';', b'|', b',', NONE, b' '].map(|it| (it, score(it)));
    let best = scores.iter().map(|it| it.1).max().unwrap_or(0);
    let good = |it: &&(u8, usize)| it.1 * 2 > best;
    let chosen = scores.iter().find(good).map_or(b',', |it| it.0);
    if chosen != b',' || scores[4].1 < scores[3].1 {
        return chosen;
    }
    // Every row is like `12,5`: one number, or two?
    let rows = survey(text, b',');
    let (titles, rows): (Vec<_>, Vec<_>) =
        (rows.iter().map(|it| &it.1)).partition(|it| !cells(it).any(number::is_number));
    if let Some(header) = titles.last() {
        return if header.len() > 1 { b',' } else { NONE };
    }
    let firsts = Vec::from_iter(rows.iter().filter_map(|it| it[0].parse::<i64>().ok()));
    let counts = firsts.windows(2).all(|it| it[1].abs_diff(it[0]) == 1);
    if counts || rows.iter().all(|it| it.as_slice().contains('.')) && rows[0].len() > 2 {
        return b',';
    }
    grid.notes.warn(format!(
        "rows such as {} are read as one number each; --delimiter , reads them as columns.",
        Vec::from_iter(rows[0].iter()).join(",")
    ));
    NONE
}

/// The columns' names, and the line where the data starts.
fn header(rows: &[(usize, StringRecord)], forced: Option<bool>) -> Option<(Vec<String>, usize)> {
    let numeric = |row: &StringRecord| !is_comment(row) && cells(row).any(number::is_number);
    let data = || rows.iter().map(|it| &it.1).filter(|it| numeric(it));
    let (width, _) = commonest(data().map(StringRecord::len))?;
    let filled = |row: &StringRecord| cells(row).filter(|it| !it.is_empty()).count();
    let (usual, _) = commonest(data().map(filled))?;
    let heads = |row: &StringRecord| {
        row.len() >= width && filled(row) + 1 >= usual && filled(row) >= usual.min(2)
    };
    let texts = |row: &StringRecord| !cells(row).any(number::is_number);
    let mut first = rows.iter().position(|it| numeric(&it.1))?;
    // Lines such as `Runs:,10` or `Date,2018-01-03` may come before the real header.
    let preamble = |row: &StringRecord| {
        !numeric(row) || !heads(row) || cells(row).next().is_some_and(|it| it.ends_with(':'))
    };
    let solid = rows.iter().position(|it| !preamble(&it.1)).unwrap_or(first);
    if (rows[first..solid].iter()).any(|it| heads(&it.1) && texts(&it.1)) {
        first = solid;
    }
    let names = |row: &StringRecord| Vec::from_iter(cells(row).map(String::from));
    // A row of failures or blanks has a date or a word in common with the data; a header has not.
    let is_data = |row: &StringRecord| {
        let mut both = cells(row).zip(cells(&rows[first].1));
        both.any(|(cell, datum)| {
            let same = cell == datum || date::is_date(cell) && date::is_date(datum);
            !cell.is_empty() && (same || (is_spoilt(cell) && is_datum(datum)))
        })
    };
    let is_units = |row: &StringRecord| {
        let mut units = cells(row).filter(|it| !it.is_empty());
        units.all(|it| Unit::known(it.trim_matches(['(', ')', '[', ']'])).is_some())
    };
    let above = rows[..first].iter().enumerate().rev();
    let above = above.filter(|(_, it)| it.1.len() >= width && !is_data(&it.1));
    let mut above = above.filter(|(_, it)| heads(&it.1) || is_units(&it.1));
    let line_after = |place: usize| rows[place].0 + 1;
    match (forced, above.next()) {
        (Some(true), None) => Some((names(&rows[first].1), line_after(first))),
        (Some(false), _) | (_, None) => {
            let start = rows.iter().take(first).find(|it| is_data(&it.1));
            Some((vec![String::new(); width], start.unwrap_or(&rows[first]).0))
        }
        (_, Some((place, (_, row)))) => {
            let mut found = names(row);
            if is_units(row)
                && let Some((_, (_, titles))) = above.next().filter(|it| it.0 + 1 == place)
                && (width > 1 || !titles.as_slice().trim().contains(' '))
            {
                for (unit, title) in found.iter_mut().zip(cells(titles)) {
                    *unit = match unit.trim_matches(['(', ')', '[', ']']) {
                        "" => title.into(),
                        unit => format!("{title} ({unit})"),
                    };
                }
            }
            if let Some(bare) = found[0].strip_prefix('#').filter(|it| !it.is_empty()) {
                found[0] = bare.trim().into();
            }
            Some((found, line_after(place)))
        }
    }
}

/// Whether this row near the end is a total or a remark, going by a row of data.
fn is_footer(row: &StringRecord, model: &StringRecord, repeats: bool) -> bool {
    let mut both = cells(row).zip(cells(model));
    let Some((cell, datum)) = both.find(|it| !it.0.is_empty()) else {
        return true;
    };
    let summary = words::SUMMARY.is(cell) && (is_datum(datum) || repeats);
    let alone = cells(row).filter(|it| !it.is_empty()).count() == 1;
    summary || (alone && model.len() > 1 && !is_datum(cell) && cell.contains(' '))
}

pub fn read(text: &str, reading: &Reading) -> Result<Grid> {
    let mut grid = Grid::default();
    let declared = text.strip_prefix("sep=").and_then(|it| it.bytes().next());
    let delimiter = (reading.delimiter.or(declared)).unwrap_or_else(|| delimiter(text, &mut grid));
    grid.semicolons = delimiter == b';';
    grid.format = match delimiter {
        NONE => "a single column".into(),
        b',' => "CSV".into(),
        b';' => "CSV with semicolons".into(),
        b'\t' => "TSV".into(),
        b' ' => "columns between spaces".into(),
        other => format!("columns between {}", char::from(other)),
    };
    let top = survey(text, delimiter);
    let (names, start) = header(&top, reading.header).context(
        "no numbers were found. Expected CSV, TSV, JSON, or the output of YCSB or `go test -bench`",
    )?;
    let headed = names.iter().any(|it| !it.is_empty());
    let titles = top.iter().filter(|it| it.0 < start).count() - usize::from(headed);
    if !headed {
        grid.format += ", no header";
    }
    if titles > 0 {
        grid.format += &format!(", data from line {start}");
    }
    let data = Vec::from_iter(top.iter().filter(|it| it.0 >= start).map(|it| &it.1));
    let model = *data.first().context("it has a header and no rows")?;
    if !headed && data.len() == 1 && cells(model).all(number::is_number) {
        grid.add_column("value")?;
        cells(model).try_for_each(|it| grid.add_row(start, [it]))?;
        return Ok(grid);
    }
    for (place, name) in names.iter().enumerate() {
        grid.add_column(&match (name.as_str(), names.len()) {
            ("", 1) => "value".into(),
            ("", _) => format!("column {}", place + 1),
            _ => name.clone(),
        })?;
    }

    let repeats = |row: &StringRecord| {
        let uses = |name: &str| data.iter().filter(|it| it.get(0) == Some(name)).count();
        let numbered = model[0].ends_with(|it: char| it.is_ascii_digit());
        (uses(&model[0]) > 1 || numbered) && uses(&row[0]) <= 1
    };
    let last_line = text.trim_end().lines().count();
    let mut skipped = Vec::new();
    for row in records(text, delimiter) {
        let (line, row) = row?;
        if line < start || is_comment(&row) || cells(&row).eq(names.iter().map(String::as_str)) {
            continue;
        }
        if line + FOOTER > last_line && line > start && is_footer(&row, model, repeats(&row)) {
            skipped.push(line.to_string());
            continue;
        }
        ensure!(
            cells(&row).skip(names.len()).all(str::is_empty),
            "line {line} has {} where the table has {}. Quote numbers that hold the delimiter, \
             or give --delimiter",
            count(row.len(), "cell"),
            count(names.len(), "column")
        );
        ensure!(
            row.as_slice().matches('\n').count() < 3 || row.len() >= names.len().max(2),
            "a quote on line {line} is not closed"
        );
        grid.add_row(line, cells(&row))?;
    }
    if !skipped.is_empty() {
        let lines = words::list(skipped);
        (grid.notes).say(format!("totals or remarks are skipped, on line {lines}."));
    }
    Ok(grid)
}
