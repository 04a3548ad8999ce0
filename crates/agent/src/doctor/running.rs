//! What only a running agent can show: its peers, its barriers and the delays that it has seen.

use safetimer_client::Status;

use super::report::{Level, Report};
use super::timeout::{self, blame};
use crate::assessment;

fn majority(report: &mut Report, status: &Status) {
    let own = status.hosts.iter().find(|host| host.host == status.host);
    let Some(heard_by) = own.and_then(|own| own.heard_by.as_ref()) else {
        return;
    };
    let watchers = status.hosts.iter().filter(|host| host.watcher);
    let (heard, deaf): (Vec<_>, Vec<_>) = watchers
        .map(|it| it.host.clone())
        .partition(|it| heard_by.contains(it));
    let advice = "do not hear this host, or do not answer it; check their agents, keys and configuration, and the network";
    let (level, message) = match deaf.join(", ") {
        _ if deaf.is_empty() => (Level::Ok, "every watcher hears this host".into()),
        names if heard.len() > deaf.len() => {
            (Level::Warn, format!("some watchers ({names}) {advice}"))
        }
        names => (
            Level::Fail,
            format!("no member can run here: too many watchers ({names}) {advice}"),
        ),
    };
    report.add(level, "majority", message);
}

/// `lag` is the [`Timing::lag`](safetimer_protocol::Timing::lag) of the configuration.
pub fn agent(report: &mut Report, status: &Status, lag: u8) {
    majority(report, status);
    if status.maintenance {
        let message = "this host is in maintenance, and takes no role";
        report.add(Level::Warn, "agent", message);
    }
    match &status.barriers {
        Some(barriers) if barriers.working => {
            let (way, queues) = (&barriers.detail, barriers.queues.unwrap_or(0));
            let message = format!("they reach every receive queue ({queues}) by way of {way}");
            report.add(Level::Ok, "barriers", message);
        }
        Some(barriers) => report.add(Level::Fail, "barriers", barriers.detail.clone()),
        None => {}
    }
    if status.realtime {
        let message = "its heartbeat thread is real-time and locked in memory";
        report.add(Level::Ok, "agent", message);
    } else {
        let message = "it is not real-time, or not locked in memory, so load may fence a \
                       member; grant it CAP_SYS_NICE and CAP_IPC_LOCK";
        report.add(Level::Warn, "agent", message);
    }
    for warning in &status.warnings {
        report.add(Level::Warn, "agent", warning.message.clone());
    }
    for (host, trouble) in assessment::troubles(status).filter(|(host, _)| *host != status.host) {
        report.add(Level::Warn, "cluster", format!("on {host}: {trouble}"));
    }
    let own = status
        .hosts
        .iter()
        .find(|it| it.host == status.host && status.barriers.is_none());
    if let Some(obstacle) = own.and_then(|it| it.condition.as_ref()?.obstacle.as_ref()) {
        report.add(
            Level::Warn,
            "agent",
            format!("this watcher cannot vote on a new holder: {obstacle}"),
        );
    }
    for role in status.overview.iter().filter(|it| !it.can_fail_over) {
        let what = if role.state == "held" {
            "could not fail over now"
        } else {
            "is not served"
        };
        let why = String::from_iter(role.obstacles.iter().map(|it| format!("; {it}")));
        report.add(Level::Warn, "roles", format!("{} {what}{why}", role.role));
    }
    slack(report, status);
    timeout::advise(report, status, lag);
}

fn slack(report: &mut Report, status: &Status) {
    for member in &status.members {
        let close = member
            .lease
            .as_ref()
            .filter(|it| it.least_slack_ms < status.slack_ms / 3.0);
        if let Some(lease) = close {
            let message = format!(
                "{}'s lease came within {:.1} ms of lapsing, {}",
                member.subject.member,
                lease.least_slack_ms,
                blame(status, lease.worst_delay)
            );
            report.add(Level::Warn, "slack", message);
        }
    }
}
