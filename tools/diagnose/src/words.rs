//! Numbers and foreign text, as findings spell them.

/// `22138` as `22,138`.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    Vec::from_iter(groups.map(String::from_utf8_lossy)).join(",")
}

/// `3 retries`, or `1 retry`.
pub fn count(value: u64, noun: &str) -> String {
    match noun.strip_suffix("ry") {
        _ if value == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ries", number(value)),
        None => format!("{} {noun}s", number(value)),
    }
}

/// A span of time, given in seconds.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{:.0} ms", seconds.max(0.0) * 1e3),
        ..99.95 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{seconds:.0} s"),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 {
        ..1e6 => count(bytes, "byte"),
        value @ ..1e9 => format!("{:.1} MB", value / 1e6),
        value => format!("{:.1} GB", value / 1e9),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// Text from a file or a process, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let safe = |letter: char| match letter {
        '\t' | '\n' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ if letter.is_control() => '\u{fffd}',
        _ => letter,
    };
    text.chars().map(safe).collect()
}

/// The start of a long text.
pub(crate) fn excerpt(text: &str, letters: usize) -> String {
    match text.trim().char_indices().nth(letters) {
        Some((end, _)) => format!("{}...", &text.trim()[..end]),
        None => text.trim().into(),
    }
}
