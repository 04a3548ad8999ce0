//! Tells one file's format by its content, and hands it to that format's reader.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use chardetng::EncodingDetector;

use super::limits::MOST_BYTES;
use super::{foreign, json, runs, table, tools, workbook};
use crate::data::Dataset;
use crate::reading::Reading;

pub fn read(path: &Path, reading: &Reading) -> Result<Dataset> {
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
    if bytes.starts_with(b"PK\x03\x04") {
        return workbook::read(&bytes, reading);
    }
    if let Some(what) = foreign::binary(&bytes) {
        bail!("this is {what}");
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

pub fn parse(text: &str, reading: &Reading) -> Result<Dataset> {
    let text = &*tools::plain(text);
    ensure!(!text.trim().is_empty(), "it is empty");
    if runs::recognises(text) {
        runs::read(text)
    } else if let Some(set) = tools::read(text)? {
        Ok(set)
    } else if json::recognises(text) {
        table::from_json(text, reading)
    } else if let Some(what) = foreign::text(text) {
        Err(foreign::refusal(what))
    } else {
        table::from_text(text, reading)
    }
}
