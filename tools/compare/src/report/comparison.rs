//! A comparison for people.

use std::collections::HashMap;

use super::html::Figure;
use super::{MOST_ROWS, Report, Table, format, plot};
use crate::compare::{Comparison, Headroom, Kind, Metric, Outlook, Verdict};
use crate::failures::Failure;
use crate::stats::Method;
use crate::units::{Better, Unit};
use crate::words::{self, count};

const COLUMNS: [(&str, bool); 8] = [
    ("Metric", false),
    ("Before", true),
    ("After", true),
    ("Change", true),
    ("95% interval", true),
    ("p", true),
    ("Runs", true),
    ("Verdict", false),
];

fn change(metric: &Metric) -> String {
    metric.change.map_or("from 0".into(), format::change)
}

fn add_row(table: &mut Table, metric: &Metric, noun: &str) {
    let [before, after] = format::both([metric.before, metric.after], metric.measure());
    let interval = match (metric.low.zip(metric.high), metric.difference) {
        (Some(relative), _) => format::range(relative),
        (None, Some((low, high))) => format::both([low, high], metric.measure()).join(" to "),
        (None, None) if metric.single_run => format!("single {noun}"),
        (None, None) => format!("too few {noun}s"),
    };
    let p = match metric.p {
        Some(..0.001) => "<0.001".into(),
        p => p.map_or_else(String::new, |it| format!("{it:.3}")),
    };
    let verdict = match metric.more_runs {
        Some(1000..) => "inconclusive, too noisy".into(),
        Some(more) if metric.p.is_none() => format!("inconclusive, needs {more}+ more"),
        Some(more) => format!("inconclusive, needs ~{more} more"),
        None => metric.verdict.word().into(),
    };
    let arrow = if metric.better == Some(Better::Higher) {
        " ↑"
    } else {
        ""
    };
    let name = format!("{}{arrow}", metric.name);
    let runs = format!("{}+{}", metric.runs[0], metric.runs[1]);
    let mark = (metric.change).map(|it| [metric.low.unwrap_or(it), it, metric.high.unwrap_or(it)]);
    let cells = [
        name,
        before,
        after,
        change(metric),
        interval,
        p,
        runs,
        verdict,
    ];
    table.add(&cells, metric.verdict, mark);
}

fn failure(it: &Failure) -> String {
    let how = match it.partly && it.failed[1] > 0 {
        true => "had failed operations",
        false => "failed",
    };
    let after = format!("{} of {}", it.failed[1], count(it.runs[1], "run"));
    let before = match it.failed[0] {
        0 => "none".into(),
        failed => format!("{failed} of {}", it.runs[0]),
    };
    match it.name.as_str() {
        "" => format!("{after} {how} after the change, and {before} before."),
        name => format!("{name} {how} in {after} after the change, and in {before} before."),
    }
}

fn forecast(it: &Headroom) -> Vec<String> {
    let [before, after, load, predicted, ceiling, limit] = [
        it.cpu[0],
        it.cpu[1],
        it.load,
        it.predicted,
        it.ceiling,
        it.saturates_above,
    ]
    .map(format::share);
    let source = if it.name.is_empty() {
        String::new()
    } else {
        format!(" ({})", it.name)
    };
    let mut cost = format::change(it.cost_change);
    if let Some(interval) = it.cost_interval {
        cost += &format!(" ({})", format::range(interval));
    }
    if let Some(seconds) = it.cost {
        cost += &format!(
            ", from {}",
            format::both(seconds, &Unit::named("s")).join(" to ")
        );
    }
    let outlook = match it.outlook {
        Outlook::Fits => format!("That fits under the ceiling of {ceiling}."),
        Outlook::Tight => format!("That is over the ceiling of {ceiling}: expect queues at peaks."),
        Outlook::Saturated => "SATURATED: latency will climb, and throughput may fall.".into(),
    };
    let mut lines = vec![
        format!("CPU use went from {before} to {after}{source}. Cost per operation: {cost}."),
        format!("A load that used {load} will need {predicted}. {outlook}"),
    ];
    if it.add_capacity > 1e-9 {
        let nodes = (it.add_nodes.zip(it.nodes))
            .map(|(more, now)| format!(" ({} on top of {now})", count(more as usize, "node")));
        let more = format::share((it.add_capacity * 100.0 - 1e-9).ceil() / 100.0);
        let nodes = nodes.unwrap_or_default();
        lines.push(format!(
            "Add {more} capacity{nodes} to stay under {ceiling}."
        ));
    }
    if it.cost_change > 0.0 {
        lines.push(format!(
            "Any host above {limit} today will saturate. Keeping today's headroom takes {} more capacity.",
            format::share(it.cost_change)
        ));
    }
    lines
}

impl Comparison {
    fn noun(&self) -> &'static str {
        if self.nightly { "night" } else { "run" }
    }

    /// All the metrics in their order if they are few, and otherwise the most telling first.
    fn shown(&self, all: bool) -> Vec<&Metric> {
        let queries = self.queries.iter().filter(|_| all);
        let mut shown = Vec::from_iter(self.metrics.iter().chain(queries));
        if !all && shown.len() > MOST_ROWS {
            let size = |it: &Metric| it.change.map_or(f64::INFINITY, f64::abs);
            let rank = |it: &Metric| (it.kind == Kind::Query, it.verdict);
            shown.sort_by(|a, b| rank(a).cmp(&rank(b)).then(size(b).total_cmp(&size(a))));
            shown.truncate(MOST_ROWS);
        }
        shown
    }

    fn summary(&self) -> String {
        let main = || self.metrics.iter().filter(|it| it.kind != Kind::Query);
        let with = |verdict| self.metrics.iter().filter(move |it| it.verdict == verdict);
        let verdicts = [
            Verdict::Worse,
            Verdict::Changed,
            Verdict::Better,
            Verdict::Same,
            Verdict::Inconclusive,
        ];
        let tally = verdicts.map(|it| (main().filter(|metric| metric.verdict == it).count(), it));
        let tally = tally.iter().filter(|it| it.0 > 0);
        let tally = Vec::from_iter(tally.map(|it| format!("{} {}", it.0, it.1.word()))).join(", ");
        let size = |it: &Metric| it.change.map_or(f64::INFINITY, f64::abs);
        let largest = |verdict| with(verdict).max_by(|a, b| size(a).total_cmp(&size(b)));
        let worst = largest(Verdict::Worse).map(|it| format!("{} {}.", it.name, change(it)));
        let broken = Vec::from_iter(self.failures.iter().filter(|it| it.new));
        let failing = self.failures.iter().any(|it| it.failed[1] > 0);
        let mut headline = match (broken.first(), worst, largest(Verdict::Changed)) {
            (Some(first), worst, _) => {
                let others = (broken.len() > 1)
                    .then(|| format!(" {} more began to fail.", broken.len() - 1));
                let worst = worst.map(|it| format!(" Also {it}"));
                format!(
                    "Regression: {}{}{}",
                    failure(first),
                    others.unwrap_or_default(),
                    worst.unwrap_or_default()
                )
            }
            (_, Some(worst), _) => format!("Regression: {worst}"),
            (.., Some(it)) => format!(
                "Changed: {} {}. Say which way is better, with --higher-is-better or --lower-is-better.",
                it.name,
                change(it)
            ),
            _ if self.notes.doubt.is_some() => {
                format!(
                    "No verdict: {}",
                    self.notes.doubt.as_deref().unwrap_or_default()
                )
            }
            _ if !main().any(Metric::is_judged) => {
                format!(
                    "Nothing could be judged: it takes three {}s a side to tell a change from noise.",
                    self.noun()
                )
            }
            _ if main().any(|it| it.verdict == Verdict::Inconclusive) => {
                "No regression shown, but none ruled out.".into()
            }
            _ if failing || !self.missing.is_empty() || self.notes.unread > 0 => {
                "No regression in what could be compared.".into()
            }
            _ => "No regression.".into(),
        };
        let worsened = |it: &&Metric| {
            it.after != it.before
                && it
                    .better
                    .is_none_or(|way| (way == Better::Lower) == (it.after > it.before))
        };
        let open = with(Verdict::Inconclusive)
            .filter(worsened)
            .max_by(|a, b| size(a).total_cmp(&size(b)));
        if let Some(it) = open.filter(|it| !self.regressed() && size(it) > self.margin) {
            headline += &format!(" Unproven: {} {}.", it.name, change(it));
        }
        if main().count() > 1 {
            headline += &format!(" Of {} metrics: {tally}.", main().count());
        }
        if !self.missing.is_empty() && broken.is_empty() && !self.regressed() {
            headline += &format!(" Missing after the change: {}.", words::list(&self.missing));
        }
        headline
    }

    /// A unit with a single metric has no mean worth showing.
    fn means(&self) -> Option<String> {
        let totals = || self.metrics.iter().filter(|it| it.kind == Kind::Total);
        let mut sizes = HashMap::<String, usize>::new();
        totals().for_each(|it| *sizes.entry(it.pair.group()).or_default() += 1);
        let several = |unit: &str| sizes.get(unit).is_some_and(|it| *it > 1);
        let means = self.geomeans.iter().map(|(unit, it)| (unit.as_str(), *it));
        let across = self
            .geomean
            .filter(|all| means.clone().all(|it| it.1 != *all));
        let means = means
            .filter(|it| several(it.0))
            .chain(across.map(|it| ("all times", it)));
        let means = Vec::from_iter(means.map(|it| format!("{:+.2}% ({})", it.1 * 100.0, it.0)));
        (!means.is_empty()).then(|| format!("Geometric mean: {}.", means.join(", ")))
    }

    fn legend(&self, shown: &[&Metric]) -> Vec<String> {
        let any = |test: fn(&Metric) -> bool| shown.iter().any(|it| test(it));
        let tested = self.metrics.len() + self.queries.len();
        let mut first = String::from("Values are medians.");
        if any(|it| it.better == Some(Better::Higher)) {
            first += " ↑ marks where higher is better.";
        }
        if any(|it| it.p.is_some()) {
            first += &format!(
                " \"same\" means shown to be within {}.",
                format::margin(self.margin)
            );
        }
        let mut lines = vec![first];
        if tested > 1 && any(|it| it.p.is_some()) {
            lines.push(format!(
                "The intervals are widened to hold for all {tested} at once; p is not."
            ));
        }
        if any(|it| it.more_runs.is_some()) {
            lines.push(format!(
                "\"needs\" estimates the {}s to add to each side.",
                self.noun()
            ));
        }
        if any(|it| it.method == Method::T && it.p != Some(1.0)) {
            lines.push(format!(
                "Where {}s are too few for a rank test, a t-test stands in.",
                self.noun()
            ));
        }
        lines
    }

    /// Unless `all`, long tables and lists are cut down to what matters most.
    pub fn report(&self, all: bool) -> Report {
        let worst = self.metrics.iter().map(|it| it.verdict).min();
        let worst = match self.regressed() && worst != Some(Verdict::Changed) {
            true => Some(Verdict::Worse),
            false if !self.regressed() && self.notes.doubt.is_some() => Some(Verdict::Inconclusive),
            false => worst,
        };
        let compared = !self.metrics.is_empty() || !self.failures.is_empty();
        let title = match compared {
            true => format!("{} → {}", self.before, self.after),
            false => "Headroom forecast".into(),
        };
        let mut report = Report::new(&title, worst.unwrap_or(Verdict::Same));
        let shown = self.shown(all);
        let outlook = self.outlook().map(|it| match it {
            Outlook::Fits => "There is enough CPU headroom.",
            Outlook::Tight => "CPU headroom will be short.",
            Outlook::Saturated => "The CPU will saturate.",
        });
        let summary = compared.then(|| self.summary());
        report.summary(&Vec::from_iter(summary.as_deref().into_iter().chain(outlook)).join(" "));
        let mut table = Table::new(&COLUMNS);
        if self.nightly {
            table.columns[6].0 = "Nights";
        }
        shown
            .iter()
            .for_each(|it| add_row(&mut table, it, self.noun()));
        report.table(table);
        if shown.len() < self.metrics.len() {
            let hidden = count(self.metrics.len() - shown.len(), "metric");
            report.paragraph(&format!("{hidden} not shown; --all lists them."));
        }
        if !all && !self.queries.is_empty() {
            let queries = count(self.queries.len(), "query");
            report.paragraph(&format!(
                "Taken singly, {queries} showed no change of their own; --all lists them."
            ));
        }
        if let Some(means) = self.means() {
            report.paragraph(&means);
        }
        report.list(
            "Failures",
            &Vec::from_iter(self.failures.iter().map(failure)),
            all,
        );
        let mut headroom = Vec::from_iter(self.headroom.iter().flat_map(forecast));
        if !headroom.is_empty() {
            headroom.push(
                "The model: CPU use is load times cost, and nothing else runs out first.".into(),
            );
        }
        report.list("Headroom", &headroom, all);
        report.notes(&self.notes, all);
        if !shown.is_empty() {
            report.list("Method", &self.legend(&shown), true);
        }
        report
    }

    /// A dashboard in one page, which fetches nothing and runs no script.
    pub fn html(&self, all: bool) -> anyhow::Result<String> {
        let figure = |metric: &&Metric| {
            let (unit, factor) = format::scale(metric.before, metric.measure());
            Ok(Figure {
                title: metric.name.clone(),
                detail: format!("{} {}", change(metric), metric.verdict.word()),
                unit,
                verdict: metric.verdict,
                svg: plot::runs(&metric.pair.runs, factor)?,
                narrow: None,
            })
        };
        let figures = self
            .shown(all)
            .iter()
            .map(figure)
            .collect::<anyhow::Result<Vec<_>>>()?;
        let key = format!(
            "Each dot is a {}, in order: blue before and orange after. Lines are medians.",
            self.noun()
        );
        Ok(self.report(all).html(self.margin, &figures, &key))
    }
}
