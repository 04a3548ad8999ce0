//! Moves a host from one generation to the next, and out of a forced quorum. There is no leader: each
//! host takes a step when it hears that the others are ready for it, or that one has taken it.

use safetimer_safety::quorum::{
    Closing, ForceStage, GenerationId, Label, Poll, Position, Retirement, Watchers,
};

use super::epochs::Epochs;
use super::positions::{Positions, gap};
use super::readiness::Readiness;
use crate::view::View;
use crate::wire::{Record, Stage};
use crate::{Contact, ForceRefusal, HostIndex, Instant, Rules};

#[derive(Clone, Debug)]
pub(crate) struct Changes {
    positions: Positions,
    next_ask: Instant,
    canvassing: Instant,
    closing: Option<Closing>,
    retirement: Option<Retirement>,
    /// Since then, this watcher's slots have been those of the present stamp of force.
    voting_since: (Instant, u64),
    /// What the others were last asked with.
    announced: Option<(Position, bool)>,
    /// Since when the successor's watchers have answered, while this host goes by the joint rules.
    lingering: Instant,
    force_at: Instant,
}

impl Changes {
    pub fn new(now: Instant) -> Self {
        Self {
            positions: Positions::default(),
            next_ask: now,
            canvassing: Instant::NEVER,
            closing: None,
            retirement: None,
            voting_since: (now, 0),
            announced: None,
            lingering: Instant::NEVER,
            force_at: Instant::NEVER,
        }
    }

    pub(super) fn readiness<'a>(
        &'a self,
        view: &'a View,
        now: Instant,
        epochs: &Epochs,
    ) -> Readiness<'a> {
        Readiness {
            view,
            now,
            positions: &self.positions,
            position: epochs.accepted().position,
            canvassing: self.canvassing,
        }
    }

    pub fn is_forcing(&self) -> bool {
        self.force_at != Instant::NEVER
    }

    /// It takes effect after a hold, when every lease that the others have backed is over.
    pub fn force(
        &mut self,
        view: &mut View,
        now: Instant,
        epochs: &Epochs,
        contact: Contact,
    ) -> Result<(), ForceRefusal> {
        forced_base(view, epochs, now <= contact.until)?;
        let holds = view.cluster.generations().map(|it| it.timing.hold());
        self.force_at = self.force_at.min(now + holds.max().unwrap_or_default());
        view.out.wake_by(self.force_at);
        Ok(())
    }

    pub fn handle_stage(
        &mut self,
        view: &mut View,
        now: Instant,
        epochs: &mut Epochs,
        (host, nonce, asks): (HostIndex, u64, bool),
        stage: Stage,
    ) {
        if asks {
            self.tell(view, now, epochs, (host, nonce, false));
        } else if let Some(closing) = &mut self.closing
            && let Some(retirement) = closing.add(now, (host, nonce), stage.word)
        {
            view.out
                .wake_by(self.retirement.get_or_insert(retirement).from);
        }
        let (cluster, before) = (&view.cluster, epochs.accepted().position);
        // Two machines may have the name, and the one that is being replaced has no say in the new list.
        let file = cluster.file();
        let superseded = stage.file != cluster.file_id()
            && cluster.quorum_of(file).watchers().has(host)
            && (cluster.generation_of(stage.file))
                .is_some_and(|its| its.number < file.number && cluster.is_replaced(its, host));
        let is_news = !superseded && self.positions.note(now, host, stage);
        let theirs = (stage.word.position.base).and_then(|it| cluster.generation_of(it));
        let seated = theirs.map(|it| cluster.is_seated(it));
        epochs.change(view, |it| it.learn(stage.word, seated));
        if is_news || epochs.accepted().position != before {
            view.out.wake_by(now);
        }
    }

    fn tell(
        &self,
        view: &mut View,
        now: Instant,
        epochs: &Epochs,
        (to, nonce, asks): (HostIndex, u64, bool),
    ) {
        let word = epochs.stored().word();
        // One hold for its slots to be free, and another for any that a stranger's heartbeats added.
        let hold = view.cluster.base_at(&word.position).timing.hold();
        let stage = Stage {
            word,
            file: view.cluster.file_id(),
            warm: now >= self.voting_since.0 + hold * 2,
        };
        view.out.notify(to, &[Record::Stage { nonce, asks, stage }]);
    }

    /// Takes the steps that are due. Returns the rules that this host should go by.
    pub fn advance(
        &mut self,
        view: &mut View,
        now: Instant,
        epochs: &mut Epochs,
        contact: Contact,
    ) -> Rules {
        if now >= self.force_at {
            self.force_at = Instant::NEVER;
            if let Ok(base) = forced_base(view, epochs, now <= contact.until) {
                let (me, unix_millis) = (view.out.header.sender, epochs.unix_millis(now));
                epochs.change(view, |it| it.force(base, me, unix_millis));
            }
        }
        view.out.wake_by(self.force_at);
        if let Some(proof) = self.retirement.take_if(|it| now >= it.from) {
            let (cluster, position) = (&view.cluster, epochs.accepted().position);
            let next = position.next.and_then(|it| cluster.generation_of(it));
            let seated = cluster.is_seated(next.unwrap_or(cluster.base_at(&position)));
            epochs.change(view, |it| it.retire(now, proof, seated));
        }
        (self.retirement.iter()).for_each(|it| view.out.wake_by(it.from));
        let position = epochs.accepted().position;
        if self.voting_since.1 != position.force.stamp {
            self.voting_since = (now, position.force.stamp);
        }
        if position.force.is_on() {
            self.wind_down(view, now, epochs);
        } else if let Some(next) = view.cluster.successor_at(&position) {
            self.step(view, now, epochs, next);
        }
        let rules = self.choose_rules(view, now, epochs, contact);
        self.ask(view, now, epochs, (rules, contact));
        rules
    }

    fn step(&self, view: &mut View, now: Instant, epochs: &mut Epochs, next: GenerationId) {
        let others = self.readiness(view, now, epochs);
        // A watcher that the file drops only follows, since the new hosts do not know it.
        let leads = epochs.accepted().whole && view.cluster.is_listed(view.cluster.me);
        let position = others.position;
        let has_joined = |it: &Stage| it.word.position.next == Some(next);
        let has_closed = |it: &Stage| has_joined(it) && it.word.position.closed;
        let committed = others.voters(has_closed).count() > 0;
        let is_ready = |joined| others.for_change(next, joined).is_empty();
        let wanted = match leads {
            true => is_ready(false),
            false => others.voters(has_joined).count() > 0,
        };
        let joined = position.next.is_some();
        let may_close = leads && joined && is_ready(true);
        // A host that hears too few cannot tell whether the rest have closed.
        let old = view.cluster.quorum_of(view.cluster.base_at(&position));
        let may_leave = old.is_met(others.voters(|_| true));
        epochs.change(view, |ledger| {
            if committed || wanted {
                ledger.join(Some(next));
            } else if may_leave {
                ledger.join(None);
            }
            if committed || may_close {
                ledger.close();
            }
        });
    }

    fn wind_down(&self, view: &mut View, now: Instant, epochs: &mut Epochs) {
        let force = epochs.accepted().position.force;
        if force.survivor == view.out.header.sender
            && force == epochs.stored().position.force
            && self.readiness(view, now, epochs).for_force().is_empty()
        {
            epochs.change(view, |it| it.wind_down());
        }
    }

    /// A host stays with the joint rules until the successor's watchers vote by themselves, and while
    /// a muted member may resume, which it cannot afterwards.
    fn choose_rules(
        &mut self,
        view: &View,
        now: Instant,
        epochs: &Epochs,
        contact: Contact,
    ) -> Rules {
        let (cluster, position) = (&view.cluster, epochs.accepted().position);
        let (present, due) = (cluster.rules(), cluster.rules_at(&position));
        let lingering = std::mem::replace(&mut self.lingering, Instant::NEVER);
        let in_touch = now <= contact.until;
        if present.label != Label::joint(present.label.base, due.label.base)
            || (view.locals.is_empty() && !in_touch)
        {
            return due;
        }
        let voting = self
            .readiness(view, now, epochs)
            .voters(|it| it.word.position.force.stage == ForceStage::Over);
        let answers = |it| self.positions.fresh(cluster, now, it).is_some();
        if due.quorum.is_met(due.watchers.those(answers)) {
            self.lingering = lingering.min(now);
        }
        let moves = match now >= self.lingering + cluster.timing.hold() {
            true => due.quorum.is_met(voting) || !in_touch,
            false => due.quorum.is_met(voting) && view.muted_locals().next().is_none(),
        };
        if moves { due } else { present }
    }

    /// A host that is settled and has its majority asks nobody.
    fn ask(
        &mut self,
        view: &mut View,
        now: Instant,
        epochs: &Epochs,
        (rules, contact): (Rules, Contact),
    ) {
        let (cluster, ledger) = (&view.cluster, epochs.accepted());
        let position = ledger.position;
        let seated = cluster.is_seated(cluster.base_at(&position));
        let unsettled = position.force.is_on()
            || cluster.successor_at(&position).is_some()
            || position.base.is_none()
            || (seated && !ledger.whole);
        self.canvassing = match unsettled && (seated || ledger.whole) {
            true => self.canvassing.min(now),
            false => Instant::NEVER,
        };
        let said = (epochs.stored().position, epochs.stored().whole);
        let is_news = self.announced.replace(said) != Some(said);
        if !(unsettled || is_news || rules != cluster.rules_at(&position) || now > contact.until) {
            return view.out.wake_by(contact.until + gap(cluster));
        }
        if is_news || now >= self.next_ask {
            self.next_ask = now + gap(cluster);
            let listed = cluster
                .generations()
                .map(|it| cluster.quorum_of(it).watchers());
            let watchers = Watchers::from_iter(listed.flat_map(Watchers::iter));
            let hosts = (0..cluster.hosts.len()).map(HostIndex);
            let asked = |it: &_| self.canvassing != Instant::NEVER || watchers.has(*it);
            let hosts = Vec::from_iter(hosts.filter(asked));
            let nonce = self.renew_poll(view, now, &position);
            (hosts.into_iter()).for_each(|it| self.tell(view, now, epochs, (it, nonce, true)));
        }
        view.out.wake_by(self.next_ask);
    }

    fn renew_poll(&mut self, view: &mut View, now: Instant, position: &Position) -> u64 {
        let label = view.cluster.rules_at(position).label;
        let is_due = |it: &Closing| it.label() == label && !it.poll.is_over(now);
        self.closing = self.closing.take().filter(is_due).or_else(|| {
            let old = view.cluster.old_quorum_at(position);
            let poll = Poll::new(old, view.out.nonce(), now);
            (label.next != 0).then(|| Closing::new(label, poll))
        });
        self.closing.as_ref().map_or(0, |it| it.poll.nonce())
    }
}

/// The newest generation that has this host as a watcher, so that an edit can drop the lost ones.
fn forced_base(view: &View, epochs: &Epochs, in_touch: bool) -> Result<GenerationId, ForceRefusal> {
    let (cluster, position) = (&view.cluster, epochs.accepted().position);
    let base = cluster.base_at(&position);
    let later = cluster.generations().filter(|it| it.number > base.number);
    let seats = later.chain([base]).filter(|it| cluster.is_seated(it));
    let newest = (seats.max_by_key(|it| it.number)).ok_or(ForceRefusal::NotAWatcher)?;
    let is_survivor = position.force.is_on() && position.force.survivor == view.out.header.sender;
    // A survivor grants leases of the old length until the very moment of the next force.
    if is_survivor && newest.timing.hold() < base.timing.hold() {
        return Err(ForceRefusal::ShorterTimeout);
    }
    match in_touch && !(is_survivor && newest != base) {
        true => Err(ForceRefusal::HasMajority),
        false => Ok(newest.id()),
    }
}
