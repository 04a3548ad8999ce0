//! The nightly method. All of a night's queries share its weather, so a night is one run.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Kind, Pair, Paired};
use crate::data::{self, DAY, Dataset, Label, Series, day_text};
use crate::failures;
use crate::read::parse_day;
use crate::suite::{Nightly, label_queries, pool, query_columns};
use crate::units::Unit;
use crate::words::{self, count};

#[derive(Clone, Debug)]
pub struct Nights {
    /// The day of the change, which is left out.
    pub at: String,
    /// How far to look on each side.
    pub window: Duration,
    /// The label or column of a pinned version.
    pub control: Option<String>,
}

/// Nights count from the day of the change.
fn sides(nights: &Nightly) -> [Vec<f64>; 2] {
    [nights.range(..0), nights.range(1..)].map(|side| side.map(|it| *it.1).collect())
}

/// One configuration, with its queries.
struct Suite {
    outline: Series,
    queries: Vec<(Series, Nightly)>,
}

impl Suite {
    fn nights(&self) -> Nightly {
        match &self.queries[..] {
            [only] => only.1.clone(),
            all => pool(&Vec::from_iter(all.iter().map(|it| &it.1))),
        }
    }

    /// Night by night, this suite over the control, on the queries that both ran.
    fn relative_to(&self, control: &Self, pooled: &[String]) -> Nightly {
        let query =
            |it: &Series| Vec::from_iter(pooled.iter().map(|by| it.label(by).map(String::from)));
        let bases = HashMap::<_, _>::from_iter(control.queries.iter().map(|it| (query(&it.0), it)));
        let ratios = |(series, nights): &(Series, Nightly)| {
            let (base, theirs) = bases.get(&query(series))?;
            let factor = series.unit.factor_to(&base.unit)?;
            let ratio = |(night, value): (&i64, &f64)| {
                let base = theirs.get(night).filter(|it| **it > 0.0)?;
                Some((*night, value * factor / base))
            };
            Some(Nightly::from_iter(nights.iter().filter_map(ratio))).filter(|it| !it.is_empty())
        };
        let ratios = Vec::from_iter(self.queries.iter().filter_map(ratios));
        pool(&Vec::from_iter(&ratios))
    }
}

fn suites(history: &mut Dataset, pooled: &[String], offset: i64, at: i64) -> Vec<Suite> {
    let (mut suites, mut places, mut lone) = (Vec::<Suite>::new(), HashMap::new(), Vec::new());
    for series in &mut history.series {
        let mut outline = series.outline();
        outline.labels.retain(|it| !pooled.contains(&it.column));
        let key = (
            outline.labels.clone(),
            outline.measure.clone(),
            outline.unit.dimension,
        );
        let place = *places.entry(key).or_insert_with(|| {
            let queries = Vec::new();
            suites.push(Suite { outline, queries });
            suites.len() - 1
        });
        series.convert_to(&suites[place].outline.unit);
        let night = |it: &data::Point| it.night(offset).map_or(0, |it| it - at);
        let nights = Nightly::from_iter(series.medians(night));
        if sides(&nights).iter().any(Vec::is_empty) {
            lone.push(series.name(true));
        } else {
            suites[place].queries.push((series.outline(), nights));
        }
    }
    if !lone.is_empty() {
        let lone = words::list(lone);
        (history.notes).warn(format!("Run on one side only, and not compared: {lone}."));
    }
    suites.retain(|it| !it.queries.is_empty());
    suites
}

/// Moves the control's series into a set of their own, without its name, and returns its column.
fn take_control(history: &mut Dataset, name: &str) -> Result<(Dataset, Option<String>)> {
    let choices = words::list(history.labels().into_values().flatten());
    let mut labels = history.series.iter().flat_map(|it| &it.labels);
    let column = labels.find(|it| it.is(name));
    let column = column.map(|it| it.column.clone());
    let mut control = Dataset::default();
    for series in std::mem::take(&mut history.series) {
        match series.without(name) {
            Some((labels, measure)) => control.series.push(Series {
                labels,
                measure,
                ..series
            }),
            None => history.series.push(series),
        }
    }
    ensure!(
        !control.series.is_empty() && !history.series.is_empty(),
        "--control {name:?} must name a label or column of some, but not all, results in the \
         window. The labels are: {choices}"
    );
    Ok((control, column))
}

/// Keeps the points in the window. Returns the day of the change, and the sides' names.
fn narrow(history: &mut Dataset, nights: &Nights, offset: i64) -> Result<(i64, [String; 2])> {
    let at = parse_day(&nights.at, history.reading.day_first).with_context(|| {
        format!(
            "--at {:?} is no clear date; write it as YYYY-MM-DD",
            nights.at
        )
    })?;
    let reach = (nights.window.as_secs() / DAY as u64).min(100_000) as i64;
    ensure!(reach > 0, "--window must be at least a day, as in 7d");
    let day = |it: &data::Point| it.night(offset);
    let days = history.points().filter_map(day);
    let (first, last) = (days.clone().min().zip(days.max())).with_context(|| {
        format!(
            "{}: no dates were found; name their column with --date",
            history.source
        )
    })?;
    for series in history.all_mut() {
        let inside = |day: i64| (1..=reach).contains(&(day - at).abs());
        series.points.retain(|it| day(it).is_some_and(inside));
    }
    history.series.retain(|it| it.usable().next().is_some());
    let side = |side: i64, word: &str| {
        let days = history.all().flat_map(|it| &it.points).filter_map(day);
        let days = days.filter(|it| (it - at).signum() == side);
        let (from, to) = (days.clone().min().zip(days.max())).with_context(|| {
            format!(
                "{} has no result in the {} {word} {}. It runs from {} to {}",
                history.source,
                count(reach as usize, "day"),
                day_text(at),
                day_text(first),
                day_text(last)
            )
        })?;
        anyhow::Ok(format!("{} to {}", day_text(from), day_text(to)))
    };
    Ok((at, [side(-1, "before")?, side(1, "after")?]))
}

pub fn pair(mut history: Dataset, nights: &Nights) -> Result<([String; 2], Paired)> {
    let offset = history.night_offset();
    let (at, periods) = narrow(&mut history, nights, offset)?;
    label_queries(&mut history);
    let pinned = nights.control.as_deref();
    let taken = pinned.map(|name| take_control(&mut history, name));
    let (mut control, column) = taken.transpose()?.unwrap_or_default();
    let pooled = query_columns(&history, column.as_deref());
    let versions = column.as_ref().and_then(|it| history.labels().remove(it));
    let one_version = versions.is_some_and(|it| it.len() == 1);
    history.settle_history(|it| {
        pooled.iter().any(|pooled| pooled == it) || (one_version && Some(it) == column.as_deref())
    });
    let side = |side, point: &data::Point| {
        point
            .night(offset)
            .is_some_and(|it| usize::from(it > at) == side)
    };
    let failures = failures::compare([&history, &history], side);
    let kept = history.labels();
    for other in control.labels().keys().filter(|it| !kept.contains_key(*it)) {
        control.demote(other);
    }
    let [ours, controls] = [&mut history, &mut control].map(|it| suites(it, &pooled, offset, at));
    let mut notes = std::mem::take(&mut history.notes);
    notes.absorb(control.notes);
    ensure!(
        !ours.is_empty() || failures.iter().any(|it| it.new),
        "no configuration has results on both sides of {}",
        day_text(at)
    );

    let mut pairs = Vec::new();
    let pair = |name: String, kind, outline: &Series, nights: &Nightly| Pair {
        name,
        kind,
        better: outline.direction(&history.reading),
        suite: None,
        outline: outline.outline(),
        runs: sides(nights),
        stated: None,
    };
    let mut queries = Vec::new();
    let mut names = data::names(ours.iter().map(|it| &it.outline));
    if names == ["value"] && !pooled.is_empty() {
        names[0] = "all queries".into();
    }
    let measures = ours
        .iter()
        .any(|it| it.outline.measure != ours[0].outline.measure);
    let mut shown = vec![false; controls.len()];
    for (suite, name) in ours.iter().zip(&names) {
        for (query, nights) in suite.queries.iter().filter(|_| suite.queries.len() > 1) {
            queries.push(Pair {
                suite: Some(pairs.len()),
                ..pair(query.name(measures), Kind::Query, query, nights)
            });
        }
        pairs.push(pair(
            name.clone(),
            Kind::Total,
            &suite.outline,
            &suite.nights(),
        ));
        let ordinary = |it: &&Label| Some(&it.column) != column.as_ref();
        let fits = |base: &Suite| {
            let (ours, theirs) = (&suite.outline, &base.outline);
            let stem = theirs.stem();
            ours.labels.iter().filter(ordinary).eq(&theirs.labels)
                && (ours.stem() == stem || (column.is_none() && ours.stem().contains(&stem)))
        };
        if let Some((place, pinned)) = controls.iter().position(fits).zip(pinned) {
            let base = &controls[place];
            if !std::mem::replace(&mut shown[place], true) {
                let mut named = base.outline.outline();
                named.labels.push(Label::new(
                    "control",
                    pinned.rsplit('=').next().unwrap_or(pinned),
                ));
                let name = format!("{} (platform)", named.name(measures));
                pairs.push(pair(name, Kind::Platform, &base.outline, &base.nights()));
            }
            let ratios = suite.relative_to(base, &pooled);
            if !sides(&ratios).iter().any(Vec::is_empty) {
                let mut software = pair(
                    format!("{name} (software)"),
                    Kind::Software,
                    &suite.outline,
                    &ratios,
                );
                software.outline.unit = Unit::named("×");
                pairs.push(software);
            }
        } else if let Some(pinned) = pinned {
            notes.warn(format!(
                "{name} has no counterpart in the control, {pinned}."
            ));
        }
    }
    pairs.append(&mut queries);

    notes.say(format!(
        "Each night counts as one run, and {} is left out.",
        day_text(at)
    ));
    if offset > 0 {
        notes.say("The runs span midnight, so a night has the date of its evening.".into());
    }
    if !pooled.is_empty() {
        notes.say(format!(
            "A night's value is the geometric mean over {}; --by names the columns to keep apart.",
            pooled.join(" and ")
        ));
    }
    if let Some(pinned) = pinned {
        notes.say(format!(
            "(platform) is the change in {pinned}, which is pinned. (software) is the change in \
             each night's ratio to it."
        ));
    }
    Ok((
        periods,
        Paired {
            pairs,
            failures,
            notes,
            ..Paired::default()
        },
    ))
}
