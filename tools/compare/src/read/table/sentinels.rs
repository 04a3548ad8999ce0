//! Times that no run can have taken, which scripts write for one that failed.

use crate::data::Series;
use crate::units::Unit;
use crate::words;

/// The one value that is not positive, where the series' real times are far from it.
fn sentinel(series: &Series) -> Option<f64> {
    let (real, odd): (Vec<f64>, Vec<f64>) =
        series.usable().map(|it| it.value).partition(|it| *it > 0.0);
    let mark = *odd
        .first()
        .filter(|first| odd.iter().all(|it| it == *first))?;
    let (least, most) = (real.iter()).fold((f64::MAX, 0.0), |(low, high): (f64, f64), it| {
        (low.min(*it), high.max(*it))
    });
    // A wait can be zero, and so can the reading of a coarse clock, whose other readings are equal.
    let can_be_zero = words::COST.within(&series.measure)
        || words::split(&series.measure).contains(&"pause".into());
    let is_far = least < most && most < 3.0 * least && real.len() >= 3 && !can_be_zero;
    let is_coarse = most <= 16.0 && real.iter().all(|it| it.fract() == 0.0);
    (mark == -1.0 || is_far && !is_coarse).then_some(mark)
}

/// Takes them out of a series of times, and returns them as its failures.
pub fn take(series: &mut Series) -> Option<Series> {
    let mark = series.is_time().then(|| sentinel(series))??;
    let mut failed = Vec::new();
    for point in series.points.iter_mut().filter(|it| it.value == mark) {
        point.value = f64::NAN;
        failed.push(point.clone());
    }
    let labels = series.labels.clone();
    Some(Series::new(labels, "", Unit::default(), failed))
}
