//! Requests that change something, which only root may make.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use safetimer_client::{Reply, Request};
use safetimer_kernel::clock;
use safetimer_protocol::{HandoverRefusal, Instant};

use super::{Client, parse_name};
use crate::engine::Message;
use crate::{fence, store, takeover};

/// How long a service may take to stop before `switchover` gives up waiting.
const LONGEST_HANDOVER: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(5);

impl Client {
    pub(super) fn obey(&self, request: Request) -> Result<()> {
        ensure!(self.peer.uid() == 0, "only root may do that");
        let message = match request {
            Request::Switchover { role, to } => self.switch_over(&role, to.as_deref())?,
            Request::Maintenance { on } => self.maintain(on)?,
            _ => fence::unfence(&self.shared)?,
        };
        self.write(&Reply::Done { message })
    }

    /// The thread that hands over answers, since this one never runs again if it succeeds.
    pub(super) fn reload(&self) -> Result<()> {
        ensure!(self.peer.uid() == 0, "only root may do that");
        let millis = Some(takeover::LONGEST_RELOAD.as_millis() as u64);
        self.write(&Reply::Wait { millis })?;

        self.shared.reloads.post(Arc::clone(&self.connection));
        Ok(())
    }

    fn maintain(&self, on: bool) -> Result<String> {
        store::set_maintenance(&self.shared.state_dir, on)?;
        self.ask_engine(|done| Message::Maintenance(on, done))?;
        let host = self.shared.cluster.name(self.shared.cluster.me);
        Ok(if on {
            format!(
                "{host} is in maintenance: it takes no role, and hands over each of its own that has a standby"
            )
        } else {
            format!("{host} is out of maintenance, and may take roles")
        })
    }

    fn switch_over(&self, role: &str, to: Option<&str>) -> Result<String> {
        let cluster = &self.shared.cluster;
        let role = parse_name("role", role)?;
        let find = |host| {
            cluster
                .find(host)
                .with_context(|| format!("{host:?} is not in [hosts]"))
        };
        let wanted = to.map(find).transpose()?;
        let plan = match self.ask_engine(|reply| Message::PlanSwitchover(role, wanted, reply))? {
            Ok(plan) => plan,
            Err(HandoverRefusal::Vacant) => bail!("this host knows no holder of the role {role}"),
            Err(HandoverRefusal::AlreadyThere) => {
                return Ok(format!(
                    "{role} is already held by {}",
                    to.unwrap_or_default()
                ));
            }
            Err(HandoverRefusal::NoStandby) => bail!(
                "{} has a standby for {role} that is alive, ready and out of maintenance",
                to.map_or("no other host".into(), |host| format!(
                    "nothing shows that {host}"
                ))
            ),
        };
        let (from, to) = (cluster.name(plan.from), cluster.name(plan.to));
        let millis = Some(LONGEST_HANDOVER.as_millis() as u64);
        self.write(&Reply::Wait { millis })?;

        let (began, patience) = (
            clock::now(),
            cluster.timing.timeout * 4 + Duration::from_secs(2),
        );
        let mut vacant_since = Instant::NEVER;
        while clock::now() < began + LONGEST_HANDOVER {
            let (view, begun) = self.ask_engine(|reply| Message::Switchover(role, plan, reply))?;
            match view.and_then(|view| view.holder) {
                Some((_, id)) if id == plan.holder => ensure!(
                    begun || clock::now() < began + patience,
                    "{from} has not begun to hand {role} over; its agent may be stopped, or may not hear {to}"
                ),
                Some((host, _)) if host == plan.to || (wanted.is_none() && host != plan.from) => {
                    let epoch = view.and_then(|view| view.epoch);
                    let epoch =
                        epoch.map_or(String::new(), |epoch| format!(", with epoch {epoch}"));
                    return Ok(format!(
                        "{role} has moved from {from} to {}{epoch}",
                        cluster.name(host)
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
        bail!("{from} is still stopping its service; {role} moves when it has")
    }
}
