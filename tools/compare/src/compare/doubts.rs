//! What makes good news about a pair of series too doubtful to give.

use crate::data::{Detail, Series};
use crate::failures;
use crate::reading::Reading;
use crate::stats::{self, ALPHA};

/// A change in a table's unit or decimal mark passes for a change of so many times.
const THOUSANDFOLD: std::ops::Range<f64> = 500.0..2000.0;

/// How many of its rows have no value, and how many it has. Where one table holds both sides, a
/// column may just be the shorter.
fn gaps(series: &Series, reading: &Reading) -> (usize, usize) {
    let last = series.points.iter().rposition(|it| !it.value.is_nan());
    let rows = match last {
        Some(last) if reading.both_sides => last + 1,
        _ => series.points.len(),
    };
    (rows - series.usable().count(), rows)
}

pub fn about(name: &str, [before, after]: [&Series; 2], reading: &Reading) -> Option<String> {
    let ((old, all), (new, rows)) = (gaps(before, reading), gaps(after, reading));
    if new > 0 && new * 4 >= rows && failures::chance([old, new], [all, rows]) < ALPHA {
        return Some(format!(
            "{name} has no value in {new} of {rows} rows after the change, and in {old} of {all} \
             before. Mark them as failed, or delete them."
        ));
    }
    let [old, new] = [before, after].map(|it| stats::median(it.usable().map(|it| it.value)));
    let is_table = before.better.is_none() && before.points[0].detail == Detail::Row;
    let is_unsettled = reading.unit.is_none() && reading.decimal_comma.is_none();
    (is_table && is_unsettled && THOUSANDFOLD.contains(&(old / new).max(new / old))).then(|| {
        format!(
            "The sides of {name} differ about a thousandfold. Check their units and decimal marks, \
             and then confirm with --unit or --decimal."
        )
    })
}
