//! Requests that change something, which only root may make.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use safetimer_client::{Candidacy, Member, Reply, Request, Verdict};
use safetimer_kernel::clock;
use safetimer_protocol::{Instant, Name, SwitchoverRefusal};

use super::client::{Client, parse_name};
use super::pausing;
use crate::inbox::{Message, Progress};
use crate::store;

/// How long a service may take to stop before `switchover` gives up waiting.
const LONGEST_SWITCHOVER: Duration = Duration::from_secs(300);
/// Time for each of four steps: a start, a preparation, quiescing, and the new agent's first word.
pub const LONGEST_RELOAD: Duration = Duration::from_secs(4 * 30);
const POLL: Duration = Duration::from_millis(5);

pub fn obey(client: &Client, request: Request) -> Result<()> {
    ensure!(client.uid() == 0, "only root may do that");
    let message = match request {
        Request::Switchover { role, to } => switch_over(client, &role, to.as_deref())?,
        Request::Maintenance { on } => maintain(client, on)?,
        Request::ForceQuorum => force_quorum(client)?,
        Request::Pause { on, role } => pausing::pause(client, on, role.as_deref())?,
        Request::Forget { role } => pausing::forget(client, &role)?,
        Request::Reload => return reload(client),
        _ => client.handles.fences.unfence()?,
    };
    client.write(&Reply::Done { message })
}

/// The `upgrade` thread answers, since this one never runs again if it succeeds.
fn reload(client: &Client) -> Result<()> {
    client.write_wait(Some(LONGEST_RELOAD))?;
    let queued = client
        .handles
        .reloads
        .try_post(Arc::clone(&client.connection));
    ensure!(queued, "too many reloads are waiting; try again later");
    Ok(())
}

fn force_quorum(client: &Client) -> Result<String> {
    let before = client.handles.setup.remembered().position.force.stamp;
    client.engine().ask(Message::ForceQuorum)??;
    let holds = client.cluster().generations().map(|it| it.timing.hold());
    let patience = holds.max().unwrap_or_default() * 3 + Duration::from_secs(5);
    client.write_wait(Some(patience))?;
    let (until, host) = (
        clock::now() + patience,
        client.cluster().name(client.cluster().me),
    );
    while !client
        .engine()
        .ask(|answer| Message::IsForced(before, answer))?
    {
        ensure!(
            clock::now() < until,
            "the quorum is not forced: either a majority has come back, or the state directory \
             cannot be written; see `safetimer status`"
        );
        std::thread::sleep(POLL);
    }
    Ok(format!(
        "the quorum is forced, and {host} serves alone. Start the other watchers one at a time, \
         where they can reach {host}; this ends by itself once a majority is back"
    ))
}

fn maintain(client: &Client, on: bool) -> Result<String> {
    store::set_maintenance(&client.handles.setup.state_dir, on)?;
    client.engine().ask(|done| Message::Maintenance(on, done))?;
    let host = client.cluster().name(client.cluster().me);
    Ok(if on {
        format!(
            "{host} is in maintenance: it takes no role, and hands over each of its own that has a standby"
        )
    } else {
        format!("{host} is out of maintenance, and may take roles")
    })
}

/// The host of a member that would take the role from this one.
fn preemptor(members: &[Member], role: Name, holder: Name) -> Option<&str> {
    let members = members.iter().filter(|it| it.verdict == Verdict::Alive);
    let stands =
        members.filter_map(|it| Some((it.subject.host.as_deref()?, it.candidacy.as_ref()?)));
    let stands = Vec::from_iter(stands.filter(|(_, it)| it.role == role.as_str()));
    let own = stands
        .iter()
        .find(|(host, _)| *host == holder.as_str())?
        .1
        .priority;
    let is_away = |it: &Candidacy| it.why_unready.as_deref() == Some("maintenance");
    let rivals = stands
        .iter()
        .filter(|(_, it)| it.preempts && it.priority > own && !is_away(it));
    rivals
        .max_by_key(|(_, it)| it.priority)
        .map(|(host, _)| *host)
}

fn switch_over(client: &Client, role: &str, to: Option<&str>) -> Result<String> {
    let cluster = client.cluster();
    let role = parse_name("role", role)?;
    let find = |host| {
        cluster
            .find(host)
            .with_context(|| format!("{host:?} is not in [hosts]"))
    };
    let wanted = to.map(find).transpose()?;
    let plan = match client
        .engine()
        .ask(|answer| Message::PlanSwitchover(role, wanted, answer))?
    {
        Ok(plan) => plan,
        Err(SwitchoverRefusal::Vacant) => bail!("this host knows no holder of the role {role}"),
        Err(SwitchoverRefusal::AlreadyThere) => {
            return Ok(format!(
                "{role} is already held by {}",
                to.unwrap_or_default()
            ));
        }
        Err(SwitchoverRefusal::NoStandby) => bail!(
            "{} has a standby for {role} that is alive, ready, out of maintenance and not cut off; \
             `safetimer status` shows the standbys, and whether this host reaches the watchers",
            to.map_or("no other host".into(), |host| format!(
                "nothing shows that {host}"
            ))
        ),
    };
    let (from, to) = (cluster.name(plan.from), cluster.name(plan.to));
    client.write_wait(Some(LONGEST_SWITCHOVER))?;
    let before = client.engine().ask(Message::Members)?;

    let (began, patience) = (
        clock::now(),
        client.timing().timeout * 4 + Duration::from_secs(2),
    );
    // An outage hides the standby, and with it the plan.
    let (mut vacant_since, mut has_begun) = (Instant::NEVER, false);
    let mut successor = None;
    while clock::now() < began + LONGEST_SWITCHOVER {
        let Progress {
            role: view,
            begun,
            promoted,
        } = client
            .engine()
            .ask(|answer| Message::Switchover(role, plan, answer))?;
        has_begun |= begun;
        let holder = view.and_then(|view| view.holder);
        if let Some((host, _)) = successor.filter(|it| Some(*it) != holder) {
            bail!(
                "{} took {role}, but lost it before it had started its service, or its --on-promote hook had succeeded; see its log, and `safetimer status`",
                cluster.name(host)
            );
        }
        let is_wanted = |host| host == plan.to || (wanted.is_none() && host != plan.from);
        match holder {
            Some((_, id)) if id == plan.holder => ensure!(
                has_begun || clock::now() < began + patience,
                "{from} has not begun to hand {role} over; it may be muted, its agent may be \
                 stopped, or it may not hear {to}"
            ),
            Some((host, _)) if is_wanted(host) && !promoted => successor = holder,
            Some((host, _)) if is_wanted(host) => {
                let epoch = view.and_then(|view| view.epoch);
                let epoch = epoch.map_or(String::new(), |epoch| format!(", with epoch {epoch}"));
                let (host, is_paused) = (
                    cluster.name(host),
                    client.handles.board.pauses().covers(Some(role)),
                );
                let warning = preemptor(&before, role, host).map_or(String::new(), |rival| match is_paused {
                    true => format!("\n{rival} has --preempt, and takes it back when the pause ends"),
                    false => format!(
                        "\nIt will not stay there: {rival} has --preempt and a higher priority, and takes it \
                         back after its --preempt-delay. To prevent that, run `safetimer pause on {role}`, or \
                         `safetimer maintenance on` on {rival}, and switch over again"
                    ),
                });
                return Ok(format!(
                    "{role} has moved from {from} to {host}{epoch}{warning}"
                ));
            }
            Some((host, _)) => bail!("{role} went to {}, not to {to}", cluster.name(host)),
            None => {
                vacant_since = vacant_since.min(clock::now());
                ensure!(
                    clock::now() < vacant_since + patience,
                    "{from} has given {role} up, but no host has taken it yet; see `safetimer status`"
                );
            }
        }
        std::thread::sleep(POLL);
    }
    if let Some((host, _)) = successor {
        bail!(
            "{} has taken {role}, and is still running its --on-promote hook",
            cluster.name(host)
        );
    }
    bail!("{from} is still stopping its service; {role} moves when it has")
}
