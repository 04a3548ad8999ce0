//! The watcher's side of the `sent` rule: barriers, then counters, then the stamps, then `dead`.

use std::time::Duration;

use super::{Kernel, Node, Output};
use crate::{
    BarrierReturn, Cause, Doubt, HostIndex, Instant, Loss, LossCause, Member, Rejection, Safeguard,
    Verdict,
};

/// Rounds go on while all is well, so that an old drop is not first noticed during a failover,
/// and a broken way is known before it is needed.
const IDLE_ROUND_GAP: Duration = Duration::from_millis(500);
/// Each failed round adds this much to the pause before the next, up to half the idle gap.
const BACKOFF: Duration = Duration::from_millis(10);

impl Node {
    /// The ways that a barrier can take have changed. They are numbered in order of preference.
    pub fn set_ways(&mut self, now: Instant, ways: usize) {
        self.barriers.set_ways(ways);
        self.last_round = None;
        self.wake_by(now);
    }

    pub fn handle_barrier(&mut self, now: Instant, barrier: BarrierReturn) {
        let Some(round) = self.barriers.handle_return(&self.cluster, now, barrier) else {
            return;
        };
        if let Some(cause) = round.loss {
            self.note_loss(now, cause);
        }
        self.awaiting_counters = Some(round.started);
        self.outputs.push_back(Output::ReadCounters);
    }

    /// Answers [`Output::ReadCounters`] with what changed since the reading before.
    pub fn handle_counters(&mut self, now: Instant, kernel: &impl Kernel, loss: Option<LossCause>) {
        if let Some(cause) = loss {
            self.note_loss(now, cause);
        }
        let Some(sent) = self.awaiting_counters.take() else {
            return;
        };
        let proven = if self.cluster.keeps(Safeguard::SilentBeforeBarrier) {
            sent
        } else {
            now
        };
        for member in self.watched(now, kernel) {
            if self.due(kernel, &member) <= proven {
                self.bury(now, member.id, member.name, member.host, Cause::Silent);
            }
        }
        for rival in self.cluster.other_watchers() {
            let from = self.host_silent_from(kernel, rival);
            let timeout = self.timeout_of(Some(rival));
            (self.roles).handle_silence(&self.cluster, rival, from..proven, timeout);
        }
        let stray_until = kernel.stray_until();
        if self.strays_due(kernel, stray_until) <= proven {
            self.roles.handle_stray_silence(stray_until);
        }
        self.answer_lookups(kernel, sent);
        self.wake_by(now);
    }

    /// Marks the overdue as `suspect`, and starts or gives up a round of barriers.
    pub(super) fn watch(&mut self, now: Instant, kernel: &impl Kernel) {
        if (self.barriers.deadline(&self.cluster)).is_some_and(|deadline| now >= deadline) {
            self.barriers.give_up();
        }
        let timing = self.cluster.timing;
        let mut due = self.lookups_due(kernel);
        if self.roles.doubts_strays(kernel) {
            due = due.min(self.strays_due(kernel, kernel.stray_until()));
        }
        let mut overdue = false;
        for mut member in self.watched(now, kernel) {
            due = due.min(self.due(kernel, &member));
            overdue = true;
            member.verdict = Verdict::Suspect(self.doubt(kernel, &member));
            self.record(now, member);
        }
        let next_overdue = self.remote().filter(|m| m.verdict == Verdict::Alive);
        if let Some(heard) = next_overdue.map(|member| member.heard).min() {
            self.wake_by(heard + timing.overdue());
        }
        for rival in self.cluster.other_watchers() {
            let from = self.host_silent_from(kernel, rival);
            let Some(from) = self.roles.silence_counts(&self.cluster, rival, from) else {
                continue;
            };
            let cleared = from + self.timeout_of(Some(rival));
            let late = kernel.host_last_seen(rival) + timing.overdue();
            if now < late {
                self.wake_by(late);
            } else {
                (due, overdue) = (due.min(cleared), true);
            }
        }
        self.schedule_round(now, due, overdue);
    }

    fn schedule_round(&mut self, now: Instant, due: Instant, overdue: bool) {
        if let Some(deadline) = self.barriers.deadline(&self.cluster) {
            return self.wake_by(deadline);
        }
        if self.awaiting_counters.is_some() {
            return;
        }
        let failures = self.barriers.failures().min(25) as u32;
        let start = match self.last_round {
            None => now,
            Some(last) if failures > 0 => last + BACKOFF * failures,
            // Probing all through the silence makes an outage on this host's own link show as a
            // missing barrier, even if the link is back when the timeout ends.
            Some(last) if overdue => due.min(last + self.cluster.timing.timeout / 8),
            Some(last) => due.min(last + IDLE_ROUND_GAP),
        };
        if now < start {
            return self.wake_by(start);
        }
        self.last_round = Some(now);
        self.barriers.start(now);
        let deadline = self.barriers.deadline(&self.cluster);
        self.wake_by(deadline.unwrap_or(now));
    }

    /// The members that are silent, by the kernel's stamps and not just by what the agent has read.
    fn watched(&mut self, now: Instant, kernel: &impl Kernel) -> Vec<Member> {
        let overdue = self.cluster.timing.overdue();
        let silent =
            |member: &Member| member.verdict != Verdict::Alive || now >= member.heard + overdue;
        let mut members: Vec<Member> = self.remote().copied().filter(silent).collect();
        if self.cluster.keeps(Safeguard::RereadStamp) {
            for member in &mut members {
                member.heard = member.heard.max(kernel.last_seen(member.id));
                self.directory.put(*member);
            }
        }
        members.retain(silent);
        members
    }

    /// When a round has to start to prove this member dead.
    fn due(&self, kernel: &impl Kernel, member: &Member) -> Instant {
        let loss = self.last_loss(kernel, member.host);
        member.heard.max(loss.at) + self.timeout_of(member.host)
    }

    /// When a round has to start to prove that no stray is left. Who sent the packets that were
    /// rejected meanwhile does not matter, since a stray's would have moved `until`.
    fn strays_due(&self, kernel: &impl Kernel, until: Instant) -> Instant {
        let loss = self.last_loss(kernel, Some(self.cluster.me));
        until.max(loss.at + self.timeout_of(None))
    }

    /// The silence that outlasts a lease of `host`, or of any host. A longer timeout has to count
    /// after every loss, since the loss may have hidden the packets that would have shown it.
    pub(super) fn timeout_of(&self, host: Option<HostIndex>) -> Duration {
        (self.longer_timeouts.iter())
            .filter(|(other, _)| host.is_none_or(|host| host == **other))
            .map(|(_, timeout)| *timeout)
            .fold(self.cluster.timing.timeout, Duration::max)
    }

    fn host_silent_from(&self, kernel: &impl Kernel, host: HostIndex) -> Instant {
        let loss = self.last_loss(kernel, Some(host));
        kernel.host_last_seen(host).max(loss.at)
    }

    fn doubt(&self, kernel: &impl Kernel, member: &Member) -> Doubt {
        let loss = self.last_loss(kernel, member.host);
        match (self.barriers.fault(), member.verdict) {
            (Some(fault), _) => Doubt::Barrier(fault),
            _ if loss.at > member.heard => Doubt::Loss(loss.cause),
            (_, Verdict::Suspect(Doubt::Unheard)) => Doubt::Unheard,
            _ => Doubt::Overdue,
        }
    }

    /// The last possible loss of a heartbeat from `host`, or from any host.
    pub(super) fn last_loss(&self, kernel: &impl Kernel, host: Option<HostIndex>) -> Loss {
        let mut loss = self.loss;
        if self.cluster.keeps(Safeguard::DropEvidence) {
            loss = loss.later(kernel.last_loss());
        }
        if self.cluster.keeps(Safeguard::RejectedIsLoss) {
            let cause = LossCause::Rejected(Rejection::Mismatch);
            let mismatched = (self.mismatched.iter())
                .filter(|(other, _)| host.is_none_or(|host| host == **other))
                .map(|(_, at)| *at);
            loss = loss.later(kernel.last_rejected(host));
            loss = loss.later(mismatched.max().map(|at| Loss { at, cause }));
        }
        loss
    }

    fn note_loss(&mut self, at: Instant, cause: LossCause) {
        let safeguard = match cause {
            LossCause::Start => Safeguard::StartIsLoss,
            LossCause::BarrierMissed => Safeguard::MissingBarrierIsLoss,
            _ => Safeguard::DropEvidence,
        };
        if self.cluster.keeps(safeguard) {
            self.loss = self.loss.later(Some(Loss { at, cause }));
        }
    }
}
