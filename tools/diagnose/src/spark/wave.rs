//! A stage whose first tasks are slow on every executor. They share one cause.

use std::collections::{BTreeSet, HashMap};

use super::Stage;
use super::events::TaskEvent;
use super::usual::{Usual, duration, median, succeeded, time};
use crate::words::count;
use crate::{Cause, Fault, Finding};

/// A first task is slow if it takes this many times the later ones.
const SLOWER: f64 = 2.0;
/// One that takes this many times the other first tasks has a cause of its own.
const APART: f64 = 2.0;

/// Tells whether a task began before its executor had finished any of `tasks`.
pub fn firsts<'a>(tasks: impl Iterator<Item = &'a TaskEvent>) -> impl Fn(&TaskEvent) -> bool {
    let mut warm_from = HashMap::<&str, f64>::new();
    for task in tasks.filter(|it| it.info.finished > 0.0) {
        let first = warm_from.entry(&task.info.executor).or_insert(f64::MAX);
        // The driver launches the next task a moment before it records the end of this one.
        *first = first.min(task.info.finished - duration(task) / 4.0);
    }
    move |task| {
        warm_from
            .get(&*task.info.executor)
            .is_none_or(|warm| task.info.launched < *warm)
    }
}

pub struct Wave<'a> {
    tasks: Vec<&'a TaskEvent>,
    pub ids: BTreeSet<u64>,
    pub duration: f64,
    pub deserialize: f64,
    /// The median of the tasks that came after.
    pub later: f64,
    executors: [usize; 2],
}

fn executors(tasks: &[&TaskEvent]) -> usize {
    BTreeSet::from_iter(tasks.iter().map(|it| &it.info.executor)).len()
}

impl<'a> Wave<'a> {
    pub fn of(stage: &'a Stage, usual: &Usual) -> Option<Self> {
        let is_first = firsts(stage.tasks.values());
        let done = stage.tasks.values().filter(|it| succeeded(it));
        let (first, later): (Vec<_>, Vec<_>) = done.partition(|it| is_first(it));
        let later = (!later.is_empty()).then(|| median(later.iter().map(|it| duration(it))))?;
        // Spark starts the largest files first, and those are skew.
        let is_skewed = |task: &TaskEvent| {
            task.metrics
                .is_some_and(|it| usual.larger(&it, 2.0).is_some())
        };
        let mut tasks = first.clone();
        tasks.retain(|it| duration(it) >= later * SLOWER && !is_skewed(it));
        let executors = [executors(&tasks), executors(&first)];
        let is_everywhere = executors[0] * 5 >= executors[1] * 4 && tasks.len() * 2 > first.len();
        let typical = median(tasks.iter().map(|it| duration(it)));
        tasks.retain(|it| duration(it) <= typical * APART);
        (is_everywhere && tasks.len() >= 2).then(|| Self {
            ids: tasks.iter().map(|it| it.info.id).collect(),
            duration: typical,
            deserialize: median(tasks.iter().filter_map(|it| Some(it.metrics?.deserialize))),
            later,
            executors,
            tasks,
        })
    }

    pub fn describe(&self) -> Finding {
        let durations = || self.tasks.iter().map(|it| duration(it));
        let [slow, all] = self.executors.map(|it| it as u64);
        let on = match slow {
            1 if all == 1 => "the only executor".into(),
            _ if slow == all => format!("all {}", count(all, "executor")),
            _ => format!("{slow} of {}", count(all, "executor")),
        };
        let cpu = median(self.tasks.iter().filter_map(|it| it.metrics?.cpu)) / 1e6;
        let summary = "Start-up cost: the stage's first tasks are slow on every executor, and later ones are not.";
        let mut finding = Finding::new(Cause::Straggler, Fault::Application, summary)
            .kind("startup")
            .because(format!(
                "The first {}, on {on}, took {} to {}; the median of the later ones is {}.",
                count(self.tasks.len() as u64, "task"),
                time(durations().fold(f64::MAX, f64::min)),
                time(durations().fold(0.0, f64::max)),
                time(self.later)
            ))
            .maybe((cpu > 0.0).then(|| {
                format!("Their median is {} of CPU, and {} of loading and deserializing.", time(cpu), time(self.deserialize))
            }))
            .figure("tasks", self.tasks.len() as u64)
            .figure("executors", slow)
            .figure("stage_attempt", self.tasks[0].stage_attempt.into())
            .seconds("seconds", self.duration / 1e3)
            .seconds("median_seconds", self.later / 1e3)
            .advise(
                "Each executor pays this once. Look for what a task sets up on first use: broadcasts, \
                 classes and generated code, Python workers, a model, or connections to a service \
                 that they share. Make it smaller, and keep executors for longer.",
            );
        finding.subject = format!("stage {}", self.tasks[0].stage);
        finding
    }
}
