//! The metrics, as `docs/reference/metrics.md` lists them. No label is an incarnation, or names
//! another host's member, so the number of series grows with neither time nor the cluster.

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use safetimer_client::{Failover, Member, Overview, Status, Totals, Verdict};

use crate::page::Page;

/// Prometheus's text format. `None` stands for an agent that does not answer.
pub fn exposition(status: Option<&Status>) -> String {
    let mut page = Page::default();
    page.gauge("up", "Whether the agent answers.", status.is_some());
    if let Some(status) = status {
        agent(&mut page, status);
        watchers(&mut page, status);
        configuration(&mut page, status);
        members(&mut page, status);
        roles(&mut page, status);
        overview(&mut page, status);
        totals(&mut page, &status.totals);
    }
    page.into_text()
}

fn seconds(millis: f64) -> f64 {
    (millis * 1e3).round() / 1e6
}

fn agent(page: &mut Page, status: &Status) {
    let labels = [("host", &*status.host), ("rule", &status.rule)];
    (page.family("info", "This host's name, and the rule.")).gauge(&labels, 1);
    let help = "The time since the agent started.";
    page.gauge("uptime_seconds", help, status.uptime_s as f64);
    let help = "The configured timeout.";
    page.gauge("timeout_seconds", help, seconds(status.timeout_ms));
    let help = "How late a heartbeat may be before a member is fenced.";
    page.gauge("slack_seconds", help, seconds(status.slack_ms));
    let help = "Whether the heartbeat thread is real-time and the agent locked in memory.";
    page.gauge("realtime", help, status.realtime);
    let help = "Whether this host is in maintenance.";
    page.gauge("maintenance", help, status.maintenance);
    let help = "Whether this host is muted until it is unfenced.";
    page.gauge("host_fenced", help, status.fences.host_fenced);
    let help = "The different warnings of the last ten minutes.";
    page.gauge("warnings", help, status.warnings.len() as f64);
}

fn configuration(page: &mut Page, status: &Status) {
    if let Some(generation) = status.generation {
        let help = "The generation of the configuration that is in force.";
        page.gauge("generation", help, f64::from(generation));
    }
    let help = "Whether a later generation waits to take effect.";
    page.gauge("change_pending", help, status.change.is_some());
    let help = "Whether one watcher serves without a majority.";
    page.gauge("quorum_forced", help, status.forced.is_some());
    let several = || status.hosts.iter().filter(|it| it.paths.len() > 1);
    let down = several()
        .flat_map(|it| &it.paths)
        .filter(|it| it.up == Some(false));
    let help = "The silent addresses of the hosts that have several.";
    page.gauge("paths_down", help, down.count() as f64);
    let mut family = page.family(
        "path_up",
        "Whether packets come from this address of a watcher.",
    );
    for host in several().filter(|it| it.watcher) {
        for (path, up) in host.paths.iter().filter_map(|it| Some((it, it.up?))) {
            family.gauge(&[("peer", &*host.host), ("address", &path.address)], up);
        }
    }
}

fn watchers(page: &mut Page, status: &Status) {
    let watchers = status.hosts.iter().filter(|host| host.watcher).count();
    page.gauge("watchers", "The configured watchers.", watchers as f64);
    let me = status.hosts.iter().find(|it| it.host == status.host);
    if let Some(hearers) = me.and_then(|me| me.heard_by.as_ref()) {
        let help = "The watchers that hear this host.";
        page.gauge("watchers_hearing", help, hearers.len() as f64);
    }
    if let Some(condition) = me
        .filter(|it| it.watcher)
        .and_then(|it| it.condition.as_ref())
    {
        let help = "Whether this watcher could help a standby to take a role.";
        page.gauge("watcher_able", help, condition.obstacle.is_none());
    }
    if let Some(barriers) = &status.barriers {
        let help = "Whether this watcher can prove a silence.";
        page.gauge("barriers_working", help, barriers.working);
    }
}

fn members(page: &mut Page, status: &Status) {
    let mut known = page.family("members", "The members that this host knows, by verdict.");
    for verdict in [Verdict::Alive, Verdict::Suspect, Verdict::Dead] {
        let count = status.members.iter().filter(|it| it.verdict == verdict);
        known.gauge(&[("verdict", verdict.as_str())], count.count() as f64);
    }
    let muted =
        (status.members.iter()).filter(|it| it.lease.is_some() && it.verdict == Verdict::Suspect);
    let help = "The members of this host that are muted now.";
    page.gauge("members_muted", help, muted.count() as f64);
    let help = "The closest that the lease of a member of this host has come to lapsing.";
    let mut least = page.family("lease_least_slack_seconds", help);
    for member in &status.members {
        if let Some(lease) = &member.lease {
            // Until its first heartbeat, a lease has no figure of its own.
            let slack = match lease.least_slack_ms {
                unset if unset > status.timeout_ms => status.slack_ms,
                slack => slack,
            };
            least.gauge(&[("member", &member.subject.member)], seconds(slack));
        }
    }
}

fn roles(page: &mut Page, status: &Status) {
    let candidacies = status.members.iter().filter_map(|it| it.candidacy.as_ref());
    let wanted = candidacies.map(|it| &*it.role);
    let names: BTreeSet<_> = wanted
        .chain(status.overview.iter().map(|it| &*it.role))
        .chain(status.roles.iter().map(|it| &*it.role))
        .collect();
    let mut each = |name, help, value: &dyn Fn(&str) -> Option<f64>| {
        let mut family = page.family(name, help);
        for role in &names {
            if let Some(value) = value(role) {
                family.gauge(&[("role", role)], value);
            }
        }
    };
    let view = |role: &str| status.roles.iter().find(|it| it.role == role);
    // One that is suspect may be muted, and on a host that is cut off it may have been replaced.
    let holder = |role: &str| {
        let id = view(role)?.incarnation.as_ref()?;
        let member = status
            .members
            .iter()
            .find(|it| it.subject.incarnation == *id)?;
        let is_held = (status.overview.iter()).any(|it| it.role == role && it.state == "held");
        let host = member.subject.host.as_ref();
        host.filter(|_| member.verdict == Verdict::Alive || is_held)
    };
    each("role_held", "Whether this host holds the role.", &|role| {
        Some((holder(role) == Some(&status.host)).into())
    });
    each(
        "role_vacant",
        "Whether the role has no holder that is alive.",
        &|role| Some(holder(role).is_none().into()),
    );
    each("role_epoch", "The epoch of the role's holder.", &|role| {
        Some(view(role)?.epoch? as f64)
    });
    each(
        "role_standbys",
        "The live members that could take the role.",
        &|role| {
            Some(
                status
                    .members
                    .iter()
                    .filter(|it| stands_by(it, role))
                    .count() as f64,
            )
        },
    );
    each(
        "role_cut_off",
        "Whether this host is cut off from the network of one of the role's addresses.",
        &|role| {
            let own = status
                .members
                .iter()
                .filter(|it| it.subject.host.as_ref() == Some(&status.host));
            let mut candidacies = own.filter_map(|it| it.candidacy.as_ref());
            Some(candidacies.any(|it| it.role == role && it.cut_off).into())
        },
    );
}

fn overview(page: &mut Page, status: &Status) {
    let mut each = |name, help, value: fn(&Overview) -> Option<f64>| {
        let mut family = page.family(name, help);
        for role in &status.overview {
            if let Some(value) = value(role) {
                family.gauge(&[("role", &role.role)], value);
            }
        }
    };
    let help = "Whether the role is held, and would fail over if its service or host failed now.";
    each("role_can_fail_over", help, |it| {
        Some(it.can_fail_over.into())
    });
    each("role_paused", "Whether the role is paused.", |it| {
        Some(it.paused.into())
    });
    let help = "When the role last failed over, in seconds since 1970.";
    each("role_last_failover_timestamp_seconds", help, |it| {
        unix_time(it.last_failover.as_ref()?)
    });
    let help = "The outage of the role's last failover.";
    each("role_last_outage_seconds", help, |it| {
        it.last_failover.as_ref()?.outage_ms.map(seconds)
    });
}

fn unix_time(failover: &Failover) -> Option<f64> {
    let time = humantime::parse_rfc3339(&failover.time).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
}

fn stands_by(member: &Member, role: &str) -> bool {
    let candidacy = member.candidacy.as_ref();
    member.verdict == Verdict::Alive
        && candidacy.is_some_and(|it| it.role == role && it.state == "standby")
}

fn totals(page: &mut Page, totals: &Totals) {
    let help = "The packets that the gates of this host's members have dropped.";
    (page.family("muted_packets_total", help)).counter(&[], totals.muted_packets);

    let help = "The commands of this host's members that have crashed, or exited with an error.";
    (page.family("crashes_total", help)).counter(&[], totals.crashes);

    let help = "The verdicts that this host has given, by cause.";
    let mut verdicts = page.family("verdicts_total", help);
    for it in &totals.verdicts {
        let labels = [("cause", &*it.cause), ("verdict", it.verdict.as_str())];
        verdicts.counter(&labels, it.count);
    }

    let help = "How much each layer has delayed heartbeats.";
    let mut delays = page.family("heartbeat_delay_seconds", help);
    delays.histogram(&[("layer", "waking")], &totals.waking_s);
    delays.histogram(&[("layer", "sending")], &totals.sending_s);
    delays.histogram(&[("layer", "proving")], &totals.proving_s);

    let help = "The share of its slack that each extension of a lease has used; past 1, it lapses.";
    (page.family("lease_slack_used_ratio", help)).histogram(&[], &totals.slack_used);
}
