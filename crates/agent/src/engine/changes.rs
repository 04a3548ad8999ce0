//! Tells the operator how a change of the configuration, or a forced quorum, is going.

use safetimer_client as client;
use safetimer_protocol::{Cluster, HostIndex, Millis, Position, Progress};

fn names(cluster: &Cluster, hosts: &[HostIndex]) -> Vec<String> {
    Vec::from_iter(hosts.iter().map(|it| cluster.name(*it).to_string()))
}

/// A fleet's list would fill the screen.
fn some_of(cluster: &Cluster, hosts: &[HostIndex]) -> String {
    let (first, rest) = hosts.split_at(hosts.len().min(8));
    let first = names(cluster, first).join(", ");
    match rest.len() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

pub fn change(cluster: &Cluster, progress: &Progress) -> Option<client::Reconfiguration> {
    let change = progress.change.as_ref()?;
    Some(client::Reconfiguration {
        generation: change.generation,
        joint: change.joint,
        waits_for: names(cluster, &change.waits_for),
    })
}

pub fn forced(cluster: &Cluster, progress: &Progress) -> Option<client::Forced> {
    let (survivor, waits_for) = progress.forced.as_ref()?;
    Some(client::Forced {
        survivor: survivor.map(|it| cluster.name(it).to_string()),
        waits_for: names(cluster, waits_for),
    })
}

/// Each holds now, so none lingers as the engine's other warnings do.
pub fn warnings(cluster: &Cluster, progress: &Progress) -> Vec<String> {
    let (file, mut all) = (progress.file, Vec::new());
    if let Some((survivor, waits_for)) = &progress.forced {
        let survivor = survivor.map_or("another host".into(), |it| cluster.name(it).to_string());
        let end = match waits_for[..] {
            [] => "it is ending, now that a majority is back".into(),
            _ => format!(
                "it ends when enough of {} are back. Start them one at a time, where they can reach \
                 {survivor}",
                some_of(cluster, waits_for)
            ),
        };
        all.push(format!(
            "the quorum is forced, and all rests on {survivor} alone; {end}"
        ));
    }
    if let Some(change) = &progress.change {
        let (number, hosts) = (change.generation, some_of(cluster, &change.waits_for));
        let is_dropped = |it: &HostIndex| !cluster.is_listed(*it);
        all.push(match hosts.is_empty() {
            _ if progress.forced.is_some() => {
                format!("the change to generation {number} waits until the forced quorum has ended")
            }
            false if change.waits_for.iter().all(is_dropped) => format!(
                "the change to generation {number} waits for {hosts}, which it removes: stop the \
                 members there, and keep the agent running until the change is in force"
            ),
            true => format!("the change to generation {number} is taking effect"),
            false => format!(
                "the change to generation {number} waits for {hosts}: check that the agent runs \
                 there, give it the new file, and run `safetimer reload`"
            ),
        });
    }
    if !progress.other_files.is_empty() {
        all.push(format!(
            "the file of {} has generation {file} too, but other settings; give every host the same",
            some_of(cluster, &progress.other_files)
        ));
    }
    if let Some(in_force) = progress.in_force.filter(|_| progress.file_is_void) {
        all.push(format!(
            "this host ignores the timeout and the watchers in its file, because generation \
             {in_force} is in force and the file has {file}; put the file of {in_force} back, or \
             raise `generation` above that, and reload"
        ));
    }
    if let Some((host, number)) = progress.in_force_elsewhere {
        let host = cluster.name(host);
        all.push(match progress.in_force {
            None if number < file => format!(
                "this host has no vote and runs no member until generation {file} is in force; \
                 {host} is still at {number}, and `safetimer status` there says why"
            ),
            _ => format!(
                "generation {number} is in force on {host}, and this host does not have it, so it \
                 has no vote and runs no member; copy the file from {host}, and reload"
            ),
        });
    } else if progress.in_force.is_none() {
        let whom = if file > 1 {
            "every host"
        } else {
            "a majority of the watchers"
        };
        all.push(format!(
            "no watcher has told this host that generation {file} is in force; a new cluster \
             starts once {whom} runs its agent with this file"
        ));
    }
    all
}

/// Why no member may start, if it would only be muted by a change that waits.
pub fn bars_members(cluster: &Cluster, position: &Position) -> Option<client::Refusal> {
    let message = match cluster.is_listed(cluster.me) {
        false => "this host is not in its file's [hosts], so no member starts here".into(),
        true => {
            let next = cluster.generation_of(cluster.successor_at(position)?)?;
            if cluster.base_at(position).can_change_live(next) || position.force.is_on() {
                return None;
            }
            format!(
                "generation {} replaces most of the watchers, so no member starts until it is in \
                 force; `safetimer status` says what it waits for",
                next.number
            )
        }
    };
    Some(client::Refusal {
        message,
        retry_ms: Some(cluster.timing.timeout.as_millis() as u64 * 8 + 1000),
        lasting: true,
    })
}

pub fn log_step(cluster: &Cluster, old: &Position, new: &Position) {
    let base = cluster.base_at(new);
    if new.force.is_on() && new.force.stamp != old.force.stamp {
        log::warn!("the quorum is forced: one watcher is a majority until the others return");
    } else if old.force.is_on() && !new.force.is_on() {
        log::info!("the forced quorum has ended, and a majority of the watchers is needed again");
    }
    if old.base.is_some() && new.base.is_some() && old.base != new.base {
        let watchers = Vec::from_iter(base.watchers.iter().map(|(name, _)| name.as_str()));
        log::info!(
            "generation {} is in force: the timeout is {}, and the watchers are {}",
            base.number,
            Millis(base.timing.timeout),
            watchers.join(", ")
        );
    } else if let Some(next) = new.next.filter(|_| old.next != new.next) {
        log::info!("changing to generation {}", next.number);
    }
}
