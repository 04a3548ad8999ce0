//! What people ask of roles, and the supervisor that carries out a switchover.

use std::time::Duration;

use fastrand::Rng;
use safetimer_weakened::{
    Candidacy, Cause, Command, HostIndex, Incarnation, Instant, Kernel, Name, Node,
    SwitchoverReason,
};

use crate::agent::{Input, Order};
use crate::profile::{HOST_NAMES, Profile, below, one_in, pick};
use crate::time::Nanos;
use crate::workload::db;
use crate::world::{Happening, World};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// To this host, or to the best one.
    Switchover(Option<HostIndex>),
    Maintenance(bool),
    Ready(Incarnation),
    Status,
    Force,
}

impl Operation {
    pub fn apply(self, node: &mut Node, now: Instant, kernel: &impl Kernel) {
        match self {
            Self::Switchover(to) => {
                if let Ok(switchover) = node.plan_switchover(db(), to) {
                    node.switch_over(switchover);
                }
            }
            Self::Maintenance(on) => node.set_maintenance(now, on),
            Self::Ready(id) => node.set_ready(now, id),
            Self::Status => node.survey(now),
            Self::Force => drop(node.force_quorum(now, kernel)),
        }
    }
}

pub fn draw_candidacy(rng: &mut Rng, profile: &Profile, role: Name) -> Candidacy {
    if !profile.priorities {
        return Candidacy::new(role);
    }
    let waits = [Duration::ZERO, profile.timing.timeout];
    Candidacy {
        priority: pick(rng, &[50, 100, 100, 150]),
        preempt_after: one_in(rng, 3).then(|| pick(rng, &waits)),
        ready: !one_in(rng, 6),
        ..Candidacy::new(role)
    }
}

impl World {
    pub fn operate(&mut self, host: usize, operation: Operation) {
        trace!(self, host, "is told: {operation:?}");
        self.request(host, Input::Operate(operation));
    }

    pub fn order_any_switchover(&mut self, host: usize) {
        let to = HostIndex(below(&mut self.rng, self.hosts.len()));
        let to = Some(to).filter(|_| self.rng.bool());
        self.operate(host, Operation::Status);
        self.operate(host, Operation::Switchover(to));
    }

    pub fn order_maintenance(&mut self, host: usize, until: Nanos) {
        self.operate(host, Operation::Maintenance(true));
        let off = Operation::Maintenance(false);
        self.plan(until, Happening::Operate(host, off));
    }

    pub fn begin_switchover(
        &mut self,
        host: usize,
        id: Incarnation,
        to: HostIndex,
        reason: SwitchoverReason,
    ) {
        trace!(
            self,
            host, "{id} yields to {}: {reason:?}", HOST_NAMES[to.0]
        );
        self.judge_switchover(host, id, to.0, reason);
        let stopping = if self.chance(3) { self.span() } else { 0 };
        let end = Order::Command(Command::End(id, Cause::HandedOver));
        self.plan(self.now + stopping, Happening::Order(host, end));
    }
}
