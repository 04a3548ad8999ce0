//! What only a running agent can show: its peers, its barriers and the delays that it has seen.

use std::time::Duration;

use safetimer_client::{Delay, Status};

use super::report::{Level, Report};

/// The slack that is recommended, as a multiple of the worst delay.
const MARGIN: f64 = 2.0;
const ROUND_TIMEOUTS_MS: [f64; 14] = [
    20., 30., 50., 100., 200., 300., 500., 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 6e5,
];
/// A shorter run has probably missed the host's worst moments, such as a nightly backup.
const LONG_RUN: Duration = Duration::from_secs(24 * 60 * 60);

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

pub fn agent(report: &mut Report, status: &Status) {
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
    slack(report, status);
    timeout(report, status);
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

fn timeout(report: &mut Report, status: &Status) {
    let Delay {
        waking_ms,
        sending_ms,
        proving_ms,
    } = status.worst_delay;
    let worst = waking_ms + sending_ms + proving_ms;
    let needed = worst * MARGIN * status.timeout_ms / status.slack_ms;
    let mut round = ROUND_TIMEOUTS_MS.into_iter();
    let advised = round.find(|round| *round >= needed).unwrap_or(6e5);
    let uptime = Duration::from_secs(status.uptime_s);
    let mut message = format!(
        "in {}, the worst heartbeat was {worst:.1} ms late, {}. A timeout of {advised} ms or \
         more leaves twice that slack; take the longest that any host advises",
        humantime::format_duration(uptime),
        blame(status, status.worst_delay),
    );
    if uptime < LONG_RUN {
        message += ", after a day of real load";
    }
    let level = if needed > status.timeout_ms {
        Level::Warn
    } else {
        Level::Ok
    };
    report.add(level, "timeout", message);
}

fn blame(status: &Status, delay: Delay) -> String {
    let proving = match status.rule.as_str() {
        "sent" => "in the transmit queue or the NIC",
        _ => "in the network or on the watchers",
    };
    let layers = [
        (delay.proving_ms, proving),
        (delay.sending_ms, "in this host's network stack"),
        (
            delay.waking_ms,
            "waiting to be scheduled, by the kernel or a hypervisor",
        ),
    ];
    let (millis, layer) = layers
        .into_iter()
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("there are three");
    format!("with {millis:.1} ms spent {layer}")
}
