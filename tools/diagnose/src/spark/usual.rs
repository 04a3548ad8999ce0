//! What is usual for the tasks of a stage.

use super::Stage;
use super::events::{Metrics, TaskEvent};
use crate::words::{number, size, span};

pub fn time(millis: f64) -> String {
    span(millis / 1e3)
}

pub fn succeeded(task: &TaskEvent) -> bool {
    task.info.finished > 0.0 && task.reason.as_ref().is_none_or(|it| it.reason == "Success")
}

pub fn duration(task: &TaskEvent) -> f64 {
    task.info.finished - task.info.launched
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
        .get(values.len().saturating_sub(1) / 2)
        .copied()
        .unwrap_or(0.0)
}

/// Bytes and records read, then bytes and records written.
fn volumes(it: &Metrics) -> [f64; 4] {
    [
        it.input.bytes + it.shuffle_read.bytes + it.shuffle_read.local_bytes,
        it.input.records + it.shuffle_read.records,
        it.output.bytes + it.shuffle_write.bytes,
        it.output.records + it.shuffle_write.records,
    ]
}

/// A stage's median task.
pub struct Usual {
    pub tasks: u64,
    pub duration: f64,
    volumes: [f64; 4],
    pub gc: f64,
    pub deserialize: f64,
}

impl Usual {
    pub fn of(stage: &Stage) -> Option<Self> {
        let done = || stage.tasks.values().filter(|it| succeeded(it));
        let metric = |pick: &dyn Fn(&Metrics) -> f64| {
            median(done().filter_map(|it| it.metrics.as_ref()).map(pick))
        };
        let running = stage
            .tasks
            .values()
            .filter(|it| it.info.finished == 0.0)
            .count();
        let tasks = done().count();
        // The first tasks to finish are the quickest, and no measure of the rest.
        (tasks > 0 && tasks >= running).then(|| Self {
            tasks: tasks as u64,
            duration: median(done().map(duration)),
            volumes: [0, 1, 2, 3].map(|index| metric(&|it| volumes(it)[index])),
            gc: metric(&|it| it.gc),
            deserialize: metric(&|it| it.deserialize),
        })
    }

    /// Says what a task read or wrote, if that is `needed` times the median.
    pub fn larger(&self, metrics: &Metrics, needed: f64) -> Option<String> {
        let pairs = volumes(metrics).into_iter().zip(self.volumes).enumerate();
        let mut larger = pairs.filter(|(index, (own, usual))| {
            *own >= [1e6, 1e3][index % 2] && *own >= usual * needed
        });
        let (index, (own, usual)) = larger.next()?;
        let amount = |value: f64| match index % 2 {
            0 => size(value as u64),
            _ => format!("{} records", number(value as u64)),
        };
        Some(format!(
            "It {} {}, against a median of {}.",
            ["read", "wrote"][index / 2],
            amount(own),
            amount(usual)
        ))
    }
}
