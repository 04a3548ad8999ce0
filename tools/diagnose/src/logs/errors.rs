//! How languages and servers word their socket and timeout errors.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

/// In order of rank: a line counts once, for the first class that it matches.
const CLASSES: [(&str, &str); 15] = [
    (
        "idle socket closed by the server",
        "not read from or written|requesttimeout;|code: requesttimeout|<code>requesttimeout",
    ),
    (
        "connection pool exhausted",
        "timeout waiting for connection|connectionpooltimeout|connection is not available, request timed out|pool exhausted",
    ),
    (
        "connect timed out",
        "connect timed out|connecttimeout|connect timeout|timed out while connecting|timed out) while connecting|timeout connecting|timed out connecting|connect etimedout|connect: connection timed out|handshake timeout|handshake timed out",
    ),
    (
        "read timed out",
        "read timed out|readtimeout|read timeout|timed out) while reading|timeout reading|timed out reading|receive timed out|awaiting headers|awaiting response headers",
    ),
    (
        "write timed out",
        "write timed out|writetimeout|write timeout|send timed out|timed out) while sending",
    ),
    (
        "connection timed out",
        "connection timed out|connection timeout|etimedout|i/o timeout|sockettimeout|socket timeout|socket.timeout|socket timed out",
    ),
    (
        "connection reset",
        "connection reset|connectionreset|econnreset|reset by peer|forcibly closed",
    ),
    (
        "connection refused",
        "connection refused|connectionrefused|econnrefused|actively refused",
    ),
    ("broken pipe", "broken pipe|brokenpipe|epipe"),
    (
        "host unreachable",
        "no route to host|noroutetohost|ehostunreach|enetunreach|network is unreachable|host is unreachable|host is down",
    ),
    (
        "connection closed early",
        "connection abort|connectionabort|econnaborted|socket hang up|prematurely closed|closed prematurely|premature eof|premature end of|unexpected eof|closed unexpectedly|unexpectedly closed|closed the connection unexpectedly|nohttpresponse|failed to respond|remotedisconnected|closedchannelexception|lost connection|connection lost|communications link failure|server has gone away",
    ),
    (
        "out of sockets",
        "too many open files|cannot assign requested address|eaddrnotavail|no buffer space|address already in use|eaddrinuse|nf_conntrack: table full|out of socket memory|possible syn flooding",
    ),
    (
        "name lookup failed",
        "unknownhostexception|failure in name resolution|no such host|eai_again",
    ),
    (
        "socket error",
        "socketexception|socket error|socket.error|connectexception|connectionerror|fetchfailedexception|failed to connect|could not connect|unable to connect",
    ),
    (
        "timeout",
        "timed out|timed-out|timeoutexception|timeouterror|deadline exceeded|deadline_exceeded|deadlineexceeded|gateway time-out|timeout",
    ),
];

struct Phrases {
    finder: AhoCorasick,
    classes: Vec<usize>,
}

static PHRASES: LazyLock<Phrases> = LazyLock::new(|| {
    let all = CLASSES
        .iter()
        .enumerate()
        .flat_map(|(class, (_, phrases))| phrases.split('|').map(move |it| (class, it)));
    let (classes, phrases): (Vec<_>, Vec<_>) = all.unzip();
    let mut builder = AhoCorasick::builder();
    builder
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest);
    Phrases {
        finder: builder.build(phrases).expect("the phrases are few"),
        classes,
    }
});

const ALARMS: [&str; 13] = [
    "error", "err", "warn", "warning", "fatal", "severe", "crit", "failed", "failure", "expired",
    "exceeded", "occurred", "reached",
];
const QUIET: [&str; 4] = ["info", "debug", "trace", "notice"];
const CALM: [&str; 10] = [
    "set",
    "setting",
    "using",
    "configured",
    "default",
    "config",
    "configuration",
    "no",
    "0",
    "without",
];

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|it| !it.is_empty())
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// Whether the phrase between `before` and `after` reports an error, and is not a setting's name,
/// a count of none, or a part of another word.
fn reports_error(before: &str, phrase: &str, after: &str) -> bool {
    let phrase = phrase.to_ascii_lowercase();
    let rest = after.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric());
    let name = format!(
        "{phrase}{}",
        after[..after.len() - rest.len()].to_ascii_lowercase()
    );
    if name.ends_with("exception") || name.ends_with("error") {
        return true;
    }
    let value = rest
        .trim_start_matches(['"', '\'', ' '])
        .strip_prefix(['=', ':']);
    let value = value.map(|it| it.trim_start_matches(['"', ' ']));
    let is_none = value.is_some_and(|it| {
        words(it)
            .next()
            .is_some_and(|it| is_among(it, &["0", "false", "null"]))
    });
    let in_word = name != phrase && !name.starts_with("connection") && !phrase.ends_with(';')
        || before.ends_with(|letter: char| letter.is_ascii_alphabetic())
            && !before.ends_with("WSA");
    let denied = before.ends_with(" no ") || before.ends_with(" 0 ");
    if in_word || is_none || denied {
        return false;
    }
    if !phrase.ends_with("timeout") || phrase == "i/o timeout" {
        return true;
    }
    // The noun also names settings, so it needs more to go on.
    let alarmed = words(before)
        .chain(words(rest))
        .any(|it| is_among(it, &ALARMS));
    let is_setting = before.ends_with(['_', '-', '/', '=']) && !before.ends_with("error=")
        || before.ends_with('.') && !phrase.starts_with(['r', 'c'])
        || rest.starts_with(['_', '-', '('])
        || rest.starts_with('.') && rest[1..].starts_with(|it: char| it.is_ascii_alphabetic())
        || rest.trim_start().starts_with('=')
        || rest.starts_with("\":") && !before.ends_with(' ')
        || !alarmed
            && value.is_some_and(|it| it.starts_with(|letter: char| letter.is_ascii_digit()))
        || words(before).rev().take(3).any(|it| is_among(it, &CALM))
        || words(rest)
            .next()
            .is_some_and(|it| is_among(it, &["is", "set", "to", "value", "setting"]));
    let happened = words(rest)
        .next()
        .is_some_and(|it| is_among(it, &["after", "while", "waiting", "on"]));
    !is_setting
        && (happened || alarmed || before.trim().is_empty() || before.ends_with("exceptions."))
}

/// The class of error that a line reports.
pub fn class_of(line: &str) -> Option<&'static str> {
    let text = line.trim_start();
    if text.starts_with("at ") || text.starts_with("File \"") || text.starts_with("raise ") {
        return None;
    }
    let found = PHRASES.finder.find_iter(line).take(16);
    let errors =
        found.filter(|it| reports_error(&line[..it.start()], &line[it.range()], &line[it.end()..]));
    let class = errors.map(|it| PHRASES.classes[it.pattern()]).min()?;
    // Sessions and caches time out as a matter of course.
    let is_routine = class == CLASSES.len() - 1
        && level(line).is_some_and(|it| is_among(it, &QUIET))
        && !line.contains("Exception")
        && !line.contains("Error");
    (!is_routine).then_some(CLASSES[class].0)
}

pub fn level(line: &str) -> Option<&str> {
    let loud = ["warn", "warning", "error", "fatal", "severe"];
    words(line)
        .take(12)
        .find(|it| is_among(it, &QUIET) || is_among(it, &loud))
}
