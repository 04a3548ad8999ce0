//! What `cargo bench` prints with the built-in harness, and criterion with `--output-format bencher`.

use anyhow::Result;

use super::results::{Results, lower};
use super::scan::{grouped, groups, lines};

/// The harness takes this many samples.
const SAMPLES: f64 = 50.0;

pub fn text(text: &str, results: &mut Results) -> Result<()> {
    let (mut name, mut failed, mut any) = ("", Vec::new(), false);
    for (place, line) in lines(text) {
        results.stamp.line = place;
        // What a benchmark prints comes between its name and its result.
        if let Some([found, rest]) = groups!(line, r"^test (.+?) +\.\.\.(.*)") {
            name = found;
            if rest.trim() == "FAILED" {
                failed.push((place, name));
            }
        }
        if let Some([value, unit, range]) = groups!(
            line,
            r"(?:^|\.\.\. )bench: +([\d,.]+) (\S+) \(\+/- ([\d,.]+)\)"
        ) && !name.is_empty()
        {
            results.about(&[("benchmark", std::mem::take(&mut name))])?;
            // The range of the samples is taken for the 95% interval of their median, which it exceeds.
            results.estimate(
                lower("value", unit),
                grouped(value),
                grouped(range) / 2.0,
                SAMPLES,
            )?;
            any = true;
        }
    }
    for (place, name) in failed.into_iter().filter(|_| any) {
        results.stamp.line = place;
        results.about(&[("benchmark", name)])?;
        results.failure("it panicked")?;
    }
    Ok(())
}
