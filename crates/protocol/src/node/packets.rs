//! What a host does with the packets of others.

use std::time::Duration;

use super::{Kernel, Node, Output};
use crate::roles::RivalClaim;
use crate::wire::{Kind, Packet, Record};
use crate::{
    Addresses, Cause, Command, Doubt, HostIndex, Incarnation, Instant, Member, Name, Rejection,
    Safeguard, Verdict,
};

/// Limits the heartbeats that rejected packets can draw from this host.
const PROVOKE_GAP: Duration = Duration::from_millis(2);

/// How the kernel took in a packet that it found authentic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The host whose address it came from.
    pub host: HostIndex,
    pub at: Instant,
    /// A heartbeat no newer than one already seen from its session: replayed, or overtaken.
    pub stale: bool,
}

impl Node {
    /// Checks the packet again, so that the kernel's code is not the only guard.
    pub fn handle_packet(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        bytes: &[u8],
    ) -> Result<(), Rejection> {
        let packet = self.cluster.decode(bytes)?;
        let (header, host) = (packet.header, arrival.host);
        let (quorum, own) = (self.cluster.is_quorum(), host == self.cluster.me);
        if header.sender != self.cluster.name(host).fingerprint() || (own && !quorum) {
            return Err(Rejection::Stranger);
        }
        if (header.generation, header.digest) != (self.header.generation, self.header.digest) {
            return Err(Rejection::Mismatch);
        }
        match (header.kind, packet.records().next()) {
            (Kind::Reply, _) => self.handle_reply(now, host, &packet),
            (Kind::Notice, Some(Record::Span(span))) if quorum => {
                self.handle_news(now, host, span, &packet);
            }
            (Kind::Ack | Kind::Barrier, _) => {}
            (Kind::Renewal | Kind::Question, _) if own => {}
            _ => self.handle_records(now, kernel, arrival, &packet),
        }
        Ok(())
    }

    fn handle_records(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        packet: &Packet<'_>,
    ) {
        let (header, host, quorum) = (packet.header, arrival.host, self.cluster.is_quorum());
        let heartbeat = matches!(header.kind, Kind::Heartbeat | Kind::Renewal) && self.is_watcher();
        if heartbeat && !arrival.stale {
            self.longer_timeouts.remove(&host);
        }
        let rival = !quorum && self.cluster.is_watcher(host) && self.is_watcher();
        let mut addresses = Addresses::NONE;
        for record in packet.records() {
            match record {
                Record::Member {
                    id,
                    age_millis,
                    name,
                } if heartbeat => {
                    self.hear(now, arrival, id, name);
                    if !quorum {
                        let age = Duration::from_millis(age_millis);
                        self.defend_name(now, kernel, arrival, (id, name, age));
                    }
                }
                Record::Stand { id, stand } => self.handle_stand(now, id, stand),
                Record::HandOver { id, to } => self.handle_hand_over(id, to),
                Record::Address(key) if !addresses.push(key) => return,
                Record::Claim { id, claim } => {
                    let rival_claim = RivalClaim {
                        host,
                        member: id,
                        claim,
                        addresses: std::mem::take(&mut addresses),
                    };
                    // The member must be one whose death will be noticed, or its role is held for
                    // good.
                    if rival && !arrival.stale && self.may_live(id) {
                        (self.roles).handle_claim(&self.cluster, now, kernel, rival_claim);
                        let wake = self.roles.advance(&self.cluster, now, kernel);
                        self.wake_by(wake.min(now + self.cluster.timing.overdue()));
                    }
                }
                Record::Yield { claim } if rival => {
                    self.roles.handle_yield(&self.cluster, host, claim);
                    self.wake_by(now);
                }
                Record::Goodbye { id, cause, name } if !self.locals.contains_key(&id) => {
                    self.bury(now, id, name, Some(host), cause);
                }
                Record::Stop { id, cause } if self.locals.contains_key(&id) => {
                    let end = Command::End(id, cause);
                    self.outputs.push_back(Output::Command(end));
                }
                _ if quorum => {
                    self.handle_quorum_record(now, kernel, (host, header.session), record)
                }
                _ => {}
            }
        }
    }

    /// The kernel has already counted the packet as a possible loss, which covers a sender that
    /// shares this host's timeout. `timeout` is what the packet claims its sender's to be.
    pub fn handle_rejected(
        &mut self,
        now: Instant,
        host: HostIndex,
        why: Rejection,
        timeout: Duration,
    ) {
        // Under `quorum`, a host whose packets are rejected gets no lease from this watcher.
        if self.cluster.is_quorum() {
            return;
        }
        let ours = self.cluster.timing.timeout;
        // A host with a longer timeout sends rarely, and its gates stay open across the gaps.
        if why == Rejection::Mismatch && timeout > ours {
            let until = self.mismatched.entry(host).or_default();
            *until = (now + timeout).max(*until);
            let longest = self.longer_timeouts.entry(host).or_default();
            *longest = timeout.max(*longest);
        }
        // A host with a shorter one would take our gaps for silence, so answer it at its own pace.
        if !timeout.is_zero() && timeout < ours && now >= self.last_provoked + PROVOKE_GAP {
            self.last_provoked = now;
            self.outputs.push_back(Output::Command(Command::Beat));
        }
    }

    fn hear(&mut self, now: Instant, arrival: Arrival, id: Incarnation, name: Name) {
        // A watcher does this for every member at every interval, so the usual case is one lookup.
        if !arrival.stale && self.directory.refresh(id, name, arrival.host, arrival.at) {
            return self.wake_by(arrival.at + self.cluster.timing.overdue());
        }
        let known = self.directory.get(id).copied();
        if self.is_dead(id) && self.cluster.keeps(Safeguard::Tombstones) {
            let cause = Cause::ToldDead;
            return self.notify(arrival.host, Record::Stop { id, cause });
        }
        let (verdict, heard) = match known {
            Some(_) if arrival.stale => return,
            None if arrival.stale => (Verdict::Suspect(Doubt::Unheard), now),
            _ => (Verdict::Alive, arrival.at),
        };
        self.record(
            now,
            Member {
                id,
                name,
                host: Some(arrival.host),
                verdict,
                heard: known.map_or(heard, |known| known.heard.max(heard)),
            },
        );
        self.wake_by(heard + self.cluster.timing.overdue());
    }

    /// Two hosts can admit one name before either hears the other. The older member stays, or the
    /// lower id if their ages are too close to tell. The winner names the loser, so a replayed
    /// heartbeat stops nobody.
    fn defend_name(
        &mut self,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        (id, name, age): (Incarnation, Name, Duration),
    ) {
        let mut births = self.locals.values().map(|local| local.birth);
        let Some(ours) = births.find(|birth| birth.name == name) else {
            return;
        };
        // A replay shows the member younger than it is, which would hand the name to a newcomer.
        if arrival.stale {
            return;
        }
        let our_age = arrival.at.since(ours.born);
        let wins = if our_age.abs_diff(age) > self.cluster.timing.timeout {
            our_age > age
        } else {
            ours.id < id
        };
        if wins && !self.is_dead(id) && now <= kernel.valid_until(ours.id) {
            let cause = Cause::NameTaken;
            self.notify(arrival.host, Record::Stop { id, cause });
        }
    }
}
