//! Decides what each column of a table is for.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use super::grid::{Column, Grid, is_unfinished};
use crate::read::date;
use crate::read::limits::MOST_LABELS;
use crate::read::number;
use crate::reading::Reading;
use crate::units::{Dimension, Unit};
use crate::words::{self, Vocabulary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Value,
    /// Tells series apart.
    Label,
    Date,
    /// The time of day, beside a date.
    Clock,
    Run,
    Commit,
    Unit,
    Direction,
    /// Says that a row succeeded.
    Status,
    /// Says that a row failed.
    Fault,
    Ignored,
}

fn mostly(cells: &[&str], share: f64, test: impl Fn(&str) -> bool) -> bool {
    cells.iter().filter(|it| test(it)).count() as f64 >= share * cells.len() as f64
}

fn distinct(cells: &[&str]) -> usize {
    HashSet::<_>::from_iter(cells).len()
}

fn is_hash(cell: &str) -> bool {
    cell.len() >= 7 && cell.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Whether the column is a counter or an axis. One that is named like a measurement must be plainly so.
fn counts_rows(column: &Column, measured: bool) -> bool {
    let numbers = column.cells().map(|it| it.parse::<u32>().map(i64::from));
    let Ok(numbers) = numbers.collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    let even = numbers.windows(3).all(|it| it[2] - it[1] == it[1] - it[0]);
    let plain = numbers.len() > 2 && even && matches!(numbers[..], [0, ..] | [1, 2, ..]);
    numbers.is_sorted_by(|a, b| a < b) && (plain || (!measured && numbers.len() >= 12))
}

/// `run 3` or `Trial_2`, as the name of one of several columns of runs.
pub fn is_numbered_run(name: &str) -> bool {
    let stem = Unit::split_name(name).0;
    let bare = stem.trim_end_matches(|it: char| it.is_ascii_digit());
    let word =
        words::RUN.is(bare) || words::SERIAL.is(bare) || ["", "r"].contains(&&*words::fold(bare));
    bare.len() < stem.len() && word
}

/// Whether these are the levels of an experiment, whatever their name: whole numbers that each come
/// equally often, or that each double the last. A measured count does neither.
fn is_swept(column: &Column) -> bool {
    let mut uses = BTreeMap::<u64, usize>::new();
    for cell in column.cells() {
        let Ok(level) = number::without_point(cell).parse() else {
            return false;
        };
        *uses.entry(level).or_default() += 1;
    }
    let (levels, uses): (Vec<_>, Vec<_>) = uses.into_iter().unzip();
    let even = uses.iter().all(|it| *it == uses[0]);
    // A count that wavers between two close values may do so evenly by chance.
    let apart = matches!(levels[..], [_, _, _, ..])
        || matches!(levels[..], [low, high] if low > 0 && high - low >= low / 2);
    let multiple = |it: &[u64]| it[0] > 0 && it[1].is_multiple_of(it[0]);
    let doubles = levels.len() > 2 && levels.windows(2).all(multiple);
    even && (doubles || (apart && uses[0] > 1 && uses.len() * uses[0] >= 6))
}

/// The role of a column of numbers.
fn numeric(column: &Column, cells: &[&str], last: bool) -> Role {
    let (name, folded) = (column.name.as_str(), words::fold(&column.name));
    let (stem, unit) = Unit::split_name(name);
    let is = |list: &Vocabulary| list.ends(name) && !unit.is_stated();
    let measured = words::TIME.within(name) || words::GAIN.within(name);
    let whole = cells
        .iter()
        .all(|it| number::without_point(it).parse::<u64>().is_ok());
    let repeats = |times: usize| distinct(cells) * times <= cells.len().max(2);

    let unnamed = name.starts_with("column ") || words::fold(&stem) == "time";
    let stamps = unnamed && cells.len() > 2 && cells.is_sorted() && cells[0].len() >= 8;
    let dates = (words::DATE.ends(&stem) || words::DATE.is(name) || stamps)
        && mostly(cells, 0.9, |it| date::from_number(it).is_some());

    let query = words::QUERY.within(name) && (is(&words::QUERY) || is(&words::SERIAL));
    let round = |it: &&str| {
        it.parse()
            .is_ok_and(|n: u64| n.is_multiple_of(10) || n.is_power_of_two())
    };
    let problem_size = folded == "n"
        && cells.iter().all(|it| it.len() > 1)
        && (repeats(3) || cells.iter().all(round));
    let label =
        folded.ends_with("version") || problem_size || (whole && (query || words::NAME.is(name)));
    // A size or a fraction that varies from row to row was measured, not set.
    let parameter = is(&words::PARAMETER) || words::CONCURRENCY.within(name) && !unit.is_stated();
    let setting = (words::ENVIRONMENT.is(name) || (parameter && !measured))
        && ((whole && !folded.ends_with("size")) || repeats(2));
    // Settings stand before what they gave.
    let sized = words::PARAMETER.ends(&stem) || words::SIZED.within(&stem);
    let plain = !unit.is_stated() && !words::COST.within(name) && !words::VALUE.is(name);
    let offered = words::OFFERED.within(name) && repeats(2);
    let swept = || !last && (offered || (!measured && (sized || plain) && is_swept(column)));

    let rising = || {
        cells
            .iter()
            .map(|it| it.parse::<f64>().ok())
            .is_sorted_by(|a, b| a < b)
    };
    let axis = ["x", "t"].contains(&name) && cells.len() > 7 && rising();
    let serial = name == "#" || words::DATE.is(name) || (is(&words::SERIAL) && whole && !measured);
    let telling = measured || unit.is_stated() || words::COST.within(name);
    let counter = || !words::VALUE.is(name) && counts_rows(column, telling);
    if dates {
        Role::Date
    } else if words::COMMIT.within(name) && !measured && !unit.is_stated() {
        Role::Commit
    } else if words::RUN.is(name) && whole {
        Role::Run
    } else if label || setting {
        Role::Label
    } else if serial || axis || words::SPREAD.ends(&stem) || words::CONTRAST.within(name) {
        Role::Ignored
    } else if swept() {
        Role::Label
    } else if counter() {
        Role::Ignored
    } else {
        Role::Value
    }
}

fn infer(grid: &Grid, place: usize) -> Role {
    let (column, rows) = (&grid.columns[place], grid.lines.len());
    let (name, mut cells) = (column.name.as_str(), column.sample());
    // However many runs timed out, the rest of their column is still a measurement.
    let measured = |it: &str| number::is_number(it) || is_unfinished(it);
    if !words::STATUS.is(name)
        && !words::FAULT.is(name)
        && mostly(&cells, 0.9, measured)
        && cells.iter().any(|it| number::is_number(it))
    {
        cells.retain(|it| number::is_number(it));
    }
    let folded = words::fold(name);
    let flag = |it: &str| words::YES.is(it) || words::NO.is(it);
    let outcome = |it: &str| flag(it) || words::FAILURE.within(it);
    let http = |it: &str| it.parse().is_ok_and(|code: u16| (100..600).contains(&code));
    let unique = || {
        distinct(&cells) == cells.len()
            && distinct(&Vec::from_iter(column.filled())) * 10 > rows * 9
    };
    let numbers = mostly(&cells, 0.5, number::is_number);
    if cells.is_empty() {
        Role::Ignored
    } else if folded == "error"
        && numbers
        && grid.columns.iter().any(|it| words::CENTRE.is(&it.name))
    {
        // Beside a mean, this is its uncertainty.
        Role::Ignored
    } else if folded == "unit" || (folded == "units" && !numbers) || folded.ends_with("timeunit") {
        Role::Unit
    } else if folded.ends_with("better") || folded == "direction" && mostly(&cells, 1.0, is_way) {
        Role::Direction
    } else if words::FAULT.is(name) && (!numbers || cells.iter().all(|it| is_code(name, it))) {
        Role::Fault
    } else if words::STATUS.is(name)
        && (mostly(&cells, 1.0, flag) || !numbers)
        && cells.iter().any(|it| outcome(it))
        || folded.starts_with("status") && mostly(&cells, 1.0, http)
        || words::REMARK.ends(name) && mostly(&cells, 1.0, |it| words::FAILURE.is(it))
    {
        Role::Status
    } else if mostly(&cells, 0.6, date::is_date) && !words::ENVIRONMENT.ends(name) {
        Role::Date
    } else if mostly(&cells, 0.9, is_hash) && !mostly(&cells, 0.9, number::is_number) {
        Role::Commit
    } else if numbers && (!words::NAME.is(name) || mostly(&cells, 1.0, number::is_number)) {
        numeric(column, &cells, place + 1 == grid.columns.len())
    } else if words::COMMIT.within(name) {
        Role::Commit
    } else if words::RUN.is(name) || words::DATE.is(name) {
        Role::Run
    } else if words::NAME.within(name) || words::METRIC.is(name) {
        Role::Label
    } else if words::REMARK.ends(name)
        || (place > 0 && column.filled().count() * 2 < rows)
        || ((words::SERIAL.ends(name) || rows > 5000) && unique())
    {
        Role::Ignored
    } else if mostly(&cells, 1.0, |it| is_numbered_run(it) && it.len() > 2) {
        Role::Run
    } else {
        Role::Label
    }
}

/// An exit code may be any small number, but `failed` beyond 0 and 1 is a count of operations.
fn is_code(name: &str, cell: &str) -> bool {
    let code = cell.parse::<i16>();
    code.is_ok_and(|it| it <= 1 || !words::FAILURE.is(name))
}

fn is_way(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    cell.contains("higher") || cell.contains("lower")
}

pub fn assign(grid: &Grid, reading: &Reading) -> Result<Vec<Role>> {
    let all = || grid.columns.iter().map(|it| it.name.as_str());
    let per = reading.per.as_slice();
    for flag in [&reading.values, &reading.by, reading.date.as_slice(), per].concat() {
        ensure!(
            all().any(|name| words::same(&flag, name))
                || ["file", "row", "day", "none"].contains(&flag.as_str()),
            "it has no column {flag:?}. Its columns are {}",
            words::list(all())
        );
    }
    let role = |(place, column): (usize, &Column)| {
        let named = |flags: &[String]| flags.iter().any(|it| words::same(it, &column.name));
        match infer(grid, place) {
            _ if named(&reading.values) => Role::Value,
            _ if named(&reading.ignore) => Role::Ignored,
            _ if named(&reading.by) => Role::Label,
            _ if named(reading.date.as_slice()) => Role::Date,
            Role::Date if reading.date.is_some() => Role::Ignored,
            Role::Date if reading.per.as_deref() == Some("day") => Role::Date,
            _ if named(per) => Role::Run,
            Role::Run if all().any(|name| per.iter().any(|it| words::same(it, name))) => {
                Role::Ignored
            }
            Role::Value if !reading.values.is_empty() => Role::Ignored,
            role => role,
        }
    };
    let mut roles = Vec::from_iter(grid.columns.iter().enumerate().map(role));
    for single in [Role::Date, Role::Run, Role::Commit, Role::Unit] {
        let later = roles.iter_mut().filter(|it| **it == single).skip(1);
        later.for_each(|it| *it = Role::Ignored);
    }
    if let Some(day) = roles.iter().position(|it| *it == Role::Date)
        && let Some(next) = grid.columns.get(day + 1)
        && ["time", "start", "starttime", "hour", "uhrzeit"].contains(&&*words::fold(&next.name))
        && roles.iter().filter(|it| **it == Role::Value).count() > 1
        && mostly(&next.sample(), 1.0, |it| date::time_of_day(it).is_some())
    {
        roles[day + 1] = Role::Clock;
    }
    // A difference takes two other columns. Without them, `diff_ms` is the time that a diff took.
    if reading.values.is_empty() && roles.iter().filter(|it| **it == Role::Value).count() < 2 {
        for (column, role) in grid.columns.iter().zip(&mut roles) {
            let positive = |it: &str| number::parse(it, false).is_some_and(|it| it.0 > 0.0);
            if words::CONTRAST.within(&column.name)
                && Unit::split_name(&column.name).1.dimension == Dimension::Time
                && !reading
                    .ignore
                    .iter()
                    .any(|it| words::same(it, &column.name))
                && column.filled().all(positive)
            {
                *role = Role::Value;
            }
        }
    }
    // With nothing else to measure, a column of numbers is the measurement whatever its name.
    if !roles.contains(&Role::Value) && reading.values.is_empty() {
        let free = |(column, role): &(&Column, &mut Role)| {
            let flags = reading.ignore.iter().chain(&reading.by);
            let cells = column.sample();
            (matches!(role, Role::Label | Role::Ignored) || grid.columns.len() == 1)
                && !cells.is_empty()
                && mostly(&cells, 0.5, number::is_number)
                && (grid.columns.len() == 1 || !words::SERIAL.ends(&column.name))
                && !flags.into_iter().any(|it| words::same(it, &column.name))
        };
        if let Some((_, role)) = grid.columns.iter().zip(&mut roles).rfind(free) {
            *role = Role::Value;
        }
    }
    ensure!(
        roles.iter().filter(|it| **it == Role::Label).count() <= MOST_LABELS,
        "it has more than the limit of {MOST_LABELS} columns of labels"
    );
    ensure!(
        roles.contains(&Role::Value),
        "none of its columns ({}) holds measurements; name one with --value",
        words::list(all())
    );
    Ok(roles)
}

/// For the user: what was taken for what.
pub fn describe(grid: &Grid, roles: &[Role]) -> String {
    let titles = [
        ("values", &[Role::Value][..]),
        ("labels", &[Role::Label]),
        ("dates", &[Role::Date, Role::Clock]),
        ("runs", &[Role::Run]),
        ("commits", &[Role::Commit]),
        ("units", &[Role::Unit]),
        ("direction", &[Role::Direction]),
        ("outcome", &[Role::Status, Role::Fault]),
        ("ignored", &[Role::Ignored]),
    ];
    let part = |(title, wanted): (&str, &[Role])| {
        let columns = grid.columns.iter().zip(roles);
        let shown = |it: &(&Column, &Role)| wanted.contains(it.1) && it.0.filled().next().is_some();
        let names = words::list(columns.filter(shown).map(|it| &it.0.name));
        (!names.is_empty()).then(|| format!("{title}: {names}"))
    };
    Vec::from_iter(titles.into_iter().filter_map(part)).join("; ")
}
