//! Matches the metrics of two sides.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::{Kind, Pair, Paired};
use crate::data::{self, Dataset, Detail, Notes, Series};
use crate::failures;
use crate::grouping::Batch;
use crate::stats::{self, FEWEST_RUNS, Spread};
use crate::units::Unit;
use crate::words;

/// A name without case, punctuation, or the count of cores that Go appends.
fn loose(name: &str) -> String {
    words::fold(&Unit::split_name(words::without_cores(name)).0)
}

/// Drops the labels that describe a side, such as its kernel, and so could never match.
fn settle(sides: &mut [Dataset; 2]) {
    let labels = [sides[0].labels(), sides[1].labels()];
    let known = [0, 1].map(|side| {
        let measures = BTreeSet::from_iter(sides[side].series.iter().map(|it| &it.measure));
        let names = labels[side].values().flatten().chain(measures);
        BTreeSet::from_iter(names.map(|it| loose(it)))
    });
    for (side, other) in [(0, 1), (1, 0)] {
        for (column, values) in &labels[side] {
            let theirs = labels[other].get(column);
            let constant = values.len() == 1 && theirs.is_none_or(|it| it.len() == 1);
            let named = words::names_series(column);
            let shared = match theirs {
                Some(theirs) if !named => !theirs.is_disjoint(values),
                _ => values.iter().any(|it| known[other].contains(&loose(it))),
            };
            // Results at 1 and 2 threads must not be pooled and set against those at 8 and 16.
            let levels = values.iter().all(|it| it.parse::<u64>().is_ok())
                && !words::ENVIRONMENT.within(column);
            let inferred = match constant {
                true => shared && named,
                false => {
                    shared
                        || ((named || levels) && theirs.is_some())
                        || sides[side].fixed.contains(column)
                }
            };
            if !sides[side].wants(column).unwrap_or(inferred) {
                sides[side].demote(column);
            }
        }
    }
}

/// What is true of both sides is said once.
fn gather_notes(sides: &mut [Dataset; 2], notes: &mut Notes) {
    let [mut before, mut after] = sides.each_mut().map(|it| std::mem::take(&mut it.notes));
    let [ours, theirs] = sides.each_ref().map(|it| format!("{}: ", it.source));
    for line in &mut before.read {
        let Some(fact) = line.strip_prefix(&ours) else {
            continue;
        };
        if let Some(twin) = after
            .read
            .iter()
            .position(|it| it.strip_prefix(&theirs) == Some(fact))
        {
            after.read.remove(twin);
            *line = format!("Both sides: {fact}");
        }
    }
    notes.absorb(before);
    notes.absorb(after);
}

fn metadata(sides: &[Dataset; 2], notes: &mut Notes) {
    for (key, before) in &sides[0].metadata {
        let Some(after) = sides[1].metadata.get(key).filter(|it| *it != before) else {
            continue;
        };
        let (before, after) = (words::list(before), words::list(after));
        notes.warn(format!("{key} differs: {before} before, {after} after."));
    }
}

/// For each series before, its place among those after. Looser keys pair what stricter ones left.
fn matches(before: &[Series], after: &[Series]) -> Vec<Option<usize>> {
    let one = |side: &[Series]| side.iter().all(|it| it.measure == side[0].measure);
    let key = |series: &Series, round: usize| {
        let labels = series.labels.iter().map(|it| it.value.clone());
        let mut parts = Vec::from_iter(labels.chain([series.stem()]));
        match round {
            0 => parts.push(format!("{:?}", series.unit.dimension)),
            1 => {}
            2 => parts.iter_mut().for_each(|it| *it = loose(it)),
            _ => drop(parts.pop()),
        }
        parts.retain(|it| !it.is_empty());
        parts.sort();
        parts
    };
    let (mut found, mut taken) = (vec![None; before.len()], vec![false; after.len()]);
    for round in 0..if one(before) && one(after) { 4 } else { 3 } {
        let mut keys = HashMap::<_, [Vec<usize>; 2]>::new();
        for (place, series) in before.iter().enumerate().filter(|it| found[it.0].is_none()) {
            keys.entry(key(series, round)).or_default()[0].push(place);
        }
        for (place, series) in after.iter().enumerate().filter(|it| !taken[it.0]) {
            keys.entry(key(series, round)).or_default()[1].push(place);
        }
        for [old, new] in keys.values() {
            if let ([old], [new]) = (&old[..], &new[..])
                && after[*new].unit.factor_to(&before[*old].unit).is_some()
            {
                (found[*old], taken[*new]) = (Some(*new), true);
            }
        }
    }
    found
}

/// Takes the widest batch of which both sides have enough, since rows in one batch share its noise.
fn runs(series: [&Series; 2], offset: i64, per: Option<&str>) -> (Batch, bool, [Vec<f64>; 2]) {
    let values = |batch: Batch| series.map(|it| batch.values(it, offset));
    if let Some(batch) = per.map(Batch::asked) {
        return (batch, false, values(batch));
    }
    let (rows, mut too_few) = (values(Batch::Row), false);
    for batch in [Batch::Day, Batch::File, Batch::Run] {
        let marked = |it: &data::Point| match batch {
            Batch::Day => it.time.is_some(),
            Batch::File => it.file > 0,
            _ => it.run.is_some(),
        };
        if series.iter().all(|it| it.points.iter().any(marked)) {
            let batches = values(batch);
            let fewest = batches[0].len().min(batches[1].len());
            let joins = (0..2).any(|side| batches[side].len() < rows[side].len());
            if joins && fewest >= FEWEST_RUNS {
                return (batch, false, batches);
            }
            too_few |= joins && fewest > 1;
        }
    }
    (Batch::Row, too_few, rows)
}

/// The error of a side's figure, from its runs if they are enough, and otherwise as its tool stated it.
fn spread(series: &Series, runs: &[f64]) -> Option<Spread> {
    if runs.len() >= FEWEST_RUNS {
        return Some(Spread::of(runs));
    }
    let stated = |it: &data::Point| match it.detail {
        Detail::Estimate(spread) => Some(spread),
        _ => None,
    };
    let stated = series.usable().map(stated).collect::<Option<Vec<_>>>()?;
    let widest = stated
        .into_iter()
        .max_by(|a, b| a.error.total_cmp(&b.error))?;
    let between = if runs.len() > 1 {
        Spread::of(runs).error
    } else {
        0.0
    };
    Some(Spread {
        error: widest.error.max(between),
        ..widest
    })
}

fn reconcile(before: &mut Series, after: &mut Series, notes: &mut Notes) {
    let (old, new) = (before.unit.clone(), after.unit.clone());
    if before.stem() != after.stem() && before.labels.len() == after.labels.len() {
        notes.say(format!(
            "{} is compared with {}.",
            before.measure, after.measure
        ));
    }
    if old.is_stated() != new.is_stated() {
        let unit = if old.is_stated() { old } else { new };
        notes.warn(format!(
            "Only one side states a unit, so {} is assumed for the other; --unit overrules that.",
            unit.symbol
        ));
        (before.unit, after.unit) = (unit.clone(), unit);
    } else if old.scale != new.scale {
        notes.say(format!(
            "{} after is converted to {}.",
            new.symbol, old.symbol
        ));
        after.convert_to(&old);
    }
}

pub fn pair(before: Dataset, after: Dataset) -> Result<Paired> {
    let mut sides = [before, after];
    let mut notes = Notes::default();
    settle(&mut sides);
    gather_notes(&mut sides, &mut notes);
    metadata(&sides, &mut notes);
    let offset = sides[0].night_offset().max(sides[1].night_offset());
    let [mut before, mut after] = sides;
    ensure!(
        !before.series.is_empty(),
        "{} has no usable result: {}",
        before.source,
        notes
            .warnings
            .iter()
            .take(3)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    );
    let failures = failures::compare([&before, &after], |_, _| true);
    if before
        .series
        .iter()
        .chain(&after.series)
        .all(|it| it.measure != data::FAILED || it.is_faultless())
    {
        before.series.retain(|it| !it.is_faultless());
        after.series.retain(|it| !it.is_faultless());
    }
    let found = matches(&before.series, &after.series);
    let names = [&before, &after].map(|it| data::names(it.series.iter()));
    let taken = BTreeSet::from_iter(found.iter().flatten());
    let alone = |side: usize| {
        let lone = |place: &usize| [found.get(*place) == Some(&None), !taken.contains(place)][side];
        let set = [&before, &after][side];
        let described = |place: usize| match set.series[place].unit.symbol.as_str() {
            unit if names[side][place].contains(unit) => names[side][place].clone(),
            unit => format!("{} ({unit})", names[side][place]),
        };
        words::list((0..names[side].len()).filter(lone).map(described))
    };
    ensure!(
        !taken.is_empty() || failures.iter().any(|it| it.new),
        "the sides have no metric in common. {} has {}; {} has {}",
        before.source,
        alone(0),
        after.source,
        alone(1)
    );
    for (list, source) in [(alone(0), &before.source), (alone(1), &after.source)] {
        if !list.is_empty() {
            notes.warn(format!("Only in {source}, and not compared: {list}."));
        }
    }

    let missing = names[0].iter().zip(&found).filter(|it| it.1.is_none());
    let missing = missing.map(|it| it.0.clone()).collect();
    let (mut pairs, mut serial) = (Vec::new(), Vec::new());
    let per = before.reading.per.as_deref();
    for ((old, place), name) in before.series.iter_mut().zip(&found).zip(&names[0]) {
        let Some(place) = place else { continue };
        let new = &mut after.series[*place];
        reconcile(old, new, &mut notes);
        if let Some(why) = super::doubts::about(name, [old, new], &before.reading) {
            notes.distrust(why);
        }
        let (batch, too_few, runs) = runs([old, new], offset, per);
        let few = runs.iter().any(|it| it.len() < FEWEST_RUNS);
        let stated = few
            .then(|| spread(old, &runs[0]).zip(spread(new, &runs[1])))
            .flatten();
        let parts = [&*old, &*new]
            .iter()
            .any(|it| it.usable().any(|it| it.whole().is_some()));
        if stated.is_some() || (batch == Batch::Row && parts && !few) {
            notes.warn(
                "With under three runs a side, the noise is taken from within the runs, and the \
                 intervals miss that between them. Repeat each side, and compare folders."
                    .into(),
            );
        } else if batch != Batch::Row {
            notes.say(format!(
                "Each {} counts as one run, by its median; --per row counts every value.",
                batch.noun()
            ));
        } else if too_few {
            notes.warn(
                "A side has only two days, files or numbered runs, so each value counts as a run \
                 and the intervals miss the noise between them; see --per."
                    .into(),
            );
        } else if runs.iter().any(|it| stats::is_serial(it)) {
            serial.push(name);
        }
        pairs.push(Pair {
            name: name.clone(),
            kind: Kind::Total,
            suite: None,
            better: old
                .direction(&before.reading)
                .or(new.direction(&before.reading)),
            outline: old.outline(),
            runs,
            stated: stated.map(Into::into),
        });
    }
    if !serial.is_empty() {
        notes.warn(format!(
            "Successive values of {} are not independent, so the interval is too narrow. Repeat \
             the whole run a few times, and compare folders.",
            words::list(serial)
        ));
    }
    Ok(Paired {
        pairs,
        failures,
        missing,
        notes,
    })
}
