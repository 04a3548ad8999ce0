//! A watcher's cost against the size of its cluster.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Point;

const TOTAL: RGBColor = RGBColor(0, 90, 170);
const VOTER: RGBColor = RGBColor(215, 110, 0);

pub fn draw(path: &Path, fleets: &[Point], crowds: &[Point]) -> Result<()> {
    let page = SVGBackend::new(path, (900, 360)).into_drawing_area();
    page.fill(&WHITE)?;
    let (left, right) = page.split_horizontally(450);
    panel(&left, "real agents, with a member each", fleets)?;
    panel(&right, "generated members", crowds)?;
    Ok(page.present()?)
}

fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, label: &str, points: &[Point]) -> Result<()> {
    let most = |of: fn(&Point) -> f64| points.iter().map(of).fold(1.0, f64::max);
    let (width, height) = (most(|it| it.size as f64), most(|it| it.cost.high));
    let mut chart = ChartBuilder::on(area)
        .margin(18)
        .x_label_area_size(42)
        .y_label_area_size(52)
        .build_cartesian_2d(0.0..width * 1.05, 0.0..height * 1.3)?;
    (chart.configure_mesh())
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .x_labels(6)
        .y_labels(6)
        .x_label_formatter(&|size| format!("{size:.0}"))
        .label_style(("sans-serif", 15))
        .x_desc(label)
        .y_desc("one watcher, % of a core")
        .draw()?;
    let total: fn(&Point) -> f64 = |it| it.cost.median;
    for (name, colour, share) in [
        ("agent and voter", TOTAL, total),
        ("voter alone", VOTER, |it| it.voter),
    ] {
        let style = colour.filled().stroke_width(2);
        let line = points.iter().map(|it| (it.size as f64, share(it)));
        (chart.draw_series(LineSeries::new(line, style).point_size(3))?)
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart.draw_series(points.iter().map(|Point { size, cost, .. }| {
        ErrorBar::new_vertical(*size as f64, cost.low, cost.median, cost.high, TOTAL, 6)
    }))?;
    (chart.configure_series_labels())
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(())
}
