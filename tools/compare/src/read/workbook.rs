//! Excel's .xlsx. Each visible sheet is a table.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::limits::{MOST_COLUMNS, MOST_UNPACKED};
use super::table;
use crate::data::{Dataset, Label};
use crate::reading::Reading;
use crate::words;

const MOST_SHEETS: usize = 256;
const TOO_LARGE: &str = "it unpacks to more than the limit of 128 MiB; save the sheet as CSV";

type Book<'a> = Xlsx<Cursor<&'a [u8]>>;

/// The sizes that an archive declares may be false, so its parts are unpacked and counted.
fn check_size(bytes: &[u8]) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))
        .context("this is a damaged workbook or archive")?;
    ensure!(
        archive.index_for_name("[Content_Types].xml").is_some(),
        "this is an archive, or a workbook that is not .xlsx; unpack it, or save the sheet as CSV"
    );
    let mut left = MOST_UNPACKED as u64;
    for place in 0..archive.len() {
        let part = archive.by_index(place)?;
        ensure!(part.size() <= left, TOO_LARGE);
        let size = io::copy(&mut part.take(left + 1), &mut io::sink())?;
        left = left.checked_sub(size).context(TOO_LARGE)?;
    }
    Ok(())
}

fn text(cell: &DataRef) -> String {
    match cell {
        DataRef::Int(it) => it.to_string(),
        DataRef::Float(it) => it.to_string(),
        DataRef::Bool(it) => it.to_string(),
        DataRef::SharedString(it) => it.replace('\n', " "),
        DataRef::String(it) | DataRef::DateTimeIso(it) | DataRef::DurationIso(it) => {
            it.replace('\n', " ")
        }
        // A time of day is a date with no day.
        DataRef::DateTime(it) if it.is_duration() || it.as_f64() < 1.0 => {
            let millis = (it.as_f64() * 86_400e3).round() as u64;
            let seconds = (millis % 60_000) as f64 / 1e3;
            format!(
                "{}:{:02}:{seconds:06.3}",
                millis / 3_600_000,
                millis / 60_000 % 60
            )
        }
        DataRef::DateTime(it) if it.as_f64() < 3e6 => it
            .as_datetime()
            .map_or_else(String::new, |it| it.to_string()),
        DataRef::Error(it) => it.to_string(),
        DataRef::DateTime(_) | DataRef::Empty => String::new(),
    }
}

/// A sheet as tab-separated text with a line for each row, and whether any text in it may be a number
/// with a comma. It is read cell by cell, since two far corners would make a vast rectangle.
fn sheet(book: &mut Book, name: &str, left: &mut usize) -> Result<(String, bool)> {
    let mut spend = |bytes: usize| {
        left.checked_sub(bytes)
            .map(|it| *left = it)
            .context(TOO_LARGE)
    };
    let (mut rows, mut columns) = (
        BTreeMap::<u32, BTreeMap<u32, String>>::new(),
        BTreeSet::new(),
    );
    let (mut cells, mut commas) = (book.worksheet_cells_reader(name)?, false);
    while let Some(cell) = cells.next_cell()? {
        let ((row, column), text) = (cell.get_position(), text(cell.get_value()));
        spend(text.len())?;
        if !text.is_empty() {
            commas |= text.contains(',') && text.starts_with(|it: char| it.is_ascii_digit());
            columns.insert(column);
            rows.entry(row).or_default().insert(column, text);
        }
    }
    ensure!(
        columns.len() <= MOST_COLUMNS,
        "it has more than the limit of {MOST_COLUMNS} columns"
    );
    spend(rows.len() * columns.len() + rows.keys().last().map_or(0, |it| *it as usize))?;
    let (mut all, mut next) = (String::new(), 0);
    for (row, cells) in rows {
        all += &"\n".repeat((row - next) as usize);
        next = row + 1;
        let quoted = |column| {
            cells
                .get(column)
                .map_or_else(String::new, |it| format!("\"{}\"", it.replace('"', "\"\"")))
        };
        all += &(Vec::from_iter(columns.iter().map(quoted)).join("\t") + "\n");
    }
    Ok((all, commas))
}

pub fn read(bytes: &[u8], reading: &Reading) -> Result<Dataset> {
    check_size(bytes)?;
    let mut book = Xlsx::new(Cursor::new(bytes))
        .context("this is not a workbook in .xlsx; save the sheet as CSV")?;
    let shown = book.sheets_metadata().iter();
    let shown =
        shown.filter(|it| it.visible == SheetVisible::Visible && it.typ == SheetType::WorkSheet);
    let names = Vec::from_iter(shown.map(|it| it.name.clone()));
    ensure!(
        names.len() <= MOST_SHEETS,
        "it has more than the limit of {MOST_SHEETS} sheets"
    );
    let (mut all, mut tables, mut left) = (Dataset::default(), Vec::new(), MOST_UNPACKED);
    for name in &names {
        let (text, commas) = sheet(&mut book, name, &mut left)?;
        let name = words::excerpt(name);
        match table::from_sheet(&text, commas, reading) {
            _ if text.is_empty() => {}
            Ok(set) => tables.push((name, set)),
            Err(error) if names.len() == 1 => return Err(error),
            Err(error) => all.notes.leave_out(&format!("sheet {name}"), &error),
        }
    }
    if tables.is_empty() {
        bail!("no sheet holds a table. {}", all.notes.warnings.join(" "));
    }
    let several = tables.len() > 1;
    for (name, mut set) in tables {
        if several {
            (set.all_mut()).for_each(|it| it.labels.insert(0, Label::new("sheet", &name)));
        }
        let notes = all.absorb(set);
        all.notes.absorb(notes.under(&format!("sheet {name}")));
    }
    Ok(all)
}
