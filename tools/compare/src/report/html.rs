//! A report as a dashboard.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Report, Table, printable};
use crate::compare::Verdict;

/// Should a name ever get past the escaping, it could still run nothing and fetch nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

pub struct Figure {
    pub title: String,
    pub detail: String,
    pub unit: String,
    pub verdict: Verdict,
    /// Holds none of the user's text.
    pub svg: String,
    /// For a plot as wide as the page, the same drawn for a phone.
    pub narrow: Option<String>,
}

/// An interval against zero and the margin. All rows share `extent`, on a scale that keeps a change
/// of a few percent visible beside a sixfold one.
fn whisker(interval: [f64; 3], margin: f64, extent: f64) -> Markup {
    let squeeze = |it: f64| (it / 0.05).asinh();
    let x = |it: f64| (900.0 + 840.0 * squeeze(it) / squeeze(extent)).round() / 10.0;
    let [low, change, high] = interval.map(x);
    html! {
        svg viewBox="0 0 180 18" aria-hidden="true" {
            rect.margin x=(x(-margin)) width=(x(margin) - x(-margin)) height="18" {}
            line.zero x1="90" x2="90" y2="18" {}
            line x1=(low) x2=(high) y1="9" y2="9" {}
            circle cx=(change) cy="9" r="3.5" {}
        }
    }
}

fn table(table: &Table, margin: f64) -> Markup {
    let bounds = table.marks.iter().filter_map(|it| it.1).flatten();
    let extent = bounds.fold(margin.max(0.001), |most, it| most.max(it.abs()));
    html! {
        table {
            thead { tr {
                @for (title, numeric) in &table.columns { th.number[*numeric] { (title) } }
                th { "Against 0 and the margin" }
            } }
            tbody { @for (cells, (verdict, interval)) in table.rows.iter().zip(&table.marks) {
                tr class=(verdict.word()) {
                    @for (cell, (title, numeric)) in cells.iter().zip(&table.columns) {
                        td.number[*numeric].verdict[*title == "Verdict"] data-title=(title) { (cell) }
                    }
                    td.whisker { @if let Some(interval) = interval { (whisker(*interval, margin, extent)) } }
                }
            } }
        }
    }
}

fn block(block: &Block, verdict: Verdict, margin: f64) -> Markup {
    html! {
        @match block {
            Block::Summary(text) => p class={ "summary " (verdict.word()) } { (text) },
            Block::Paragraph(text) => p { (text) },
            Block::Table(rows) => (table(rows, margin)),
            Block::List(title, lines) => { h2 { (title) } ul { @for line in lines { li { (line) } } } },
        }
    }
}

impl Report {
    pub(super) fn html(&self, margin: f64, figures: &[Figure], key: &str) -> String {
        let small_print = |it: &Block| matches!(it, Block::List("Read as" | "Method", _));
        let (results, rest) = self
            .blocks
            .split_at(self.blocks.iter().take_while(|it| !small_print(it)).count());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("dashboard.css"))) }
                }
                body {
                    h1 { (self.title) }
                    @for it in results { (block(it, self.verdict, margin)) }
                    @if !figures.is_empty() { h2 { "Plots" } p.key { (key) } }
                    div.figures { @for it in figures {
                        figure class={ (it.verdict.word()) @if it.narrow.is_some() { " wide" } } {
                            figcaption {
                                b { (printable(&it.title)) } " " span.key { (printable(&it.unit)) }
                                span.verdict { (it.detail) }
                            }
                            div.roomy[it.narrow.is_some()] { (PreEscaped(&it.svg)) }
                            @if let Some(svg) = &it.narrow { div.narrow { (PreEscaped(svg)) } }
                        }
                    } }
                    footer { @for it in rest { (block(it, self.verdict, margin)) } }
                }
            }
        };
        page.into_string()
    }
}
