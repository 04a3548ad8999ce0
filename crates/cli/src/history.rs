//! `safetimer history`, as text.

use safetimer_client::{Delay, Failover, Phases};

pub fn text(failovers: &[Failover]) -> String {
    if failovers.is_empty() {
        return "No role has moved, as far as this host knows.\n".into();
    }
    Vec::from_iter(failovers.iter().map(entry)).join("\n")
}

/// As in `failover from a to b, with an outage of 215 ms`.
pub fn summary(it: &Failover) -> String {
    let (kind, from) = (&it.kind, it.from.as_deref().unwrap_or("an unknown host"));
    let what = match &it.to {
        None if kind == "switchover" => format!("{from} gave it up, and nobody has taken it"),
        None => format!("{from} lost it, and nobody has taken it"),
        Some(to) if to == from => format!("restart on {to}"),
        Some(to) => format!("{kind} from {from} to {to}"),
    };
    if let Some(overlap) = it.overlap_ms {
        let span = span(overlap);
        return format!(
            "{what}, after which both held it for about {span}; check the data of both"
        );
    }
    match it.outage_ms {
        // A service may go on serving through most of its stop.
        Some(outage) if kind == "switchover" => {
            format!("{what}, with an outage of at most {}", span(outage))
        }
        None if it.to.is_some() && !it.served => format!("{what}, where it has not been healthy"),
        Some(outage) => format!("{what}, with an outage of {}", span(outage)),
        None => what,
    }
}

pub fn why(it: &Failover) -> String {
    // The rest of a reason is advice.
    let reason = it.reason.split("; ").next().unwrap_or_default();
    match &it.detail {
        Some(detail) => format!("{reason} ({detail})"),
        None => reason.into(),
    }
}

fn entry(it: &Failover) -> String {
    let Phases {
        stopping_ms,
        detecting_ms,
        electing_ms,
        starting_ms,
    } = it.phases;
    let stopping = if it.cause == "check-failed" {
        "failing checks"
    } else {
        "stopping"
    };
    let phases = [
        (stopping, stopping_ms),
        ("detecting", detecting_ms),
        ("electing", electing_ms),
        ("starting", starting_ms),
    ];
    let layers = it.heartbeat_delay.map(
        |Delay {
             waking_ms,
             sending_ms,
             proving_ms,
         }| {
            list(
                [
                    ("waking", waking_ms),
                    ("sending", sending_ms),
                    ("proving", proving_ms),
                ]
                .map(|(name, it)| (name, Some(it))),
            )
        },
    );
    let rows = [
        ("cause", Some(format!("{}: {}", it.cause, it.reason))),
        ("detail", it.detail.clone()),
        ("check", it.check_output.clone()),
        ("outage", Some(list(phases)).filter(|it| !it.is_empty())),
        ("heartbeat", layers),
        ("epoch", it.epoch.map(|it| it.to_string())),
    ];
    let rows = rows
        .into_iter()
        .filter_map(|(title, it)| Some(format!("  {title:<9}  {}\n", printable(&it?))));
    format!(
        "{}  {}: {}\n{}",
        it.time,
        it.role,
        summary(it),
        String::from_iter(rows)
    )
}

/// Any user who may run a member can choose what its check is said to have written.
fn printable(text: &str) -> String {
    let letter = |it: char| {
        if it.is_control() {
            it.escape_default().to_string()
        } else {
            it.into()
        }
    };
    String::from_iter(text.chars().map(letter))
}

fn list<const N: usize>(parts: [(&str, Option<f64>); N]) -> String {
    let known = parts
        .into_iter()
        .filter_map(|(name, it)| Some(format!("{name} {}", span(it?))));
    Vec::from_iter(known).join(", ")
}

fn span(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..10_000.0 => format!("{millis:.0} ms"),
        ..600_000.0 => format!("{:.0} s", millis / 1e3),
        _ => format!("{:.0} min", millis / 60e3),
    }
}
