//! What a host knows of members and roles, under either rule. The rule in force adds to it, and
//! follows it through [`Change`]s.

mod directory;
mod lookups;
mod outbox;
mod succession;

use std::collections::{BTreeMap, VecDeque};

use safetimer_safety::Grant;

use crate::wire::{Kind, Packet, Record};
use crate::{
    Answer, Arrival, Birth, Candidacy, Cause, Cluster, Command, Death, Doubt, Event, HostIndex,
    Incarnation, Instant, Member, Name, Output, Stance, Stand, SwitchoverReason, Verdict,
};
use directory::Directory;
use lookups::Lookups;
pub(crate) use outbox::Outbox;
use succession::Succession;
pub(crate) use succession::{MAX_IDLE_ROLES, Place};

/// Past this many undecided incarnations, a question about a new one is not followed up.
const MAX_UNDECIDED: usize = 16384;

/// An incarnation of this host, from `join` until its gate is shut.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Local {
    pub birth: Birth,
    pub candidacy: Option<Candidacy>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// An id that may be alive was first known then.
    Learned(Incarnation, Instant),
    /// Its host, verdict or stand is new.
    Updated(Incarnation),
    /// With the role that it has left vacant. It may be repeated.
    Died(Death, Instant, Option<Name>),
}

#[derive(Clone)]
pub(crate) struct View {
    pub cluster: Cluster,
    pub locals: BTreeMap<Incarnation, Local>,
    pub directory: Directory,
    pub succession: Succession,
    pub lookups: Lookups,
    pub out: Outbox,
    pub changes: VecDeque<Change>,
    fingerprints: BTreeMap<u64, HostIndex>,
}

impl View {
    pub fn muted_locals(&self) -> impl Iterator<Item = Incarnation> {
        self.locals.keys().copied().filter(|id| {
            let verdict = self.directory.get(*id).map(|it| it.verdict);
            matches!(verdict, Some(Verdict::Suspect(Doubt::Muted(_))))
        })
    }

    pub fn new(cluster: Cluster, now: Instant, session: u64) -> Self {
        let hosts = cluster.hosts.iter().enumerate();
        Self {
            locals: BTreeMap::new(),
            directory: Directory::default(),
            succession: Succession::default(),
            lookups: Lookups::default(),
            out: Outbox::new(&cluster, now, session),
            changes: VecDeque::new(),
            fingerprints: (hosts.map(|(at, name)| (name.fingerprint(), HostIndex(at)))).collect(),
            cluster,
        }
    }

    pub fn host_of(&self, fingerprint: u64) -> Option<HostIndex> {
        self.fingerprints.get(&fingerprint).copied()
    }

    /// The undecided incarnations that are not this agent's own.
    pub fn remote(&self) -> impl Iterator<Item = &Member> {
        (self.directory.undecided()).filter(|member| !self.locals.contains_key(&member.id))
    }

    /// Stores a member that may be alive.
    pub fn record(&mut self, now: Instant, member: Member) {
        let known = self.directory.get(member.id).copied();
        self.directory.put(member);
        self.announce(now, known, member);
        (self.changes).extend(known.is_none().then_some(Change::Learned(member.id, now)));
    }

    /// A member of this host has been muted, or has resumed.
    pub fn set_own_verdict(&mut self, now: Instant, id: Incarnation, verdict: Verdict) {
        if let Some(&member) = self.directory.get(id).filter(|it| !it.verdict.is_dead()) {
            self.record(now, Member { verdict, ..member });
        }
        self.out.command(Command::Noted(id));
    }

    pub fn declare_dead(
        &mut self,
        now: Instant,
        death: Death,
        name: Name,
        host: Option<HostIndex>,
    ) {
        let (id, cluster) = (death.id(), &self.cluster);
        if !self.directory.is_dead(id) {
            // If its host is paused, this waits there, and is among the first things that it sees.
            // Under `sent`, a standby beyond a partition may be the holder that is to serve on.
            let stand = self
                .succession
                .stand_of(id)
                .filter(|_| !cluster.is_quorum());
            if let (Cause::Silent | Cause::Unheard, Some(host)) = (death.cause(), host)
                && cluster.i_watch()
                && host != cluster.me
                && stand.is_none_or(|it| it.stance == Stance::Holding)
            {
                self.tell_dead(host, id);
            }
            let known = self.directory.get(id).copied();
            let heard = known.map_or(now, |known| known.heard);
            let member = self.directory.put_dead(death, (name, host), heard);
            self.announce(now, known, member);
        }
        let vacated = self.succession.handle_death(&self.cluster, now, id);
        self.changes.push_back(Change::Died(death, now, vacated));
    }

    /// Withdraws a verdict of silence that has been shown to be false.
    pub fn reinstate(&mut self, now: Instant, id: Incarnation) -> Option<Member> {
        let mut member = self.directory.take_silent(id)?;
        (member.verdict, member.heard) = (Verdict::Alive, now);
        self.record(now, member);
        self.out.wake_by(now);
        Some(member)
    }

    /// Stores a member that an earlier agent of this host knew.
    pub fn recall(&mut self, member: Member) {
        if let Verdict::Dead(cause) = member.verdict {
            let death = Death::recalled(member.id, cause);
            (self.directory).put_dead(death, (member.name, member.host), member.heard);
        } else {
            self.directory.put(member);
        }
    }

    fn announce(&mut self, now: Instant, known: Option<Member>, member: Member) {
        if known.is_some_and(|known| known.host != member.host) {
            self.changes.push_back(Change::Updated(member.id));
        }
        if known.map(|known| known.verdict) != Some(member.verdict) {
            self.out.push(Output::Event(Event::Member(member)));
            self.changes.push_back(Change::Updated(member.id));
            // The line for a role may have changed.
            if self.succession.stand_of(member.id).is_some() {
                self.out.wake_by(now);
            }
        }
    }

    fn tell_dead(&mut self, host: HostIndex, id: Incarnation) {
        let cause = Cause::ToldDead;
        self.out.notify(host, &[Record::Stop { id, cause }]);
    }

    pub fn grant(&mut self, id: Incarnation, role: Name, grant: Grant) {
        let epoch = grant.epoch();
        self.out.push(Output::Granted { id, role, epoch });
        self.succession.hold(&self.cluster, id, epoch.unwrap_or(0));
    }

    pub fn is_heartbeat_for_us(&self, packet: &Packet<'_>) -> bool {
        matches!(
            packet.header.kind,
            Kind::SentHeartbeat | Kind::QuorumHeartbeat
        ) && self.cluster.i_watch()
    }

    /// Acts on a record that means the same under either rule, and ignores any other.
    pub fn handle_record(
        &mut self,
        now: Instant,
        arrival: Arrival,
        packet: &Packet<'_>,
        record: Record,
    ) {
        match record {
            Record::Member { id, name, .. } if self.is_heartbeat_for_us(packet) => {
                self.hear(now, arrival, id, name);
            }
            Record::Stand { id, stand } => self.handle_stand(now, id, stand),
            Record::Switchover { id, to } => self.handle_switchover(id, to),
            Record::Goodbye { id, cause, name } if !self.locals.contains_key(&id) => {
                let death = Death::reported(packet.authentic, id, cause);
                self.declare_dead(now, death, name, Some(arrival.host));
            }
            Record::Stop { id, cause } if self.locals.contains_key(&id) => {
                self.out.command(Command::End(id, cause));
            }
            _ => {}
        }
    }

    fn hear(&mut self, now: Instant, arrival: Arrival, id: Incarnation, name: Name) {
        let overdue = self.cluster.timing.overdue();
        // A watcher does this for every member at every interval, so the usual case is one lookup.
        if !arrival.stale && self.directory.refresh(id, name, arrival.host, arrival.at) {
            return self.out.wake_by(arrival.at + overdue);
        }
        let known = self.directory.get(id).copied();
        if known.is_some_and(|known| known.verdict.is_dead()) {
            // Under `sent`, it may have become the holder that is to serve on since it sent an old one.
            if self.cluster.is_quorum() || !arrival.stale {
                self.tell_dead(arrival.host, id);
            }
            return;
        }
        let (verdict, at) = match known {
            Some(_) if arrival.stale => return,
            None if arrival.stale => (Verdict::Suspect(Doubt::Unheard), now),
            // An agent that has stalled reads a backlog. Each of those would make the member alive
            // until the next timer, and each change is gossiped.
            Some(Member {
                verdict: doubt @ Verdict::Suspect(_),
                ..
            }) if now >= arrival.at + overdue => (doubt, arrival.at),
            _ => (Verdict::Alive, arrival.at),
        };
        let (host, heard) = (Some(arrival.host), known.map_or(at, |it| it.heard.max(at)));
        self.record(
            now,
            Member {
                id,
                name,
                host,
                verdict,
                heard,
            },
        );
        self.out.wake_by(at + overdue);
    }

    pub fn handle_stand(&mut self, now: Instant, id: Incarnation, stand: Stand) {
        let known = self.directory.get(id).filter(|it| !it.verdict.is_dead());
        if let Some(host) = known.and_then(|member| member.host)
            && !self.locals.contains_key(&id)
            && self.succession.learn((host, id), stand)
        {
            self.changes.push_back(Change::Updated(id));
            self.out.wake_by(now);
        }
    }

    pub fn handle_switchover(&mut self, id: Incarnation, to: u64) {
        if let Some(to) = self.host_of(to) {
            let reason = SwitchoverReason::Switchover;
            (self.succession).begin_switchover(
                &self.cluster,
                &self.directory,
                id,
                Some(to),
                reason,
            );
        }
    }

    /// The incarnation that speaks for a name. This host's own comes into the directory only when
    /// the sender's report does, which can be long after its gate has opened.
    pub fn newest(&self, name: Name) -> Option<Member> {
        let known = self.directory.newest(name).copied();
        if known.is_some_and(|member| !member.verdict.is_dead()) {
            return known;
        }
        let mut births = self.locals.values().map(|local| local.birth);
        let newborn = births.find(|birth| birth.name == name).map(|birth| Member {
            id: birth.id,
            name,
            host: Some(self.cluster.me),
            verdict: Verdict::Suspect(Doubt::Unheard),
            heard: birth.born,
        });
        newborn.or(known)
    }

    /// An id that this host has never heard counts as heard now.
    pub fn find_or_watch(&mut self, now: Instant, name: Name, id: Incarnation) -> Option<Member> {
        if let Some(member) = self.directory.get(id) {
            return Some(*member).filter(|member| member.name == name);
        }
        let watchable = self.cluster.can_judge()
            && self.cluster.could_mint(id, name)
            && !self.locals.contains_key(&id)
            && self.directory.undecided().len() < MAX_UNDECIDED;
        if !watchable {
            return None;
        }
        let member = Member {
            id,
            name,
            host: None,
            verdict: Verdict::Suspect(Doubt::Unheard),
            heard: now,
        };
        self.record(now, member);
        self.out.wake_by(now);
        Some(member)
    }

    pub fn answer(&mut self, question: u64, member: Option<Member>) {
        let answer = member.map_or(Answer::Unknown, Answer::About);
        self.out.push(Output::Answer { question, answer });
    }

    pub fn answer_unproven(&mut self, question: u64, name: Name, doubt: Doubt) {
        let mut newest = self.newest(name);
        if let Some(member) = newest.as_mut().filter(|member| member.verdict.is_dead()) {
            member.verdict = Verdict::Suspect(doubt);
        }
        self.answer(question, newest);
    }

    pub fn expire_lookups(&mut self, now: Instant, doubt: impl Fn() -> Doubt) {
        for it in self.lookups.take(|it| it.deadline <= now) {
            self.answer_unproven(it.question, it.name, doubt());
        }
        self.lookups
            .iter()
            .for_each(|it| self.out.wake_by(it.deadline));
    }
}
