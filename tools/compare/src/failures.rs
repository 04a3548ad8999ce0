//! Runs that failed. They give no figure, so leaving them out would make a broken change look fine.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use statrs::distribution::{DiscreteCDF, Hypergeometric};

use crate::data::{Dataset, Point, Series};
use crate::stats::ALPHA;
use crate::words;

/// One benchmark's failures, on both sides of a change.
#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    /// Empty where whole runs failed.
    pub name: String,
    pub failed: [usize; 2],
    pub runs: [usize; 2],
    /// Whether the change brought them.
    pub new: bool,
    /// Whether the runs after gave results, and only some of their operations failed.
    pub partly: bool,
}

/// Which benchmark a series is of.
fn subject(series: &Series) -> Vec<String> {
    let mut values = Vec::from_iter(
        series
            .labels
            .iter()
            .map(|it| words::without_cores(&it.value).to_owned()),
    );
    values.retain(|it| !it.is_empty());
    values.sort();
    values
}

fn name(failure: &Series) -> String {
    match failure.labels.is_empty() && failure.stem().is_empty() {
        true => String::new(),
        false => failure.name(false),
    }
}

/// The series of each subject that has failures. A failure that names nothing is of them all.
fn concerned<'a>(set: &'a Dataset, subjects: &[&Vec<String>]) -> Vec<Vec<&'a Series>> {
    let mut by_value = HashMap::<String, Vec<&Series>>::new();
    for series in &set.series {
        subject(series)
            .into_iter()
            .for_each(|it| by_value.entry(it).or_default().push(series));
    }
    let find = |wanted: &&Vec<String>| {
        let lists = wanted
            .iter()
            .map(|it| by_value.get(it).map_or(&[][..], Vec::as_slice));
        let Some(fewest) = lists.min_by_key(|it| it.len()) else {
            return set.series.iter().collect();
        };
        let fits = |series: &&Series| wanted.iter().all(|it| subject(series).contains(it));
        fewest.iter().copied().filter(fits).collect()
    };
    subjects.iter().map(find).collect()
}

fn runs<'a>(points: impl Iterator<Item = &'a Point>) -> usize {
    let (parts, wholes): (Vec<_>, Vec<_>) = points.partition(|it| it.whole().is_some());
    wholes.len() + HashSet::<_>::from_iter(parts.iter().map(|it| (it.file, &it.run))).len()
}

/// The chance of so many of the failures falling after the change, by Fisher's exact test.
pub fn chance(failed: [usize; 2], runs: [usize; 2]) -> f64 {
    let [all, bad, drawn] = [runs[0] + runs[1], failed[0] + failed[1], runs[1]].map(|it| it as u64);
    Hypergeometric::new(all, bad, drawn).map_or(1.0, |it| it.sf(failed[1] as u64 - 1))
}

/// The failures of two sides. Of each set, only the points for which `within` gives its side count.
pub fn compare(sets: [&Dataset; 2], within: impl Fn(usize, &Point) -> bool) -> Vec<Failure> {
    let mut all = BTreeMap::<_, (&Series, [Vec<&Point>; 2])>::new();
    for (side, set) in sets.iter().enumerate() {
        for series in &set.failures {
            let points = series.points.iter().filter(|it| within(side, it));
            all.entry(subject(series))
                .or_insert((series, Default::default()))
                .1[side]
                .extend(points);
        }
    }
    all.retain(|_, it| it.1.iter().any(|it| !it.is_empty()));
    if all.is_empty() {
        return Vec::new();
    }
    let flawless = all.values().all(|it| it.1[0].is_empty());
    let concerned = sets.map(|it| concerned(it, &Vec::from_iter(all.keys())));
    let judge = |(place, (series, points)): (usize, &(&Series, [Vec<&Point>; 2]))| {
        let failed = points.each_ref().map(Vec::len);
        let runs = [0, 1].map(|side| {
            let passed = |it: &&Series| runs(it.usable().filter(|it| within(side, it)));
            let lost = points[side].iter().filter(|it| it.value.is_nan()).count();
            (concerned[side][place].iter().map(passed).max().unwrap_or(0) + lost).max(failed[side])
        });
        let broken = failed[0] == 0 && (flawless || failed[1] == runs[1]);
        Failure {
            name: name(series),
            failed,
            runs,
            new: failed[1] > 0 && (broken || chance(failed, runs) < ALPHA / all.len() as f64),
            partly: points[1].iter().all(|it| !it.value.is_nan()),
        }
    };
    all.values().enumerate().map(judge).collect()
}

/// A benchmark of a history that used to give results, and whose latest runs all failed.
#[derive(Debug, Serialize)]
pub(crate) struct Broken {
    pub name: String,
    pub failed: usize,
    pub date: Option<String>,
    pub commit: Option<String>,
    /// The first of those runs.
    #[serde(skip)]
    pub since: Point,
}

/// What has stopped working, where that is more than its earlier failures would lead one to expect.
pub fn latest(set: &Dataset) -> Vec<Broken> {
    let mut all = BTreeMap::<_, (&Series, Vec<&Point>)>::new();
    for series in &set.failures {
        let lost = series.points.iter().filter(|it| it.value.is_nan());
        all.entry(subject(series))
            .or_insert((series, Vec::new()))
            .1
            .extend(lost);
    }
    if all.is_empty() {
        return Vec::new();
    }
    let concerned = concerned(set, &Vec::from_iter(all.keys()));
    let today = set
        .all()
        .flat_map(|it| &it.points)
        .map(|it| it.night(0))
        .max()
        .flatten();
    let judge = |((failure, points), series): (&(&Series, Vec<&Point>), Vec<&Series>)| {
        let last = series
            .iter()
            .flat_map(|it| it.usable())
            .map(Point::position)
            .max()?;
        let (since, earlier): (Vec<&Point>, Vec<&Point>) =
            points.iter().partition(|it| it.position() > last);
        // What failed and was then taken out of the suite is no news.
        since
            .iter()
            .find(|it| it.night(0).map(|it| it + 1) >= today)?;
        let passed = series.iter().map(|it| runs(it.usable())).max()?;
        let rate = earlier.len() as f64 / (earlier.len() + passed) as f64;
        let first = since.iter().min_by_key(|it| it.position())?;
        (rate.powf(since.len() as f64) < ALPHA).then(|| Broken {
            name: name(failure),
            failed: since.len(),
            date: first.time.map(|it| it.text()),
            commit: first.commit.as_deref().map(String::from),
            since: (*first).clone(),
        })
    };
    all.values().zip(concerned).filter_map(judge).collect()
}
