//! What the readers share for picking figures out of text and JSON.

use std::borrow::Cow;

use serde_json::Value;

use crate::data::Moment;
use crate::read::date;

/// A regular expression that is compiled on its first use.
macro_rules! pattern {
    ($($text:expr),+) => {{
        static COMPILED: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new(concat!($($text),+)).expect("the pattern is valid")
        });
        &*COMPILED
    }};
}

/// The groups of a pattern's first match in a line. One that took no part is empty.
macro_rules! groups {
    ($line:expr, $($text:expr),+) => {
        $crate::read::tools::scan::pattern!($($text),+)
            .captures($line)
            .map(|found| std::array::from_fn(|it| found.get(it + 1).map_or("", |it| it.as_str())))
    };
}

pub(super) use {groups, pattern};

/// Without what GitHub Actions, Jenkins, Maven, sbt and Docker Compose put before each line.
pub fn undecorated(text: &str) -> Cow<'_, str> {
    let prefix = pattern!(
        r"^(?:(?:[^\t]{1,80}\t[^\t]{1,80}\t)?\x{feff}?\[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,}Z?\]?(?: |$)",
        r"|\[\d\d:\d\d:\d\d\] ?|\d\d:\d\d:\d\d |\[(?i:info)\] ?|[\w.-]+[-_]\d+ +\| ?)+"
    );
    let suspect = |line: &str| {
        let start = line.get(..line.len().min(200)).unwrap_or(line);
        start.starts_with('[') || start.contains(" |") || start.matches(':').nth(1).is_some()
    };
    let end = |line: &str| {
        suspect(line)
            .then(|| prefix.find(line.trim_end_matches('\n')))
            .flatten()
            .map(|it| it.end())
    };
    if text.lines().take(1000).all(|it| end(it).is_none()) {
        return text.into();
    }
    let lines = text.split_inclusive('\n');
    lines.map(|it| &it[end(it).unwrap_or(0)..]).collect()
}

/// Each line, trimmed, with its number from 1.
pub fn lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    (1..).zip(text.lines().map(str::trim))
}

/// A number from a tool that does not group digits, so that a comma is its locale's decimal mark.
/// Anything else is NaN, which [`super::results::Results`] passes over.
pub fn number(text: &str) -> f64 {
    text.trim().replace(',', ".").parse().unwrap_or(f64::NAN)
}

/// A number from a tool that groups digits with commas.
pub fn grouped(text: &str) -> f64 {
    number(&text.replace(',', ""))
}

pub fn float(value: &Value) -> f64 {
    let quoted = || value.as_str()?.trim().parse().ok();
    value.as_f64().or_else(quoted).unwrap_or(f64::NAN)
}

pub fn floats(value: &Value) -> Vec<f64> {
    items(value).iter().map(float).collect()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A string or a number as text; empty for anything else.
pub fn string(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Number(number) => number.to_string().into(),
        _ => "".into(),
    }
}

pub fn moment(value: &Value) -> Option<Moment> {
    let text = string(value);
    date::parse(&text, false).or_else(|| date::from_number(&text))
}
