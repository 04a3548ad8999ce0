//! Whether rows with no readable dates may have the newest first.

use super::grid::{Column, Grid};
use crate::words;

/// The numbers in a cell such as `v1.39`, unless it has a word such as a month's name.
fn numbers(cell: &str) -> Option<Vec<u64>> {
    let parts = cell.split(|it: char| !it.is_ascii_digit());
    let worded = cell.chars().filter(|it| it.is_alphabetic()).count() > 1;
    (!worded).then(|| parts.filter_map(|it| it.parse().ok()).collect())
}

fn may_fall(column: &Column) -> bool {
    let is_date = words::DATE.is(&column.name);
    let counts = words::RUN.is(&column.name) || words::fold(&column.name).ends_with("version");
    match column
        .sample()
        .into_iter()
        .map(numbers)
        .collect::<Option<Vec<_>>>()
    {
        Some(all) if is_date || counts => {
            let steps =
                |test: fn(&[Vec<u64>]) -> bool| all.windows(2).filter(|it| test(it)).count();
            steps(|it| it[0] > it[1]) > steps(|it| it[0] < it[1])
        }
        Some(_) => false,
        None => is_date,
    }
}

/// Why the order of the rows cannot be taken for that of time, if it cannot.
pub fn doubt(grid: &Grid) -> Option<String> {
    let column = grid.columns.iter().find(|it| may_fall(it))?;
    Some(format!(
        "going by {}, such as {:?}, the rows may not run from old to new. Give dates as YYYY-MM-DD, \
         or sort the rows and add --date none.",
        column.name,
        words::excerpt(column.get(0))
    ))
}
