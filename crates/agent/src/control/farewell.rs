//! An application that gives up its role ends its member. What it has written is delivered first.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use nix::unistd::Pid;
use safetimer_client::Terms;
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::clock;
use safetimer_member::{Deputy, Opening, Stop};

/// The libraries wait 5 s for the answer to a release.
const LONGEST_MS: u64 = 2_000;

#[derive(Default)]
pub struct Farewell {
    member: OnceLock<(Arc<Cgroup>, Terms)>,
    winding_down: AtomicBool,
}

impl Farewell {
    pub fn prepare(&self, cgroup: &Arc<Cgroup>, terms: &Terms) {
        let mut terms = terms.clone();
        terms.stop_ms = terms.stop_ms.map(|it| it.min(LONGEST_MS));
        self.member.get_or_init(|| (Arc::clone(cgroup), terms));
    }

    pub fn note_stop(&self, deputy: Option<&Deputy>) {
        (self.winding_down).store(deputy.is_some_and(Deputy::is_winding_down), SeqCst);
    }

    /// Whether a planned stop will end the member, once all its processes have had their time.
    pub fn is_left_to_stop(&self) -> bool {
        self.winding_down.load(SeqCst)
    }

    /// Waits for the send queues, unless the member ends. Returns what to tell the operator.
    pub fn drain(&self, has_ended: impl Fn() -> bool) -> Option<String> {
        let (cgroup, terms) = self.member.get()?;
        // A stop that opens so signals nobody.
        let nobody = Pid::this();
        let mut stop = Stop::begin(
            cgroup,
            nobody,
            Opening::Finished,
            (terms, true),
            clock::now(),
        );
        while !stop.poll(cgroup, clock::now()) && !has_ended() {
            clock::wait([], stop.wake(clock::now()));
        }
        stop.loss()
    }
}
