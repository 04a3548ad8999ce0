//! Turns a table, long or wide, into series.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::grid::{Column, Grid, is_missing, is_unfinished};
use super::roles::{self, Role};
use super::{order, sentinels};
use crate::data::{Dataset, Label, Moment, Notes, Point, Series};
use crate::read::date;
use crate::read::limits::{MOST_SERIES, Names};
use crate::read::number::{self, Marks};
use crate::reading::Reading;
use crate::units::{Better, Unit};
use crate::words::{self, count};

struct Table<'a> {
    grid: &'a Grid,
    roles: Vec<Role>,
    reading: &'a Reading,
}

/// Rows that share a fault, for one line about them all.
#[derive(Default)]
struct Tally {
    rows: usize,
    first: String,
}

impl Tally {
    fn add(&mut self, line: u32, cell: &str) {
        if self.rows == 0 {
            self.first = format!("{:?} on line {line}", words::excerpt(cell));
        }
        self.rows += 1;
    }

    fn report(&self, notes: &mut Notes, what: &str) {
        if self.rows > 0 {
            let (rows, first) = (count(self.rows, "row"), &self.first);
            notes.warn(format!("left out {rows} {what}, such as {first}."));
        }
    }
}

/// The cells, with each blank taking the value above it, as under a merged cell.
fn filled_down(column: &Column) -> impl Iterator<Item = &str> {
    column.cells().scan("", |above, cell| {
        if !cell.is_empty() {
            *above = cell;
        }
        Some(*above)
    })
}

fn label(column: &Column, cell: &str) -> Label {
    // Version 2.0 keeps its name.
    let level = !words::ENVIRONMENT.within(&column.name) && !words::NAME.within(&column.name);
    Label::new(
        &column.name,
        if level {
            number::without_point(cell)
        } else {
            cell
        },
    )
}

/// Where a column has a word for success, any other word is a failure, such as `KO` or `hung`.
fn has_failed(role: Role, cell: &str, marks_success: bool) -> bool {
    match role {
        _ if is_missing(cell) => false,
        Role::Fault => !words::NO.is(cell) && !["none", "ok"].contains(&&*words::fold(cell)),
        _ => {
            let http = cell.parse().is_ok_and(|code: u16| code >= 400);
            let other = marks_success && !words::YES.within(cell) && !words::FINISHED.within(cell);
            http || other || words::NO.is(cell) || words::FAILURE.within(cell)
        }
    }
}

impl<'a> Table<'a> {
    fn columns(&self, role: Role) -> impl Iterator<Item = &'a Column> {
        let all = self.grid.columns.iter().zip(&self.roles);
        all.filter(move |it| *it.1 == role).map(|it| it.0)
    }

    fn day_first<'b>(
        &self,
        cells: impl Iterator<Item = &'b str> + Clone,
        notes: &mut Notes,
    ) -> bool {
        if let Some(given) = self.reading.day_first {
            return given;
        }
        let (day_first, certain) = date::order(cells.clone());
        if !certain && let Some(cell) = cells.last() {
            let (order, other) = if day_first {
                ("day", "mdy")
            } else {
                ("month", "dmy")
            };
            notes.warn(format!(
                "dates such as {cell} are read with the {order} first; --date-order {other} \
                 overrules that."
            ));
        }
        day_first
    }

    /// What the cells of each row share, and the rows that failed. A row's value is NaN if it must
    /// not count.
    fn rows(&self, notes: &mut Notes) -> (Vec<Point>, BTreeSet<usize>) {
        let blank = |line: &u32| Point {
            line: *line,
            ..Point::default()
        };
        let mut rows = Vec::from_iter(self.grid.lines.iter().map(blank));
        if let Some(column) = self.columns(Role::Date).next() {
            let day_first = self.day_first(column.filled(), notes);
            let merged = column.filled().count() * 3 <= rows.len() * 2;
            let clock = self.columns(Role::Clock).next();
            let mut undated = Tally::default();
            for (place, (row, above)) in rows.iter_mut().zip(filled_down(column)).enumerate() {
                let cell = if merged { above } else { column.get(place) };
                let time = date::parse(cell, day_first).or_else(|| date::from_number(cell));
                let later = clock.and_then(|it| date::time_of_day(it.get(place)));
                row.time = time.map(|it| Moment {
                    utc: it.utc + later.unwrap_or(0),
                    ..it
                });
                if time.is_none() {
                    undated.add(row.line, cell);
                    row.value = f64::NAN;
                }
            }
            undated.report(notes, "with no date");
        }
        for column in self
            .columns(Role::Run)
            .filter(|it| words::fold(&it.name).contains("date"))
        {
            let cell = words::excerpt(column.get(0));
            notes.warn(format!(
                "{cell:?} is no date that is understood, so the rows stay in their order."
            ));
        }
        for role in [Role::Run, Role::Commit] {
            for column in self.columns(role) {
                let mut last: Rc<str> = "".into();
                for (row, cell) in rows.iter_mut().zip(filled_down(column)) {
                    if *last != *cell {
                        last = cell.into();
                    }
                    let slot = if role == Role::Run {
                        &mut row.run
                    } else {
                        &mut row.commit
                    };
                    *slot = Some(last.clone());
                }
            }
        }
        let mut failures = BTreeSet::new();
        for role in [Role::Status, Role::Fault] {
            for column in self.columns(role) {
                let mut failed = Tally::default();
                let marks_success = column.cells().any(|it| words::YES.is(it));
                for (place, (row, cell)) in rows.iter_mut().zip(column.cells()).enumerate() {
                    if has_failed(role, cell, marks_success) {
                        failed.add(row.line, cell);
                        failures.extend((!words::NOT_RUN.is(cell)).then_some(place));
                        row.value = f64::NAN;
                    }
                }
                failed.report(notes, &format!("that failed, going by {}", column.name));
            }
        }
        (rows, failures)
    }

    /// Each distinct set of labels, and which of them each row has.
    fn groups(&self) -> Result<(Vec<Vec<Label>>, Vec<usize>)> {
        let columns = Vec::from_iter(self.columns(Role::Label));
        let mut cells = Vec::from_iter(columns.iter().map(|it| filled_down(it)));
        let (mut groups, mut places) = (Vec::new(), HashMap::new());
        let mut rows = Vec::with_capacity(self.grid.lines.len());
        for _ in &self.grid.lines {
            let key = Vec::from_iter(cells.iter_mut().filter_map(Iterator::next));
            rows.push(*places.entry(key).or_insert_with_key(|key| {
                let labels = columns.iter().zip(key);
                groups.push(labels.map(|(it, value)| label(it, value)).collect());
                groups.len() - 1
            }));
            ensure!(
                groups.len() <= MOST_SERIES,
                "its labels make more than the limit of {MOST_SERIES} series; --ignore one of {}",
                words::list(columns.iter().map(|it| &it.name))
            );
        }
        Ok((groups, rows))
    }

    fn decimal_comma(&self, column: &Column, elsewhere: Option<bool>, notes: &mut Notes) -> bool {
        if let Some(given) = self.reading.decimal_comma.or(self.grid.decimal_comma) {
            return given;
        }
        let marks = Marks::of(column.sample());
        let known = marks.decimal_comma().or(elsewhere);
        let comma = known.unwrap_or(marks.likeliest(self.grid.semicolons));
        match marks.doubtful.filter(|_| known.is_none()) {
            Some(cell) if comma || cell.contains(',') || self.grid.semicolons => {
                let value = number::parse(cell, comma).map_or(f64::NAN, |it| it.0);
                let other = if comma { "point" } else { "comma" };
                notes.warn(format!(
                    "{cell} in {} is read as {value}; --decimal {other} overrules that.",
                    column.name
                ));
            }
            _ if comma => notes.say("numbers have a decimal comma.".into()),
            _ => {}
        }
        comma
    }

    fn direction(&self, row: usize) -> Option<Better> {
        let column = self.columns(Role::Direction).next()?;
        let high = |text: &str| {
            let text = text.to_lowercase();
            ["high", "big", "large", "more", "up"]
                .iter()
                .any(|it| text.contains(it))
        };
        let higher = match column.get(row) {
            cell if is_missing(cell) => return None,
            cell if words::YES.is(cell) => high(&column.name),
            cell if words::NO.is(cell) => !high(&column.name),
            cell => high(cell),
        };
        Some(if higher {
            Better::Higher
        } else {
            Better::Lower
        })
    }
}

/// In a long table with a bare `value`, a label names what was measured, and may carry its unit.
fn name_by_label(series: &mut Series) {
    let has_unit = |label: &Label| Unit::split_name(&label.value).1.is_stated();
    let names = |label: &Label| {
        words::METRIC.is(&label.column) || (words::NAME.is(&label.column) && has_unit(label))
    };
    if series.stem().is_empty()
        && let Some((place, _)) = (series.labels.iter().enumerate())
            .filter(|it| names(it.1))
            .max_by_key(|it| has_unit(it.1))
    {
        series.measure = series.labels.remove(place).value;
        if !series.unit.is_stated() {
            series.unit = Unit::split_name(&series.measure).1;
        }
    }
}

pub fn read(mut grid: Grid, reading: &Reading) -> Result<Dataset> {
    let mut found = std::mem::take(&mut grid.notes);
    let table = Table {
        roles: roles::assign(&grid, reading)?,
        grid: &grid,
        reading,
    };
    let mut set = Dataset::default();
    let (rows, failed) = table.rows(&mut found);
    let (groups, group_of) = table.groups()?;
    let (mut names, mut failures) = (
        Names::default(),
        Vec::from_iter(failed.into_iter().map(|it| (it, ""))),
    );
    let columns = Vec::from_iter(table.columns(Role::Value));
    let elsewhere = Marks::of(columns.iter().flat_map(|it| it.sample())).decimal_comma();
    let units = table.columns(Role::Unit).next();

    // Columns such as `run 1`, `run 2`, or one for each date, are all one measure.
    let headers = columns.iter().map(|it| it.name.as_str());
    let dated = columns.len() > 1 && headers.clone().all(date::is_date);
    let day_first = dated && table.day_first(headers.clone(), &mut found);
    let listed = columns.len() > 2
        && groups.len() == rows.len()
        && table.columns(Role::Label).count() == 1
        && headers.clone().all(|it| it.starts_with("column "));
    let runs = listed || headers.filter(|it| roles::is_numbered_run(it)).count() > 1;
    if dated || runs {
        found.say("each column of values is one run.".into());
    }
    for column in &columns {
        let (stem, header_unit) = Unit::split_name(&column.name);
        if runs && words::SUMMARY.is(&stem) {
            continue;
        }
        let comma = table.decimal_comma(column, elsewhere, &mut found);
        let one_run = dated || listed || (runs && roles::is_numbered_run(&column.name));
        let alone = columns.len() == 1 && column.name.starts_with("column ");
        let measure = if one_run || alone {
            "value"
        } else {
            &column.name
        };
        let time = date::parse(&column.name, day_first).filter(|_| dated);
        let mut places: Vec<Vec<(&str, usize)>> = vec![Vec::new(); groups.len()];
        let (mut unread, mut blanks) = (Tally::default(), 0);
        for (row, cell) in column.cells().enumerate() {
            let mut point = rows[row].clone();
            let parsed = number::parse(cell, comma).filter(|it| {
                it.1.is_empty() || {
                    places[group_of[row]].iter().any(|seen| seen.0 == it.1)
                        || number::is_number(cell)
                }
            });
            match parsed {
                None if point.value.is_nan() => {}
                None if is_missing(cell) => blanks += 1,
                None => {
                    unread.add(point.line, cell);
                    if is_unfinished(cell) && !words::NOT_RUN.is(cell) {
                        failures.push((row, if columns.len() > 1 { measure } else { "" }));
                    }
                }
                Some(_) => {}
            }
            let (value, symbol) = parsed.unwrap_or((f64::NAN, ""));
            let symbol = match units {
                Some(units) if symbol.is_empty() && !header_unit.is_stated() => units.get(row),
                _ => symbol,
            };
            point.value += value;
            point.time = time.or(point.time);
            let seen = &mut places[group_of[row]];
            let place = match seen.iter().find(|it| it.0 == symbol) {
                Some(found) => found.1,
                None => {
                    let unit = match symbol {
                        "" => header_unit.clone(),
                        _ => Unit::named(symbol),
                    };
                    let labels = groups[group_of[row]].clone();
                    let mut series = Series::new(labels, measure, unit, Vec::new());
                    series.better = table.direction(row);
                    name_by_label(&mut series);
                    names.admit(&series)?;
                    seen.push((symbol, set.series.len()));
                    set.series.push(series);
                    ensure!(
                        seen.len() <= 100,
                        "a column has more than the limit of 100 units"
                    );
                    set.series.len() - 1
                }
            };
            set.series[place].points.push(point);
        }
        unread.report(&mut found, &format!("where {} is no number", column.name));
        if blanks > 0 {
            let rows = count(blanks, "row");
            found.say(format!("{} is blank or NA in {rows}.", column.name));
        }
    }
    let mut places = HashMap::new();
    for (row, measure) in failures {
        let place = *places
            .entry((group_of[row], measure))
            .or_insert(set.failures.len());
        if place == set.failures.len() {
            let labels = groups[group_of[row]].clone();
            let mut series = Series::new(labels, measure, Unit::default(), Vec::new());
            name_by_label(&mut series);
            names.admit(&series)?;
            set.failures.push(series);
        }
        (set.failures[place].points).push(Point {
            value: f64::NAN,
            ..rows[row].clone()
        });
    }
    set.series = crate::data::merge(set.series);
    let impossible = Vec::from_iter(set.series.iter_mut().filter_map(sentinels::take));
    if let Some(first) = impossible.first() {
        let line = first.points[0].line;
        found.warn(format!(
            "times of zero or less, as on line {line}, count as failed runs."
        ));
    }
    set.failures.extend(impossible);
    if !dated && reading.date.is_none() && table.columns(Role::Date).next().is_none() {
        set.disorder = order::doubt(&grid);
    }
    let (size, parts) = (
        count(rows.len(), "row"),
        roles::describe(&grid, &table.roles),
    );
    (set.notes).say(format!("{}, {size}; {parts}.", grid.format));
    set.notes.absorb(found);
    Ok(set)
}
