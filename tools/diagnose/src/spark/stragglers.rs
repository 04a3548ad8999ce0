//! Which tasks are far slower than their stage, and why.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::events::{Metrics, TaskEvent};
use super::usual::{Usual, duration, median, succeeded, time};
use super::wave::{self, Wave};
use super::{Application, Stage, timeline};
use crate::words::{count, excerpt, size};
use crate::{Cause, Fault, Finding};

const SLOWER: f64 = 3.0;
/// In milliseconds. A smaller delay is noise, however short the other tasks are.
const MIN_EXCESS: f64 = 3e3;
/// Every executor's first task loads classes and starts workers.
const MIN_STARTUP_EXCESS: f64 = 10e3;
/// About as many as fit in the default buffers.
const BUFFERED_TASKS: u64 = 64;
/// Past this, being an executor's first task no longer explains a delay.
const MAX_WARM_UP: f64 = 30e3;

/// The time up to which a task without an end is known to have run. The tasks that the log does not
/// show yet may have run in the meantime, with their events still in Spark's buffer.
fn known_until(application: &Application, stage: &Stage, usual: &Usual) -> f64 {
    let unseen = stage
        .planned
        .saturating_sub(stage.tasks.len() as u64)
        .min(BUFFERED_TASKS);
    let running = stage
        .tasks
        .values()
        .filter(|it| it.info.finished == 0.0)
        .count();
    let explained = unseen as f64 / running.max(1) as f64 * usual.duration * 2.0;
    let now = application
        .now()
        .filter(|now| now - explained > application.last_event);
    now.unwrap_or(application.last_event)
}

/// Every executor pays a little to start.
fn is_routine_startup(excess: f64, deserialize: f64) -> bool {
    excess < MIN_STARTUP_EXCESS && deserialize < MIN_STARTUP_EXCESS / 2.0
}

pub fn find(application: &Application, plots: bool) -> Vec<Finding> {
    let is_cold = wave::firsts(
        application
            .stages
            .values()
            .flat_map(|stage| stage.tasks.values()),
    );
    let mut findings = Vec::new();
    for stage in application.stages.values() {
        let Some(usual) = Usual::of(stage) else {
            continue;
        };
        let cold = stage
            .tasks
            .values()
            .filter(|it| is_cold(it) && succeeded(it));
        let cold_duration = median(cold.map(duration));
        let now = known_until(application, stage, &usual);
        let (wave, mut wave_lags) = (Wave::of(stage, &usual), false);
        let (first, mut slow) = (findings.len(), BTreeSet::new());
        for task in stage.tasks.values() {
            let end = match task.info.finished {
                // Spark drops events under load, so a task without an end may well have had one.
                0.0 if stage.completed.is_some() => continue,
                0.0 => now,
                finished => finished,
            };
            let took = end - task.info.launched;
            if took < usual.duration * SLOWER || took - usual.duration < MIN_EXCESS {
                continue;
            }
            if wave
                .as_ref()
                .is_some_and(|it| it.ids.contains(&task.info.id))
            {
                wave_lags = true;
                continue;
            }
            let warming_up = is_cold(task) && took < MAX_WARM_UP && cold_duration * 2.0 >= took;
            let straggler = Straggler {
                task,
                usual: &usual,
                took,
                warming_up,
                speculates: application.speculates,
            };
            let finding = straggler.describe();
            let deserialize = task.metrics.map_or(0.0, |it| it.deserialize);
            if finding.kind != Some("startup")
                || !is_routine_startup(took - usual.duration, deserialize)
            {
                findings.push(finding);
                slow.insert(task.info.id);
            }
        }
        if let Some(wave) = wave
            .filter(|it| wave_lags && !is_routine_startup(it.duration - it.later, it.deserialize))
        {
            findings.insert(first, wave.describe());
            slow.extend(wave.ids);
        }
        if plots && !slow.is_empty() {
            let timeline = Arc::new(timeline::of(stage, &slow, now));
            findings[first..]
                .iter_mut()
                .for_each(|it| it.timeline = Some(timeline.clone()));
        }
    }
    findings
        .iter_mut()
        .for_each(|it| it.cite(&application.source));
    findings
}

struct Straggler<'a> {
    task: &'a TaskEvent,
    usual: &'a Usual,
    took: f64,
    /// It is among an executor's first tasks, and the others of those are slow too.
    warming_up: bool,
    speculates: bool,
}

impl Straggler<'_> {
    fn describe(&self) -> Finding {
        let Self {
            task, usual, took, ..
        } = *self;
        let running = task.info.finished == 0.0;
        let mut told = task
            .reason
            .iter()
            .flat_map(|it| [&it.class, &it.description])
            .flatten();
        let socket_error = told.any(|it| crate::logs::class_of(it).is_some());
        let metrics = task.metrics.or(socket_error.then(Metrics::default));
        let mut finding = match metrics.as_ref().filter(|_| !running) {
            Some(metrics) => self.explain(metrics),
            None => {
                let summary =
                    "The task runs far longer than the rest, and Spark has no figures for it.";
                Finding::new(Cause::Straggler, Fault::Unknown, summary).kind("unknown").advise(format!(
                    "Run `safetimer diagnose` on {}, or save `ss -tanmoi` there and give both files. That shows whether it waits on a stalled connection.",
                    task.info.host
                ))
            }
        };
        let ended = task
            .reason
            .as_ref()
            .filter(|it| it.reason != "Success")
            .map(|it| {
                let detail = [&it.class, &it.description].into_iter().flatten().cloned();
                format!(
                    "It ended with {}.",
                    excerpt(
                        &Vec::from_iter([it.reason.clone()].into_iter().chain(detail)).join(": "),
                        240
                    )
                )
            });
        finding.evidence.insert(
            0,
            format!(
                "It {} {} on {} (executor {}); the median of {} is {}.",
                if running {
                    "is still running after"
                } else {
                    "took"
                },
                time(took),
                task.info.host,
                task.info.executor,
                count(usual.tasks, "finished task"),
                time(usual.duration)
            ),
        );
        if running {
            finding.evidence.push(
                "Its stage has not finished, though Spark may be holding back the task's own end."
                    .into(),
            );
        }
        finding.subject = format!("stage {} task {}", task.stage, task.info.id);
        finding.host = Some(task.info.host.clone());
        finding.stuck = running;
        finding
            .figures
            .extend(task.info.index.map(|index| ("index", index.into())));
        (finding.maybe(ended).seconds("seconds", took / 1e3))
            .seconds("median_seconds", usual.duration / 1e3)
            .figure("stage_attempt", task.stage_attempt.into())
    }

    fn explain(&self, metrics: &Metrics) -> Finding {
        let excess = self.took - self.usual.duration;
        let cpu = metrics.cpu.map(|nanos| nanos / 1e6);
        let busy = cpu.is_some_and(|cpu| cpu >= self.took * 0.5);
        let used = cpu.map(|cpu| {
            format!(
                "It used {} of CPU, and {} went to garbage collection.",
                time(cpu),
                time(metrics.gc)
            )
        });
        let straggler =
            |kind, fault, summary: &str| Finding::new(Cause::Straggler, fault, summary).kind(kind);
        let collecting = metrics.gc - self.usual.gc >= excess * 0.4;
        let outside = metrics
            .run
            .filter(|run| *run > 0.0)
            .map_or(0.0, |run| self.took - run);

        if let Some(skew) = self.skew(metrics, busy || collecting) {
            let spilled = (metrics.spilled > 0.0)
                .then(|| format!("It spilled {} to disk.", size(metrics.spilled as u64)));
            straggler("skew", Fault::Application, "Data skew: the task has far more data than the rest.")
                .because(skew)
                .maybe(used)
                .maybe(spilled)
                .advise("Spread the data evenly: repartition, salt the hot keys, split large files (spark.sql.files.maxPartitionBytes), or enable spark.sql.adaptive.skewJoin. A second copy of the task would have the same data.")
        } else if collecting {
            straggler("gc", Fault::Application, "Garbage collection took the task's time.")
                .maybe(used.or(Some(format!("{} went to garbage collection.", time(metrics.gc)))))
                .advise("Give executors more memory or fewer cores each, cache less, and read the executor's GC log.")
        } else if metrics.deserialize - self.usual.deserialize >= excess * 0.5 || self.warming_up {
            straggler("startup", Fault::Application, "Start-up cost: the task waited for its executor to get ready.")
                .because(format!("It spent {} loading and deserializing, against a median of {}.", time(metrics.deserialize), time(self.usual.deserialize)))
                .maybe(self.warming_up.then(|| "It was among its executor's first tasks, which are all slow.".into()))
                .advise("This is paid once for each executor. Keep executors for longer, and ship smaller jars, closures and broadcasts.")
        } else if busy {
            straggler("compute", Fault::Application, "The task computed for far longer than the rest, on no more data.")
                .maybe(used)
                .advise("Profile the task for records that are costly to process. If all slow tasks share a host, check that host's processors.")
        } else {
            let fetch = metrics.shuffle_read.fetch_wait;
            let speculate = match self.speculates {
                true => "spark.speculation is on already, so check its quantile and multiplier.",
                false => {
                    "Meanwhile set spark.speculation=true: a second copy of the task would probably not stall."
                }
            };
            straggler("stall", Fault::Unknown, "A stall: the task was waiting, not working, and its data does not explain it.")
                .maybe(used)
                .maybe((fetch >= excess * 0.4).then(|| format!("It waited {} for shuffle blocks from other executors.", time(fetch))))
                .maybe((outside >= excess * 0.4).then(|| format!("{} passed outside its run, on the way to or from the driver.", time(outside))))
                .advise(format!("Run `safetimer diagnose --watch` on {} to catch the connection that it waits on. {speculate}", self.task.info.host))
        }
    }

    /// A task that was idle needs data that goes a long way to explain its time. Python's work is
    /// not counted as the task's CPU time, so idleness alone does not rule skew out.
    fn skew(&self, metrics: &Metrics, working: bool) -> Option<String> {
        let slower = self.took / self.usual.duration.max(1.0);
        let needed = if working {
            2.0
        } else {
            (slower / 5.0).max(2.0)
        };
        self.usual.larger(metrics, needed)
    }
}
