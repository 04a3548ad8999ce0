//! A trend for people.

use super::html::Figure;
use super::{MOST_ROWS, Report, Table, format, plot};
use crate::compare::Verdict;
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

fn add_row(table: &mut Table, history: &History, shift: &Shift) {
    let arrow = if history.better == Better::Higher {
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
        shift
            .commit
            .iter()
            .flat_map(|it| it.chars().take(16))
            .collect(),
        before,
        after,
        change(shift),
        interval.map_or_else(String::new, format::range),
        confidence,
        shift.verdict.word().into(),
    ];
    let mark = (interval.zip(shift.change)).map(|((low, high), it)| [low, it, high]);
    table.add(&cells, shift.verdict, mark);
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
    let verdicts = history.changes.iter().map(|it| it.verdict);
    verdicts.min().unwrap_or(Verdict::Same)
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

    fn summary(&self) -> String {
        let points = count(self.series.iter().map(|it| it.points).sum(), "point");
        let scope = match self.series.len() {
            1 => points,
            series => format!("{series} series with {points}"),
        };
        let worse = Vec::from_iter(self.shifts().filter(|it| it.1.verdict == Verdict::Worse));
        let size = |it: &Shift| it.change.map_or(f64::INFINITY, f64::abs);
        let shifts = count(self.shifts().count(), "shift");
        match worse.iter().max_by(|a, b| size(a.1).total_cmp(&size(b.1))) {
            Some((history, shift)) => format!(
                "Regression: {} {} at {}. {shifts} in {scope}, {} for the worse.",
                history.name,
                change(shift),
                shift
                    .date
                    .clone()
                    .unwrap_or(format!("index {}", shift.index)),
                worse.len()
            ),
            None if self.shifts().next().is_none() => format!("No shift in {scope}."),
            None => format!("No regression. {shifts} in {scope}."),
        }
    }

    /// Unless `all`, long tables and lists are cut down to what matters most.
    pub fn report(&self, all: bool) -> Report {
        self.lay_out(all, true)
    }

    fn lay_out(&self, all: bool, sparklines: bool) -> Report {
        let verdict = self.series.iter().map(worst).min().unwrap_or(Verdict::Same);
        let mut report = Report::new(&format!("Trend of {}", self.source), verdict);
        report.summary(&self.summary());
        let mut shifts = Vec::from_iter(self.shifts());
        let hidden = if all {
            0
        } else {
            shifts.len().saturating_sub(MOST_ROWS)
        };
        if hidden > 0 {
            shifts.sort_by_key(|it| (it.1.verdict, std::cmp::Reverse(it.1.index)));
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
            if shifts.iter().any(|it| it.0.better == Better::Higher) {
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
                detail: if sizes.is_empty() {
                    "no shift".into()
                } else {
                    sizes
                },
                unit,
                verdict: worst(history),
                svg: plot::history(history, factor)?,
                wide: true,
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
