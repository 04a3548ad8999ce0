//! A log line's time, in whichever usual layout. Only differences are used, so zones do not matter.

const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];
const DAYS_BEFORE: [i64; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

fn two_digits(bytes: &[u8]) -> Option<i64> {
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| i64::from(byte - b'0'));
    Some(digit(bytes.first()?)? * 10 + digit(bytes.get(1)?)?)
}

/// Seconds from some fixed point.
pub fn time_of(line: &str) -> Option<i64> {
    let head = &line.as_bytes()[..line.len().min(256)];
    let clock = |(at, bytes): (usize, &[u8])| {
        let apart = bytes[2] == b':'
            && bytes[5] == b':'
            && !matches!(head.get(at + 8), Some(b':' | b'0'..=b'9'));
        let (hour, minute) = (apart.then(|| two_digits(bytes))??, two_digits(&bytes[3..])?);
        Some((at, (hour * 60 + minute) * 60 + two_digits(&bytes[6..])?))
    };
    match head.windows(8).enumerate().find_map(clock) {
        Some((at, seconds)) => {
            let date = String::from_utf8_lossy(&head[at.saturating_sub(14)..at]);
            Some(day(&date).unwrap_or(0) * 86_400 + seconds)
        }
        None => epoch(head),
    }
}

/// The day of the year, from the text just before the time of day.
fn day(date: &str) -> Option<i64> {
    let parts = date.split(|letter: char| !letter.is_ascii_digit());
    let numbers = Vec::from_iter(parts.filter_map(|it| it.parse::<i64>().ok()));
    let (month, day) = match (MONTHS.iter().position(|it| date.contains(it)), &numbers[..]) {
        (Some(month), [.., day, 1970..3000] | [.., day]) => (month as i64 + 1, *day),
        (
            None,
            [.., day @ 13..=31, month, 1970..3000]
            | [.., month, day, 1970..3000]
            | [.., month, day],
        ) => (*month, *day),
        // As glog writes it: `E0102`.
        (None, [both]) => (both / 100, both % 100),
        _ => return None,
    };
    Some(DAYS_BEFORE.get(usize::try_from(month - 1).ok()?)? + day.min(31))
}

fn epoch(head: &[u8]) -> Option<i64> {
    let mut numbers = head.split(|byte| !byte.is_ascii_digit());
    let digits = numbers.find(|it| matches!(it.len(), 10 | 13) && it[0] == b'1')?;
    str::from_utf8(&digits[..10]).ok()?.parse().ok()
}
