//! The notes that a host has. Hosts that have seen the same ones, in any order, keep the same.

use std::collections::{BTreeMap, BTreeSet};

use safetimer_client::{Condition, Delay};
use safetimer_protocol::{Incarnation, Name, Pauses};
use serde::{Deserialize, Serialize};

/// A tenure has up to three notes, so this keeps a role's last hundred.
const MAX_OF_A_ROLE: usize = 300;
const MAX_KEPT: usize = 4096;
/// Of a note in JSON, so that it fits in a packet.
pub const MAX_LENGTH: usize = 860;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub version: u64,
    #[serde(flatten)]
    pub body: Body,
}

/// Times are in milliseconds since 1970, by the writer's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub enum Body {
    Condition {
        host: Name,
        condition: Condition,
    },
    /// With no role, it is for all.
    Pause {
        role: Option<Name>,
        on: bool,
    },
    /// The role has been retired, unless it has a later tenure.
    Forgotten {
        role: Name,
        at: u64,
    },
    /// By the new holder's host.
    Began(Began),
    /// By the holder's host, if that lives.
    Ended(Ended),
    /// By a watcher.
    Lost(Lost),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenure {
    pub role: Name,
    pub host: Name,
    pub id: Incarnation,
    pub at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Began {
    pub tenure: Tenure,
    pub epoch: Option<u64>,
    /// The last holder that this host knew, from whose end the next two count.
    pub predecessor: Option<Incarnation>,
    pub detecting_ms: Option<f64>,
    pub electing_ms: Option<f64>,
    pub starting_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub tenure: Tenure,
    pub cause: String,
    pub detail: Option<String>,
    pub check_output: Option<String>,
    pub stopping_ms: Option<f64>,
    pub delay: Delay,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lost {
    /// Its time is that of the verdict.
    pub tenure: Tenure,
    pub cause: String,
    pub detecting_ms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Condition(Name),
    Pause(Option<Name>),
    Forgotten(Name),
    Began(Incarnation),
    Ended(Incarnation),
    Lost(Incarnation),
}

impl Body {
    pub fn key(&self) -> Key {
        match self {
            Self::Condition { host, .. } => Key::Condition(*host),
            Self::Pause { role, .. } => Key::Pause(*role),
            Self::Forgotten { role, .. } => Key::Forgotten(*role),
            Self::Began(it) => Key::Began(it.tenure.id),
            Self::Ended(it) => Key::Ended(it.tenure.id),
            Self::Lost(it) => Key::Lost(it.tenure.id),
        }
    }

    pub fn tenure(&self) -> Option<Tenure> {
        match self {
            Self::Began(Began { tenure, .. })
            | Self::Ended(Ended { tenure, .. })
            | Self::Lost(Lost { tenure, .. }) => Some(*tenure),
            _ => None,
        }
    }

    /// Cuts its longest texts until it fits in a packet.
    pub fn fitted(mut self) -> Self {
        const VERSION: usize = r#""version":18446744073709551615,"#.len();
        while json(&self).len() + VERSION > MAX_LENGTH {
            let texts = match &mut self {
                Self::Condition { condition, .. } => {
                    Vec::from_iter(condition.warnings.iter_mut().chain(&mut condition.obstacle))
                }
                Self::Ended(it) => Vec::from_iter(it.detail.iter_mut().chain(&mut it.check_output)),
                _ => Vec::new(),
            };
            let Some(text) = texts
                .into_iter()
                .filter(|it| it.len() > 8)
                .max_by_key(|it| it.len())
            else {
                break;
            };
            *text = String::from_iter(text.chars().take(text.chars().count() * 7 / 8 - 1)) + "…";
        }
        self
    }
}

/// Notes travel and are stored in JSON, so that a later version can add keys and kinds.
pub fn json(note: &impl Serialize) -> String {
    serde_json::to_string(note).expect("notes have only string keys")
}

pub struct Entry {
    pub note: Note,
    /// Whether another host has sent it.
    pub is_foreign: bool,
    serial: u64,
}

#[derive(Default)]
pub struct Notes {
    entries: BTreeMap<Key, Entry>,
    /// Each is in it once, at its latest change.
    log: BTreeMap<u64, Key>,
    pub serial: u64,
    /// That of the latest change that belongs on the disk, and of the latest pause.
    pub lasting_serial: u64,
    pub pause_serial: u64,
}

impl Notes {
    pub fn get(&self, key: Key) -> Option<&Note> {
        self.entries.get(&key).map(|it| &it.note)
    }

    pub fn all(&self) -> impl Iterator<Item = &Note> {
        self.entries.values().map(|it| &it.note)
    }

    pub fn after(&self, serial: u64) -> impl Iterator<Item = (u64, &Entry)> {
        let later = self.log.range(serial.saturating_add(1)..);
        later.map(|(serial, key)| (*serial, &self.entries[key]))
    }

    /// Takes the note unless there is a newer one.
    pub fn merge(&mut self, note: Note, is_foreign: bool) {
        let key = note.body.key();
        let rank = |it: &Note| (it.version, json(it));
        if self
            .get(key)
            .is_some_and(|known| rank(known) >= rank(&note))
        {
            return;
        }
        let role = note.body.tenure().map(|it| it.role);
        self.remove(key);
        self.serial += 1;
        match key {
            Key::Condition(_) => {}
            Key::Pause(_) => (self.lasting_serial, self.pause_serial) = (self.serial, self.serial),
            _ => self.lasting_serial = self.serial,
        }
        let serial = self.serial;
        self.log.insert(serial, key);
        self.entries.insert(
            key,
            Entry {
                note,
                is_foreign,
                serial,
            },
        );
        if role.is_some() {
            self.keep_at_most(MAX_OF_A_ROLE, |it| Some(it.role) == role);
            self.keep_at_most(MAX_KEPT, |_| true);
        }
    }

    /// Writes a note that supersedes all that this host has seen under its key, whatever its clock says.
    pub fn write(&mut self, body: Body, now: u64) {
        let key = body.key();
        let is_rival = |it: &&Note| match (key, it.body.key()) {
            (Key::Pause(_), Key::Pause(_)) => true,
            (_, other) => key == other,
        };
        let latest = self.all().filter(is_rival).map(|it| it.version).max();
        let version = now.max(latest.unwrap_or(0).saturating_add(1));
        self.merge(
            Note {
                version,
                body: body.fitted(),
            },
            false,
        );
    }

    fn remove(&mut self, key: Key) {
        if let Some(entry) = self.entries.remove(&key) {
            self.log.remove(&entry.serial);
        }
    }

    fn keep_at_most(&mut self, most: usize, counts: impl Fn(&Tenure) -> bool) {
        let aged = |it: &Note| Some((it.body.tenure().filter(&counts)?.at, it.body.key()));
        if self.all().filter_map(aged).count() > most
            && let Some((_, oldest)) = self.all().filter_map(aged).min()
        {
            self.remove(oldest);
        }
    }

    /// For each role, the later of its own order and that for all counts.
    pub fn pauses(&self) -> Pauses {
        let orders = self.all().filter_map(|it| match it.body {
            Body::Pause { role, on } => Some((role, on, it.version)),
            _ => None,
        });
        let orders = Vec::from_iter(orders);
        let general = orders.iter().find(|(role, ..)| role.is_none());
        let (_, all, since) = general.copied().unwrap_or_default();
        let differing = orders
            .iter()
            .filter(|(_, on, version)| *on != all && *version > since);
        let exceptions = BTreeSet::from_iter(differing.filter_map(|(role, ..)| *role));
        Pauses { all, exceptions }
    }
}

#[cfg(test)]
mod tests;
