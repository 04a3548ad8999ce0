//! The timeout that this host's delays call for. One late heartbeat shows that a longer one is
//! needed, but only a long record can show that a shorter one is safe.

use std::time::Duration;

use humantime::format_duration;
use safetimer_client::{Delay, Status, Verdict};
use safetimer_protocol::{Cause, Doubt};

use super::report::{Level, Report};

/// The slack that is recommended, as a multiple of the worst delay.
const MARGIN: f64 = 2.0;
const ROUND_TIMEOUTS_MS: [f64; 14] = [
    20., 30., 50., 100., 200., 300., 500., 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 6e5,
];
/// A shorter run has probably missed the host's worst moments, such as a nightly backup.
const LONG_RUN: Duration = Duration::from_secs(24 * 60 * 60);
/// A stall that falls between two heartbeats goes unseen, so a record says little of a timeout that
/// is much shorter than its own.
const DEEPEST_CUT: f64 = 0.4;
/// The heartbeat that comes too late for its lease is in no record of delays.
const LAPSES: [Cause; 3] = [Cause::AgentLate, Cause::NotSent, Cause::NoMajority];

pub fn advise(report: &mut Report, status: &Status, lag: u8) {
    let (delay, present) = (status.worst_delay, status.timeout_ms);
    let worst = delay.waking_ms + delay.sending_ms + delay.proving_ms;
    let needed = worst * MARGIN * present / status.slack_ms;
    let least = needed.max(present * DEEPEST_CUT);
    let mut round = ROUND_TIMEOUTS_MS.into_iter();
    let advised = round.find(|round| *round >= least).unwrap_or(6e5);
    let change = format!(
        "A timeout of {advised} ms or more leaves twice that slack; take the longest that any host \
         advises"
    );
    let keep = format!("Keep the timeout of {present} ms");
    let (level, advice) = match lacking(status, lag) {
        _ if needed > present => (Level::Warn, change),
        _ if advised >= present => (Level::Ok, keep),
        Some(evidence) => (
            Level::Ok,
            format!("{keep} for now: advice on a shorter one needs {evidence}"),
        ),
        None => (Level::Ok, change),
    };
    let message = format!(
        "in {}, the worst heartbeat was {worst:.1} ms late, {}. {advice}",
        format_duration(Duration::from_secs(status.uptime_s)),
        blame(status, delay),
    );
    report.add(level, "timeout", message);
}

/// What the record lacks, if it cannot back a shorter timeout.
fn lacking(status: &Status, lag: u8) -> Option<String> {
    let totals = &status.totals;
    let lapses = totals.verdicts.iter().filter(|it| match it.verdict {
        Verdict::Dead => LAPSES.contains(&Cause::from_key(&it.cause)),
        _ => it.cause == Doubt::Muted(Cause::Unknown).key(),
    });
    if let lapses @ 1.. = lapses.map(|it| it.count).sum::<u64>() {
        return Some(format!(
            "a day in which no lease lapses, and this agent has counted {lapses}; once the \
             cause is mended, `safetimer reload` starts a new record"
        ));
    }
    // Only a member's heartbeats are timed across the network, and one may extend many leases.
    let timed = totals.proving_s.count.min(totals.sending_s.count);
    let interval_ms = status.slack_ms * 2.0 / 3.0 / (f64::from(lag) + 1.0);
    let covered = status
        .uptime_s
        .min((timed as f64 * interval_ms / 1e3) as u64);
    let minutes = LONG_RUN.as_secs().saturating_sub(covered).div_ceil(60);
    (minutes > 0).then(|| {
        format!(
            "a day of real load with a member running on this host, of which {}h {}m are still to \
             come",
            minutes / 60,
            minutes % 60
        )
    })
}

pub fn blame(status: &Status, delay: Delay) -> String {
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

#[cfg(test)]
mod tests {
    use safetimer_client::VerdictCount;

    use super::*;

    const HOUR: u64 = 60 * 60;

    /// At the default timeout, with a member that has run for `member_s`.
    fn status(uptime_s: u64, member_s: u64, worst_ms: f64) -> Status {
        let beats = |seconds: u64| serde_json::json!({"buckets": [], "count": seconds * 1000 / 64, "sum": 0});
        let status = serde_json::json!({
            "version": 1, "host": "a", "rule": "quorum", "timeout_ms": 200, "slack_ms": 96,
            "uptime_s": uptime_s, "realtime": true, "maintenance": false,
            "worst_delay": {"waking_ms": worst_ms, "sending_ms": 0, "proving_ms": 0},
            "hosts": [], "members": [], "roles": [], "warnings": [],
            "fences": {"addresses": [], "host_fenced": false},
            "totals": {"sending_s": beats(uptime_s), "proving_s": beats(member_s)},
        });
        serde_json::from_value(status).unwrap()
    }

    fn assert_advises(status: &Status, level: Level, text: &str) {
        let mut report = Report::default();
        advise(&mut report, status, 0);
        let finding = &report.0[0];
        assert!(
            finding.level == level && finding.message.contains(text),
            "{finding:?}"
        );
    }

    #[test]
    fn a_shorter_timeout_takes_a_day_with_a_member() {
        for (uptime, member, text) in [
            (7, 7, "24h 0m are still to come"),
            (23 * HOUR, 23 * HOUR, " 1h 0m are still to come"),
            (100 * HOUR, 0, "24h 0m are still to come"),
            (HOUR, 100 * HOUR, "23h 0m are still to come"),
            (25 * HOUR, 25 * HOUR, "A timeout of 100 ms or more"),
        ] {
            assert_advises(&status(uptime, member, 0.5), Level::Ok, text);
        }
    }

    #[test]
    fn a_longer_timeout_takes_one_late_heartbeat() {
        assert_advises(&status(7, 7, 60.0), Level::Warn, "A timeout of 300 ms");
    }

    #[test]
    fn a_lapse_rules_a_shorter_timeout_out() {
        for (verdict, cause) in [(Verdict::Dead, "no-majority"), (Verdict::Suspect, "muted")] {
            let mut status = status(25 * HOUR, 25 * HOUR, 0.5);
            let (cause, count) = (cause.into(), 1);
            status.totals.verdicts.push(VerdictCount {
                verdict,
                cause,
                count,
            });
            assert_advises(&status, Level::Ok, "no lease lapses");
        }
    }
}
