//! Spark's event logs, of one file or many, finished or not.

mod events;
mod stragglers;
mod timeline;
mod usual;
mod wave;

use std::collections::BTreeMap;

use events::{Other, TaskEvent};

use crate::Finding;
use crate::words::{count, span};

/// A log that was saved later than this after its last event is taken for an old copy, whose date
/// says nothing of how long its tasks ran.
const MAX_SILENCE_MS: f64 = 2.0 * 3600e3;

pub fn is_event_log(head: &str) -> bool {
    let is_event =
        |name: &str| name.contains("SparkListener") || name.starts_with("org.apache.spark.");
    let mut lines = head
        .lines()
        .take(20)
        .filter(|line| line.trim_start().starts_with('{'));
    lines.any(|line| events::name(line).is_some_and(is_event))
}

/// The parts of a rolling log are named `events_N_APPLICATION`, perhaps with a codec's ending.
pub fn application_of(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or(path);
    let part = file
        .strip_prefix("events_")
        .and_then(|it| it.split_once('_'));
    let part = part.filter(|(number, _)| number.parse::<u32>().is_ok());
    part.and_then(|(_, rest)| rest.split('.').next())
        .unwrap_or(path)
}

#[derive(Default)]
struct Stage {
    tasks: BTreeMap<u64, TaskEvent>,
    planned: u64,
    completed: Option<f64>,
}

/// Times are milliseconds since 1970.
#[derive(Default)]
pub struct Application {
    pub source: String,
    stages: BTreeMap<(u32, u32), Stage>,
    last_event: f64,
    ended: bool,
    speculates: bool,
    pub unreadable: u64,
    /// When the log was saved, or the present if it is still being written.
    pub saved: f64,
    /// The user's word on that, which is trusted however late it is.
    pub as_of: Option<f64>,
}

impl Application {
    /// Returns whether the line tells of a task's end.
    pub fn read(&mut self, line: &str) -> bool {
        let name = events::name(line).unwrap_or_default();
        let outcome = match name.rsplit("SparkListener").next().unwrap_or_default() {
            "TaskStart" | "TaskEnd" => serde_json::from_str(line).map(|task| self.task(task)),
            "EnvironmentUpdate"
            | "StageSubmitted"
            | "StageCompleted"
            | "JobStart"
            | "JobEnd"
            | "ApplicationEnd"
            | "ExecutorAdded"
            | "ExecutorRemoved"
            | "BlockManagerAdded"
            | "BlockManagerRemoved"
            | "SQLExecutionEnd" => serde_json::from_str(line).map(|it| self.other(it)),
            _ => Ok(()),
        };
        self.ended |= name == "SparkListenerApplicationEnd";
        self.unreadable +=
            u64::from(outcome.is_err() || name.is_empty() && !line.trim().is_empty());
        name == "SparkListenerTaskEnd"
    }

    fn task(&mut self, task: TaskEvent) {
        self.last_event = self
            .last_event
            .max(task.info.launched)
            .max(task.info.finished);
        let stage = self
            .stages
            .entry((task.stage, task.stage_attempt))
            .or_default();
        // A lost executor makes Spark report its finished tasks again, as resubmitted.
        if stage
            .tasks
            .get(&task.info.id)
            .is_none_or(|known| known.info.finished == 0.0)
        {
            stage.tasks.insert(task.info.id, task);
        }
    }

    fn other(&mut self, event: Other) {
        self.last_event = self.last_event.max(event.time);
        self.speculates |= event
            .properties
            .speculation
            .is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if let Some(stage) = event.stage {
            self.last_event = self
                .last_event
                .max(stage.completed.unwrap_or(stage.submitted));
            let known = self.stages.entry((stage.id, stage.attempt)).or_default();
            known.completed = known.completed.or(stage.completed);
            known.planned = stage.tasks;
        }
    }

    /// A stalled task writes no events, so the log's own end understates how long it has run.
    fn now(&self) -> Option<f64> {
        let recent = (0.0..MAX_SILENCE_MS).contains(&(self.saved - self.last_event));
        self.as_of
            .or(recent.then_some(self.saved))
            .filter(|_| !self.ended)
    }

    /// Whether any task has succeeded, without which none can be called slow.
    pub fn has_measure(&self) -> bool {
        let mut tasks = self.stages.values().flat_map(|it| it.tasks.values());
        tasks.any(usual::succeeded)
    }

    pub fn judge(&self, plots: bool, warnings: &mut Vec<String>) -> Vec<Finding> {
        let findings = stragglers::find(self, plots);
        if !self.has_measure() {
            warnings.push(format!(
                "{}: no task has succeeded, so there is none to measure the others by",
                self.source
            ));
        }
        let open = self
            .stages
            .values()
            .filter(|stage| stage.completed.is_none());
        let running = open
            .clone()
            .flat_map(|stage| stage.tasks.values())
            .filter(|it| it.info.finished == 0.0);
        let running = running.count() as u64;
        if running > 0 && !self.ended && self.now().is_none() {
            warnings.push(format!(
                "{}: {} had not ended, and could be timed only up to the last event; give `--as-of` the time of the copy",
                self.source,
                count(running, "task")
            ));
        }
        let silence = self.now().unwrap_or(0.0) - self.last_event;
        if open.count() > 0 && findings.is_empty() && silence > 0.0 {
            warnings.push(format!("{}: a stage is still running, and the last event is {} old. Spark holds task events back until its buffer fills, so a slow task may not show yet", self.source, span(silence / 1e3)));
        }
        findings
    }
}
