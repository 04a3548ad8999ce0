//! An agent's life: its start, what it leaves for its successor, and its end.

mod core_thread;
mod heartbeat_thread;
mod upgrade;

use std::collections::BTreeSet;

use safetimer_weakened::wire::Header;
use safetimer_weakened::{Ballot, Death, Gate, Incarnation, Member, Node, Sender, Slots};

use crate::faults::Fault;
use crate::kernel::{HostKernel, Maps};
use crate::quorum::Write;
use crate::time::{MILLISECOND, Nanos, nanos};
use crate::world::{Part, World};
use crate::{Property, Removal};
use core_thread::CoreThread;
pub use core_thread::Input;
use heartbeat_thread::HeartbeatThread;
pub use heartbeat_thread::{Order, Proof};

/// The wall clock at the start of a run, in milliseconds.
const UNIX_START: u64 = 1_000_000;
/// A crowded host that catches up with six others sends a third of this in one timeout.
const MAX_PACKETS: u32 = 3000;

pub struct Agent {
    pub session: u64,
    pub header: Header,
    pub heartbeat: HeartbeatThread,
    pub core: CoreThread,
    /// From here on, only under `quorum`. The slots are in the kernel, and go with the agent.
    pub slots: Slots,
    pub ballot: Ballot,
    pub write: Option<Write>,
    /// In which timeout of the run it last sent a packet, and how many it sent in that one.
    sent: (Nanos, u32),
}

/// What outlives an agent, but not a reboot.
#[derive(Default)]
pub struct RunDir {
    pub gates: BTreeSet<Incarnation>,
    /// Saved now and then, so it is usually out of date.
    pub members: Vec<Member>,
}

/// An earlier agent's gate. The world shuts it, or leaves that out.
struct Seized(Incarnation);

impl Gate for Seized {
    fn shut(&self) {}

    fn incarnation(&self) -> Option<Incarnation> {
        Some(self.0)
    }
}

impl World {
    pub fn start_agent(&mut self, host: usize) {
        if self.hosts[host].agent.is_some() || self.files.held.contains(&host) {
            return;
        }
        trace!(self, host, "the agent starts");
        let recorded = std::mem::take(&mut self.hosts[host].run_dir.gates);
        if self.keeps(Removal::ShutOnRestart) {
            recorded.iter().for_each(|id| self.shut_gate(host, *id));
        }
        let ledger = self.hosts[host].disk.open();
        let cluster = self.cluster_for(host, &ledger);
        let (now, session) = (self.clock(host), self.rng.u64(..));
        let mut node = Node::new(cluster.clone(), now, session);
        if !cluster.is_quorum() {
            node.set_ways(now, 1);
        } else {
            node.load_ledger(now, ledger, UNIX_START + self.now / MILLISECOND);
        }
        for id in recorded {
            let death = Death::by_shutting(&Seized(id)).expect("it has an id");
            node.disown(now, death, self.truth.life(id).name);
        }
        let machine = &mut self.hosts[host];
        for member in &machine.run_dir.members {
            node.remember(now, *member);
        }
        machine.kernel.maps = Maps::default();
        (machine.nic.nonce, machine.nic.deafness.until_nonce) = (0, 0);
        machine.agent = Some(Agent {
            session,
            header: Header::template(&cluster, session),
            slots: Slots::new(cluster.clone(), now, session),
            ballot: Ballot::default(),
            write: None,
            sent: (0, 0),
            heartbeat: HeartbeatThread::new(Sender::new(cluster, session)),
            core: CoreThread::new(node, machine.nic.counters),
        });
        if self.profile.faults.contains(&Fault::Deaf) && self.chance(2) {
            trace!(self, host, "its link is deaf from the start");
            self.hosts[host].nic.deafness.until = self.now + self.span();
        }
        self.collect_outputs(host, self.now);
        for service in 0..self.hosts[host].services.len() {
            self.start_service(host, service, 0);
        }
        self.wake(host, Part::HeartbeatThread);
        self.wake(host, Part::CoreThread);
    }

    /// The gates stay as they are.
    pub fn kill_agent(&mut self, host: usize) {
        trace!(self, host, "the agent is killed");
        self.hosts[host].agent = None;
    }

    pub fn crash_host(&mut self, host: usize) {
        self.kill_agent(host);
        let kernel: HostKernel = std::mem::take(&mut self.hosts[host].kernel);
        for id in kernel.gates.into_keys() {
            self.shut_gate(host, id);
        }
        let machine = &mut self.hosts[host];
        machine.run_dir = RunDir::default();
        machine.nic.power_off();
        machine.disk.power_off(self.rng.bool());
        machine.clock.boot = self.now;
    }

    pub fn save_members(&mut self, host: usize) {
        let machine = &mut self.hosts[host];
        if let Some(agent) = &machine.agent {
            machine.run_dir.members = agent.core.node.members();
        }
    }

    /// A loop that waits for the network takes time, so counting steps in one instant misses it.
    pub fn count_packet(&mut self, host: usize) {
        let known = self.agent(host).core.node.cluster().generations();
        let shortest = known.map(|it| nanos(it.timing.timeout)).min();
        let period = self.now
            / shortest
                .expect("it has its file")
                .min(self.profile.timeout());
        let sent = &mut self.agent(host).sent;
        *sent = (period, if sent.0 == period { sent.1 + 1 } else { 1 });
        if sent.1 > MAX_PACKETS {
            let text = format!("{} floods the network", crate::profile::HOST_NAMES[host]);
            self.truth.violate(self.now, Property::Rest, text);
            self.calm.over = true;
        }
    }

    /// Only the agent's own threads and hooks call this, and they run only while there is one.
    pub fn agent(&mut self, host: usize) -> &mut Agent {
        self.hosts[host].agent.as_mut().expect("the agent runs")
    }
}
