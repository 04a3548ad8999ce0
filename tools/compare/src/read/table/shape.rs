//! Tells a table from other text that has numbers in it.

use std::collections::HashSet;

use csv::StringRecord;

use super::header::{cells, is_datum};

/// A cell such as `took 35 ms` or `lat=2.2`.
fn is_phrase(cell: &str) -> bool {
    let numbers = cell
        .split([' ', '=', ':'])
        .filter(|it| it.parse::<f64>().is_ok());
    !is_datum(cell) && cell.contains(char::is_alphabetic) && numbers.count() > 0
}

fn is_level(cell: &str) -> bool {
    let cell = cell.trim_matches(['[', ']', ':']);
    ["TRACE", "DEBUG", "INFO", "WARN", "WARNING"].contains(&cell)
}

/// What the text is instead, if these are not the rows of a table. In `loose` text only spaces or
/// line ends part the cells, as they do in any sentence, so it must be plainly regular.
pub fn objection(
    above: &[&StringRecord],
    rows: &[&StringRecord],
    width: usize,
    headed: bool,
    loose: bool,
) -> Option<&'static str> {
    const REPORT: &str = "a report or a log, and not a table";
    const LOG: &str = "a log with a sentence on each line, and not a table";
    let fits = |row: &StringRecord| match loose {
        true => {
            row.len() == width && (width > 1 || is_datum(&row[0]) || !row[0].trim().contains(' '))
        }
        false => row.len() > 1 || width == 1,
    };
    let strays = rows.iter().filter(|it| !fits(it)).count();
    let numbered = |row: &&&StringRecord| row.as_slice().contains(|it: char| it.is_ascii_digit());
    if strays * 3 > rows.len() + 1
        || (loose && above.iter().filter(numbered).count() > rows.len().max(3))
    {
        return Some(REPORT);
    }
    let column = |place: usize| rows.iter().filter_map(move |it| cells(it).nth(place));
    let most = |place: usize, test: fn(&str) -> bool| {
        column(place).filter(|it| test(it)).count() * 2 > rows.len()
    };
    let places = || 0..width.min(100);
    // A table has no need to say the same words on every line.
    let refrain = |place: &usize| {
        !most(*place, is_datum) && HashSet::<_>::from_iter(column(*place)).len() == 1
    };
    let wordy = places().filter(|it| !most(*it, is_datum)).count();
    let sentences = match loose {
        true => {
            places().filter(refrain).count() > 2
                || wordy > 4
                || (1..width.min(100)).any(|it| most(it, is_phrase))
        }
        false => places().filter(|it| most(*it, is_phrase)).count() > 1,
    };
    (!headed && (sentences || places().any(|it| most(it, is_level)))).then_some(LOG)
}
