//! A time-sequence plot, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::finding::{Mark, Plot, Point};
use crate::words::{number, size};

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
pub const MARKS: [(Mark, &str, RGBColor); 5] = [
    (Mark::Sacked, "SACKed", RGBColor(204, 121, 167)),
    (Mark::Sent, "sent", RGBColor(0, 114, 178)),
    (Mark::Acked, "acknowledged", RGBColor(0, 158, 115)),
    (Mark::Resent, "retransmitted", RGBColor(213, 94, 0)),
    (Mark::ZeroWindow, "zero window", RGBColor(60, 60, 60)),
];
pub const STALL: RGBColor = RGBColor(253, 236, 200);

/// A drawing that is merely scaled down to a phone has labels too small to read, so each is made twice.
#[derive(Clone, Copy)]
pub struct Canvas {
    pub class: &'static str,
    pub size: (u32, u32),
    pub font: u32,
    /// At most this many along the time axis.
    pub labels: usize,
}

pub const CANVASES: [Canvas; 2] = [
    Canvas {
        class: "wide",
        size: (860, 300),
        font: 15,
        labels: 10,
    },
    Canvas {
        class: "narrow",
        size: (340, 260),
        font: 13,
        labels: 5,
    },
];

impl Canvas {
    pub fn chart<'a, 'b>(
        self,
        area: &'a DrawingArea<SVGBackend<'b>, Shift>,
    ) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
        let mut builder = ChartBuilder::on(area);
        builder
            .margin(self.font - 5)
            .margin_left(0)
            .x_label_area_size(40);
        builder
    }
}

/// Where a stall is too small a part of the transfer to be seen, the bytes around the first one.
pub fn close_up(plot: &Plot) -> Option<(i64, i64)> {
    let (start, end) = *plot.stalls.first()?;
    let acked = plot
        .points
        .iter()
        .filter(|it| it.mark == Mark::Acked && it.time <= start + 1e-6);
    let low = acked.map(|it| it.to).max()?;
    let high = plot
        .points
        .iter()
        .filter(|it| it.time < end)
        .map(|it| it.to)
        .max()?;
    let margin = (high - low) / 8;
    let (bottom, top) = extent(plot);
    (margin > 0 && (high - low) * 4 < top - bottom).then_some((low - margin, high + margin))
}

pub fn extent(plot: &Plot) -> (i64, i64) {
    let low = plot.points.iter().map(|it| it.from).min().unwrap_or(0);
    let high = plot
        .points
        .iter()
        .map(|it| it.to)
        .max()
        .unwrap_or(0)
        .max(low + 10);
    (low - (high - low) / 25, high + (high - low) / 25)
}

pub fn svg(plot: &Plot, (low, high): (i64, i64), canvas: Canvas) -> Result<String> {
    let times = plot
        .points
        .iter()
        .map(|it| it.time)
        .chain(plot.stalls.iter().map(|it| it.1));
    let end = times.fold(0.01, f64::max);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, canvas.size).into_drawing_area();
        let mut builder = canvas.chart(&area);
        builder.y_label_area_size(canvas.font * 6);
        let mut chart = builder.build_cartesian_2d(-end * 0.015..end * 1.015, low..high)?;
        let band =
            |stall: &(f64, f64)| Rectangle::new([(stall.0, low), (stall.1, high)], STALL.filled());
        chart.draw_series(plot.stalls.iter().map(band))?;
        let bytes = |value: &i64| match high - low {
            _ if *value < 0 => String::new(),
            ..2_000_000 => number(*value as u64),
            _ => size(*value as u64),
        };
        (chart
            .configure_mesh()
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.08)))
        .label_style(("sans-serif", canvas.font))
        .x_labels(canvas.labels)
        .y_labels(6)
        .y_label_formatter(&bytes)
        .x_desc("seconds")
        .y_desc("bytes")
        .draw()?;
        for (mark, _, colour) in MARKS {
            let all = plot.points.iter().filter(|it| it.mark == mark);
            let shown = all.clone().filter(|it| it.to >= low && it.from <= high);
            let bar = |it: &Point, width| {
                PathElement::new(
                    [(it.time, it.from.max(low)), (it.time, it.to.min(high))],
                    colour.stroke_width(width),
                )
            };
            match mark {
                Mark::Acked => {
                    let ends = all.clone().skip(1).map(|it| it.time).chain([end]);
                    let level = |it: &Point| it.to.clamp(low, high);
                    let steps = all
                        .zip(ends)
                        .flat_map(|(it, until)| [(it.time, level(it)), (until, level(it))]);
                    chart.draw_series(LineSeries::new(steps, colour.stroke_width(2)))?
                }
                Mark::Sacked => chart.draw_series(shown.map(|it| bar(it, 9)))?,
                Mark::Sent => {
                    chart.draw_series(shown.clone().map(|it| bar(it, 2)))?;
                    chart.draw_series(
                        shown.map(|it| Circle::new((it.time, it.to.min(high)), 2, colour.filled())),
                    )?
                }
                Mark::Resent => {
                    chart.draw_series(shown.map(|it| {
                        Cross::new((it.time, it.to.min(high)), 4, colour.stroke_width(2))
                    }))?
                }
                Mark::ZeroWindow => chart.draw_series(
                    shown.map(|it| Circle::new((it.time, it.to), 4, colour.stroke_width(1))),
                )?,
            };
        }
        area.present()?;
    }
    Ok(svg)
}
