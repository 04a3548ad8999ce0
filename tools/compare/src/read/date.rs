//! Dates as people, spreadsheets and programs write them.

use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime, Weekday};

use crate::data::{DAY, Moment};

/// Splits off a time of day and its zone: the text before, the text after, and both in seconds.
fn clock(text: &str) -> Option<(&str, &str, i64, i32)> {
    let Some(colon) = text.find(':') else {
        return Some((text, "", 0, 0));
    };
    let date = text[..colon].trim_end_matches(|it: char| it.is_ascii_digit());
    let rest = &text[date.len()..];
    let end = rest.find(|it: char| !it.is_ascii_digit() && !":.,".contains(it));
    let (time, mut rest) = rest.split_at(end.unwrap_or(rest.len()));
    let mut parts = time.split([':', '.', ',']).map(str::parse::<u8>);
    let (mut hour, minute) = (parts.next()?.ok()?, parts.next()?.ok()?);
    let second = parts.next().unwrap_or(Ok(0)).ok()?;
    if hour > 24 || minute > 59 {
        return None;
    }
    rest = rest.trim_start();
    for (mark, hours) in [("am", 0), ("pm", 12)] {
        if (rest.get(..2)).is_some_and(|it| it.eq_ignore_ascii_case(mark)) {
            (hour, rest) = (hour % 12 + hours, rest[2..].trim_start());
        }
    }
    rest = rest.trim_start_matches(|it: char| it.is_ascii_uppercase() || it == ' ');
    let mut offset = 0;
    if let Some(zone) = rest.strip_prefix(['+', '-']) {
        let (zone, after) = zone.split_once(' ').unwrap_or((zone, ""));
        let digits = i32::from(
            format!("{:0<4}", zone.replace(':', ""))
                .parse::<u16>()
                .ok()?,
        );
        let east = if rest.starts_with('+') { 60 } else { -60 };
        (offset, rest) = (east * (digits / 100 * 60 + digits % 100), after);
    }
    let seconds = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    Some((date.trim_end_matches('T'), rest, seconds, offset))
}

/// Seconds since midnight, for a cell that holds nothing else.
pub fn time_of_day(text: &str) -> Option<i64> {
    let (before, _, seconds, _) = clock(text)?;
    (before.is_empty() && !text.is_empty()).then_some(seconds)
}

pub fn parse(text: &str, day_first: bool) -> Option<Moment> {
    if text.len() > 60 {
        return None;
    }
    if text.starts_with(|it: char| it.is_ascii_digit())
        && text.as_bytes().get(8) == Some(&b'T')
        && let Ok((compact, _)) = NaiveDateTime::parse_and_remainder(text, "%Y%m%dT%H%M%S")
    {
        return Some(Moment::at(compact.and_utc().timestamp()));
    }
    let (before, after, seconds, offset) = clock(text.trim_start_matches('\''))?;
    let (mut numbers, mut month) = (Vec::with_capacity(3), None);
    let tokens = [before, after].map(|it| it.split([' ', '-', '/', '.', ',', '_']));
    for token in tokens.into_iter().flatten().filter(|it| !it.is_empty()) {
        let digits = ["st", "nd", "rd", "th"]
            .iter()
            .find_map(|it| token.strip_suffix(it))
            .unwrap_or(token);
        if let Ok(number) = digits.parse::<u32>() {
            numbers.push((number, digits.len()));
        } else if let Ok(named) = token.parse::<Month>() {
            month = Some(named.number_from_month());
        } else if token.eq_ignore_ascii_case("sept") {
            month = Some(9);
        } else if token.parse::<Weekday>().is_err() && token != "at" {
            return None;
        }
    }
    let (year, month, day) = match (month, &numbers[..]) {
        (Some(month), &[(year, 4), (day, 1 | 2)] | &[(day, 1 | 2), (year, 2 | 4)]) => {
            (year, month, day)
        }
        (Some(month), &[(year, 4)]) => (year, month, 1),
        (None, &[(year, 4), (month, 1 | 2), (day, 1 | 2)]) => (year, month, day),
        (None, &[(year, 4), (month, 2)]) if before.contains(['-', '/']) => (year, month, 1),
        // Not `5.10.12`, which is a version.
        (None, &[(_, 1), _, (_, 2)] | &[_, (_, 1), (_, 2)]) if before.contains('.') => return None,
        (None, &[(a, 1 | 2), (b, 1 | 2), (year, 2 | 4)]) if day_first => (year, b, a),
        (None, &[(a, 1 | 2), (b, 1 | 2), (year, 2 | 4)]) => (year, a, b),
        _ => return None,
    };
    let year = match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        _ => year,
    };
    let utc = midnight(year, month, day)? + seconds - i64::from(offset);
    Some(Moment { utc, offset })
}

fn midnight(year: u32, month: u32, day: u32) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year as i32, month, day)?;
    let seconds = date.and_time(NaiveTime::MIN).and_utc().timestamp();
    (1600..2200).contains(&year).then_some(seconds)
}

pub fn is_date(text: &str) -> bool {
    parse(text, true).or_else(|| parse(text, false)).is_some()
}

/// For a column that is known to hold dates: `20180103`, Unix time, or a spreadsheet's day number.
pub fn from_number(text: &str) -> Option<Moment> {
    let number = text.replace(',', ".").parse::<f64>().ok()?;
    if text.len() == 8 && number >= 19e6 {
        let digits = number as u32;
        return midnight(digits / 10_000, digits / 100 % 100, digits % 100).map(Moment::at);
    }
    if (25_569.0..73_000.0).contains(&number) {
        return Some(Moment::at(((number - 25_569.0) * 86_400.0).round() as i64));
    }
    let mut seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|it| number / it);
    let seconds = seconds.find(|it| (3e8..5e9).contains(it))?;
    Some(Moment::at(seconds as i64))
}

/// A date such as `2018-01-03` or `20180103` anywhere in a file's name.
pub fn in_name(name: &str) -> Option<Moment> {
    let numbers = name.split(|it: char| !it.is_ascii_digit());
    let numbers = Vec::from_iter(numbers.filter(|it| !it.is_empty()));
    let spelled = numbers.windows(3).filter(|it| it[0].len() == 4);
    let mut all = (spelled.map(<[_]>::concat)).chain(numbers.iter().map(|it| (*it).into()));
    all.find_map(|it| from_number(&it).filter(|_| it.len() == 8))
}

/// The day that a user names. It must not depend on the order of day and month, unless that is given.
pub fn parse_day(text: &str, day_first: Option<bool>) -> Option<i64> {
    let either = [true, false].map(|order| parse(text, day_first.unwrap_or(order)));
    match either {
        [Some(one), Some(other)] if one != other => None,
        [one, other] => one.or(other).or_else(|| from_number(text)).map(Moment::day),
    }
}

/// Whether the day comes first in these cells, and whether that is certain.
pub fn order<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> (bool, bool) {
    let survey = |day_first| {
        let times = cells.clone().filter_map(|it| parse(it, day_first));
        times.fold(
            (0, i64::MAX, i64::MIN, 0),
            |(read, first, last, sum), it| {
                let days = sum + it.utc / DAY;
                (read + 1, first.min(it.utc), last.max(it.utc), days)
            },
        )
    };
    let year_first = |cell: &str| cell.bytes().take(4).all(|it| it.is_ascii_digit());
    if cells.clone().all(year_first) {
        return (true, true);
    }
    let (days, months) = (survey(true), survey(false));
    if days.0 != months.0 || days == months {
        return (days.0 >= months.0, true);
    }
    // Runs are more often a day apart than a month.
    let dotted = cells.clone().all(|it| it.matches('.').count() >= 2);
    (dotted || days.2 - days.1 < months.2 - months.1, dotted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_day_in_many_forms() {
        for text in [
            "2018-01-13",
            "2018/1/13 23:59",
            "2018-01-13T23:30:00.123-08:00",
            "2018-01-13T02:00:00Z",
            "13.01.2018",
            "1/13/18 2:00 PM",
            "13-Jan-18",
            "January 13th, 2018",
            "Sat Jan 13 02:00:00 UTC 2018",
            "Sat, 13 Jan 2018 02:00:00 +0100",
            "20180113",
            "20180113T020000Z",
            "2018-01-13 02:00:00,123",
            "1515808800",
            "1515808800000",
            "43113",
        ] {
            assert_eq!(parse_day(text, None), Some(17_544), "{text}");
        }
    }

    #[test]
    fn a_doubtful_day_needs_its_order() {
        assert_eq!(parse_day("03/01/2018", None), None);
        assert_eq!(parse_day("03/01/2018", Some(true)), Some(17_534));
        assert!(!is_date("5.10.12"));
    }
}
