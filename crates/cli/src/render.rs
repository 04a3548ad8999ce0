//! Text for people.

use std::path::Path;

use comfy_table::{ContentArrangement, Table, presets};
use safetimer_agent::assessment;
use safetimer_agent::config::Config;
use safetimer_agent::doctor::{Finding, Level};
use safetimer_client::{Host, Member, Role, Status, Verdict};

use crate::headlines;

const WIDTH: u16 = 100;

fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}

fn section<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rows = [header.map(String::from)].into_iter().chain(rows);
    format!("\n{}\n", table(rows).trim_fmt())
}

pub fn initialised(path: &Path, config: &Config) -> String {
    let next = "Copy both to every host, then run `safetimer doctor` and `safetimer agent` there.";
    format!(
        "Wrote {} and {}.\n{next}\n",
        path.display(),
        config.key_file.display()
    )
}

pub fn status(status: &Status) -> String {
    let Status {
        host,
        rule,
        timeout_ms,
        ..
    } = status;
    let mut text = headlines::all(status);
    let (current, past): (Vec<_>, Vec<_>) = status.warnings.iter().partition(|it| it.current);
    for warning in current {
        text += &format!("WARNING: {}.\n", warning.message);
    }
    for (host, trouble) in assessment::troubles(status) {
        text += &format!("TROUBLE on {host}: {}.\n", without_status_advice(&trouble));
    }
    text += &format!("\nThis is {host}. The rule is `{rule}`, and the timeout {timeout_ms} ms.");
    text += &(status.generation.filter(|it| *it > 1))
        .map_or("\n".into(), |it| format!(" Generation {it} is in force.\n"));
    if status.paused {
        text += "Every member is paused, until `safetimer pause off`.\n";
    }
    if status.maintenance {
        text += "It is in maintenance, and takes no role until `safetimer maintenance off`.\n";
    }
    let fences = &status.fences;
    if fences.host_fenced {
        text += "It is fenced: all that is not exempt is muted until `safetimer unfence`.\n";
    } else if let Some(member) = &fences.host_scope {
        text += &format!("The whole host is gated with the member {member}.\n");
    }
    if !fences.addresses.is_empty() {
        text += &format!("It holds {}.\n", fences.addresses.join(", "));
    }
    for member in &status.members {
        if let (Some(host), Some(it)) = (
            &member.subject.host,
            member.candidacy.as_ref().filter(|it| it.cut_off),
        ) {
            let (role, so) = (
                &it.role,
                match it.state.as_str() {
                    "holder" | "handing-over" => "It gives way as soon as a standby can serve",
                    _ => "It takes the role only if no other host can",
                },
            );
            text += &format!(
                "CUT OFF: {host} gets no answers on the network of {role}'s address. {so}. Its log names the interface.\n"
            );
        }
    }
    if let Some(barriers) = &status.barriers {
        let detail = &barriers.detail;
        text += &match barriers.queues.zip(barriers.round_trip_ms) {
            Some((queues, trip)) => format!(
                "Barriers reach every receive queue ({queues}) in {trip:.2} ms, by way of {detail}.\n"
            ),
            None => format!("No silence can be proven: {detail}.\n"),
        };
    }
    let hosts = status.hosts.iter().map(|host| host_row(status, host));
    let heard = if rule == "quorum" {
        "HEARD BY"
    } else {
        "HEARD"
    };
    text += &section(["HOST", "ADDRESS", "WATCHER", heard], hosts.collect());
    let members = status
        .members
        .iter()
        .map(|member| member_row(status, member));
    text += &section(
        ["MEMBER", "HOST", "INCARNATION", "VERDICT", "DETAIL"],
        members.collect(),
    );
    let roles = status.roles.iter().map(|role| role_row(status, role));
    text += &section(
        ["ROLE", "HOLDER", "EPOCH", "STANDBYS (PRIORITY)"],
        roles.collect(),
    );
    let warnings = past
        .iter()
        .map(|it| [it.time.clone(), without_status_advice(&it.message)]);
    text + &section(["LAST SEEN", "WARNING"], warnings.collect())
}

/// Reasons are also written for logs, whose readers are sent here.
fn without_status_advice(reason: &str) -> String {
    let clauses = reason
        .split("; ")
        .filter(|it| !it.contains("`safetimer status`"));
    Vec::from_iter(clauses).join("; ")
}

fn host_row(status: &Status, host: &Host) -> [String; 4] {
    let hearers = host.heard_by.as_ref().map(|watchers| watchers.join(" "));
    let heard = match host.heard_ms_ago {
        _ if hearers.as_deref() == Some("") => "no watcher that answers".into(),
        _ if hearers.is_some() => hearers.unwrap_or_default(),
        _ if host.host == status.host => "this host".into(),
        Some(ago) if ago < 10_000.0 => format!("{ago:.0} ms ago"),
        Some(ago) => format!("{:.0} s ago", ago / 1e3),
        None if status.barriers.is_none() => "only by watchers".into(),
        None => "never".into(),
    };
    let watcher = match (host.watcher, host.answers) {
        (false, _) => "no",
        (true, Some(false)) => "no answer",
        (true, _) => "yes",
    };
    [
        host.host.clone(),
        addresses(host),
        watcher.into(),
        match &host.condition {
            Some(it) if it.maintenance => format!("{heard} (in maintenance)"),
            _ => heard,
        },
    ]
}

fn addresses(host: &Host) -> String {
    let path = |it: &safetimer_client::HostPath| match it.up {
        Some(false) => format!("{} (down)", it.address),
        _ => it.address.clone(),
    };
    match host.paths.len() {
        0 | 1 => host.address.clone(),
        _ => Vec::from_iter(host.paths.iter().map(path)).join(", "),
    }
}

fn role_row(status: &Status, role: &Role) -> [String; 4] {
    let standby = |member: &Member| {
        let candidacy = (member.candidacy.as_ref()).filter(|it| it.role == role.role)?;
        let note = match (candidacy.state.as_str(), member.verdict) {
            ("standby" | "unready", Verdict::Suspect) => ", suspect",
            ("standby" | "unready", _) if candidacy.cut_off => ", cut off",
            ("standby", _) => "",
            ("unready", _) => match candidacy.why_unready.as_deref() {
                Some("maintenance") => ", in maintenance",
                Some("check-failing") => ", check failing",
                Some("backing-off") => ", backing off",
                Some("stopping") => ", stopping",
                Some("address-taken") => ", address taken",
                _ => ", not ready",
            },
            _ => return None,
        };
        Some(format!(
            "{} ({}{note})",
            member.subject.host.as_ref()?,
            candidacy.priority
        ))
    };
    let mut members = status.members.iter();
    let holder = members.find(|it| Some(&it.subject.incarnation) == role.incarnation.as_ref());
    [
        role.role.clone(),
        match (
            &role.host,
            holder.filter(|it| it.verdict == Verdict::Suspect),
        ) {
            (None, _) => "vacant".into(),
            (Some(host), Some(it)) if it.lease.is_some() => format!("{host} (muted)"),
            (Some(host), Some(_)) => format!("{host} (suspect)"),
            (Some(host), None) => match holder.and_then(|it| it.candidacy.as_ref()) {
                Some(it) if it.cut_off => format!("{host} (cut off)"),
                Some(it) if it.promoting => format!("{host} (promoting)"),
                _ => host.clone(),
            },
        },
        role.epoch.map_or("-".into(), |epoch| epoch.to_string()),
        Vec::from_iter(status.members.iter().filter_map(standby)).join(", "),
    ]
}

fn member_row(status: &Status, member: &Member) -> [String; 5] {
    let subject = member.subject.clone();
    let running = (member.lease.as_ref()).filter(|_| member.verdict != Verdict::Suspect);
    let detail = running.map_or(without_status_advice(&subject.reason), |lease| {
        let used = 100.0 * (1.0 - lease.least_slack_ms / status.slack_ms).clamp(0.0, 1.0);
        format!("its slowest heartbeat used {used:.0}% of the time allowed")
    });
    let host = subject.host.unwrap_or_else(|| "unknown".into());
    [
        subject.member,
        host,
        subject.incarnation,
        member.verdict.as_str().into(),
        detail,
    ]
}

pub fn findings(findings: &[Finding]) -> String {
    let row = |finding: &Finding| {
        let level = match finding.level {
            Level::Ok => "ok",
            Level::Warn => "warn",
            Level::Fail => "FAIL",
        };
        [level.into(), finding.topic.into(), finding.message.clone()]
    };
    let mut table = table(findings.iter().map(row));
    // A file or a pipe gets each finding on one line, for `grep`.
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(WIDTH);
    }
    table.trim_fmt() + "\n"
}
