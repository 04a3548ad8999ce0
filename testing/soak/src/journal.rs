//! The latest faults and log lines of all hosts, kept to explain a violation.

use std::collections::VecDeque;
use std::time::Duration;

use safetimer_lab::now;

const LINES_KEPT: usize = 20_000;

#[derive(Clone, Default)]
pub struct Journal {
    lines: VecDeque<(Duration, String)>,
    /// How often a `run` has said that its member resumed, in all the lines so far.
    pub resumptions: u64,
}

impl Journal {
    pub fn note(&mut self, text: impl std::fmt::Display) {
        self.add(now(), format!("soak: {text}"));
    }

    pub fn add(&mut self, time: Duration, text: String) {
        self.resumptions += u64::from(text.contains("safetimer: resumed after"));
        if self.lines.len() == LINES_KEPT {
            self.lines.pop_front();
        }
        self.lines.push_back((time, text));
    }

    pub fn into_text(mut self) -> String {
        self.lines.make_contiguous().sort_by_key(|(time, _)| *time);
        (self.lines.iter())
            .map(|(time, text)| format!("{time:.4?} {text}\n"))
            .collect()
    }
}
