//! Tells a table's header from the titles above it and the data below.

use std::collections::BTreeMap;

use csv::StringRecord;

use super::grid::is_missing;
use crate::read::date;
use crate::read::number;
use crate::units::Unit;
use crate::words;

/// How many rows of settings may come before the header.
const PREAMBLE: usize = 30;

pub fn cells(row: &StringRecord) -> impl Iterator<Item = &str> + Clone {
    row.iter().map(|it| {
        let it = it.trim().trim_matches('"');
        let marked = |mark| it.strip_prefix(mark)?.strip_suffix(mark);
        match it.trim_end_matches('\u{fe0f}') {
            "✅" | "✓" | "✔" => "ok",
            "❌" | "✗" | "✘" => "failed",
            _ => marked("**").or(marked("`")).unwrap_or(it),
        }
    })
}

pub fn is_datum(cell: &str) -> bool {
    number::is_number(cell) || date::is_date(cell)
}

/// What stands in place of a number, and is seldom a column's name.
fn is_spoilt(cell: &str) -> bool {
    let infinite = cell.parse::<f64>().is_ok();
    is_missing(cell) || words::FAILURE.is(cell) || infinite || is_formula_error(cell)
}

fn is_formula_error(cell: &str) -> bool {
    cell == "#N/A" || (cell.starts_with('#') && cell.ends_with(['!', '?']) && !cell.contains(' '))
}

pub fn is_comment(row: &StringRecord) -> bool {
    let first = cells(row).next().unwrap_or("");
    let numbered = first.strip_prefix('#').is_some_and(number::is_number) && row.len() > 1;
    (first.starts_with('#') && !numbered && !is_formula_error(first))
        || first.starts_with("//")
        || first.starts_with("```")
}

pub fn commonest(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|it| *counts.entry(it).or_insert(0) += 1);
    counts.into_iter().max_by_key(|it| it.1)
}

/// Whether the first row is a header with numbers in it, like `name,1,2,3` or `threads,50%,99%`.
fn is_numbered_header(rows: &[(usize, StringRecord)]) -> bool {
    let [(_, top), (_, next), ..] = rows else {
        return false;
    };
    let counts = top.len() > 3
        && cells(top)
            .skip(1)
            .zip(1..)
            .all(|(cell, n)| cell.parse() == Ok(n));
    let titles = |(cell, datum): (&str, &str)| {
        let word = cell.chars().all(char::is_alphabetic) && !is_spoilt(cell);
        number::is_number(datum) && (word || (cell.ends_with('%') && !datum.ends_with('%')))
    };
    counts || cells(top).zip(cells(next)).any(titles)
}

/// The columns' names, and the line where the data starts.
pub fn header(
    rows: &[(usize, StringRecord)],
    forced: Option<bool>,
) -> Option<(Vec<String>, usize)> {
    let numeric = |row: &StringRecord| !is_comment(row) && cells(row).any(number::is_number);
    let data = || rows.iter().map(|it| &it.1).filter(|it| numeric(it));
    let (width, _) = commonest(data().map(StringRecord::len))?;
    let filled = |row: &StringRecord| cells(row).filter(|it| !it.is_empty()).count();
    let (usual, _) = commonest(data().map(filled))?;
    let heads = |row: &StringRecord| {
        row.len() >= width && filled(row) + 1 >= usual && filled(row) >= usual.min(2)
    };
    let mut first = rows.iter().position(|it| numeric(&it.1))?;
    // Lines such as `Runs:,10` may come before the real header. They are not shaped like its rows.
    let shape =
        |row: &StringRecord| Vec::from_iter(cells(row).map(|it| (is_datum(it), it.is_empty())));
    for place in first + 1..rows.len().min(first + PREAMBLE) {
        let ((line, row), above) = (&rows[place], &rows[first..place]);
        let Some(next) = (place + 1..rows.len()).find(|it| numeric(&rows[*it].1)) else {
            break;
        };
        let apart = first == 0 && *line > rows[place - 1].0 + 1;
        let unlike = above.iter().all(|it| shape(&it.1) != shape(&rows[next].1));
        if heads(row)
            && !cells(row).any(|it| is_datum(it) || is_spoilt(it) && !it.is_empty())
            && (unlike || apart)
        {
            first = next;
            break;
        }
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
    // A column may be called `failed`, if no better header stands above it.
    let wordy = |row: &StringRecord| {
        width > 1 && heads(row) && !cells(row).any(|it| is_datum(it) || is_missing(it))
    };
    let topmost = rows[..first]
        .iter()
        .find(|it| heads(&it.1))
        .filter(|it| wordy(&it.1));
    let topmost = topmost.filter(|it| {
        cells(&it.1)
            .zip(cells(&rows[first].1))
            .all(|(cell, datum)| cell != datum)
    });
    let above = rows[..first].iter().enumerate().rev();
    let above =
        above.filter(|(_, it)| it.1.len() >= width && (!is_data(&it.1) || topmost == Some(it)));
    let mut above = above.filter(|(_, it)| heads(&it.1) || is_units(&it.1));
    let line_after = |place: usize| rows[place].0 + 1;
    match (forced, above.next()) {
        (Some(true), None) => Some((names(&rows[first].1), line_after(first))),
        (None, None) if is_numbered_header(&rows[first..]) => {
            Some((names(&rows[first].1), line_after(first)))
        }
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
