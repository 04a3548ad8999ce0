//! A suite of queries as one figure a night.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::data::{DAY, Dataset, Label, Moment, Point, Series};
use crate::units::Unit;
use crate::{stats, words};

/// So many names in a column are a suite's queries.
const MANY: usize = 8;

/// Each night's value, by the night's number.
pub type Nightly = BTreeMap<i64, f64>;

/// The geometric mean of the queries for each night. A query that misses a night is made up for by
/// its usual distance from the others; otherwise losing a slow query would look like a speed-up.
pub fn pool(queries: &[&Nightly]) -> Nightly {
    const ROUNDS: usize = 20;
    let logs = queries.iter().all(|it| it.values().all(|it| *it > 0.0));
    let scaled = |(night, it): (&i64, &f64)| (*night, if logs { it.ln() } else { *it });
    let queries = Vec::from_iter(
        queries
            .iter()
            .map(|it| Vec::from_iter(it.iter().map(scaled))),
    );
    let (mut nights, mut usual) = (Nightly::new(), vec![0.0; queries.len()]);
    for _ in 0..ROUNDS {
        let mut rests = BTreeMap::<i64, Vec<f64>>::new();
        for (query, usual) in queries.iter().zip(&mut usual) {
            let own = |(night, value): &(i64, f64)| value - nights.get(night).unwrap_or(&0.0);
            *usual = query.iter().map(own).sum::<f64>() / query.len() as f64;
            for (night, value) in query {
                rests.entry(*night).or_default().push(value - *usual);
            }
        }
        nights = rests.iter().map(|it| (*it.0, stats::mean(it.1))).collect();
        if queries.iter().all(|it| it.len() == nights.len()) {
            break;
        }
    }
    let level = stats::mean(&usual);
    let restored = |value: f64| if logs { value.exp() } else { value };
    (nights.iter().map(|it| (*it.0, restored(level + it.1)))).collect()
}

/// Like `q7`, `Query 14a` or `tpcds-q23b`.
fn is_numbered_query(name: &str) -> bool {
    let name = words::fold(&Unit::split_name(name).0);
    let number = name.trim_start_matches(|it: char| !it.is_ascii_digit());
    let word = &name[..name.len() - number.len()];
    (1..=4).contains(&number.len()) && (word.ends_with('q') || word.ends_with("query"))
}

/// A wide table has a column for each query. This makes a label of them, as in a long one.
pub fn label_queries(history: &mut Dataset) {
    let is_query = |it: &Series| is_numbered_query(&it.measure);
    let measures = history
        .series
        .iter()
        .filter(|it| is_query(it))
        .map(|it| &it.measure);
    // Fewer could be quartiles.
    if BTreeSet::from_iter(measures).len() > 4 {
        for series in history.series.iter_mut().filter(|it| is_query(it)) {
            let query = std::mem::replace(&mut series.measure, "value".into());
            series.labels.push(Label::new("query", &query));
        }
    }
}

/// The columns whose values are the queries of a suite, and not its configurations.
pub fn query_columns(history: &Dataset, control: Option<&str>) -> Vec<String> {
    let mut labels = history.labels();
    labels.retain(|column, values| values.len() > 1 && Some(column.as_str()) != control);
    let several = labels.len() > 1;
    labels.retain(|column, values| {
        let asked = (history.wants(column)).map(|keep| !keep && !history.follows_time(column));
        let many =
            words::names_series(column) && values.len() >= if several { MANY } else { 3 * MANY };
        let member =
            many || words::QUERY.within(column) || values.iter().all(|it| is_numbered_query(it));
        asked.unwrap_or(member && !words::CONFIGURATION.within(column))
    });
    labels.into_keys().collect()
}

/// Each configuration's geometric mean, night by night. A few percent shows there long before it
/// does in any one query.
pub fn means(history: &Dataset) -> Vec<Series> {
    let (pooled, offset) = (query_columns(history, None), history.night_offset());
    if pooled.is_empty() || history.points().all(|it| it.time.is_none()) {
        return Vec::new();
    }
    let (mut suites, mut places) = (Vec::<(Series, Vec<Nightly>)>::new(), HashMap::new());
    for series in &history.series {
        let mut outline = series.outline();
        outline.labels.retain(|it| !pooled.contains(&it.column));
        let key = (
            outline.labels.clone(),
            outline.measure.clone(),
            outline.unit.symbol.clone(),
        );
        let place = *places.entry(key).or_insert_with(|| {
            suites.push((outline, Vec::new()));
            suites.len() - 1
        });
        let nights = series.medians(|it| it.night(offset)).into_iter();
        suites[place].1.push(
            nights
                .filter_map(|(night, it)| Some((night?, it)))
                .collect(),
        );
    }
    let mean = |(mut outline, queries): (Series, Vec<Nightly>)| {
        let point = |(night, value)| Point {
            time: Some(Moment::at(night * DAY)),
            ..Point::of(value)
        };
        let queries = Vec::from_iter(queries.iter().filter(|it| !it.is_empty()));
        outline.points = pool(&queries).into_iter().map(point).collect();
        outline.labels.push(Label::new("suite", "geomean"));
        outline
    };
    suites.retain(|it| it.1.len() >= MANY || (it.1.len() > 1 && !history.reading.by.is_empty()));
    suites.into_iter().map(mean).collect()
}
