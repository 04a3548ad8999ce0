//! What really happened to each gate, and the safety checks that follow from it. Nothing here
//! depends on the cluster's rule.

use std::collections::BTreeMap;
use std::fmt;

use safetimer_weakened::{Addresses, Birth, Incarnation, Name};

use crate::time::{MICROSECOND, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    /// Once any host reports an incarnation dead, its gate never passes again.
    Accuracy,
    /// `dead` for a name covers every incarnation whose gate had opened by the question.
    NameAccuracy,
    /// One run of an agent never calls an incarnation alive after calling it dead.
    Finality,
    /// No holder's gate passes after a later grant of its role, or of one of its addresses.
    SingleHolding,
    /// Each grant of a role has a greater epoch than all before it.
    EpochsGrow,
    /// A gate opens only after a heartbeat has left, and closes by its member's own deadline.
    GateObeys,
    /// In the calm, what has stopped is reported dead in time, and questions are answered.
    Completeness,
    /// In the calm, healthy members run and every wanted role has a holder.
    Availability,
    /// A host that has just lost a role leaves it to a waiting standby.
    Deference,
    /// In the calm, a role goes to the standby that was named, or to one of the highest priority.
    Precedence,
    /// In the calm, a holder changes only if it fails, is told to, or is preempted.
    Stability,
    /// No thread spins.
    Rest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub at: Nanos,
    pub property: Property,
    pub text: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.at as f64 / 1e6;
        write!(f, "{:?} at {millis:.3} ms: {}", self.property, self.text)
    }
}

/// How often the checks had something to judge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub steps: u64,
    pub deaths_by_silence: u64,
    pub dead_names: u64,
    pub grants: u64,
    pub upgraded_members: u64,
    pub resumptions: u64,
    pub detached_hooks: u64,
    /// How often a host's disk has moved on to a later generation.
    pub changes: u64,
    pub forced_quorums: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.deaths_by_silence += other.deaths_by_silence;
        self.dead_names += other.dead_names;
        self.grants += other.grants;
        self.upgraded_members += other.upgraded_members;
        self.detached_hooks += other.detached_hooks;
        self.resumptions += other.resumptions;
        self.changes += other.changes;
        self.forced_quorums += other.forced_quorums;
    }
}

pub struct Life {
    addresses: Addresses,
    pub name: Name,
    pub host: usize,
    pub born: Nanos,
    /// Its gate passes until just before then, unless it is written again first.
    window: Option<Nanos>,
    /// The end of the last earlier window.
    passed_until: Option<Nanos>,
    /// The first end that was written to it, which may have passed by then.
    first_end: Option<Nanos>,
    shut: bool,
    pub heartbeat_left: bool,
    /// The latest deadline that the member has given itself, put off by the time that it was muted.
    pub deadline: Nanos,
    /// The promises that its gate would break by passing again.
    bans: Vec<(Property, &'static str)>,
}

impl Life {
    /// The first moment from which the gate, left alone, never passes.
    pub fn closes(&self) -> Option<Nanos> {
        self.window.max(self.passed_until)
    }

    pub fn passes(&self, now: Nanos) -> bool {
        self.window.is_some_and(|end| now < end)
    }

    fn end_window(&mut self, now: Nanos) {
        if let Some(end) = self.window.take() {
            self.passed_until = Some(end.min(now));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Grant {
    pub role: Name,
    pub id: Incarnation,
    pub epoch: Option<u64>,
    pub at: Nanos,
}

#[derive(Default)]
pub struct Truth {
    pub lives: BTreeMap<Incarnation, Life>,
    /// Oldest first.
    pub births: Vec<Incarnation>,
    pub grants: Vec<Grant>,
    pub violations: Vec<Violation>,
    pub traced: usize,
    pub tally: Tally,
}

impl Truth {
    pub fn violate(&mut self, at: Nanos, property: Property, text: String) {
        if self.violations.iter().all(|old| old.property != property) {
            self.violations.push(Violation { at, property, text });
        }
    }

    pub fn life(&mut self, id: Incarnation) -> &mut Life {
        self.lives.get_mut(&id).expect("every id was born")
    }

    pub fn birth(&mut self, now: Nanos, birth: &Birth, host: usize) {
        let id = birth.id;
        let life = Life {
            name: birth.name,
            addresses: birth.addresses,
            host,
            born: now,
            window: None,
            passed_until: None,
            first_end: None,
            shut: false,
            heartbeat_left: false,
            deadline: Nanos::MAX,
            bans: Vec::new(),
        };
        assert!(self.lives.insert(id, life).is_none(), "{id} is reused");
        self.births.push(id);
    }

    /// The gate now passes until just before `end`.
    pub fn write_gate(&mut self, now: Nanos, id: Incarnation, end: Nanos) {
        let life = self.life(id);
        life.end_window(now);
        let closed = life.passed_until.or(life.first_end);
        life.first_end.get_or_insert(end);
        if life.shut || end <= now {
            return;
        }
        life.window = Some(end);
        // Its host's clock may have run faster meanwhile than it does from here on.
        let muted = closed.map_or(0, |closed| now.saturating_sub(closed));
        life.deadline = life.deadline.saturating_add(2 * muted);
        let mut broken = life.bans.clone();
        if !life.heartbeat_left {
            broken.push((Property::GateObeys, "no heartbeat has left for it"));
        }
        // A lapse of a few nanoseconds puts the deadline off, and may not show here.
        if end > life.deadline.saturating_add(MICROSECOND) {
            broken.push((Property::GateObeys, "its own deadline comes earlier"));
        }
        self.tally.resumptions += u64::from(muted > 0);
        for (property, why) in broken {
            self.report_passing(now, id, property, why);
        }
    }

    pub fn shut_gate(&mut self, now: Nanos, id: Incarnation) {
        let life = self.life(id);
        life.end_window(now);
        life.shut = true;
    }

    pub fn reported_dead(&mut self, now: Nanos, id: Incarnation) {
        self.ban(now, now, id, Property::Accuracy, "it was reported dead");
    }

    /// `open` are the name's incarnations whose gates had opened when the question was asked.
    pub fn name_reported_dead(&mut self, now: Nanos, open: &[Incarnation]) {
        self.tally.dead_names += 1;
        for id in open {
            let why = "its name was reported dead";
            self.ban(now, now, *id, Property::NameAccuracy, why);
        }
    }

    /// A grant dates from the clock reading that it was decided on, which may be long before `now`.
    pub fn granted(&mut self, now: Nanos, grant: Grant) {
        self.tally.grants += 1;
        let addresses = self.life(grant.id).addresses;
        for other in self.grants.clone() {
            if self.conflicts(other, grant.role, &addresses) && other.id != grant.id {
                let (earlier, later) = if other.at <= grant.at {
                    (other, grant)
                } else {
                    (grant, other)
                };
                let why = "its role or address was granted to another";
                self.ban(now, later.at, earlier.id, Property::SingleHolding, why);
                if let Some((old, new)) = earlier.epoch.zip(later.epoch)
                    && other.role == grant.role
                    && new <= old
                {
                    let text = format!("{} has the epoch {new}, after {old}", later.id);
                    self.violate(now, Property::EpochsGrow, text);
                }
            }
        }
        self.grants.push(grant);
    }

    fn conflicts(&self, grant: Grant, role: Name, addresses: &Addresses) -> bool {
        grant.role == role || (self.lives[&grant.id].addresses.shared_with(addresses)).is_some()
    }

    /// Whether some holder has the role, or one of these addresses.
    pub fn is_served(&self, now: Nanos, role: Name, addresses: &Addresses) -> bool {
        let mut holders = self
            .grants
            .iter()
            .filter(|it| self.lives[&it.id].passes(now));
        holders.any(|grant| self.conflicts(*grant, role, addresses))
    }

    pub fn holder(&self, now: Nanos, role: Name) -> Option<Grant> {
        let mut grants = self.grants.iter().rev().copied();
        grants.find(|grant| grant.role == role && self.lives[&grant.id].passes(now))
    }

    pub fn opened_gates(&self, name: Name) -> Vec<Incarnation> {
        let lives = self.lives.iter();
        let opened = lives.filter(|(_, life)| life.closes().is_some() && life.name == name);
        opened.map(|(id, _)| *id).collect()
    }

    pub fn open_gates(&self, now: Nanos, name: Name) -> Vec<Incarnation> {
        let lives = self.lives.iter();
        let open = lives.filter(|(_, life)| life.passes(now) && life.name == name);
        open.map(|(id, _)| *id).collect()
    }

    fn ban(&mut self, now: Nanos, from: Nanos, id: Incarnation, rule: Property, why: &'static str) {
        let life = self.life(id);
        if !life.bans.contains(&(rule, why)) {
            life.bans.push((rule, why));
        }
        if life.closes().is_some_and(|closes| closes > from) {
            self.report_passing(now, id, rule, why);
        }
    }

    fn report_passing(&mut self, now: Nanos, id: Incarnation, property: Property, why: &str) {
        let name = self.life(id).name;
        let text = format!("the gate of {name} {id} passes, though {why}");
        self.violate(now, property, text);
    }
}
