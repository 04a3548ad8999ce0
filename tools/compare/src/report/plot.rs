//! The dashboards' plots, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::format;
use crate::compare::Verdict;
use crate::stats;
use crate::trend::History;

const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(213, 94, 0);
const INK: RGBColor = RGBColor(31, 35, 40);
const GREY: RGBColor = RGBColor(89, 99, 110);
/// More dots than this would only make the page heavy.
const MOST_DOTS: usize = 1500;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

fn padded(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), it| {
        (low.min(it), high.max(it))
    });
    let pad = ((high - low) * 0.08).max(high.abs() * 1e-3).max(1e-12);
    low - pad..high + pad
}

fn draw(
    size: (u32, u32),
    (x, y): (Range<f64>, Range<f64>),
    x_label: Option<&dyn Fn(&f64) -> String>,
    content: impl FnOnce(&mut Chart) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(if x_label.is_some() { 40 } else { 8 })
            .x_label_area_size(if x_label.is_some() { 24 } else { 0 })
            .y_label_area_size(60)
            .build_cartesian_2d(x, y)?;
        let y_label = |it: &f64| match format::number(*it) {
            text if text.contains('.') && !text.contains('e') => {
                text.trim_end_matches('0').trim_end_matches('.').into()
            }
            text => text,
        };
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
            .x_labels(10)
            .y_labels(6)
            .x_label_formatter(x_label.unwrap_or(&|_| String::new()))
            .y_label_formatter(&y_label)
            .bold_line_style(GREY.mix(0.15))
            .axis_style(GREY.mix(0.4))
            .label_style(("sans-serif", 15, &GREY))
            .draw()?;
        content(&mut chart)?;
        area.present()?;
    }
    Ok(svg)
}

/// Both sides' runs in order, each with its median.
pub fn runs(sides: &[Vec<f64>; 2], factor: f64) -> Result<String> {
    let dots = sides.each_ref().map(|side| {
        let step = side.len().div_ceil(MOST_DOTS / 5);
        Vec::from_iter(side.iter().step_by(step).map(|it| it * factor))
    });
    let ranges = (0.0..2.1, padded(dots.iter().flatten().copied()));
    draw((380, 170), ranges, None, |chart| {
        for (side, (start, colour)) in [(0.0, BLUE), (1.1, ORANGE)].into_iter().enumerate() {
            let (values, size) = (&dots[side], if dots[side].len() > 50 { 2 } else { 3 });
            let x = |at: usize| start + (at as f64 + 0.5) / values.len() as f64;
            let dot = |(at, value): (usize, &f64)| {
                Circle::new((x(at), *value), size, colour.mix(0.7).filled())
            };
            chart.draw_series(values.iter().enumerate().map(dot))?;
            let median = stats::median(sides[side].iter().copied()) * factor;
            let line = [(start, median), (start + 1.0, median)];
            chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
        }
        Ok(())
    })
}

/// A series with its levels, shifts and spikes.
pub fn history(history: &History, factor: f64) -> Result<String> {
    let rows = history
        .rows
        .iter()
        .step_by(history.rows.len().div_ceil(MOST_DOTS).max(1));
    let dots = rows.map(|(index, point)| (*index, point.value * factor));
    let (spikes, dots): (Vec<_>, Vec<_>) =
        dots.partition(|it| history.spikes.binary_search(&it.0).is_ok());
    let levels = history.levels.iter().flatten().map(|it| it.1 * factor);
    let y = padded(dots.iter().map(|it| it.1).chain(levels));
    let x = -0.5..history.rows.last().map_or(0, |it| it.0) as f64 + 0.5;
    let label = |x: &f64| {
        let row = history
            .rows
            .get(history.rows.partition_point(|it| (it.0 as f64) < *x));
        match row.and_then(|it| it.1.time) {
            _ if x.fract() != 0.0 => String::new(),
            Some(time) => crate::data::day_text(time.day()),
            None => format!("{x:.0}"),
        }
    };
    draw((1200, 260), (x, y.clone()), Some(&label), |chart| {
        let size = if dots.len() > 300 { 2 } else { 3 };
        let at = |it: &(usize, f64)| (it.0 as f64, it.1.clamp(y.start, y.end));
        chart.draw_series(
            dots.iter()
                .map(|it| Circle::new(at(it), size, BLUE.mix(0.5).filled())),
        )?;
        chart.draw_series(spikes.iter().map(|it| Circle::new(at(it), 4, ORANGE)))?;
        for shift in history.changes.iter().take(MOST_DOTS) {
            let colour = match shift.verdict {
                Verdict::Worse => RGBColor(180, 35, 24),
                Verdict::Better => RGBColor(6, 118, 71),
                _ => GREY,
            };
            let x = shift.index as f64 - 0.5;
            chart.draw_series(LineSeries::new(
                [(x, y.start), (x, y.end)],
                colour.stroke_width(2),
            ))?;
        }
        for ends in history.levels.iter().take(MOST_DOTS) {
            let line = ends.map(|(index, value)| (index as f64, value * factor));
            chart.draw_series(LineSeries::new(line, INK.stroke_width(2)))?;
        }
        Ok(())
    })
}
