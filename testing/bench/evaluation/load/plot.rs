//! The rate of needless failovers against the timeout.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::rivals::setting::Setting;

const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
];
const FONT: (&str, u32) = ("sans-serif", 16);

/// Takes each setting's failovers a minute, with those of one tool together.
pub fn draw(path: &Path, points: &[(Setting, f64)]) -> Result<()> {
    // Rates span decades, and zero must have a place among them.
    let height = |rate: f64| (1.0 + rate * 10.0).log10();
    let top = points.iter().map(|it| it.1).fold(1.0, f64::max);
    let ticks = [0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0].map(height);
    let (bottom, top) = (-0.1, height(top) * 1.1);
    let ticks = Vec::from_iter(ticks.into_iter().filter(|it| *it <= top));
    let timeouts = vec![12.0, 30.0, 60.0, 100.0, 200.0];

    let area = SVGBackend::new(path, (720, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(60)
        .build_cartesian_2d(
            (10.0..220.0).log_scale().with_key_points(timeouts),
            bottom..top,
        )?;
    (chart.configure_mesh().disable_y_mesh().disable_y_axis())
        .x_desc("timeout, as the silence before a failover, ms")
        .x_label_formatter(&|ms| format!("{ms:.0}"))
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .draw()?;
    for tick in ticks {
        let rate = ((10f64.powf(tick) - 1.0).round() / 10.0).to_string();
        let line = [(10.0, tick), (220.0, tick)];
        chart.draw_series(LineSeries::new(line, BLACK.mix(0.1)))?;
        let (x, y) = chart.backend_coord(&line[0]);
        area.draw(&Text::new(rate, (x - 36, y - 6), FONT))?;
    }
    let upright = FONT.into_font().transform(FontTransform::Rotate270);
    area.draw(&Text::new(
        "needless failovers a minute",
        (12, 280),
        upright,
    ))?;

    let tools = points.chunk_by(|a, b| a.0.tool() == b.0.tool());
    for ((tool, colour), radius) in tools.zip(COLOURS).zip([7, 5, 3]) {
        let place = |it: &(Setting, f64)| (it.0.dead_time().as_secs_f64() * 1e3, height(it.1));
        let (places, stroke) = (tool.iter().map(place), colour.stroke_width(2));
        (chart.draw_series(LineSeries::new(places.clone(), stroke))?)
            .label(tool[0].0.tool().replace('`', ""))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        // Marks of different sizes show through each other at zero.
        chart.draw_series(places.map(|it| Circle::new(it, radius, colour.filled())))?;
    }
    (chart.configure_series_labels())
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font(FONT)
        .draw()?;
    Ok(area.present()?)
}
