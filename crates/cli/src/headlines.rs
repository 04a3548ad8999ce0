//! The first lines of `status`: how each role stands, in words for somebody who has just been paged.

use std::time::{Duration, SystemTime};

use safetimer_agent::assessment;
use safetimer_client::{Failover, Overview, Status};

use crate::history;

/// A failover is shown under its role for this long.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

/// One for each role, the worst first.
pub fn all(status: &Status) -> String {
    let mut roles = Vec::from_iter(&status.overview);
    roles.sort_by_key(|it| (it.state == "held", it.can_fail_over));
    let told = roles
        .into_iter()
        .map(|it| headline(status, it) + &remarks(status, it) + &last_move(it));
    match (
        String::from_iter(told),
        assessment::lack_of_majority(status),
    ) {
        (text, _) if !text.is_empty() => text,
        (_, Some(lack)) => format!("DOWN: no member can run here. {}\n", sentence(&lack)),
        (_, None) => "No role is known. `safetimer run --role` makes one.\n".into(),
    }
}

/// What `status --check` objects to. It is empty if all is well.
pub fn objections(status: &Status) -> String {
    if status.overview.is_empty() && assessment::lack_of_majority(status).is_some() {
        return all(status);
    }
    let mut roles = Vec::from_iter(status.overview.iter().filter(|it| !it.can_fail_over));
    roles.sort_by_key(|it| it.state == "held");
    String::from_iter(roles.into_iter().map(|it| headline(status, it)))
}

fn headline(status: &Status, overview: &Overview) -> String {
    let (role, host) = (
        &overview.role,
        overview.host.as_deref().unwrap_or("its host"),
    );
    let since =
        (overview.since.as_deref()).map_or(String::new(), |it| format!(" since {}", moment(it)));
    let lack = assessment::lack_of_majority(status);
    let obstacles = match &lack {
        Some(lack) => sentence(lack),
        None => Vec::from_iter(overview.obstacles.iter().map(|it| sentence(it))).join(" "),
    };
    let successors = overview.successors.join(" or ");
    let outlook = match successors.is_empty() {
        true => obstacles.clone(),
        false => format!("It should go to {successors} in a moment."),
    };
    match overview.state.as_str() {
        "held" if overview.can_fail_over => {
            format!("OK: {host} has held `{role}`{since}. It could fail over to {successors}.\n")
        }
        "held" if overview.paused => {
            format!("PAUSED: {host} has held `{role}`{since}. {obstacles}\n")
        }
        "held" => format!(
            "AT RISK: {host} has held `{role}`{since}, but it could not fail over now. {obstacles}\n"
        ),
        "starting" => format!(
            "STARTING: {host} has taken `{role}`, but its service has yet to prove healthy. It has not been served{since}.\n"
        ),
        "muted" => format!(
            "DOWN: `{role}` has been muted on {host}{since}. It resumes by itself unless it has been replaced. {}\n",
            lack.map_or("Its heartbeats are late.".into(), |it| sentence(&it))
        ),
        "suspect" if lack.is_some() => format!(
            "DOWN, or hidden from this host: the holder of `{role}`, {host}, has not been heard{since}. {obstacles}\n"
        ),
        "suspect" => {
            format!("DOWN: the holder of `{role}`, {host}, has not been heard{since}. {outlook}\n")
        }
        _ if lack.is_some() && since.is_empty() => {
            format!("DOWN, or hidden from this host: no holder of `{role}` is known. {obstacles}\n")
        }
        _ if since.is_empty() => format!("DOWN: nobody holds `{role}`. {outlook}\n"),
        _ => format!("DOWN: nobody has held `{role}`{since}. {outlook}\n"),
    }
}

fn remarks(status: &Status, overview: &Overview) -> String {
    let mut candidacies = status.members.iter().filter_map(|it| it.candidacy.as_ref());
    let ails = candidacies
        .any(|it| it.role == overview.role && it.state == "holder" && it.why_unready.is_some());
    let ailing =
        ails.then(|| "  NOT SERVING: its service is stopped, or fails its check.\n".into());
    let count = overview.recent_failovers;
    let flapping =
        (count >= 3).then(|| format!("  FLAPPING: it has lost {count} holders in ten minutes.\n"));
    String::from_iter(ailing.into_iter().chain(flapping))
}

fn last_move(overview: &Overview) -> String {
    let is_recent = |it: &&Failover| age(&it.time).is_none_or(|it| it < RECENT);
    let mut moves = Vec::from_iter(
        [&overview.last_failover, &overview.last_move]
            .into_iter()
            .flatten()
            .filter(is_recent),
    );
    moves.dedup();
    let line = |it: &Failover| {
        format!(
            "  At {}: {}: {}.\n",
            moment(&it.time),
            history::summary(it),
            history::why(it)
        )
    };
    String::from_iter(moves.into_iter().map(line))
}

fn age(time: &str) -> Option<Duration> {
    SystemTime::now()
        .duration_since(humantime::parse_rfc3339(time).ok()?)
        .ok()
}

/// As in `03:12:09 UTC (5 min ago)`, and with its date if it is long ago.
fn moment(time: &str) -> String {
    let (date, rest) = time.split_once('T').unwrap_or_default();
    let (clock, seconds) = (
        rest.get(..8).unwrap_or(rest),
        age(time).unwrap_or_default().as_secs(),
    );
    match seconds {
        0..120 => format!("{clock} UTC ({seconds} s ago)"),
        120..7200 => format!("{clock} UTC ({} min ago)", seconds / 60),
        7200..172_800 => format!("{date} {clock} UTC ({} h ago)", seconds / 3600),
        _ => format!("{date} {clock} UTC ({} days ago)", seconds / 86_400),
    }
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    let first = String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase));
    format!("{first}{}.", letters.as_str())
}
