//! Splits one input that holds both sides.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::data::{self, Dataset, Series};
use crate::words;

/// The two names that plainly divide a file into before and after.
fn obvious_sides(both: &Dataset) -> Option<[String; 2]> {
    let mut facets = BTreeMap::<&str, Vec<&String>>::new();
    for series in both.all() {
        let labels = series.labels.iter().map(|it| (&*it.column, &it.value));
        for (column, value) in labels
            .chain([("", &series.measure)])
            .filter(|it| !it.1.is_empty() && it.1 != data::FAILED)
        {
            let values = facets.entry(column).or_default();
            if values.len() < 3 && !values.contains(&value) {
                values.push(value);
            }
        }
    }
    let lateness = |name: &str| {
        i32::from(words::LATER.within(name)) - 2 * i32::from(words::EARLIER.within(name))
    };
    let twos = facets
        .values()
        .filter_map(|it| <[_; 2]>::try_from(&it[..]).ok());
    let twos = Vec::from_iter(twos);
    let telling = twos.iter().find(|it| lateness(it[0]) != lateness(it[1]));
    let mut sides = *telling.or(twos.first().filter(|_| twos.len() == 1))?;
    sides.sort_by_key(|it| lateness(it));
    Some(sides.map(String::clone))
}

pub fn split(mut both: Dataset, sides: Option<[&str; 2]>) -> Result<[Dataset; 2]> {
    let all = std::mem::take(&mut both.series);
    let choices = words::list(data::names(all.iter()));
    let source = both.source.clone();
    let whole = Dataset {
        series: all,
        failures: std::mem::take(&mut both.failures),
        ..Dataset::default()
    };
    let names = match (sides, obvious_sides(&whole)) {
        (Some(given), _) => given.map(String::from),
        (None, Some(found)) => {
            let [before, after] = &found;
            (both.notes).say(format!(
                "{before} is taken for before and {after} for after; --sides overrules that."
            ));
            found
        }
        (None, None) => bail!(
            "{source} does not plainly have two sides. Give a second file, --at DATE, or \
             --sides BEFORE AFTER from among: {choices}"
        ),
    };
    let sides = names.map(|name| {
        let take = |series: &Series| {
            let (labels, measure) = series.without(&name)?;
            Some(Series {
                labels,
                measure,
                ..series.clone()
            })
        };
        Dataset {
            series: whole.series.iter().filter_map(take).collect(),
            failures: whole.failures.iter().filter_map(take).collect(),
            source: name,
            ..both.clone()
        }
    });
    if let Some(empty) = sides.iter().find(|it| it.all().next().is_none()) {
        bail!("{source} has no {:?}. It has: {choices}", empty.source);
    }
    Ok(sides)
}
