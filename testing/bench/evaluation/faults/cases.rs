//! The rows of the table.

use anyhow::Result;

use super::scene::{Scene, Setup};
use super::{causes, receiver, sender};

/// Whether heartbeats met a fault that was shown to be in force.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Met,
    /// They are answered before they get as far, while a probe was caught.
    Bypassed,
}

/// Begins the fault, calls [`Scene::hold`] and ends it. It fails unless the fault took effect.
type Fault = fn(&Scene) -> Result<Reach>;

pub struct Case {
    pub side: &'static str,
    pub layer: &'static str,
    pub how: &'static str,
    pub fault: Fault,
    pub setup: Setup,
    /// It takes a core, and would disturb a lab beside it.
    pub alone: bool,
    /// Why it cannot be injected under `sent`.
    pub not_under_sent: Option<&'static str>,
}

impl Case {
    pub fn name(&self) -> String {
        format!("{} {} {}", self.side, self.layer, self.how)
    }

    const fn with(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    const fn not_under_sent(mut self, why: &'static str) -> Self {
        self.not_under_sent = Some(why);
        self
    }

    const fn alone(mut self) -> Self {
        self.alone = true;
        self
    }
}

const fn tx(layer: &'static str, how: &'static str, fault: Fault) -> Case {
    Case {
        side: "sender",
        layer,
        how,
        fault,
        setup: Setup::Usual,
        alone: false,
        not_under_sent: None,
    }
}

const fn rx(layer: &'static str, how: &'static str, fault: Fault) -> Case {
    let mut case = tx(layer, how, fault);
    case.side = "receiver";
    case
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    tx("application", "delay: SIGSTOP", sender::stop_service),
    tx("application", "drop: it skips its beats", sender::skip_beats).with(Setup::Java),
    tx("agent", "delay: SIGSTOP", sender::stop_agent),
    tx("agent", "drop: SIGKILL", sender::kill_agent),
    tx("socket", "delay: `sendto` is held", sender::hold_send),
    tx("socket", "drop: `sendto` fails", sender::fail_send),
    tx("qdisc", "delay: an empty token bucket", sender::hold_qdisc),
    tx("qdisc", "drop: a head-drop queue", sender::drop_in_qdisc),
    tx("device", "delay: a tap's ring stalls", sender::stall_device).with(Setup::Tap)
        .not_under_sent("not injected: it refuses a tap, and a veth has no transmit ring"),
    tx("device", "drop: in the driver", sender::drop_in_device).with(Setup::Tap),
    rx("ring", "delay: no polls", receiver::stall_rings),
    rx("ring", "drop: it overflows", receiver::overflow_rings),
    rx("backlog", "delay: in an ifb queue", receiver::hold_backlog).with(Setup::Stacked),
    rx("backlog", "drop: in an ifb queue", receiver::drop_in_backlog).with(Setup::Stacked),
    rx("netfilter", "delay: a rule diverts to a queue", receiver::hold_in_netfilter),
    rx("netfilter", "drop: a rule", receiver::drop_in_netfilter),
    rx("socket buffer", "delay: its reader is held", receiver::hold_socket),
    rx("socket buffer", "drop: it overflows", receiver::overflow_socket),
    rx("agent", "delay: SIGSTOP", receiver::stop_agents),
    rx("agent", "drop: SIGKILL and a restart", receiver::restart_agents),
    tx("JVM", "a full garbage collection", causes::collect_garbage).with(Setup::FullHeap).alone(),
    tx("disk", "a blocked write to the heartbeat log", causes::block_disk).with(Setup::Logging),
];
