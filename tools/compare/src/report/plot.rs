//! The dashboards' plots, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::format;
use crate::compare::Verdict;
use crate::data::{DAY, Detail, Moment, Point};
use crate::stats;
use crate::trend::History;

const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(213, 94, 0);
const INK: RGBColor = RGBColor(31, 35, 40);
const GREY: RGBColor = RGBColor(89, 99, 110);
/// More dots than this would only make the page heavy.
const MOST_DOTS: usize = 1500;

pub const WIDE: (u32, u32) = (1200, 260);
pub const NARROW: (u32, u32) = (420, 220);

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
            .x_labels((size.0 / 130) as usize)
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

/// What the horizontal axis measures.
#[derive(Clone, Copy)]
enum Axis {
    /// Days since this one, or with `hourly`, hours since its start.
    Time {
        first: i64,
        hourly: bool,
    },
    Seconds,
    Index,
}

fn second(point: &Point) -> Option<f64> {
    match point.detail {
        Detail::Interval { end, .. } => Some(end),
        _ => None,
    }
}

impl Axis {
    fn of(rows: &[(usize, Point)]) -> Self {
        let times = rows.iter().map(|it| it.1.time).collect::<Option<Vec<_>>>();
        let seconds = rows.iter().map(|it| second(&it.1));
        match times.as_deref() {
            _ if rows.iter().all(|it| second(&it.1).is_some()) => match seconds.is_sorted() {
                true => Self::Seconds,
                false => Self::Index,
            },
            Some([first, .., last]) if first.utc < last.utc => Self::Time {
                first: first.day(),
                hourly: last.utc - first.utc < 4 * DAY,
            },
            _ => Self::Index,
        }
    }

    fn place(self, (index, point): &(usize, Point)) -> f64 {
        match (self, point.time) {
            (Self::Time { first, hourly }, Some(time)) => {
                (time.local() - first * DAY) as f64 / if hourly { 3600.0 } else { DAY as f64 }
            }
            (Self::Seconds, _) => second(point).unwrap_or(0.0),
            _ => *index as f64,
        }
    }

    fn label(self, x: f64) -> String {
        match self {
            Self::Time {
                first,
                hourly: true,
            } => Moment::at(first * DAY + (x * 3600.0).round() as i64).text(),
            _ if x.fract() != 0.0 => String::new(),
            Self::Time { first, .. } => crate::data::day_text(first + x as i64),
            Self::Seconds => format!("{x:.0} s"),
            Self::Index => format!("{x:.0}"),
        }
    }
}

/// A series with its levels, shifts and spikes.
pub fn history(history: &History, factor: f64, size: (u32, u32)) -> Result<String> {
    let rows = history
        .rows
        .iter()
        .step_by(history.rows.len().div_ceil(MOST_DOTS).max(1));
    let dots = rows.map(|(index, point)| (*index, point.value * factor));
    let (spikes, dots): (Vec<_>, Vec<_>) =
        dots.partition(|it| history.spikes.binary_search(&it.0).is_ok());
    let levels = history.levels.iter().flatten().map(|it| it.1 * factor);
    let y = padded(dots.iter().map(|it| it.1).chain(levels));
    let axis = Axis::of(&history.rows);
    let row = |index: usize| history.rows.partition_point(|it| it.0 < index);
    let place = |index: usize| axis.place(&history.rows[row(index)]);
    let places = history.rows.iter().map(|it| axis.place(it));
    let (first, last) = places.fold((f64::MAX, f64::MIN), |(low, high), it| {
        (low.min(it), high.max(it))
    });
    let pad = if last > first {
        (last - first) / 80.0
    } else {
        0.5
    };
    draw(
        size,
        (first - pad..last + pad, y.clone()),
        Some(&|x| axis.label(*x)),
        |chart| {
            let size = if dots.len() * 4 > size.0 as usize {
                2
            } else {
                3
            };
            let at = |it: &(usize, f64)| (place(it.0), it.1.clamp(y.start, y.end));
            chart.draw_series(
                dots.iter()
                    .map(|it| Circle::new(at(it), size, BLUE.mix(0.5).filled())),
            )?;
            chart.draw_series(spikes.iter().map(|it| Circle::new(at(it), 4, ORANGE)))?;
            for shift in history.changes.iter().take(MOST_DOTS) {
                let colour = match shift.verdict {
                    Verdict::Worse => RGBColor(180, 35, 24),
                    Verdict::Changed => RGBColor(130, 80, 223),
                    Verdict::Better => RGBColor(6, 118, 71),
                    _ => GREY,
                };
                let earlier = &history.rows[row(shift.index).saturating_sub(1)];
                let x = (axis.place(earlier) + place(shift.index)) / 2.0;
                chart.draw_series(LineSeries::new(
                    [(x, y.start), (x, y.end)],
                    colour.stroke_width(2),
                ))?;
            }
            for ends in history.levels.iter().take(MOST_DOTS) {
                let line = ends.map(|(index, value)| (place(index), value * factor));
                chart.draw_series(LineSeries::new(line, INK.stroke_width(2)))?;
            }
            Ok(())
        },
    )
}
