//! A holder's connections. Each keeps its place, so that a copy needs only the places that change.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use safetimer_kernel::connections::Connection;
use safetimer_protocol::Instant;

pub const MAX_CONNECTIONS: usize = 1 << 19;
/// A census can skip a socket while others come and go.
const CENSUSES_MISSED: u8 = 2;
/// How many places a full list searches for one to give up.
const SEARCH: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// No copy has it yet.
    New,
    Open,
    /// It stays for a while, in case the FIN was lost with the link.
    Closed,
}

#[derive(Clone, Copy)]
struct Entry {
    connection: Connection,
    state: State,
    /// By how many censuses in a row. `None` if no census can find it.
    missed: Option<u8>,
}

#[derive(Default)]
pub struct List {
    places: Vec<Option<Entry>>,
    index: HashTable<u32>,
    /// Clients choose much of the key, so it has a random seed.
    hasher: RandomState,
    free: Vec<u32>,
    /// When each is to be forgotten.
    closed: VecDeque<(Instant, u32)>,
    added: Vec<u32>,
    cleared: Vec<u32>,
    hand: usize,
    frozen: bool,
}

impl List {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// One more than the highest place that has ever been used.
    pub fn extent(&self) -> u32 {
        self.places.len() as u32
    }

    pub fn get(&self, place: u32) -> Option<Connection> {
        self.places[place as usize].map(|it| it.connection)
    }

    /// A connection that is not `listed` goes only when it is closed, or its place is needed.
    pub fn open(&mut self, connection: Connection, listed: bool) {
        let (hash, missed) = (self.hasher.hash_one(connection), listed.then_some(0));
        if let Some((_, entry)) = self.find(hash, connection) {
            entry.missed = missed;
            if entry.state == State::Closed {
                entry.state = State::Open;
            }
            return;
        }
        let Some(place) = self.find_room() else {
            return;
        };
        let state = State::New;
        self.places[place as usize] = Some(Entry {
            connection,
            state,
            missed,
        });
        let (places, hasher) = (&self.places, &self.hasher);
        let rehash = |it: &u32| places[*it as usize].map_or(0, |it| hasher.hash_one(it.connection));
        self.index.insert_unique(hash, place, rehash);
        self.added.push(place);
    }

    pub fn close(&mut self, connection: Connection, forget_at: Instant) {
        let (hash, frozen) = (self.hasher.hash_one(connection), self.frozen);
        match self.find(hash, connection).filter(|_| !frozen) {
            Some((
                place,
                Entry {
                    state: State::New, ..
                },
            )) => self.remove(hash, place),
            Some((place, entry)) if entry.state == State::Open => {
                entry.state = State::Closed;
                self.closed.push_back((forget_at, place));
            }
            _ => {}
        }
    }

    /// Nothing leaves the list from now on, not even what has been closed of late.
    pub fn freeze(&mut self) {
        self.frozen = true;
        self.closed.clear();
    }

    /// Returns when there is more to forget.
    pub fn forget_closed(&mut self, now: Instant) -> Instant {
        while let Some(&(at, place)) = self.closed.front() {
            if at > now {
                return at;
            }
            self.closed.pop_front();
            self.clear_if(place, |it| it.state == State::Closed);
        }
        Instant::NEVER
    }

    /// Makes up for what no packet has shown, such as a connection that its client has reset.
    pub fn compare(&mut self, census: impl Iterator<Item = Connection>) {
        let mut unknown = Vec::new();
        for entry in self.places.iter_mut().flatten() {
            entry.missed = entry.missed.map(|it| it.saturating_add(1));
        }
        for connection in census {
            match self.find(self.hasher.hash_one(connection), connection) {
                Some((_, entry)) => entry.missed = Some(0),
                None => unknown.push(connection),
            }
        }
        for place in 0..if self.frozen { 0 } else { self.extent() } {
            self.clear_if(place, |it| it.missed >= Some(CENSUSES_MISSED));
        }
        unknown.into_iter().for_each(|it| self.open(it, true));
    }

    /// The places that have changed since the last call. A connection that has come and gone is not among them.
    pub fn take_changes(&mut self) -> Vec<u32> {
        let mut changes = std::mem::take(&mut self.cleared);
        for place in self.added.drain(..) {
            if let Some(entry) = self.places[place as usize]
                .as_mut()
                .filter(|it| it.state == State::New)
            {
                entry.state = State::Open;
                changes.push(place);
            }
        }
        changes
    }

    fn find(&mut self, hash: u64, connection: Connection) -> Option<(u32, &mut Entry)> {
        let place = *self
            .index
            .find(hash, |it| self.get(*it) == Some(connection))?;
        Some((place, self.places[place as usize].as_mut()?))
    }

    fn find_room(&mut self) -> Option<u32> {
        if self.free.is_empty() && self.places.len() < MAX_CONNECTIONS {
            self.free.push(self.extent());
            self.places.push(None);
        }
        for _ in 0..SEARCH {
            if let Some(place) = self.free.pop() {
                return Some(place);
            }
            self.hand = (self.hand + 1) % self.places.len();
            self.clear_if(self.hand as u32, |it| {
                it.missed.is_none() || it.state == State::Closed
            });
        }
        None
    }

    fn clear_if(&mut self, place: u32, is_over: impl Fn(&Entry) -> bool) {
        if let Some(entry) = self.places[place as usize].filter(is_over) {
            self.remove(self.hasher.hash_one(entry.connection), place);
            self.cleared.push(place);
        }
    }

    fn remove(&mut self, hash: u64, place: u32) {
        if let Ok(found) = self.index.find_entry(hash, |it| *it == place) {
            found.remove();
        }
        self.places[place as usize] = None;
        self.free.push(place);
    }
}
