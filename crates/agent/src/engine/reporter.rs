//! What the engine keeps only to tell operators, and the status that it makes of that.

use safetimer_client as client;
use safetimer_kernel::clock;
use safetimer_protocol::{Hearing, HostIndex, Instant, Progress};

use super::one_way::OneWay;
use super::totals::Totals;
use super::views::View;
use super::warnings::Warnings;
use super::{changes, paths};
use crate::delays::{SPREADS, millis};
use crate::network::Network;

pub struct Reporter {
    pub warnings: Warnings,
    pub totals: Totals,
    pub realtime: bool,
    started: Instant,
    one_way: OneWay,
}

/// The rest of what it reports on.
pub struct Scene<'a> {
    pub view: View<'a>,
    pub network: &'a Network,
    /// Those of a watcher under `sent`.
    pub barriers: Option<client::Barriers>,
}

impl Reporter {
    pub fn new() -> Self {
        Self {
            warnings: Warnings::default(),
            totals: Totals::new(),
            realtime: true,
            started: clock::now(),
            one_way: OneWay::default(),
        }
    }

    /// What the other hosts should know of this one.
    pub fn condition(&mut self, scene: Scene<'_>, is_stopping: bool) -> client::Condition {
        let node = scene.view.node;
        let one_way = self.one_way.look(&scene.view, scene.network);
        let obstacle = match scene.barriers {
            _ if is_stopping => Some("its agent is stopping".into()),
            _ if node.is_blank() => {
                Some("it has no epochs, and needs the other watchers to recover them".into())
            }
            Some(barriers) if !barriers.working => Some(barriers.detail),
            _ => one_way,
        };
        // Of a change, the others see the rest for themselves.
        let own = Progress {
            change: None,
            forced: None,
            other_files: Vec::new(),
            ..node.progress(clock::now())
        };
        let latest = self
            .warnings
            .recent()
            .into_iter()
            .rev()
            .map(|it| it.message);
        let all = changes::warnings(node.cluster(), &own)
            .into_iter()
            .chain(latest);
        let mut warnings = Vec::from_iter(all.take(3));
        // Warnings that repeat in turn would otherwise look like news.
        warnings.sort();
        client::Condition {
            maintenance: node.in_maintenance(),
            obstacle,
            warnings,
        }
    }

    pub fn status(
        &mut self,
        Scene {
            view,
            network,
            barriers,
        }: Scene<'_>,
        fences: client::Fences,
        hearing: Option<&Hearing>,
    ) -> Box<client::Status> {
        let (node, cluster) = (view.node, view.node.cluster());
        let leases = view.locals.all().values().map(|it| &it.member.lease);
        let hosts = (0..cluster.hosts.len()).map(HostIndex);
        let shown = |it: &_| cluster.is_listed(*it) || cluster.is_watcher(*it) || *it == cluster.me;
        let host = |it| client::Host {
            paths: paths::describe(network, cluster, self.started, it),
            ..view.host(it, hearing)
        };
        let hosts = Vec::from_iter(hosts.filter(shown).map(host));
        let (progress, time) = (node.progress(clock::now()), crate::log::timestamp());
        let present = [
            changes::warnings(cluster, &progress),
            paths::warnings(&hosts),
        ];
        let present = present.concat().into_iter().map(|message| client::Warning {
            message,
            time: time.clone(),
            current: true,
        });
        Box::new(client::Status {
            version: client::VERSION,
            host: view.host_name(cluster.me),
            rule: cluster.timing.rule.to_string(),
            timeout_ms: millis(cluster.timing.timeout),
            slack_ms: millis(cluster.timing.slack()),
            uptime_s: clock::now().since(self.started).as_secs(),
            worst_delay: SPREADS.worst.worst().into(),
            realtime: self.realtime,
            maintenance: node.in_maintenance(),
            barriers,
            generation: progress.in_force,
            file_generation: progress.file,
            change: changes::change(cluster, &progress),
            forced: changes::forced(cluster, &progress),
            hosts,
            members: view.members(),
            roles: Vec::from_iter(node.roles().into_iter().map(|it| view.role(it))),
            overview: Vec::new(),
            paused: false,
            fences,
            warnings: present.chain(self.warnings.recent()).collect(),
            totals: self.totals.read(leases.map(|it| it.gate.muted()).sum()),
        })
    }
}
