//! A stage's tasks, for a plot.

use std::collections::BTreeSet;

use super::Stage;
use crate::finding::{Bar, Timeline};

/// Of slow tasks and of the others, at most about this many each are drawn.
const MAX_BARS: usize = 150;

/// A task without an end is drawn until `now`.
pub fn of(stage: &Stage, slow: &BTreeSet<u64>, now: f64) -> Timeline {
    let is_shown = |finished| finished > 0.0 || stage.completed.is_none();
    let mut tasks = Vec::from_iter(stage.tasks.values().filter(|it| is_shown(it.info.finished)));
    tasks.sort_by(|one, other| one.info.launched.total_cmp(&other.info.launched));
    let start = tasks.first().map_or(0.0, |it| it.info.launched);
    let bars = tasks.iter().enumerate().map(|(row, task)| {
        let end = if task.info.finished > 0.0 {
            task.info.finished
        } else {
            now
        };
        let [from, to] = [task.info.launched, end].map(|it| ((it - start) / 1e3).clamp(0.0, 1e9));
        Bar {
            row,
            from,
            to,
            is_slow: slow.contains(&task.info.id),
        }
    });
    let (slow, usual): (Vec<_>, Vec<_>) = bars.partition(|it| it.is_slow);
    let thinned = |bars: Vec<Bar>| {
        let step = bars.len().div_ceil(MAX_BARS).max(1);
        bars.into_iter().step_by(step)
    };
    Timeline {
        stage: tasks.first().map_or(0, |it| it.stage),
        tasks: tasks.len(),
        bars: thinned(usual).chain(thinned(slow)).collect(),
    }
}
