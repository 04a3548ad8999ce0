//! The counts that only grow, from which a monitor can take rates.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use safetimer_client::{Change, Totals, Verdict, VerdictCount};
use safetimer_protocol::Cause;

use super::Locals;
use crate::heartbeat::{Lease, SPREADS};
use crate::mailbox::lock;

/// Every cause of death starts at zero, because a monitor sees no rise in a count's first value.
static VERDICTS: LazyLock<Mutex<Vec<VerdictCount>>> = LazyLock::new(|| {
    let zero = |cause: &Cause| VerdictCount {
        verdict: Verdict::Dead,
        cause: cause.key().into(),
        count: 0,
    };
    Mutex::new(Cause::ALL.iter().map(zero).collect())
});
static MUTED_OF_THE_ENDED: AtomicU64 = AtomicU64::new(0);
/// A lease leaves the engine a moment before it is dropped, and the total must not dip meanwhile.
static MOST_MUTED: AtomicU64 = AtomicU64::new(0);

impl Drop for Lease {
    fn drop(&mut self) {
        MUTED_OF_THE_ENDED.fetch_add(self.gate.muted(), Relaxed);
    }
}

pub fn count(change: &Change) {
    let (verdict, cause) = match change {
        Change::Alive(subject) => (Verdict::Alive, &subject.cause),
        Change::Suspect(subject) => (Verdict::Suspect, &subject.cause),
        Change::Dead(subject) => (Verdict::Dead, &subject.cause),
        Change::Role(_) | Change::Other => return,
    };
    let mut verdicts = lock(&VERDICTS);
    match (verdicts.iter_mut()).find(|it| it.verdict == verdict && it.cause == *cause) {
        Some(known) => known.count += 1,
        None => verdicts.push(VerdictCount {
            verdict,
            cause: cause.clone(),
            count: 1,
        }),
    }
}

pub fn read(locals: &Locals) -> Totals {
    let leases = locals.ids().filter_map(|id| locals.lease(id));
    let of_the_living: u64 = leases.map(|lease| lease.gate.muted()).sum();
    let muted = of_the_living + MUTED_OF_THE_ENDED.load(Relaxed);
    Totals {
        muted_packets: MOST_MUTED.fetch_max(muted, Relaxed).max(muted),
        verdicts: lock(&VERDICTS).clone(),
        waking_s: SPREADS.waking.read(),
        sending_s: SPREADS.sending.read(),
        proving_s: SPREADS.proving.read(),
        slack_used: SPREADS.slack_used.read(),
    }
}
