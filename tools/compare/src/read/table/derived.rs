//! Rows that only sum up other rows, such as `stddev` or `sort_mean`.

use std::collections::{HashMap, HashSet};

use super::grid::{Column, Grid};
use super::header::is_datum;
use crate::words::{self, count};

/// The values of a column that mark such rows.
fn marks(column: &Column) -> HashSet<String> {
    let sample = column.sample();
    let data = sample.iter().filter(|it| is_datum(it)).count();
    let worded =
        |cell: &str| cell.ends_with(|it: char| it.is_alphabetic() || it == '.') && !is_datum(cell);
    if !column.cells().any(worded) {
        return HashSet::new();
    }
    let values = HashSet::<&str>::from_iter(column.cells());
    // `min` and `sum` may be benchmarks, but not among the numbers of runs.
    let among_numbers = data * 3 > sample.len();
    let statistics = words::METRIC.is(&column.name)
        || values
            .iter()
            .all(|it| words::SUMMARY.is(it) || words::SPREAD.is(it));
    // A mean that is repeated like the others, and has no deviation beside it, may be a benchmark.
    let mut uses = HashMap::<&str, usize>::new();
    column
        .cells()
        .for_each(|it| *uses.entry(it).or_default() += 1);
    let most = uses.values().copied().max().unwrap_or(0).max(2);
    let deviates = values.iter().any(|it| words::SPREAD.ends(it));
    let is_mark = |cell: &&&str| {
        let sums_up = deviates || uses[**cell] < most;
        let (stem, suffix) = cell
            .rsplit_once(['_', ' ', '/', '.', '-'])
            .unwrap_or(("", cell));
        words::DISPERSION.is(cell)
            || words::DISPERSION.is(suffix)
            || (among_numbers && words::SUMMARY.is(cell))
            || (sums_up && !statistics && words::CENTRE.is(cell))
            || (sums_up
                && !stem.is_empty()
                && values.contains(stem)
                && (words::CENTRE.is(suffix) || words::SPREAD.is(suffix)))
    };
    values
        .iter()
        .filter(|it| worded(it))
        .filter(is_mark)
        .map(|it| it.to_string())
        .collect()
}

pub fn remove(grid: &mut Grid) {
    let mut derived = vec![false; grid.lines.len()];
    let mut names = Vec::new();
    for column in grid
        .columns
        .iter()
        .filter(|it| !words::REMARK.ends(&it.name))
    {
        let marks = marks(column);
        // If all rows are means, the means are the results.
        if !marks.is_empty() && column.cells().any(|it| !marks.contains(it)) {
            (derived.iter_mut().zip(column.cells())).for_each(|it| *it.0 |= marks.contains(it.1));
            names.extend(marks);
        }
    }
    let rows = derived.iter().filter(|it| **it).count();
    if rows > 0 && rows < derived.len() {
        names.sort();
        let (rows, names) = (count(rows, "row"), words::list(names));
        grid.notes
            .say(format!("skipped {rows} derived from the others: {names}."));
        grid.remove_rows(&derived);
    }
}
