//! Finds the table in CSV, TSV and their kin: its delimiter, and the rows that are data.

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::grid::Grid;
use super::header::{cells, commonest, header, is_comment, is_datum};
use super::shape;
use crate::read::foreign;
use crate::read::number;
use crate::reading::Reading;
use crate::words::{self, count};

/// The delimiter of a single column.
const NONE: u8 = 0;
/// Stands for two or more spaces, as between aligned columns whose cells have spaces of their own.
const GAP: u8 = 1;
const SURVEYED: usize = 120;
/// How many rows at the end may be totals and remarks.
const FOOTER: usize = 8;

/// Each row that is not blank or a rule, with its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<(usize, StringRecord)>> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(if [b' ', GAP].contains(&delimiter) {
            NONE
        } else {
            delimiter
        })
        .quoting(delimiter != b'|' || text.starts_with('"'))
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
            GAP => (
                line,
                record
                    .as_slice()
                    .trim()
                    .split("  ")
                    .filter(|it| !it.is_empty())
                    .collect(),
            ),
            // The bars at the ends of a Markdown row part no cells.
            b'|' if record.len() > 3
                && record[0].trim().is_empty()
                && record[record.len() - 1].trim().is_empty() =>
            {
                (line, record.iter().take(record.len() - 1).skip(1).collect())
            }
            _ => (line, record),
        })
    });
    rows.filter(move |row: &Result<(usize, StringRecord)>| {
        let Ok((_, row)) = row else { return true };
        let text = row.as_slice().trim();
        // Around a Markdown table, there is prose.
        let outside = delimiter == b'|' && row.len() == 1;
        !outside
            && (text == "-"
                || !text
                    .chars()
                    .all(|it| "-=:+ ".contains(it) || ('─'..='╿').contains(&it)))
    })
}

fn survey(text: &str, delimiter: u8) -> Vec<(usize, StringRecord)> {
    let rows = records(text, delimiter).map_while(Result::ok);
    rows.take(SURVEYED).collect()
}

/// Whether wide gaps cut the header and the rows alike, where single spaces do not.
fn is_aligned(text: &str) -> bool {
    let [by_gap, by_space] = [GAP, b' '].map(|it| {
        let widths = survey(text, it).into_iter().map(|it| it.1.len());
        commonest(widths).filter(|it| it.0 > 1).map_or(0, |it| it.1)
    });
    by_gap > 0 && by_gap >= by_space
}

/// The delimiter that gives the most rows of one width with a number in them.
fn delimiter(text: &str, grid: &mut Grid) -> u8 {
    let top = &text.as_bytes()[..text.len().min(1 << 20)];
    let score = |delimiter: u8| {
        if delimiter != NONE && !top.contains(&delimiter) {
            return 0;
        }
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
    if chosen == b' ' && is_aligned(text) {
        return GAP;
    }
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
    let counts = firsts.is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
    if counts || rows.iter().all(|it| it.as_slice().contains('.')) && rows[0].len() > 2 {
        return b',';
    }
    grid.notes.warn(format!(
        "rows such as {} are read as one number each; --delimiter , reads them as columns.",
        Vec::from_iter(rows[0].iter()).join(",")
    ));
    NONE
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

pub fn read(text: &str, mut grid: Grid, reading: &Reading) -> Result<Grid> {
    if text.contains(['│', '┃']) {
        return read(&text.replace(['│', '┃'], "|"), grid, reading);
    }
    let declared = text.strip_prefix("sep=").and_then(|it| it.bytes().next());
    let delimiter = (reading.delimiter.or(declared)).unwrap_or_else(|| delimiter(text, &mut grid));
    grid.semicolons = delimiter == b';';
    grid.format = match delimiter {
        NONE => "a single column".into(),
        b',' => "CSV".into(),
        b';' => "CSV with semicolons".into(),
        b'\t' => "TSV".into(),
        b' ' | GAP => "columns between spaces".into(),
        other => format!("columns between {}", char::from(other)),
    };
    let top = survey(text, delimiter);
    let (names, start) = header(&top, reading.header)
        .ok_or_else(|| foreign::refusal("text with no numbers that stand in columns"))?;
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
    let above = top.iter().filter(|it| it.0 < start && !is_comment(&it.1));
    let rows = data.iter().copied().filter(|it| !is_comment(it));
    let (above, rows) = (Vec::from_iter(above.map(|it| &it.1)), Vec::from_iter(rows));
    let loose = [NONE, GAP, b' '].contains(&delimiter);
    let objection = shape::objection(&above, &rows, names.len(), headed, loose);
    if let Some(what) = objection.filter(|_| reading.delimiter.is_none()) {
        return Err(foreign::refusal(what));
    }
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
    grid.expect(
        text.lines().filter(|it| !it.is_empty()).count(),
        names.len(),
    )?;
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
