//! Keeps a muted member frozen, so that it writes no more to its disks than a killed one would.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use safetimer_kernel::cgroup::Freezer;
use safetimer_kernel::clock;
use safetimer_kernel::fence::late;
use safetimer_protocol::{Instant, Millis};

use super::client::Client;
use crate::late_packets;
use crate::member::LocalMember;

/// The member's `run` does the same, in case the agent is what has stalled. Each looks at the gate
/// again after it has acted, so they end up in agreement.
pub struct Stillness {
    freezer: Freezer,
    /// How long the member had been muted in all, at the last look.
    muted: Duration,
}

impl Stillness {
    /// `None` for a member that cannot resume.
    pub fn of(client: &Client, member: &LocalMember) -> io::Result<Option<Self>> {
        if member.join.patience(client.cluster()).is_zero() {
            return Ok(None);
        }
        Ok(Some(Self {
            freezer: member.gated.freezer()?,
            muted: member.lease.gate.own_clock().muted,
        }))
    }

    pub fn follow_gate(&mut self, client: &Client, member: &LocalMember) {
        let gate = &member.lease.gate;
        if gate.is_lapsed() {
            member.held_still.store(true, SeqCst);
            self.freezer.set(true);
        }
        if !gate.is_open() || !member.held_still.load(SeqCst) {
            return;
        }
        self.freezer.set(false);
        member.held_still.store(false, SeqCst);
        let before = std::mem::replace(&mut self.muted, gate.own_clock().muted);
        let lasted = self.muted - before;
        if lasted.is_zero() {
            return;
        }
        log::info!(
            "member {} resumed after {}",
            member.join.name,
            Millis(lasted)
        );
        client.handles.fences.announce_again(&member.lease);
        if lasted >= late::ABANDONED {
            late_packets::warn_of(client.engine(), late::enrol(member.gated.cgroup.id(), gate));
        }
    }

    /// For a member whose gate is shut: returns until when it may run, to learn of that. The span
    /// counts from its lapse, so one that was replaced long ago writes and answers nothing more.
    pub fn let_linger(&self, member: &LocalMember, span: Duration) -> Instant {
        let (now, own) = (clock::now(), member.lease.gate.own_clock());
        let until = now.min(own.stops_at + own.muted) + span;
        if now < until {
            self.freezer.set(false);
        }
        until
    }
}

impl AsFd for Stillness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.freezer.as_fd()
    }
}
