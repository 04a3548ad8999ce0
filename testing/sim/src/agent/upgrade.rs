//! A new agent takes over from one that runs, with its members' gates open.

use safetimer_weakened::wire::Header;
use safetimer_weakened::{MemberSnapshot, Node, Sender, SenderSnapshot};

use super::UNIX_START;
use super::core_thread::CoreThread;
use crate::faults::Fault;
use crate::kernel::Maps;
use crate::profile::Mismatch;
use crate::time::{MILLISECOND, Nanos};
use crate::world::{Happening, Part, World};

impl World {
    /// It waits, until then at most, for a moment at which the old agent has nothing in hand.
    pub fn upgrade(&mut self, host: usize, until: Nanos) {
        // As after a restart, a new agent would not know of the longer timeout.
        let longer = matches!(self.profile.mismatch, Some(Mismatch::LongerTimeout(_)));
        if self.hosts[host].agent.is_none() || (longer && !self.profile.is_quorum()) {
            return;
        }
        let again = self.now + self.profile.timeout() / 16;
        if !self.try_upgrade(host) {
            if again < until {
                self.plan(again, Happening::Strike(host, Fault::Upgrade, until));
            }
        } else if self.chance(3) {
            let pause = self.span();
            self.freeze(host, until.min(self.now + pause));
        }
    }

    /// The new agent reads the host's file afresh.
    pub fn try_upgrade(&mut self, host: usize) -> bool {
        let old = self.hosts[host].agent.as_ref().expect("the agent runs");
        let at_rest = old.core.is_at_rest() && old.heartbeat.is_at_rest() && old.write.is_none();
        let Some(snapshot) = old.core.node.snapshot().ok().filter(|_| at_rest) else {
            return false;
        };
        let saved = |it: &MemberSnapshot| {
            let (deadline, limit) = old.heartbeat.deadlines_of(it.birth.id);
            let (birth, claim, stand) = (it.birth, it.claim, old.core.node.stand_of(it.birth.id));
            SenderSnapshot {
                birth,
                stand,
                claim,
                deadline,
                limit,
            }
        };
        let members = Vec::from_iter(snapshot.locals.iter().map(saved));
        trace!(
            self,
            host,
            "a new agent takes over {} members",
            members.len()
        );
        self.truth.tally.upgraded_members += members.len() as u64;

        let cluster = self.cluster_for(host, &snapshot.ledger);
        let (now, session) = (self.clock(host), self.rng.u64(..));
        let mut node = Node::new(cluster.clone(), now, session);
        node.set_ways(now, 1);
        node.restore(now, snapshot, UNIX_START + self.now / MILLISECOND);
        let machine = &mut self.hosts[host];
        let agent = machine.agent.as_mut().expect("the agent runs");
        // The slots stay, since they are the same memory.
        (agent.session, agent.header) = (session, Header::template(&cluster, session));
        agent.core = CoreThread::new(node, machine.nic.counters);
        (agent.heartbeat).restore(Sender::new(cluster, session), &members, &machine.kernel);
        machine.kernel.maps = Maps::default();
        (machine.nic.nonce, machine.nic.deafness.until_nonce) = (0, 0);

        self.collect_outputs(host, self.now);
        for service in 0..self.hosts[host].services.len() {
            if self.hosts[host].services[service].current.is_none() {
                self.start_service(host, service, 0);
            }
        }
        self.wake(host, Part::HeartbeatThread);
        self.wake(host, Part::CoreThread);
        true
    }
}
