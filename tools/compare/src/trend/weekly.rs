//! Shared machines are quieter at weekends, which would otherwise count as noise.

use crate::stats;

const WEEK: usize = 7;
/// Kruskal and Wallis's statistic for seven groups exceeds this by chance once in 10,000 times.
const CONVINCING: f64 = 27.9;

/// Takes out what each day of the week adds, if the days clearly differ, and says whether they did.
pub fn remove(values: &mut [f64], weekdays: &[usize]) -> bool {
    if values.len() < 4 * WEEK {
        return false;
    }
    // Measured against the week around it, a day is free of shifts and drift.
    let departure = |(week, days): (&[f64], &[usize])| {
        let mut sorted: [f64; WEEK] = std::array::from_fn(|it| week[it]);
        sorted.sort_unstable_by(f64::total_cmp);
        (week[WEEK / 2] - sorted[WEEK / 2], days[WEEK / 2])
    };
    let mut all = Vec::from_iter(
        values
            .windows(WEEK)
            .zip(weekdays.windows(WEEK))
            .map(departure),
    );
    all.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let n = all.len() as f64;
    let (mut ranks, mut days, mut below) = ([0.0; WEEK], [const { Vec::new() }; WEEK], 0.0);
    for equal in all.chunk_by(|a, b| a.0 == b.0) {
        for (value, day) in equal {
            ranks[*day] += below + (equal.len() as f64 - n) / 2.0;
            days[*day].push(*value);
        }
        below += equal.len() as f64;
    }
    let spread = ranks
        .iter()
        .zip(&days)
        .map(|(sum, day)| sum * sum / day.len().max(1) as f64);
    if 12.0 / (n * (n + 1.0)) * spread.sum::<f64>() < CONVINCING {
        return false;
    }
    let effects = days.map(|it| {
        if it.is_empty() {
            0.0
        } else {
            stats::median(it)
        }
    });
    values
        .iter_mut()
        .zip(weekdays)
        .for_each(|(value, day)| *value -= effects[*day]);
    true
}
