//! A folder of results, in which each file is a run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::limits::{MOST_DEPTH, MOST_FILES};
use super::tools::{asv, criterion};
use super::{date, file};
use crate::data::{Dataset, Detail, Label};
use crate::reading::Reading;
use crate::words::{self, count};

/// Sorts `run2` before `run10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let pieces = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let digits = |piece: &[u8]| piece.iter().filter(|it| it.is_ascii_digit()).count();
    pieces.map(|it| (digits(it), it.to_vec())).collect()
}

/// The files to read, each with the labels that its place gives it.
fn list(root: &Path, reading: &Reading) -> Result<Vec<(PathBuf, Vec<Label>)>> {
    let mut paths = Vec::new();
    let walk = WalkDir::new(root).min_depth(1).into_iter();
    for entry in walk.filter_entry(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
        let entry = entry?;
        ensure!(
            entry.depth() <= MOST_DEPTH,
            "its folders nest deeper than the limit of {MOST_DEPTH}"
        );
        if entry.path().is_file() && !asv::is_description(entry.path()) {
            paths.push(entry.into_path());
        }
        ensure!(
            paths.len() <= MOST_FILES,
            "it holds more than the limit of {MOST_FILES} files"
        );
    }
    ensure!(!paths.is_empty(), "the folder holds no file");
    let mut chosen = criterion::choose(&paths, reading.both_sides);
    if chosen.is_empty() {
        chosen.extend(paths.into_iter().map(|it| (it, Vec::new())));
    }
    chosen.sort_by_cached_key(|it| natural(&it.0.display().to_string()));
    Ok(chosen)
}

/// A name without its numbers and punctuation.
fn letters(name: &str) -> String {
    let words = name.split(|it: char| !it.is_alphabetic());
    Vec::from_iter(words.filter(|it| !it.is_empty())).join(" ")
}

pub fn read(root: &Path, reading: &Reading) -> Result<Dataset> {
    let name = |path: &Path| {
        path.strip_prefix(root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let (mut all, mut parts) = (Dataset::default(), Vec::new());
    for (path, labels) in list(root, reading)? {
        match file::read(&path, reading) {
            Ok(mut set) => {
                set.all_mut()
                    .for_each(|it| it.labels.extend(labels.clone()));
                set.fixed.extend(labels.into_iter().map(|it| it.column));
                parts.push((name(&path.with_extension("")), name(&path), set));
            }
            Err(error) => all.notes.leave_out(&name(&path), &error),
        }
    }
    // `sort.csv` and `scan.csv` are two benchmarks, while `run1.csv` and `run2.csv` are two runs.
    let kinds = BTreeSet::from_iter(parts.iter().map(|it| letters(&it.0)));
    let asked = reading.by.iter().any(|it| it == "file");
    let bare = |set: &Dataset| {
        set.series
            .iter()
            .all(|it| it.labels.is_empty() && it.points.len() > 1)
            && set.points().all(|it| it.detail == Detail::Row)
    };
    let benchmarks = reading.by.is_empty()
        && reading.per.as_deref() != Some("file")
        && kinds.len() > 1
        && parts.iter().all(|it| bare(&it.2));

    (all.notes).say(format!("a folder with {}.", count(parts.len(), "file")));
    let mut said = BTreeSet::new();
    for (number, (stem, name, mut set)) in parts.into_iter().enumerate() {
        let time = date::in_name(&name);
        for series in set.all_mut() {
            if asked || benchmarks {
                let value = if asked { stem.clone() } else { letters(&stem) };
                series.labels.push(Label::new("file", &value));
            }
            for point in &mut series.points {
                point.file = number as u32;
                point.time = point.time.or(time);
            }
        }
        let mut notes = all.absorb(set);
        // Files that differ only in their numbers need one note between them.
        notes.read.retain(|it| said.insert(letters(it)));
        all.notes.absorb(notes.under(&name));
    }
    if benchmarks {
        all.notes.say(format!(
            "the files' names are taken for benchmarks ({}); --per file takes them for runs.",
            words::list(kinds)
        ));
    }
    Ok(all)
}
