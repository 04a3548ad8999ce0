//! Puts a series in order of time.

use super::cuts::SHORTEST;
use crate::data::{self, Detail, Notes, Point};
use crate::stats;

/// The points in order of time with their indices. Repeats of one run become their median.
pub fn timeline(
    mut points: Vec<Point>,
    per: Option<&str>,
    notes: &mut Notes,
) -> Vec<(usize, Point)> {
    points.sort_by_key(|it| (it.file, it.line));
    let mut last = None;
    for point in &mut points {
        point.time = point.time.or(last);
        last = point.time;
    }
    let numbered = |it: &Point| it.run.as_ref().and_then(|it| it.parse::<u64>().ok());
    if !points.is_sorted_by_key(|it| it.time) {
        notes.say("The rows were sorted by date, and indices count in that order.".into());
        if points.is_sorted_by_key(|it| std::cmp::Reverse(it.time)) {
            points.reverse();
        }
        points.sort_by_key(|it| it.time);
    } else if last.is_none() && !points.is_sorted_by_key(|it| (it.file, numbered(it))) {
        // Numbers that start again are repeats within something else, and say nothing of time.
        let mut sorted = points.clone();
        sorted.sort_by_key(|it| (it.file, numbered(it)));
        if sorted.is_sorted_by(|a, b| a.file != b.file || numbered(a) < numbered(b)) {
            notes.say("The rows were sorted by run, and indices count in that order.".into());
            points = sorted;
        }
    }
    let day = |it: &Point| it.time.map(data::Moment::day);
    let together = |a: &Point, b: &Point| match per {
        Some("row") => false,
        Some("day") => day(a).is_some() && day(a) == day(b),
        Some("file") => a.file == b.file,
        Some(_) => a.run.is_some() && a.run == b.run,
        None if a.commit.is_some() => a.commit == b.commit && a.time == b.time,
        None if a.time.is_some() => a.time == b.time,
        None => a.run.is_some() && a.run == b.run,
    };
    let one_file = |a: &Point, b: &Point| a.file == b.file;
    let enough = |batches: usize| batches >= 2 * SHORTEST;
    let one_build =
        |a: &Point, b: &Point| (a.file, a.time, &a.commit) == (b.file, b.time, &b.commit);
    let one_run = |a: &Point, b: &Point| one_build(a, b) && a.run.is_some() && a.run == b.run;
    // A tool's repeats say nothing of time, however few the builds. Its progress reports do.
    let by_tool = per.is_none() && points.iter().all(|it| it.detail != Detail::Row);
    let progress = points
        .iter()
        .any(|it| matches!(it.detail, Detail::Interval { .. }));
    let builds = points.chunk_by(one_build).count();
    let batches: Vec<&[Point]> = if by_tool && (enough(builds) || (builds > 1 && !progress)) {
        points.chunk_by(one_build).collect()
    } else if by_tool && (!progress || enough(points.chunk_by(one_run).count())) {
        points.chunk_by(one_run).collect()
    } else if per.is_none() && last.is_none() && enough(points.chunk_by(one_file).count()) {
        points.chunk_by(one_file).collect()
    } else if per.is_some() || enough(points.chunk_by(together).count()) {
        points.chunk_by(together).collect()
    } else {
        points.chunks(1).collect()
    };
    if batches.len() < points.len() {
        notes.say("Repeats of one run count once, by their median; --per row counts each.".into());
    }
    let (mut rows, mut index) = (Vec::with_capacity(batches.len()), 0);
    for batch in batches {
        let whole = |it: &Point| it.whole().filter(|_| batch.len() > 1).unwrap_or(it.value);
        let value = stats::median(batch.iter().map(whole).filter(|it| !it.is_nan()));
        let detail = match batch[0].detail {
            Detail::Interval { whole, .. } if batch.len() > 1 => Detail::Sample { whole },
            other => other,
        };
        if !value.is_nan() {
            rows.push((
                index,
                Point {
                    value,
                    detail,
                    ..batch[0].clone()
                },
            ));
        }
        index += if by_tool { 1 } else { batch.len() };
    }
    rows
}
