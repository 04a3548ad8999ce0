//! The latest faults and log lines of all hosts, kept to explain a violation.

use std::collections::VecDeque;
use std::time::Duration;

use safetimer_lab::now;

const LINES_KEPT: usize = 20_000;

#[derive(Clone, Default)]
pub struct Journal(VecDeque<(Duration, String)>);

impl Journal {
    pub fn note(&mut self, text: impl std::fmt::Display) {
        self.add(now(), format!("soak: {text}"));
    }

    pub fn add(&mut self, time: Duration, text: String) {
        if self.0.len() == LINES_KEPT {
            self.0.pop_front();
        }
        self.0.push_back((time, text));
    }

    pub fn into_text(mut self) -> String {
        self.0.make_contiguous().sort_by_key(|(time, _)| *time);
        (self.0.iter())
            .map(|(time, text)| format!("{time:.4?} {text}\n"))
            .collect()
    }
}
