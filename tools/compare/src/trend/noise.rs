//! A series' noise, measured from the steps between neighbours, which a shift hardly touches.

use crate::stats::{self, quantile};

/// A point this many deviations from the median of its neighbours is a spike.
const SPIKE: f64 = 4.0;
/// Noise is measured again in blocks of this many points, since it changes over a long history.
const BLOCK: usize = 50;

/// All values are in units of the usual noise, from the series' median.
pub struct Noise {
    pub raw: Vec<f64>,
    /// With each spike replaced by the median of its neighbours.
    pub clean: Vec<f64>,
    /// The least correlation between neighbours that the series leaves plausible.
    pub least_correlation: f64,
    pub scale: f64,
    centre: f64,
}

fn steps(values: &[f64], lag: usize) -> impl Iterator<Item = f64> + Clone {
    values
        .iter()
        .zip(&values[lag..])
        .map(|it| (it.1 - it.0).abs())
}

/// The standard deviation, if the noise is normal. The upper quartile also sees a second mode.
fn deviation(values: &[f64]) -> f64 {
    // In a short series, one shift and one spike would make up that quartile.
    if values.len() < 20 {
        local_deviation(values)
    } else {
        quantile(steps(values, 1), 0.75) / 1.627
    }
}

/// By the median, so that a rare second mode counts as spikes in every block, and not in only some.
fn local_deviation(values: &[f64]) -> f64 {
    stats::median(steps(values, 1)) / 0.954
}

/// With correlation r, steps over two points have 1 + r times the variance of steps over one.
fn least_correlation(clean: &[f64]) -> f64 {
    let [one, two] = [1, 2].map(|lag| {
        let cap = 2.5 * quantile(steps(clean, lag), 0.75);
        stats::mean(&Vec::from_iter(
            steps(clean, lag).map(|it| it.min(cap).powi(2)),
        ))
    });
    let doubt = 2.0 / (clean.len() as f64).sqrt();
    if one > 0.0 {
        (two / one - 1.0 - doubt).clamp(0.0, 0.9)
    } else {
        0.0
    }
}

impl Noise {
    /// There are at least six values.
    pub fn of(values: Vec<f64>) -> Self {
        let centre = stats::median(values.iter().copied());
        let range = values
            .iter()
            .fold(0f64, |most, it| most.max((it - centre).abs()));
        // A series that is mostly constant has no noise, but the fits need some.
        let scale = deviation(&values).max(range * 1e-5).max(1e-100);
        let raw = Vec::from_iter(values.iter().map(|it| (it - centre) / scale));
        let mut clean = raw.clone();
        for (number, block) in clean.chunks_mut(BLOCK).enumerate() {
            let start = number * BLOCK;
            let around =
                &raw[start.saturating_sub(BLOCK / 2)..raw.len().min(start + BLOCK * 3 / 2)];
            let limit = SPIKE * local_deviation(around).max(1.0);
            for (at, value) in (start..).zip(block) {
                let first = at.saturating_sub(2).min(raw.len() - 5);
                let mut near: [f64; 5] = std::array::from_fn(|it| raw[first + it]);
                near.sort_unstable_by(f64::total_cmp);
                if (*value - near[2]).abs() > limit {
                    *value = near[2];
                }
            }
        }
        Self {
            least_correlation: least_correlation(&clean),
            raw,
            clean,
            scale,
            centre,
        }
    }

    pub fn restore(&self, value: f64) -> f64 {
        self.centre + value * self.scale
    }
}
