//! A report as one page, with no script and nothing to fetch.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use super::plot::{self, CANVASES, Canvas, MARKS, STALL};
use super::text::{groups, headline};
use super::timeline;
use crate::finding::{Finding, Mark, Plot, Report, Timeline};
use crate::words::{count, printable};

/// Of findings that are alike, those past this are listed without evidence or plot.
const DETAILED: usize = 50;

/// `--html trace.pcap`, with the page's name forgotten, must not destroy the evidence.
pub fn check_target(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?
            .take(DOCTYPE.0.len() as u64)
            .read_to_end(&mut start)?;
    }
    let is_page = path
        .extension()
        .is_some_and(|it| it == "html" || it == "htm");
    ensure!(
        is_page || start.is_empty() || start == DOCTYPE.0.as_bytes(),
        "{} exists and is not a page, so --html will not replace it",
        path.display()
    );
    Ok(())
}

/// Text in which `this` is code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in printable(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn key(RGBColor(red, green, blue): RGBColor, name: &str) -> Markup {
    html! { span { i style=(format!("background:rgb({red},{green},{blue})")) {} (name) } }
}

fn drawing(svg: impl Fn(Canvas) -> Result<String>) -> Markup {
    html! {
        @for canvas in CANVASES { div class=(canvas.class) { (PreEscaped(svg(canvas).unwrap_or_default())) } }
    }
}

fn stage(timeline: &Timeline) -> Markup {
    html! {
        figure {
            (drawing(|canvas| timeline::svg(timeline, canvas)))
            figcaption {
                (key(timeline::SLOW, "slow task")) (key(timeline::USUAL, "other task"))
                "Stage " (timeline.stage) " has " (count(timeline.tasks as u64, "task"))
                @if timeline.bars.len() < timeline.tasks { ", of which " (timeline.bars.len()) " are drawn" }
                "."
            }
        }
    }
}

fn figure(plot: &Plot) -> Markup {
    let drawn = |range| drawing(|canvas| plot::svg(plot, range, canvas));
    html! {
        figure {
            (drawn(plot::extent(plot)))
            @if let Some(range) = plot::close_up(plot) {
                p { "The bytes around the first stall, enlarged:" }
                (drawn(range))
            }
            figcaption {
                @for (mark, name, colour) in MARKS {
                    @if plot.points.iter().any(|it| it.mark == mark) {
                        (key(colour, if plot.estimated && mark == Mark::Resent { "retry" } else if plot.estimated && mark == Mark::Sent { "queued" } else { name }))
                    }
                }
                @if !plot.stalls.is_empty() { (key(STALL, "stall")) }
                @if plot.estimated { "Worked out from the socket's timers. A capture would show the packets." }
            }
        }
    }
}

fn section(index: usize, group: &[&Finding]) -> Markup {
    let first = group[0];
    // The findings of a stage are together, and the first has its plot.
    let timeline = |at: usize| {
        let earlier = at.checked_sub(1).and_then(|it| group[it].timeline.as_ref());
        (group[at].timeline.as_ref())
            .filter(|it| earlier.is_none_or(|earlier| !Arc::ptr_eq(earlier, it)))
    };
    html! {
        section id=(format!("finding-{index}")) {
            h2 { span.cause { (first.cause.name()) } (first.summary) }
            p { b { "Fault: " } (first.fault.phrase()) "." }
            p.advice { b { "What to do: " } (prose(&first.advice)) }
            @for (at, finding) in group.iter().enumerate().take(DETAILED) {
                h3 { (printable(&finding.subject)) " " small { (printable(finding.process.as_deref().unwrap_or_default())) } }
                ul { @for line in &finding.evidence { li { (printable(line)) } } }
                @if let Some(plot) = &finding.plot { (figure(plot)) }
                @if let Some(timeline) = timeline(at) { (stage(timeline)) }
            }
            @if let Some(rest @ [_, ..]) = group.get(DETAILED..) {
                details {
                    summary { (rest.len()) " more" }
                    ul { @for finding in rest { li { (printable(&finding.subject)) } } }
                }
            }
        }
    }
}

pub fn page(report: &Report) -> String {
    let groups = groups(&report.findings);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "SafeTimer diagnosis" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "SafeTimer diagnosis" }
                p.headline { (headline(report)) }
                @for warning in &report.warnings { p.warning { "Warning: " (warning) } }
                @if groups.len() > 1 {
                    table {
                        tr { th { "Cause" } th { "Fault" } th { "Where" } }
                        @for (index, group) in groups.iter().enumerate() {
                            tr {
                                td { a href=(format!("#finding-{index}")) { (group[0].cause.name()) } }
                                td { (group[0].fault.phrase()) }
                                td { (printable(&group[0].subject)) @if group.len() > 1 { " and " (group.len() - 1) " more" } }
                            }
                        }
                    }
                }
                @for (index, group) in groups.iter().enumerate() { (section(index, group)) }
                h2 { "Evidence read" }
                table {
                    @for source in &report.sources {
                        tr { td.name { (source.name) } td { (source.kind) } td { (source.holds) } }
                    }
                }
            }
        }
    };
    page.into_string()
}
