//! The medians and intervals of `safetimer compare`, as the tables print them.

use std::fmt;
use std::time::Duration;

use safetimer_compare::Median;

/// A median, and its 95% confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// With no samples, every field is NaN.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let Median { median, low, high } = Median::of(samples);
        Self { median, low, high }
    }

    pub fn in_millis(samples: &[Duration]) -> Self {
        Self::of(samples.iter().map(|span| span.as_secs_f64() * 1e3))
    }
}

/// As `median (low to high)`, with one decimal unless the format asks for more.
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, low, high }, n) = (self, f.precision().unwrap_or(1));
        if median.is_nan() {
            return f.write_str("no sample");
        }
        write!(f, "{median:.n$} ({low:.n$} to {high:.n$})")
    }
}
