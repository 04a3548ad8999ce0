//! Why a member is muted, and how much of that the node has been told.

use crate::{Cause, Cluster, Incarnation, Instant, Report};

#[derive(Clone, Debug, Default)]
pub(super) struct Mutes {
    present: Option<Cause>,
    /// The latest, if it is yet to be reported. It may be over.
    unreported: Option<Cause>,
    reported_muted: bool,
    /// Whether the node has yet to answer the last report.
    unread: bool,
    /// When a heartbeat last listed the member, and when one last did so late.
    listed: Option<Instant>,
    listed_late: Instant,
}

impl Mutes {
    pub fn note_heartbeat(&mut self, cluster: &Cluster, now: Instant) {
        if self.is_late(cluster, now) {
            self.listed_late = now;
        }
        self.listed = Some(now);
    }

    fn is_late(&self, cluster: &Cluster, now: Instant) -> bool {
        let timing = &cluster.timing;
        (self.listed).is_none_or(|at| now > at + timing.interval() + timing.slack() / 2)
    }

    /// Returns the cause, if the member is muted now. Heartbeats that went out on time acquit the
    /// agent, however late their answers were.
    pub fn observe(&mut self, cluster: &Cluster, now: Instant, until: Instant) -> Option<Cause> {
        if now <= until {
            self.present = None;
        } else if self.present.is_none() {
            let proven = until.earlier_by(cluster.timing.lease());
            let was_late = self.listed_late > proven + cluster.timing.interval();
            self.present = Some(match was_late || self.is_late(cluster, now) {
                true => Cause::AgentLate,
                false => Cause::NoMajority,
            });
            self.unreported = self.present.filter(|_| !self.reported_muted);
        }
        self.present
    }

    /// As of the last [`observe`](Self::observe).
    pub fn cause(&self) -> Option<Cause> {
        self.present
    }

    pub fn next_report(&mut self, id: Incarnation) -> Option<Report> {
        if self.unread {
            return None;
        }
        let report = match self.reported_muted {
            true => self.present.is_none().then_some(Report::Resumed(id)),
            false => self.unreported.take().map(|it| Report::Muted(id, it)),
        }?;
        (self.reported_muted, self.unread) = (!self.reported_muted, true);
        Some(report)
    }

    pub fn note_read(&mut self) {
        self.unread = false;
    }
}
