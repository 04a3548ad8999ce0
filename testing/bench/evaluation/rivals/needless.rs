//! Counting the alarms of rigs in which nothing fails.

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;

use super::rig::Rig;

const SETTLING: Duration = Duration::from_secs(3);

/// For each rig, its alarms during `work`. `None` is for one that raised none because it was out of
/// service before or after.
pub fn count(rigs: &[&Rig], work: impl FnOnce() -> Result<()>) -> Result<Vec<Option<usize>>> {
    let settle = || {
        let deadline = now() + SETTLING;
        let settled = |rig: &&Rig| {
            let outcome = rig.settle(deadline);
            (outcome.inspect_err(|error| eprintln!("{}: {error}", rig.setting))).is_ok()
        };
        Vec::from_iter(rigs.iter().map(settled))
    };
    let alarms = || Vec::from_iter(rigs.iter().map(|rig| rig.alarms()));
    let (began, before) = (settle(), alarms());
    work()?;
    // A holder that was lost at the very end is counted once it has a successor.
    let (ended, after) = (settle(), alarms());
    let count = |i: usize| Some(after[i] - before[i]).filter(|n| *n > 0 || began[i] && ended[i]);
    Ok((0..rigs.len()).map(count).collect())
}

pub fn shown(count: Option<usize>) -> String {
    count.map_or("out of service".into(), |count| count.to_string())
}
