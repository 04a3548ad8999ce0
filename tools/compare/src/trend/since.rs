//! `--since`: the part of a history that today's verdict is about.

use anyhow::{Context, Result};

use crate::data::{Dataset, Point, Position};
use crate::read::parse_day;

#[derive(Clone, Copy)]
pub enum Since {
    Day(i64),
    /// Where a commit or a run first appears.
    Place(Position),
    Index(usize),
}

/// As in `7d` or `2w`.
fn days(text: &str) -> Option<i64> {
    let length = humantime::parse_duration(text)
        .ok()
        .filter(|_| text.ends_with(char::is_alphabetic))?;
    i64::try_from(length.as_secs() / 86_400)
        .ok()
        .filter(|it| *it > 0)
}

impl Since {
    pub fn parse(text: &str, history: &Dataset) -> Result<Self> {
        let names = |it: &&Point| {
            let commit = |it: &str| it == text || (text.len() >= 7 && it.starts_with(text));
            it.commit.as_deref().is_some_and(commit)
                || (it.whole().is_none() && it.run.as_deref() == Some(text))
        };
        if let Some(place) = history.points().filter(names).map(Point::position).min() {
            return Ok(Self::Place(place));
        }
        if let Some(index) = text.parse().ok().filter(|_| text.len() < 7) {
            return Ok(Self::Index(index));
        }
        let last = history.points().filter_map(|it| it.night(0)).max();
        let day = parse_day(text, history.reading.day_first);
        let day = day.or_else(|| days(text).map(|it| last.unwrap_or(0) - it + 1)).with_context(|| {
            format!("--since {text:?} is no date (YYYY-MM-DD), length (7d), index, or commit or run of {}", history.source)
        })?;
        last.with_context(|| {
            format!(
                "{} has no dates, so give --since a commit, a run or an index",
                history.source
            )
        })?;
        Ok(Self::Day(day))
    }

    pub fn covers(self, index: usize, point: &Point) -> bool {
        match self {
            Self::Day(day) => point.night(0) >= Some(day),
            Self::Place(place) => point.position() >= place,
            Self::Index(first) => index >= first,
        }
    }
}
