//! A trend for people.

use std::cmp::Ordering;

use super::html::Figure;
use super::{MOST_ROWS, Report, Table, format, plot};
use crate::compare::Verdict;
use crate::failures::Broken;
use crate::trend::{History, Shift, Trend};
use crate::units::Better;
use crate::words::{self, count};

const COLUMNS: [(&str, bool); 10] = [
    ("Series", false),
    ("Index", true),
    ("Date", false),
    ("Run", false),
    ("Before", true),
    ("After", true),
    ("Change", true),
    ("95% interval", true),
    ("Confidence", true),
    ("Verdict", false),
];

fn change(shift: &Shift) -> String {
    shift.change.map_or("from 0".into(), format::change)
}

/// The verdict as it bears on today.
fn standing(shift: &Shift) -> Verdict {
    match shift.verdict.fails() && !shift.fails {
        true => Verdict::Same,
        false => shift.verdict,
    }
}

fn place(shift: &Shift) -> String {
    match (shift.seconds, &shift.date) {
        (Some(seconds), _) => format!("{} s", format::number(seconds)),
        (_, Some(date)) => date.clone(),
        _ => format!("index {}", shift.index),
    }
}

fn failure(it: &Broken) -> String {
    let name = if it.name.is_empty() {
        String::new()
    } else {
        format!(" of {}", it.name)
    };
    let since = it
        .date
        .as_ref()
        .or(it.commit.as_ref())
        .map(|it| format!(", from {it}"));
    format!(
        "the last {}{name} failed{}.",
        count(it.failed, "run"),
        since.unwrap_or_default()
    )
}

fn add_row(table: &mut Table, history: &History, shift: &Shift) {
    let arrow = if history.better == Some(Better::Higher) {
        " ↑"
    } else {
        ""
    };
    let index = match shift.until {
        Some(until) => format!("{} to {until}", shift.index),
        None if shift.earliest == shift.latest => shift.index.to_string(),
        None => format!("{} ({}-{})", shift.index, shift.earliest, shift.latest),
    };
    let [before, after] = format::both([shift.before, shift.after], &history.measure);
    let interval = shift.low.zip(shift.high);
    let confidence = match shift.confidence {
        0.999.. => ">99.9%".into(),
        other => format!("{:.1}%", other * 100.0),
    };
    let cells = [
        format!("{}{arrow}", history.name),
        index,
        shift.date.clone().unwrap_or_default(),
        match (shift.seconds, &shift.commit) {
            (Some(seconds), _) => format!("{} s", format::number(seconds)),
            (_, Some(hash))
                if hash.len() >= 32 && hash.bytes().all(|it| it.is_ascii_hexdigit()) =>
            {
                hash[..10].into()
            }
            (_, run) => run.iter().flat_map(|it| it.chars().take(16)).collect(),
        },
        before,
        after,
        change(shift),
        interval.map_or_else(String::new, format::range),
        confidence,
        match shift.recovered {
            Some(_) => format!("{}, recovered", shift.verdict.word()),
            None if shift.verdict.fails() && !shift.fails => {
                format!("{}, earlier", shift.verdict.word())
            }
            None => shift.verdict.word().into(),
        },
    ];
    let mark = (interval.zip(shift.change)).map(|((low, high), it)| [low, it, high]);
    table.add(&cells, standing(shift), mark);
}

fn remarks(history: &History) -> Vec<String> {
    let (name, mut lines) = (&history.name, Vec::new());
    for shift in &history.changes {
        if let Some(setting) = &shift.setting {
            lines.push(format!(
                "{name}: the shift at {} comes with {setting}.",
                shift.index
            ));
        }
    }
    for drift in &history.drifts {
        let (size, from, to) = (format::change(drift.change), drift.index, drift.until);
        lines.push(format!(
            "{name} drifts by {size} from index {from} to {to}, which is no shift."
        ));
    }
    if history.weekly {
        lines.push(format!(
            "{name} has a weekly pattern, which is allowed for."
        ));
    }
    if let Some(length) = history.cycle {
        lines.push(format!(
            "{name} repeats every {length} points, which is allowed for."
        ));
    }
    if history.bimodal {
        lines.push(format!(
            "{name} has two modes, which is allowed for. Its level is their mean."
        ));
    }
    match history.pending {
        0 => {}
        1 => lines.push(format!(
            "{name}: the last point is off the level. It takes three to make a shift."
        )),
        n => lines.push(format!(
            "{name}: the last {n} points are off the level. It takes three to make a shift."
        )),
    }
    lines
}

fn worst(history: &History) -> Verdict {
    let verdicts = history.changes.iter().map(standing);
    verdicts.min().unwrap_or(if history.judged {
        Verdict::Same
    } else {
        Verdict::Inconclusive
    })
}

/// The series in a line of text.
fn sparkline(history: &History) -> String {
    const WIDTH: usize = 48;
    let parts = history
        .rows
        .chunks(history.rows.len().div_ceil(WIDTH).max(1));
    let values =
        Vec::from_iter(parts.map(|it| crate::stats::median(it.iter().map(|it| it.1.value))));
    let [low, high] = [0.05, 0.95].map(|it| crate::stats::quantile(values.iter().copied(), it));
    let levels = history.levels.iter().flatten().map(|it| it.1);
    let (low, high) = levels.fold((low, high), |(low, high), it| (low.min(it), high.max(it)));
    // Noise of a percent or two must not fill the whole height.
    let span = (high - low).max(0.1 * high.abs()).max(f64::MIN_POSITIVE);
    let bar = |it: &f64| {
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((it - low) / span * 8.0).clamp(0.0, 7.0) as usize]
    };
    values.iter().map(bar).collect()
}

impl Trend {
    fn shown(&self, all: bool) -> Vec<&History> {
        let mut shown = Vec::from_iter(&self.series);
        shown.sort_by_key(|it| (worst(it), it.changes.is_empty()));
        shown.truncate(if all { usize::MAX } else { MOST_ROWS });
        shown
    }

    fn shifts(&self) -> impl Iterator<Item = (&History, &Shift)> {
        (self.series.iter()).flat_map(|history| history.changes.iter().map(move |it| (history, it)))
    }

    /// What stands in the way of plain good news.
    fn caveats(&self) -> String {
        let judged = || self.series.iter().filter(|it| it.judged);
        let worsens = |history: &History, change: f64| {
            history
                .better
                .is_none_or(|it| (it == Better::Lower) == (change > 0.0))
        };
        let drifts = judged().flat_map(|it| it.drifts.iter().map(move |drift| (it, drift.change)));
        let drift = drifts
            .filter(|it| worsens(it.0, it.1))
            .max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        let pending = judged().find(|it| it.pending > 0);
        let unjudged = self.series.len() - judged().count();
        let stopped = self.series.iter().find(|it| it.absent >= 3);
        let caveats = [
            stopped.map(|it| format!(" {} has no result in the last {} runs.", it.name, it.absent)),
            drift.map(|(it, change)| format!(" {} drifts by {}.", it.name, format::change(change))),
            pending.map(|it| {
                format!(
                    " {} is off its level in the last {}.",
                    it.name,
                    count(it.pending, "point")
                )
            }),
            (unjudged > 0).then(|| format!(" {unjudged} more series could not be judged.")),
            (self.notes.unread > 0)
                .then(|| format!(" {} could not be read.", count(self.notes.unread, "file"))),
        ];
        caveats.into_iter().flatten().collect()
    }

    fn summary(&self) -> String {
        let judged = Vec::from_iter(self.series.iter().filter(|it| it.judged));
        let points = count(judged.iter().map(|it| it.points).sum(), "point");
        let scope = match judged.len() {
            1 => points,
            series => format!("{series} series with {points}"),
        };
        let failing = Vec::from_iter(self.shifts().filter(|it| it.1.fails));
        let rank = |it: &Shift| {
            (
                it.verdict == Verdict::Worse,
                it.change.map_or(f64::MAX, f64::abs),
            )
        };
        let worst = failing
            .iter()
            .max_by(|a, b| rank(a.1).partial_cmp(&rank(b.1)).unwrap_or(Ordering::Equal));
        let shifts = count(self.shifts().count(), "shift");
        let since = self
            .since
            .as_ref()
            .map_or(String::new(), |it| format!(" since {it}"));
        let broken = self
            .failures
            .first()
            .map(|it| format!("Regression: {}", failure(it)));
        match (worst, broken) {
            (Some((history, shift)), None) if shift.verdict == Verdict::Changed => format!(
                "Changed: {} {} at {}. Say which way is better, with --higher-is-better or --lower-is-better.",
                history.name,
                change(shift),
                place(shift)
            ),
            (Some((history, shift)), broken) => format!(
                "{} {} {} at {}. {shifts} in {scope}, {} for the worse.",
                broken.map_or("Regression:".into(), |it| it + " Also"),
                history.name,
                change(shift),
                place(shift),
                failing.len()
            ),
            (None, Some(broken)) => broken,
            _ if self.notes.doubt.is_some() => {
                format!(
                    "No verdict: {}",
                    self.notes.doubt.as_deref().unwrap_or_default()
                )
            }
            _ if judged.is_empty() && self.series.iter().any(|it| !it.levels.is_empty()) => {
                format!("Nothing could be judged: there is no result{since}.")
            }
            _ if judged.is_empty() => "Nothing could be judged: no series has six points.".into(),
            _ if self.shifts().next().is_none() => {
                format!("No shift in {scope}.{}", self.caveats())
            }
            _ => {
                let recovered = self.shifts().filter(|it| it.1.recovered.is_some()).count();
                let recovered = if recovered > 0 {
                    format!(", {recovered} since recovered")
                } else {
                    String::new()
                };
                format!(
                    "No regression{since}. {shifts} in {scope}{recovered}.{}",
                    self.caveats()
                )
            }
        }
    }

    /// Unless `all`, long tables and lists are cut down to what matters most.
    pub fn report(&self, all: bool) -> Report {
        self.lay_out(all, true)
    }

    fn lay_out(&self, all: bool, sparklines: bool) -> Report {
        let verdict = self.series.iter().map(worst).min().unwrap_or(Verdict::Same);
        let verdict = if self.failures.is_empty() {
            verdict
        } else {
            Verdict::Worse
        };
        let mut report = Report::new(&format!("Trend of {}", self.source), verdict);
        report.summary(&self.summary());
        let mut shifts = Vec::from_iter(self.shifts());
        let hidden = if all {
            0
        } else {
            shifts.len().saturating_sub(MOST_ROWS)
        };
        if hidden > 0 {
            shifts.sort_by_key(|it| (standing(it.1), std::cmp::Reverse(it.1.index)));
            shifts.truncate(MOST_ROWS);
        }
        let mut table = Table::new(&COLUMNS);
        shifts.iter().for_each(|it| add_row(&mut table, it.0, it.1));
        report.table(table);
        if hidden > 0 {
            report.paragraph(&format!(
                "{} not shown; --all lists them.",
                count(hidden, "shift")
            ));
        }
        if sparklines {
            let mut table = Table::new(&[
                ("Series", false),
                ("Points", true),
                ("Spikes", true),
                ("History", false),
            ]);
            for it in self
                .shown(all)
                .into_iter()
                .take(if all { usize::MAX } else { 12 })
            {
                let cells = [
                    it.name.clone(),
                    it.points.to_string(),
                    it.spikes.len().to_string(),
                    sparkline(it),
                ];
                table.add(&cells, Verdict::Same, None);
            }
            let others = self.series.len() - table.rows.len();
            report.table(table);
            if others > 0 {
                report.paragraph(&format!("And {others} more series; --all lists them."));
            }
        }
        report.list(
            "Failures",
            &Vec::from_iter(self.failures.iter().map(failure)),
            all,
        );
        report.list(
            "Also seen",
            &Vec::from_iter(self.series.iter().flat_map(remarks)),
            all,
        );
        report.notes(&self.notes, all);
        if !shifts.is_empty() {
            let mut lines = vec![
                "The index is the series' row, from 0, where the new level starts, with its likely range.".into(),
                format!("Spikes are ignored. A shift is \"same\" if shown to be within {}.", format::margin(self.margin)),
            ];
            if shifts.iter().any(|it| it.0.better == Some(Better::Higher)) {
                lines.push("↑ marks where higher is better.".into());
            }
            report.list("Method", &lines, true);
        }
        report
    }

    /// A dashboard in one page, which fetches nothing and runs no script.
    pub fn html(&self, all: bool) -> anyhow::Result<String> {
        let figure = |history: &&History| {
            let typical = crate::stats::median(history.rows.iter().map(|it| it.1.value));
            let (unit, factor) = format::scale(typical, &history.measure);
            let sizes = words::list(history.changes.iter().map(change));
            Ok(Figure {
                title: history.name.clone(),
                detail: if !history.judged {
                    "not judged".into()
                } else if sizes.is_empty() {
                    "no shift".into()
                } else {
                    sizes
                },
                unit,
                verdict: worst(history),
                svg: plot::history(history, factor, plot::WIDE)?,
                narrow: Some(plot::history(history, factor, plot::NARROW)?),
            })
        };
        let figures = self
            .shown(all)
            .iter()
            .map(figure)
            .collect::<anyhow::Result<Vec<_>>>()?;
        let key = "The dark line is the fitted level, and upright lines are shifts. Rings are spikes; \
                   those beyond the plot sit on its edge.";
        Ok(self.lay_out(all, false).html(self.margin, &figures, key))
    }
}
