//! Files and folders in, series out. Formats are told by their content.

mod date;
mod file;
mod folder;
mod foreign;
mod json;
mod limits;
mod number;
pub mod runs;
mod table;
mod tools;
mod workbook;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::data::{self, Dataset};
use crate::reading::Reading;
use crate::units::Unit;

pub use date::parse_day;

impl Dataset {
    /// Reads a file, a folder of runs, or for `-` the standard input.
    pub fn read(path: &Path, reading: &Reading) -> Result<Self> {
        let source = path.display().to_string();
        let mut read = match path.is_dir() {
            true => folder::read(path, reading),
            false => file::read(path, reading),
        };
        if let Ok(set) = &mut read {
            tools::asv::annotate(set, path);
        }
        finish(read, &source, reading)
    }

    /// Reads text as if it were a file named `source`.
    pub fn parse(source: &str, text: &str, reading: &Reading) -> Result<Self> {
        finish(file::parse(text, reading), source, reading)
    }
}

fn finish(read: Result<Dataset>, source: &str, reading: &Reading) -> Result<Dataset> {
    let mut set = read.with_context(|| source.to_owned())?;
    set.series = data::merge(set.series);
    set.series.retain(|it| it.usable().next().is_some());
    set.failures.retain(|it| !it.points.is_empty());
    let why = set.notes.warnings.iter().take(3).map(String::as_str);
    ensure!(
        !set.series.is_empty() || !set.failures.is_empty(),
        "{source}: there is no usable result: {}",
        match Vec::from_iter(why).join(" ") {
            why if why.is_empty() => "no row has a value".into(),
            why => why,
        }
    );
    if let Some(symbol) = &reading.unit {
        for series in set.series.iter_mut().filter(|it| !it.unit.is_stated()) {
            series.unit = Unit::named(symbol);
        }
    }
    set.notes = set.notes.under(source);
    set.source = source.into();
    set.reading = reading.clone();
    Ok(set)
}
