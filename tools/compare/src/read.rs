//! Files and folders in, series out. Formats are told by their content.

mod date;
mod delimited;
mod go;
mod grid;
mod header;
mod json;
mod number;
mod roles;
pub mod runs;
mod tabular;
mod ycsb;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chardetng::EncodingDetector;

use crate::data::{self, Dataset, Label};
use crate::reading::Reading;
use crate::units::Unit;
use crate::words::{self, count};

pub use date::parse_day;

const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: usize = 20_000;
const MOST_DEPTH: usize = 8;

impl Dataset {
    /// Reads a file, a folder of runs, or for `-` the standard input.
    pub fn read(path: &Path, reading: &Reading) -> Result<Self> {
        let source = path.display().to_string();
        let read = match path.is_dir() {
            true => folder(path, reading),
            false => file(path, reading),
        };
        finish(read, &source, reading)
    }

    /// Reads text as if it were a file named `source`.
    pub fn parse(source: &str, text: &str, reading: &Reading) -> Result<Self> {
        finish(parse(text, reading), source, reading)
    }
}

fn finish(read: Result<Dataset>, source: &str, reading: &Reading) -> Result<Dataset> {
    let mut set = read.with_context(|| source.to_owned())?;
    set.series = data::merge(set.series);
    set.series.retain(|it| it.usable().next().is_some());
    let why = set.notes.warnings.iter().take(3).map(String::as_str);
    ensure!(
        !set.series.is_empty(),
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
    for line in set.notes.read.iter_mut().chain(&mut set.notes.warnings) {
        *line = format!("{source}: {line}");
    }
    set.source = source.into();
    set.reading = reading.clone();
    Ok(set)
}

fn file(path: &Path, reading: &Reading) -> Result<Dataset> {
    let too_large = "it is larger than the limit of 1 GiB";
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MOST_BYTES, too_large);
        Box::new(file)
    };
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, too_large);
    match bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            bail!("this is a workbook or an archive; save the sheet as CSV")
        }
        [0x1f, 0x8b, ..] => bail!("this is compressed; unpack it, or pipe it in as `-`"),
        _ => {}
    }
    let mut detector = EncodingDetector::new();
    detector.feed(&bytes, true);
    // What is not Unicode is most likely from a Western spreadsheet, in Windows-1252.
    let (text, ..) = detector.guess(Some(b"uk"), true).decode(&bytes);
    ensure!(
        !text.contains('\0'),
        "this is not text in UTF-8, or in UTF-16 with a byte-order mark"
    );
    parse(&text, reading)
}

fn parse(text: &str, reading: &Reading) -> Result<Dataset> {
    if text.contains('\r') {
        return parse(&text.replace("\r\n", "\n").replace('\r', "\n"), reading);
    }
    if text.contains('\u{a0}') {
        return parse(&text.replace('\u{a0}', " "), reading);
    }
    ensure!(!text.trim().is_empty(), "it is empty");
    if json::recognises(text) {
        json::read(text, reading)
    } else if let Some(set) = runs::tool_output(text) {
        Ok(set)
    } else {
        tabular::read(delimited::read(text, reading)?, reading)
    }
}

fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    ensure!(
        depth < MOST_DEPTH,
        "its folders nest deeper than the limit of {MOST_DEPTH}"
    );
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list(&path, depth + 1, files)?;
        } else if path.is_file() {
            files.push(path);
        }
        ensure!(
            files.len() <= MOST_FILES,
            "it holds more than the limit of {MOST_FILES} files"
        );
    }
    Ok(())
}

/// Sorts `run2` before `run10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let pieces = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let digits = |piece: &[u8]| piece.iter().filter(|it| it.is_ascii_digit()).count();
    pieces.map(|it| (digits(it), it.to_vec())).collect()
}

fn folder(root: &Path, reading: &Reading) -> Result<Dataset> {
    let mut paths = Vec::new();
    list(root, 0, &mut paths)?;
    ensure!(!paths.is_empty(), "the folder holds no file");
    let name = |path: &Path| {
        path.strip_prefix(root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    paths.sort_by_cached_key(|path| natural(&name(path)));

    let mut all = Dataset::default();
    let mut parts = Vec::new();
    for path in &paths {
        match file(path, reading) {
            Ok(set) => parts.push((name(&path.with_extension("")), name(path), set)),
            Err(error) => (all.notes).warn(format!("{} is left out: {error:#}.", name(path))),
        }
    }
    // `sort.csv` and `scan.csv` are two benchmarks, while `run1.csv` and `run2.csv` are two runs.
    let letters = |stem: &str| -> String {
        let words = stem.split(|it: char| !it.is_alphabetic());
        Vec::from_iter(words.filter(|it| !it.is_empty())).join(" ")
    };
    let kinds = HashSet::<_>::from_iter(parts.iter().map(|it| letters(&it.0)));
    let asked = reading.by.iter().any(|it| it == "file");
    let nameless = |set: &Dataset| set.series.iter().all(|it| it.labels.is_empty());
    let several = |set: &Dataset| set.series.iter().all(|it| it.points.len() > 1);
    let benchmarks = reading.by.is_empty()
        && reading.per.as_deref() != Some("file")
        && kinds.len() > 1
        && parts.iter().all(|it| nameless(&it.2) && several(&it.2));

    (all.notes).say(format!("a folder with {}.", count(parts.len(), "file")));
    let mut said = BTreeSet::new();
    for (number, (stem, name, mut set)) in parts.into_iter().enumerate() {
        let time = date::in_name(&name);
        for series in &mut set.series {
            if asked || benchmarks {
                let value = if asked { stem.clone() } else { letters(&stem) };
                series.labels.push(Label::new("file", &value));
            }
            for point in &mut series.points {
                point.file = number as u32;
                point.time = point.time.or(time);
            }
        }
        let notes = all.absorb(set);
        // Files that differ only in their numbers need one note between them.
        for note in notes.read.iter().filter(|it| said.insert(letters(it))) {
            all.notes.say(format!("{name}: {note}"));
        }
        for warning in notes.warnings {
            all.notes.warn(format!("{name}: {warning}"));
        }
    }
    if benchmarks {
        all.notes.say(format!(
            "the files' names are taken for benchmarks ({}); --per file takes them for runs.",
            words::list(BTreeSet::from_iter(kinds))
        ));
    }
    Ok(all)
}
