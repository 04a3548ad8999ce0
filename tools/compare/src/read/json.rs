//! JSON as programs really write it: among comments and log lines, and with numbers that are none.

use serde_json::{Deserializer, Value};

fn is_remark(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || ["#", "//", "```"].iter().any(|it| line.starts_with(it))
}

/// Stands in for a number that is none. It is not null, since asv tells skipped from failed by that.
const NONE: &str = "\"NA\"";

/// Blanks comment lines, and quotes the `NaN` and `Infinity` that Python and C write.
pub fn standard(text: &str) -> String {
    const WORDS: [&str; 8] = [
        "-Infinity",
        "Infinity",
        "-NaN",
        "NaN",
        "-nan",
        "nan",
        "-inf",
        "inf",
    ];
    let mut result = String::with_capacity(text.len());
    for line in text.lines() {
        if is_remark(line) {
        } else if WORDS.iter().any(|it| line.contains(it)) {
            let mut quoted = false;
            for piece in line.split_inclusive('"') {
                let words = WORDS.iter().filter(|_| !quoted);
                result += &words.fold(piece.to_owned(), |piece, word| piece.replace(word, NONE));
                let escapes = piece.bytes().rev().skip(1).take_while(|it| *it == b'\\');
                quoted ^= escapes.count() % 2 == 0;
            }
        } else {
            result += line;
        }
        result.push('\n');
    }
    result
}

/// Whether a document starts here, and not a log's `[INFO]` or `[ 5]`.
fn opens(text: &str) -> bool {
    let inside = text.strip_prefix('[').map(str::trim_start);
    let stamped = |it: &str| it.contains("] ") || it.contains("][");
    match inside.and_then(|it| it.chars().next()) {
        Some('{') => true,
        Some('0'..='9' | '[' | ']' | '-') => {
            let start = text.chars().take(200).take_while(|it| *it != '\n');
            !stamped(&String::from_iter(start))
        }
        _ => text.starts_with('{'),
    }
}

pub fn recognises(text: &str) -> bool {
    let remarks = text.split_inclusive('\n').take_while(|it| is_remark(it));
    opens(text[remarks.map(str::len).sum()..].trim_start())
}

/// Each document that starts a line, or that a script assigns to a variable.
pub fn embedded(text: &str) -> impl Iterator<Item = serde_json::Result<Value>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            if opens(rest) {
                break;
            }
            let line = rest.lines().next()?;
            let assigned = line.starts_with("window.").then(|| line.find('='));
            rest = &rest[assigned.flatten().map_or(line.len(), |it| it + 1)..];
        }
        let mut stream = Deserializer::from_str(rest).into_iter();
        let document = stream.next()?;
        rest = match &document {
            Ok(_) => &rest[stream.byte_offset()..],
            // What is left of a broken document is indented, and must not pass for documents.
            Err(error) => {
                let read = rest.split_inclusive('\n').take(error.line().max(2) - 1);
                let after = &rest[read.map(str::len).sum()..];
                let inner = after.split_inclusive('\n');
                let inner = inner.take_while(|it| !it.starts_with(['{', '[']));
                &after[inner.map(str::len).sum()..]
            }
        };
        Some(document)
    })
}
