//! When each task of a Spark stage ran, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::plot::Canvas;
use crate::finding::{Bar, Timeline};

pub const USUAL: RGBColor = RGBColor(0, 114, 178);
pub const SLOW: RGBColor = RGBColor(213, 94, 0);

pub fn svg(timeline: &Timeline, canvas: Canvas) -> Result<String> {
    let end = timeline.bars.iter().map(|it| it.to).fold(0.01, f64::max);
    let rows = timeline.tasks as f64;
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, canvas.size).into_drawing_area();
        let mut chart = (canvas.chart(&area).y_label_area_size(canvas.font * 4))
            .build_cartesian_2d(0.0..end * 1.015, 0.0..rows + 1.0)?;
        (chart.configure_mesh().disable_y_mesh().max_light_lines(0))
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", canvas.font))
            .x_labels(canvas.labels)
            .y_labels(timeline.tasks.min(6))
            .y_label_formatter(&|it| format!("{it:.0}"))
            .x_desc("seconds")
            .y_desc("tasks, in order of launch")
            .draw()?;
        let pitch = f64::from(canvas.size.1) * 0.6 / rows;
        let line = |bar: &Bar| {
            let (colour, least) = if bar.is_slow {
                (SLOW, 3.0)
            } else {
                (USUAL, 1.0)
            };
            let ends = [bar.from, bar.to.max(bar.from + end / 400.0)];
            let width = pitch.clamp(least, 14.0) as u32;
            PathElement::new(
                ends.map(|it| (it, bar.row as f64 + 1.0)),
                colour.stroke_width(width),
            )
        };
        chart.draw_series(timeline.bars.iter().map(line))?;
        area.present()?;
    }
    Ok(svg)
}
