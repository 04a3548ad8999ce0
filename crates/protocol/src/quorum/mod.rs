//! The node's side of the `quorum` rule. The watchers' kernels hold all that verdicts and single
//! holding rest on; their agents add only epochs and gossip.

mod blocked;
mod changes;
mod elections;
mod epochs;
mod gossip;
mod positions;
mod probes;
mod questions;
mod readiness;
mod retries;
mod shutdown;
mod survey;
mod vacancies;

use safetimer_safety::quorum::Floor;

use crate::view::{Change, View};
use crate::wire::{Header, Kind, Packet, Record};
use crate::{
    Arrival, Cause, ClaimId, Cluster, Command, Death, Doubt, HostIndex, Incarnation, Instant,
    Kernel, Ledger, Name, Progress, Rejection, Rules,
};
use blocked::Blocked;
use changes::Changes;
use elections::Elections;
use epochs::Epochs;
use gossip::Gossip;
use probes::Probes;
use questions::{Questions, Subject};
use shutdown::Shutdown;
use survey::Survey;
use vacancies::Vacancies;

#[derive(Clone)]
pub(crate) struct QuorumRule {
    questions: Questions,
    pub probes: Probes,
    pub elections: Elections,
    vacancies: Vacancies,
    blocked: Blocked,
    pub epochs: Epochs,
    pub changes: Changes,
    pub gossip: Gossip,
    survey: Survey,
    pub shutdown: Shutdown,
}

impl QuorumRule {
    pub fn new(cluster: &Cluster, now: Instant, session: u64) -> Self {
        Self {
            questions: Questions::default(),
            probes: Probes::default(),
            elections: Elections::default(),
            vacancies: Vacancies::default(),
            blocked: Blocked::default(),
            epochs: Epochs::new(cluster, now),
            changes: Changes::new(now),
            gossip: Gossip::new(cluster, now, session),
            survey: Survey::default(),
            shutdown: Shutdown::default(),
        }
    }

    pub fn advance(&mut self, view: &mut View, now: Instant, kernel: &impl Kernel) {
        let rules = (self.changes).advance(view, now, &mut self.epochs, kernel.contact());
        self.follow_rules(view, now, rules);
        self.end_left_behind(view, now);
        view.expire_lookups(now, || Doubt::NoMajority);
        self.gossip.advance(view, now);
        let settled = kernel.contact().settled(&view.cluster, now);
        let names = (self.probes).advance(view, now, settled, |id| self.gossip.vouches_for(id));
        self.questions.ask(view, now, names);
        self.survey.advance(view, now);
        self.shutdown.advance(view, now);
        let may_found = self.may_found(view, now);
        self.epochs.advance(view, now, may_found);
        for role in self.vacancies.advance(view, now) {
            self.questions.ask(view, now, [Subject::Role(role)]);
        }
        let addresses = self.blocked.advance(view, now, settled);
        (self.questions).ask(view, now, addresses.into_iter().map(Subject::Address));
        // Without gossip, a host that hears no heartbeats would think itself first in line.
        let informed = view.cluster.i_watch() || self.gossip.has_caught_up();
        let is_awaited = |role| self.vacancies.awaits(role);
        (self.elections).advance(view, now, kernel, informed, is_awaited);
    }

    /// A member that is muted under a generation which is over can never resume, and would bar the
    /// reload that its host needs.
    fn end_left_behind(&self, view: &mut View, now: Instant) {
        let muted = Vec::from_iter(view.muted_locals());
        if !muted.is_empty() && self.progress(view, now).in_force_elsewhere.is_some() {
            for id in muted {
                view.out.command(Command::End(id, Cause::NoMajority));
            }
        }
    }

    /// Every question that is under way was asked under the old rules, and is asked again.
    pub fn follow_rules(&mut self, view: &mut View, now: Instant, rules: Rules) {
        let old = view.cluster.rules();
        if old == rules {
            return;
        }
        view.cluster.adopt(rules);
        view.out.header = Header::template(&view.cluster, view.out.header.session);
        view.out.command(Command::Rules(rules));
        self.questions = Questions::default();
        self.epochs.ask_again();
        self.elections.ask_again(view, now);
        if old.watchers != rules.watchers {
            self.gossip.follow_watchers(view, now);
        }
    }

    /// Whether this machine is a watcher of the generation in force.
    pub fn is_seated(&self, view: &View) -> bool {
        let cluster = &view.cluster;
        cluster.is_seated(cluster.base_at(&self.epochs.accepted().position))
    }

    fn may_found(&self, view: &View, now: Instant) -> bool {
        let is_blank = !self.epochs.accepted().whole && view.cluster.i_watch();
        is_blank && self.changes.readiness(view, now, &self.epochs).may_found()
    }

    pub fn progress(&self, view: &View, now: Instant) -> Progress {
        self.changes.readiness(view, now, &self.epochs).progress()
    }

    pub fn handle_packet(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        arrival: Arrival,
        packet: &Packet<'_>,
    ) -> Result<(), Rejection> {
        let (host, label) = (arrival.host, packet.header.label());
        let is_known = || self.epochs.admission(&view.cluster).knows(label);
        match (packet.header.kind, packet.records().next()) {
            (Kind::Reply, _) => self.handle_reply(view, now, host, packet),
            // This alone passes between hosts whose configurations differ.
            (Kind::Notice, Some(Record::Stage { nonce, asks, stage })) => {
                (self.changes).handle_stage(
                    view,
                    now,
                    &mut self.epochs,
                    (host, nonce, asks),
                    stage,
                );
            }
            (Kind::Ack, _) | (Kind::Notice, None) => {}
            _ if label != view.out.header.label() && !is_known() => {
                // A newcomer is bound to hear of the generation before its own.
                let base = self.epochs.accepted().position.base;
                return base.map_or(Ok(()), |_| Err(Rejection::Mismatch));
            }
            (Kind::Notice, Some(Record::Span(span))) => {
                self.gossip.handle_gossip(view, now, host, span, packet);
            }
            (Kind::Barrier, _) => {}
            (Kind::QuorumHeartbeat | Kind::Question, _) if host == view.cluster.me => {}
            _ => {
                for record in packet.records() {
                    view.handle_record(now, arrival, packet, record);
                    self.handle_record(view, now, kernel, (host, packet.header), record);
                }
            }
        }
        Ok(())
    }

    fn handle_record(
        &mut self,
        view: &mut View,
        now: Instant,
        kernel: &impl Kernel,
        (host, header): (HostIndex, Header),
        record: Record,
    ) {
        let (session, label) = (header.session, header.label());
        let (from_watcher, to_watcher) = (view.cluster.is_watcher(host), view.cluster.i_watch());
        match record {
            Record::Follow {
                nonce,
                session,
                cursor,
            } if to_watcher => {
                (self.gossip).handle_follow(view, now, (host, nonce), (session, cursor));
            }
            Record::EpochAsk { nonce, epoch, role } => {
                (self.epochs).handle_proposal(view, (host, nonce, label), role, epoch);
            }
            Record::EpochTell { nonce, epoch, role } if from_watcher => {
                (self.elections).handle_epoch(view, now, kernel, (host, nonce), (role, epoch));
            }
            Record::Stopping { .. } if to_watcher => self.shutdown.handle_notice(view, now),
            Record::FloorAsk { nonce } if from_watcher && self.is_seated(view) => {
                (self.epochs).tell_floor(view, (host, session), (nonce, label));
            }
            Record::FloorTell {
                nonce,
                highest,
                trust,
            } if from_watcher => {
                let floor = Floor {
                    session,
                    highest,
                    trust,
                };
                let may_found = self.may_found(view, now);
                (self.epochs).handle_floor(view, now, ((host, nonce), may_found), floor);
            }
            _ => {}
        }
    }

    fn handle_reply(
        &mut self,
        view: &mut View,
        now: Instant,
        watcher: HostIndex,
        reply: &Packet<'_>,
    ) {
        if reply.header.session != view.out.header.session || !view.cluster.is_watcher(watcher) {
            return;
        }
        for entry in reply.entries() {
            let origin = (watcher, reply.header.sequence);
            match self.questions.handle_answer(now, origin, &entry) {
                Some((Subject::Member(name) | Subject::Seal(name), seen)) => {
                    self.probes.judge(view, now, name, seen)
                }
                Some((Subject::Role(role), seen)) => self.vacancies.judge(view, now, role, seen),
                Some((Subject::Address(key), seen)) => self.blocked.judge(view, now, key, seen),
                Some((Subject::Host(host), _)) => {
                    self.survey.note(view, now, (watcher, host), &entry)
                }
                None => {}
            }
            self.follow_changes(view);
        }
    }

    pub fn handle_loss(
        &mut self,
        view: &mut View,
        now: Instant,
        id: Incarnation,
        blocked_by: Option<(usize, ClaimId)>,
    ) {
        if let (true, Some(rival)) = (self.elections.handle_loss(view, now, id), blocked_by) {
            self.blocked.add(view, now, id, rival);
        }
    }

    pub fn follow_changes(&mut self, view: &mut View) {
        while let Some(change) = view.changes.pop_front() {
            match change {
                Change::Learned(id, at) => self.probes.begin(at, id),
                Change::Updated(id) => self.gossip.note_change(view, id),
                Change::Died(death, at, vacated) => {
                    if let Some(role) = vacated {
                        self.vacancies.consider(view, at, role, death);
                    }
                    self.probes.forget(death.id());
                    self.elections.forget(death.id());
                    self.blocked.forget(death.id());
                    self.gossip.forget(death.id());
                }
            }
        }
    }

    pub fn say_goodbye(view: &mut View, death: Death, name: Name) {
        questions::release(view, death, name);
    }

    pub fn survey(&mut self, view: &mut View, now: Instant) {
        if self.survey.begin(view, now) {
            let hosts = (0..view.cluster.hosts.len()).map(HostIndex);
            self.questions.ask(view, now, hosts.map(Subject::Host));
        }
    }

    pub fn settled_ledger(&self, view: &View) -> Result<Ledger, &'static str> {
        if self.elections.is_under_way() {
            return Err("a member is claiming its role");
        }
        let position = &self.epochs.accepted().position;
        if view.cluster.rules() != view.cluster.rules_at(position) || self.changes.is_forcing() {
            return Err("a change of the configuration is taking effect");
        }
        if position.base.is_none() && !view.locals.is_empty() {
            return Err("this host has yet to hear which generation is in force");
        }
        self.epochs.settled().ok_or("epochs are being written")
    }
}
