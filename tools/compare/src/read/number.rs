//! Numbers as people and spreadsheets write them.

use crate::units::Unit;

fn is_grouping(letter: char) -> bool {
    matches!(letter, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’' | '_')
}

/// Splits a cell into its sign, its digits with their separators, and the rest.
fn pieces(cell: &str) -> Option<(f64, &str, &str)> {
    let cell = cell.trim_matches(['\'', '=', '"', '$', '€', '£', '~', '+', ' ', '\u{a0}']);
    let bracketed = cell.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    let (sign, cell) = match bracketed.or(cell.strip_prefix(['-', '−', '–'])) {
        Some(rest) => (-1.0, rest.trim_start_matches(['$', '€', '£'])),
        None => (1.0, cell),
    };
    let part = |it: char| it.is_ascii_digit() || it == '.' || it == ',' || is_grouping(it);
    let (digits, rest) = cell.split_at(cell.find(|it| !part(it)).unwrap_or(cell.len()));
    let digits = digits.trim_end_matches(is_grouping);
    (digits.bytes().any(|it| it.is_ascii_digit())).then_some((sign, digits, rest))
}

fn magnitude(digits: &str, exponent: &str, comma: bool) -> Option<f64> {
    let (decimal, thousands) = if comma { (',', '.') } else { ('.', ',') };
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let groups = Vec::from_iter(whole.split(|it| it == thousands || is_grouping(it)));
    if let [first, middle @ .., last] = &groups[..] {
        // Groups of two are Indian.
        let regular = middle.iter().all(|it| matches!(it.len(), 2 | 3)) && last.len() == 3;
        if !regular || !(1..=3).contains(&first.len()) || first.starts_with('0') {
            return None;
        }
    }
    let plain = format!("0{}.{fraction}{exponent}", groups.concat());
    plain.parse().ok()
}

/// `1:02:03.5` or `1h2m3.5s`, in seconds.
fn duration(cell: &str) -> Option<f64> {
    let number = |text: &str| {
        let text = text.trim().replace(',', ".");
        let plain = text.bytes().all(|it| it.is_ascii_digit() || it == b'.');
        text.parse::<f64>().ok().filter(|_| plain)
    };
    if (1..=2).contains(&cell.matches(':').count()) {
        let mut parts = cell.split(':');
        return parts.try_fold(0.0, |sum, part| Some(sum * 60.0 + number(part)?));
    }
    humantime::parse_duration(&cell.replace(',', "."))
        .ok()
        .filter(|_| cell.ends_with(['h', 'm', 's']))
        .map(|it| it.as_secs_f64())
}

/// A cell's value, and the text of its unit, which may be empty or unknown.
fn split(cell: &str, comma: bool) -> Option<(f64, &str)> {
    if !(comma && cell.contains('.'))
        && let Ok(plain) = cell.parse::<f64>()
    {
        return Some((plain, ""));
    }
    let (sign, digits, rest) = pieces(cell)?;
    let power = rest.strip_prefix(['e', 'E']).and_then(|after| {
        let unsigned = after.trim_start_matches(['+', '-']);
        let tail = unsigned.trim_start_matches(|it: char| it.is_ascii_digit());
        (tail.len() < unsigned.len()).then_some(rest.len() - tail.len())
    });
    let (exponent, rest) = rest.split_at(power.unwrap_or(0));
    let value = || Some(sign * magnitude(digits, exponent, comma)?);
    let unit = rest.split('±').next().unwrap_or(rest).trim();
    match unit {
        "k" | "K" => Some((value()? * 1e3, "")),
        "M" => Some((value()? * 1e6, "")),
        _ if unit.contains(|it: char| it.is_ascii_digit()) => Some((duration(cell)?, "s")),
        _ => Some((value()?, unit)),
    }
}

pub fn parse(cell: &str, comma: bool) -> Option<(f64, &str)> {
    // Beyond this, squares and differences would overflow.
    split(cell, comma).filter(|(value, _)| value.abs() < 1e100)
}

/// Whether the cell is a number, bare or with a known unit, in either style.
pub fn is_number(cell: &str) -> bool {
    let counted =
        |unit: &str| cell.contains(' ') && ["ops", "req", "cycles", "J", "W"].contains(&unit);
    let known = |unit: &str| unit.is_empty() || Unit::known(unit).is_some() || counted(unit);
    let parsed = parse(cell, false).or_else(|| parse(cell, true));
    parsed.is_some_and(|(_, unit)| known(unit))
}

/// `8.0` as `8`, since a script's data frame may write every number with a point.
pub fn without_point(cell: &str) -> &str {
    let whole = cell
        .strip_suffix(".0")
        .filter(|it| it.parse::<u64>().is_ok());
    whole.unwrap_or(cell)
}

/// What some cells say of their decimal mark.
#[derive(Default)]
pub struct Marks<'a> {
    comma: usize,
    point: usize,
    /// A cell such as `1,234`, which reads both ways.
    pub doubtful: Option<&'a str>,
    /// There are bare numbers just under a thousand, beside which `1.012` is surely a thousand.
    hundreds: bool,
}

impl<'a> Marks<'a> {
    pub fn of(cells: impl IntoIterator<Item = &'a str>) -> Self {
        let mut marks = Self::default();
        for cell in cells {
            match (parse(cell, false), parse(cell, true)) {
                (Some(_), None) => marks.point += 1,
                (None, Some(_)) => marks.comma += 1,
                (Some(point), Some(comma)) if point != comma => marks.doubtful = Some(cell),
                (Some((value, _)), _) => marks.hundreds |= (300.0..1000.0).contains(&value),
                (None, None) => {}
            }
        }
        marks
    }

    pub fn decimal_comma(&self) -> Option<bool> {
        (self.comma != self.point).then_some(self.comma > self.point)
    }

    pub fn likeliest(&self, semicolons: bool) -> bool {
        let small = |cell: &str| cell.find(['.', ',']) == Some(1);
        match self.doubtful {
            Some(cell) if self.hundreds && small(cell) => cell.contains('.'),
            Some(cell) => semicolons && cell.contains(','),
            None => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_written() {
        for (cell, comma, value, unit) in [
            ("1,234.5", false, 1234.5, ""),
            ("1.234,5", true, 1234.5, ""),
            ("1\u{a0}234,5 ms", true, 1234.5, "ms"),
            ("1'234", false, 1234.0, ""),
            ("12,34,567", false, 1_234_567.0, ""),
            ("1,5E-03", true, 0.0015, ""),
            ("−3µs", false, -3.0, "µs"),
            ("(12.5)", false, -12.5, ""),
            ("1m2.5s", false, 62.5, "s"),
            ("0:01:30", false, 90.0, "s"),
            ("12.5 ms ± 0.3", false, 12.5, "ms"),
            ("1.5k", false, 1500.0, ""),
        ] {
            assert_eq!(parse(cell, comma), Some((value, unit)), "{cell}");
        }
    }

    #[test]
    fn what_only_starts_like_a_number_is_not_one() {
        for cell in ["5.10.1", "2018-01-03", "95th", "3f2a9c1", "inf", "1e999"] {
            assert!(!is_number(cell), "{cell}");
        }
    }
}
