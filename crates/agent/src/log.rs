//! Lines for standard error. A thread of their own writes them, so a blocked log delays nothing.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, SystemTime};

use safetimer_client::Change;
use serde::Serialize;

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

/// Queues a line, formatted as by `format!`, behind the time.
#[macro_export]
macro_rules! log {
    ($($arguments:tt)*) => {
        $crate::log::write_timed(format!($($arguments)*))
    };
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

/// Makes every later line a JSON object.
pub fn use_json() {
    JSON.store(true, Relaxed);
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
    WRITER.call_once(|| drop(crate::spawn("log", write_for_ever)));
    let mut queue = lock();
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
    drop(CHANGED.wait_timeout_while(lock(), FLUSH_PATIENCE, |queue| !queue.lines.is_empty()));
}

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_for_ever() {
    loop {
        let waited = CHANGED.wait_while(lock(), |queue| queue.lines.is_empty());
        let line = waited.unwrap_or_else(PoisonError::into_inner).lines[0].clone();
        let _nowhere_to_report = std::io::stderr().write_all(line.as_bytes());
        lock().lines.pop_front();
        CHANGED.notify_all();
    }
}
