//! A report for a terminal.

use std::collections::HashMap;

use console::{Term, style};

use crate::finding::{Finding, Report};
use crate::words::{count, printable};

const MAX_WIDTH: usize = 100;
/// Of findings that are alike, this many are shown in full, and this many by their subject.
const DETAILED: usize = 4;
const NAMED: usize = 12;

/// Findings that say the same about different subjects, in the report's order.
pub fn groups(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for it in findings {
        let place = *places
            .entry((it.cause, it.fault, &it.summary, &it.advice))
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(it);
    }
    groups
}

pub fn headline(report: &Report) -> String {
    let looked = match report.connections {
        0 => String::new(),
        connections => format!(" {} examined.", count(connections as u64, "connection")),
    };
    match report.findings.len() {
        0 if !report.conclusive => {
            format!("No verdict: too little of the evidence could be judged.{looked}")
        }
        0 => format!("No stall found.{looked}"),
        findings => format!("{}.{looked}", count(findings as u64, "finding")),
    }
}

pub struct Style {
    width: usize,
}

impl Style {
    pub fn for_stdout() -> Self {
        let columns = Term::stdout()
            .size_checked()
            .map(|(_, columns)| columns.into());
        Self {
            width: columns.unwrap_or(MAX_WIDTH).clamp(40, MAX_WIDTH),
        }
    }

    fn paragraph(&self, first: &str, text: &str) -> String {
        let indent = " ".repeat(console::measure_text_width(first));
        let layout = textwrap::Options::new(self.width)
            .initial_indent(first)
            .subsequent_indent(&indent);
        let layout = layout
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&printable(text), layout) + "\n"
    }

    pub fn report(&self, report: &Report, all: bool) -> String {
        let headline = style(headline(report)).bold();
        let mut text = format!(
            "{}\n",
            if report.findings.is_empty() && report.conclusive {
                headline.green()
            } else {
                headline
            }
        );
        for group in groups(&report.findings) {
            text += &format!("\n{}", self.group(&group, all));
        }
        text += "\n";
        for source in report
            .sources
            .iter()
            .take(if all { usize::MAX } else { NAMED })
        {
            let line = format!("Read {} ({}): {}.", source.name, source.kind, source.holds);
            text += &format!("{}\n", style(printable(&line)).dim());
        }
        if !all && report.sources.len() > NAMED {
            text += &format!("Read {} more.\n", report.sources.len() - NAMED);
        }
        text
    }

    pub fn group(&self, group: &[&Finding], all: bool) -> String {
        let first = group[0];
        let label = |name: &str| format!("  {} ", style(format!("{name:<6}")).cyan());
        let mut text = self.paragraph(
            &format!("{}  ", style(first.cause.name()).red().bold()),
            &first.summary,
        );
        text += &self.paragraph(&label("Fault"), first.fault.phrase());
        let (detailed, named) = if all {
            (usize::MAX, usize::MAX)
        } else {
            (DETAILED, NAMED)
        };
        for (index, finding) in group.iter().enumerate().take(named) {
            let process = finding
                .process
                .as_ref()
                .map(|it| format!("  {}", printable(it)));
            let subject = style(printable(&finding.subject)).bold();
            text += &format!(
                "{}{subject}{}\n",
                label("Where"),
                process.unwrap_or_default()
            );
            for line in finding.evidence.iter().filter(|_| index < detailed) {
                text += &self.paragraph("         - ", line);
            }
        }
        if group.len() > detailed {
            let more = Some(group.len().saturating_sub(named)).filter(|it| *it > 0);
            let more = more
                .map(|it| format!("and {it} more; "))
                .unwrap_or_default();
            text += &format!("         ({more}--all shows all {} in full)\n", group.len());
        }
        text + &self.paragraph(&label("Do"), &first.advice)
    }
}
