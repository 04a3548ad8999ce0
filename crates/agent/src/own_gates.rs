//! The thread that tells the kernel which gate is which incarnation's. Each change waits for an RCU
//! grace period, and nothing else should.

use std::collections::BTreeMap;
use std::sync::Arc;

use safetimer_protocol::Incarnation;

use crate::lease::Lease;
use crate::mailbox::Latest;
use crate::network::Programs;

/// Those of all this host's members.
pub type Leases = BTreeMap<Incarnation, Arc<Lease>>;

pub fn keep(programs: &Programs, wanted: &Latest<Leases>) {
    let gates = match programs {
        Programs::Sent(hooks) => &hooks.own_gates,
        Programs::Quorum(voter) => &voter.own_gates,
    };
    // With whether the kernel took it.
    let mut tried = BTreeMap::new();
    loop {
        let leases = wanted.wait();
        tried.retain(|id, added| {
            let lives = leases.contains_key(id);
            if *added && !lives {
                gates.remove(*id);
            }
            lives
        });
        // Skipping those that have ended keeps short lives from holding the others up.
        for (id, lease) in leases.into_iter().filter(|(_, it)| !it.gate.is_shut()) {
            tried.entry(id).or_insert_with(|| {
                let warn = |error: &_| log::warn!("only the agent can stop {id}: {error:#}");
                gates.add(id, &lease.gate).inspect_err(warn).is_ok()
            });
        }
    }
}
