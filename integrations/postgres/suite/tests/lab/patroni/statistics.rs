//! Summaries of repeated measurements.

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// The geometric mean, and the ends of its 95% interval.
pub fn mean_ratio(ratios: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let logs = Vec::from_iter(ratios.into_iter().map(f64::ln));
    let (count, freedom) = (logs.len() as f64, logs.len() as f64 - 1.0);
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / freedom;
    // Student's t, to within 0.5% from five degrees of freedom.
    let t = 1.96 + 2.4 / freedom + 3.0 / freedom.powi(2);
    let margin = t * (variance / count).sqrt();
    [mean, mean - margin, mean + margin].map(f64::exp)
}
