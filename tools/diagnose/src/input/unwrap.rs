//! Undoes what mail and terminals do to pasted text.

use std::borrow::Cow;

use super::uncoloured;

const TAB: usize = 8;
/// No terminal is narrower.
const MIN_WIDTH: usize = 40;

fn width(line: &str) -> usize {
    line.chars().fold(0, |column, letter| match letter {
        '\t' => column / TAB * TAB + TAB,
        _ => column + 1,
    })
}

/// Lines without quoting or colour, and with no word split between two of them.
pub fn lines(text: &str, starts_row: fn(&str) -> bool) -> Vec<String> {
    let text = unquote_printable(text, starts_row);
    let clean = |line: &str| {
        let line = uncoloured(line);
        let quoted = line.trim_start().starts_with('>');
        let skipped: &[char] = if quoted { &['>', ' '] } else { &[] };
        line.trim_start_matches(skipped).to_owned()
    };
    let lines = Vec::from_iter(text.lines().map(clean));

    // A terminal fills each line to the same width. A mail program, which keeps words whole,
    // seldom hits that width.
    let widest = lines.iter().map(|line| width(line)).max().unwrap_or(0);
    let full = lines.iter().filter(|line| width(line) == widest).count();
    if widest < MIN_WIDTH || full < 2 || full * 3 < lines.len() {
        return lines;
    }
    let (mut joined, mut continues) = (Vec::<String>::new(), false);
    for line in lines {
        let is_full = width(&line) == widest;
        match joined.last_mut() {
            Some(last) if continues && !starts_row(&line) => last.push_str(&line),
            _ => joined.push(line),
        }
        continues = is_full;
    }
    joined
}

fn unquote_printable(text: &str, starts_row: fn(&str) -> bool) -> Cow<'_, str> {
    if !text.contains("=\n") {
        return text.into();
    }
    let mut joined = String::new();
    for part in text.split("=\n") {
        // A packet's data may end in `=` too.
        let is_row = starts_row(part.lines().next().unwrap_or_default());
        joined.extend([
            if is_row && !joined.is_empty() {
                "\n"
            } else {
                ""
            },
            part,
        ]);
    }
    let escapes = [("=09", "\t"), ("=20", " "), ("=3D", "=")];
    (escapes.iter())
        .fold(joined, |text, (code, plain)| text.replace(code, plain))
        .into()
}
