//! Drop evidence that has to be asked for: what has changed on the NIC since the last reading.

use anyhow::Result;
use safetimer_protocol::LossCause;

use crate::hooks::Hooks;
use crate::stack::Stack;
use crate::topology::Attachment;
use crate::{ethtool, routing};

/// Each list has an entry for each port. The last leaves out those that are idle.
#[derive(Debug, PartialEq, Eq)]
struct Reading {
    carrier: Vec<(u32, bool)>,
    rings: Vec<(u32, Option<u32>)>,
    drops: Vec<(u64, Vec<(String, u64)>)>,
    misses: u64,
}

impl Reading {
    fn take(hooks: &Hooks, stack: &Stack) -> Result<Self> {
        let ports = || stack.ports.iter();
        let drops = |it: &routing::Link| Ok((it.dropped, ethtool::drop_counters(&it.name)?));
        Ok(Self {
            carrier: ports().map(|it| (it.carrier_changes, it.running)).collect(),
            rings: (ports().map(|it| (it.index, ethtool::ring_size(&it.name)))).collect(),
            drops: stack.active().map(drops).collect::<Result<_>>()?,
            misses: hooks.misses()?,
        })
    }
}

#[derive(Debug, Default)]
pub struct Counters {
    last: Option<Reading>,
}

impl Counters {
    /// Any change counts, not just a rise: a reset may hide one.
    pub fn check(&mut self, hooks: &Hooks, followed: &Attachment) -> Option<LossCause> {
        let read = || {
            let stack = Stack::under(&routing::link(followed.device.index)?)?;
            anyhow::Ok((Reading::take(hooks, &stack)?, stack))
        };
        let Ok((now, stack)) = read() else {
            return Some(LossCause::CountersUnreadable);
        };
        let cause = match &self.last {
            None => Some(LossCause::Start),
            Some(last) if last.carrier != now.carrier => Some(LossCause::Carrier),
            // A bond has moved to a port that the barriers did not have to cover.
            Some(_) if !stack.same_as(&followed.stack) => Some(LossCause::QueuesChanged),
            Some(last) if last.rings != now.rings => Some(LossCause::QueuesChanged),
            Some(last) if last.drops != now.drops => Some(LossCause::Counters),
            Some(last) if last.misses != now.misses => Some(LossCause::HookMissed),
            Some(_) => None,
        };
        self.last = Some(now);
        cause
    }
}
