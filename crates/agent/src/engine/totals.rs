//! The counts that only grow, from which a monitor can take rates.

use std::sync::atomic::Ordering::Relaxed;

use safetimer_client::{self as client, Change, Verdict, VerdictCount};
use safetimer_protocol::{Cause, Doubt};

use crate::delays::SPREADS;
use crate::lease::MUTED_OF_THE_ENDED;

pub struct Totals {
    verdicts: Vec<VerdictCount>,
    /// A lease leaves the engine a moment before it is dropped, and the total must not dip meanwhile.
    most_muted: u64,
}

impl Totals {
    /// Mutes and every cause of death start at zero, because a monitor sees no rise in a count's first value.
    pub fn new() -> Self {
        let zero = |cause: &Cause| VerdictCount {
            verdict: Verdict::Dead,
            cause: cause.key().into(),
            count: 0,
        };
        let mutes = VerdictCount {
            verdict: Verdict::Suspect,
            cause: Doubt::Muted(Cause::Unknown).key().into(),
            count: 0,
        };
        Self {
            verdicts: Cause::ALL.iter().map(zero).chain([mutes]).collect(),
            most_muted: 0,
        }
    }

    pub fn count(&mut self, change: &Change) {
        let (verdict, cause) = match change {
            Change::Alive(subject) => (Verdict::Alive, &subject.cause),
            Change::Suspect(subject) => (Verdict::Suspect, &subject.cause),
            Change::Dead(subject) => (Verdict::Dead, &subject.cause),
            Change::Role(_) | Change::Other => return,
        };
        match (self.verdicts.iter_mut()).find(|it| it.verdict == verdict && it.cause == *cause) {
            Some(known) => known.count += 1,
            None => self.verdicts.push(VerdictCount {
                verdict,
                cause: cause.clone(),
                count: 1,
            }),
        }
    }

    pub fn read(&mut self, muted_of_the_living: u64) -> client::Totals {
        let muted = muted_of_the_living + MUTED_OF_THE_ENDED.load(Relaxed);
        self.most_muted = self.most_muted.max(muted);
        client::Totals {
            muted_packets: self.most_muted,
            verdicts: self.verdicts.clone(),
            crashes: 0,
            waking_s: SPREADS.waking.read(),
            sending_s: SPREADS.sending.read(),
            proving_s: SPREADS.proving.read(),
            slack_used: SPREADS.slack_used.read(),
        }
    }
}
