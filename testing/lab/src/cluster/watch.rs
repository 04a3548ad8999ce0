//! The output of `safetimer watch --json`.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde_json::Value;

use super::expect::PATIENCE;
use crate::{Line, Process, Stream, now};

pub struct Watch(pub Process);

impl Watch {
    fn parse(line: &Line) -> Option<Value> {
        (line.stream == Stream::Stdout).then(|| serde_json::from_str(&line.text).unwrap())
    }

    pub fn wait_for(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let wanted = |line: &Line| Self::parse(line).is_some_and(|event| wanted(&event));
        Ok(Self::parse(&self.0.wait_for_line(wanted, PATIENCE)?).unwrap())
    }

    pub fn wait(&self, event: &str, member: &str) -> Result<Value> {
        let found = self.wait_for(|it| it["event"] == event && it["member"] == member);
        found.with_context(|| format!("{member} is never {event}"))
    }

    /// Waits for a `suspect` whose reason has these words.
    pub fn suspects(&self, member: &str, words: &str) -> Result<Value> {
        let gives = |it: &Value| it["reason"].as_str().is_some_and(|why| why.contains(words));
        self.wait_for(|it| it["event"] == "suspect" && it["member"] == member && gives(it))
    }

    /// The verdicts on a member so far.
    pub fn verdicts(&self, member: &str) -> Vec<String> {
        let events = self.0.lines();
        let events = events.iter().filter_map(Self::parse);
        (events.filter(|it| it["member"] == member))
            .map(|it| it["event"].as_str().unwrap().into())
            .collect()
    }

    pub fn assert_never_dead(&self, member: &str) {
        let verdicts = self.verdicts(member);
        assert!(verdicts.iter().any(|it| it == "alive"), "{verdicts:?}");
        assert!(verdicts.iter().all(|it| it != "dead"), "{verdicts:?}");
    }
}

/// When the agent announced an event, on the lab's clock. The time at which the line was read
/// would be later, and would forgive a late packet.
pub fn time_of(event: &Value) -> Duration {
    let announced = humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap();
    let reading = now();
    reading - SystemTime::now().duration_since(announced).unwrap()
}
