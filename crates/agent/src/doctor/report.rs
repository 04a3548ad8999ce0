//! The findings of `doctor`.

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// The host runs, but cannot back an assumption, or may fail over needlessly.
    Warn,
    /// The agent cannot run, or cannot prove a silent member dead.
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub message: String,
}

#[derive(Default)]
pub struct Report(pub Vec<Finding>);

impl Report {
    pub fn add(&mut self, level: Level, topic: &'static str, message: impl Into<String>) {
        let message = message.into();
        self.0.push(Finding {
            level,
            topic,
            message,
        });
    }

    pub fn need<T>(&mut self, topic: &'static str, result: Result<T>) -> Option<T> {
        let fail = |error: &anyhow::Error| self.add(Level::Fail, topic, format!("{error:#}"));
        result.inspect_err(fail).ok()
    }
}
