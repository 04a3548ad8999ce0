//! Where the `log` crate's records go. A thread of their own writes them to standard error, so a
//! blocked log delays nothing. The usual appenders queue through channels that spin, which a
//! real-time thread must not do.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, SystemTime};

use log::{Level, LevelFilter, Log, Metadata};
use safetimer_client::Change;
use serde::Serialize;

use crate::threads::{lock, spawn};

const FORMAT: u32 = 1;
const MAX_QUEUED: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_millis(200);

struct Queue {
    /// The first line stays here until it has been written.
    lines: VecDeque<String>,
    dropped: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    dropped: 0,
});
static CHANGED: Condvar = Condvar::new();
static WRITER: Once = Once::new();
static JSON: AtomicBool = AtomicBool::new(false);

struct Sink;

impl Log for Sink {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("safetimer")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            write_timed(match record.level() {
                Level::Error | Level::Warn => format!("warning: {}", record.args()),
                _ => record.args().to_string(),
            });
        }
    }

    fn flush(&self) {
        flush();
    }
}

/// A line of the JSON log.
#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    time: String,
    level: &'a str,
    message: &'a str,
    #[serde(flatten)]
    change: Option<&'a Change>,
}

/// With `json`, every later line is a JSON object.
pub fn init(json: bool) {
    JSON.store(json, Relaxed);
    let _called_before = log::set_logger(&Sink);
    log::set_max_level(LevelFilter::Info);
}

/// The wall clock, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

pub fn write(line: String) {
    enqueue(as_json(&line, "info", None).unwrap_or(line));
}

/// For the failure that ends a command.
pub fn write_error(line: String) {
    enqueue(as_json(&line, "error", None).unwrap_or(line));
}

pub fn write_timed(message: String) {
    enqueue(timed(&message, None));
}

pub(crate) fn change(change: &Change) {
    enqueue(timed(&change.to_string(), Some(change)));
}

fn timed(message: &str, change: Option<&Change>) -> String {
    as_json(message, "info", change).unwrap_or_else(|| format!("{} {message}", timestamp()))
}

/// `None` if the log is text. The prefixes of a text line become its level, or are left out.
fn as_json(line: &str, level: &str, change: Option<&Change>) -> Option<String> {
    if !JSON.load(Relaxed) {
        return None;
    }
    let message = line.strip_prefix("safetimer: ").unwrap_or(line);
    let (level, message) = match message.strip_prefix("warning: ") {
        Some(warning) => ("warning", warning),
        None => (level, message),
    };
    let record = Record {
        version: FORMAT,
        time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        level,
        message,
        change,
    };
    serde_json::to_string(&record).ok()
}

fn enqueue(line: String) {
    WRITER.call_once(|| drop(spawn("log", write_for_ever)));
    let mut queue = lock(&QUEUE);
    if queue.lines.len() >= MAX_QUEUED {
        queue.dropped += 1;
        return;
    }
    let dropped = std::mem::take(&mut queue.dropped);
    if dropped > 0 {
        let note = format!("({dropped} lines were dropped while the log was blocked)");
        let note = as_json(&note, "warning", None).unwrap_or(note);
        queue.lines.push_back(note + "\n");
    }
    queue.lines.push_back(line + "\n");
    CHANGED.notify_all();
}

/// Gives the queued lines a moment to get out before the process exits.
pub fn flush() {
    drop(
        CHANGED.wait_timeout_while(lock(&QUEUE), FLUSH_PATIENCE, |queue| {
            !queue.lines.is_empty()
        }),
    );
}

fn write_for_ever() {
    loop {
        let waited = CHANGED.wait_while(lock(&QUEUE), |queue| queue.lines.is_empty());
        let line = waited.unwrap_or_else(PoisonError::into_inner).lines[0].clone();
        let _nowhere_to_report = std::io::stderr().write_all(line.as_bytes());
        lock(&QUEUE).lines.pop_front();
        CHANGED.notify_all();
    }
}
