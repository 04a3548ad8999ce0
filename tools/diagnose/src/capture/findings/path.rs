//! What the path does to packets: it drops the large ones, or sends back an error.

use super::{View, length};
use crate::capture::notices::Notices;
use crate::capture::segment::Problem;
use crate::capture::sizes::ALWAYS_FITS;
use crate::capture::{Time, seconds};
use crate::words::{count, number};
use crate::{Cause, Fault, Finding, advice};

/// IPv4's and TCP's, without options.
const HEADERS: u32 = 40;
/// What the timestamp option takes from each segment.
const TIMESTAMPS: u32 = 12;

fn black_hole(kind: &'static str, lost: u32, evidence: String) -> Finding {
    Finding::new(Cause::MtuBlackHole, Fault::Network, advice::MTU_SUMMARY)
        .kind(kind)
        .because(evidence)
        .figure("lost_segment_bytes", lost.into())
        .advise(advice::MTU)
}

impl View<'_> {
    /// The errors that this side's packets drew from `since` on.
    fn notices(&self, since: Time) -> Option<&Notices> {
        let notices = self.flow.sides[self.index].notices.as_deref();
        notices.filter(|it| it.latest.time >= since)
    }

    fn reporter(&self, notices: &Notices) -> String {
        self.legend.end(notices.latest.reporter).host.to_string()
    }

    fn too_big(&self, notices: &Notices, mtu: u32) -> Finding {
        let router = self.reporter(notices);
        let named = if mtu > 0 {
            format!("MTU {mtu}")
        } else {
            "with no MTU".into()
        };
        let error = match self.legend.end(notices.latest.to).is_ipv6() {
            true => "ICMPv6 \"packet too big",
            false => "ICMP \"fragmentation needed",
        };
        let summary = format!(
            "Packets are too large for the path at {router} ({named}), and the sender does not shrink them."
        );
        let size = if mtu > 0 {
            format!("to {mtu}")
        } else {
            "until they fit".into()
        };
        let finding = Finding::new(Cause::MtuBlackHole, Fault::Network, summary)
            .kind("icmp-ignored")
            .because(format!("{router} answered {} with {error}, {named}\".", count(notices.rounds, "time")))
            .advise(format!(
                "The sender does not get that error, or does not heed it. Let it through the sender's \
                 firewall, and any NAT or load balancer before it. Or lower the sender's MTU {size}, \
                 or clamp the MSS at {router}."
            ));
        if mtu > 0 {
            finding.figure("mtu", mtu.into())
        } else {
            finding
        }
    }

    /// An ICMP error that came since then, and that says the packets cannot be delivered.
    pub(super) fn rejection(&self, cause: Cause, since: Time) -> Option<Finding> {
        let notices = self.notices(since)?;
        let (kind, error, advice) = match notices.latest.problem {
            Problem::TooBig(_) => return None,
            // As `traceroute` draws them.
            Problem::Expired if notices.rounds < 2 => return None,
            Problem::Unreachable => (
                "unreachable",
                "unreachable",
                "The host that sent the error has no route to the peer, or gets no answer to ARP from it. Check that the peer is up, and the routes there.",
            ),
            Problem::Prohibited => (
                "prohibited",
                "administratively prohibited",
                "A firewall on the host that sent the error rejects these packets. Look at its rules.",
            ),
            Problem::PortClosed => (
                "refused",
                "port unreachable",
                "A firewall on the host that sent the error rejects this port, as is also done for a service with no backend. Look at its rules.",
            ),
            Problem::Expired => (
                "ttl-exceeded",
                "time exceeded",
                "The packets go round in a loop, or start with too low a TTL. Run `traceroute` to the peer, and check the routes at the host that sent the error.",
            ),
        };
        let host = |address| self.legend.end(address).host;
        let fault = match host(notices.latest.reporter) {
            it if it == host(notices.latest.to) => Fault::Peer,
            // A host tells itself so when its neighbour does not answer ARP.
            it if it == host(notices.latest.from) && kind != "unreachable" => Fault::ThisHost,
            _ => Fault::Network,
        };
        let (router, times) = (self.reporter(notices), count(notices.rounds, "time"));
        let summary = format!("The packets are not delivered: ICMP says \"{error}\".");
        let evidence = format!("{router} answered {times} with ICMP \"{error}\".");
        Some(
            Finding::new(cause, fault, summary)
                .kind(kind)
                .because(evidence)
                .advise(advice),
        )
    }

    /// A capture may have the errors without the packets that drew them.
    pub(super) fn errors_alone(&self) -> Option<Finding> {
        let notices = self
            .notices(Time::MIN)
            .filter(|_| self.stream.packets == 0 && self.flow.reset.is_none())?;
        let (since, until) = (notices.first, notices.latest.time);
        let finding = match notices.latest.problem {
            // One such error is how a sender learns the MTU.
            Problem::TooBig(_) if notices.rounds < 3 || until - since < self.min_stall => {
                return None;
            }
            Problem::TooBig(mtu) => self.too_big(notices, mtu),
            _ => self.rejection(Cause::PeerSilent, since)?,
        };
        let mut finding = self.place(finding.because(self.began(since)), &[]);
        finding.plot = None;
        Some(finding)
    }

    /// The segment that is resent to the end is lost for its size, if the capture shows that.
    pub(super) fn oversize(&self) -> Option<Finding> {
        let (stream, wait) = (self.stream, self.stream.wait);
        let lost = wait.resent_len;
        if let Some(notices) = self.notices(wait.since)
            && let Problem::TooBig(mtu) = notices.latest.problem
            && (notices.rounds > 1
                || lost + HEADERS + TIMESTAMPS > mtu && lost == stream.sizes.failing)
        {
            let sized = format!("The segment has {} bytes of data.", number(lost.into()));
            let finding = self.too_big(notices, mtu).because(sized);
            return Some(finding.figure("lost_segment_bytes", lost.into()));
        }
        let sacked = stream.sacked.longest();
        if lost != stream.sizes.failing || !stream.sizes.passes_only_small(sacked) {
            return None;
        }
        // Where full segments passed before, chance can lose two in a row.
        if stream.sizes.delivered >= lost && wait.resends < 4 {
            return None;
        }
        // A peer that says something late, and only once, has had the small packet that acknowledged it.
        let peer = &self.flow.sides[1 - self.index].stream;
        let is_heard = stream.sizes.delivered > 0
            && peer.last_progress > wait.first_resend
            && peer.wait.resends == 0
            && stream.last_ack <= peer.last_progress;
        let arrives = match sacked {
            0 if is_heard => "small packets still pass both ways".into(),
            0 => return None,
            _ => format!("{} sent after them did", count(sacked, "byte")),
        };
        let evidence = format!(
            "Segments of {} bytes never arrive, while {arrives}.",
            number(lost.into())
        );
        Some(black_hole("silent", lost, evidence))
    }

    /// Seen from the receiver: whole segments are missing, and only short ones have ever come.
    pub(super) fn only_tails(&self) -> Option<Finding> {
        let stream = self.stream;
        let mss = self
            .flow
            .sides
            .iter()
            .map(|it| u32::from(it.opening.mss))
            .min()?;
        let missing = stream.unseen.longest();
        let fills = |size: &u32| missing > 0 && missing.is_multiple_of((*size).into());
        let sizes = [mss, mss.saturating_sub(TIMESTAMPS)].into_iter();
        let lost = sizes
            .filter(|it| *it > ALWAYS_FITS.max(stream.largest_sent))
            .find(fills)?;
        let evidence = format!(
            "{} of {} bytes never came, while nothing of up to {} was lost.",
            count(missing / u64::from(lost), "full segment"),
            number(lost.into()),
            count(stream.largest_sent.into(), "byte")
        );
        Some(black_hole("silent", lost, evidence))
    }

    /// A stall that ended when the sender tried smaller segments.
    pub(super) fn fallback(&self) -> Option<Finding> {
        let fallback = self.stream.sizes.fallback.as_deref()?;
        let (since, until) = (fallback.since, fallback.until);
        if until - since < self.stream.threshold(self.min_stall) {
            return None;
        }
        let evidence = format!(
            "Segments of {} bytes never arrived. After a stall of {}, the sender cut them to {}, and those did.",
            number(fallback.lost.into()),
            length(until - since),
            number(fallback.fitted.into())
        );
        let told = self.notices(since).and_then(|it| match it.latest.problem {
            Problem::TooBig(mtu) => {
                Some(format!("{} reported an MTU of {mtu}.", self.reporter(it)))
            }
            _ => None,
        });
        let finding = black_hole("fallback", fallback.lost, evidence)
            .maybe(told)
            .because(self.began(since))
            .seconds("stalled_seconds", seconds(until - since));
        Some(self.place(finding, &[(since, until)]))
    }
}
