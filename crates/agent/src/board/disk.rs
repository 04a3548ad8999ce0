//! The `board-disk` thread, which may wait for ever: it stores the notes, and tries the state directory
//! now and then, so that a watcher's broken disk is known before a failover needs it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_kernel::clock;
use safetimer_protocol::Instant;
use serde::{Deserialize, Serialize};

use super::notes::Note;
use crate::mailbox::Latest;
use crate::quiesce::Activity;
use crate::store;
use crate::threads::lock;

const FILE: &str = "board.json";
const PROBE_GAP: Duration = Duration::from_secs(3);
const HUNG: Duration = Duration::from_secs(5);
/// A failover's own writes go first, and a burst of notes is one write.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Content<T> {
    notes: Vec<T>,
}

/// A kind of note that this version does not know is left out.
pub fn load(state_dir: &Path) -> Vec<Note> {
    let content = store::load_if_present::<Content<serde_json::Value>>(&state_dir.join(FILE));
    let notes = content.into_iter().flat_map(|it| it.notes);
    notes
        .filter_map(|it| serde_json::from_value(it).ok())
        .collect()
}

pub fn save(state_dir: &Path, notes: Vec<Note>) -> Result<()> {
    store::save_privately(&state_dir.join(FILE), &Content { notes })
}

pub struct Disk {
    /// The notes to store, as of this serial.
    pub wanted: Latest<(u64, Vec<Note>)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    busy_since: Option<Instant>,
    fault: Option<String>,
    stored: u64,
}

impl Disk {
    pub fn new() -> Result<Self> {
        let (wanted, state) = (Latest::new()?, Mutex::default());
        Ok(Self { wanted, state })
    }

    /// Why a watcher could not store an epoch now.
    pub fn fault(&self) -> Option<String> {
        let state = lock(&self.state);
        let hangs = state.busy_since.filter(|it| clock::now() > *it + HUNG);
        (hangs.map(|_| "a write to its state directory hangs".into())).or(state.fault.clone())
    }

    pub fn stored(&self) -> u64 {
        lock(&self.state).stored
    }

    pub fn keep(&self, state_dir: &Path, probes: bool, activity: &Arc<Activity>) -> ! {
        let (mut unstored, mut next_probe, mut has_warned) = (None, Instant::ZERO, false);
        loop {
            if probes && clock::now() >= next_probe {
                let fault = self.timed(|| probe(state_dir)).err();
                lock(&self.state).fault = fault.map(|it| format!("{it:#}"));
            }
            next_probe = if clock::now() < next_probe {
                next_probe
            } else {
                clock::now() + PROBE_GAP
            };
            if clock::wait([self.wanted.waker.as_fd()], next_probe)[0] {
                std::thread::sleep(SETTLING);
            }
            unstored = self.wanted.take().or(unstored);
            let Some((serial, notes)) = &unstored else {
                continue;
            };
            // An agent that has been replaced must not write over its successor's.
            let _busy = activity.begin();
            match self.timed(|| save(state_dir, notes.clone())) {
                Ok(()) => (lock(&self.state).stored, unstored) = (*serial, None),
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    log::warn!(
                        "{error:#}; after a restart, this host has the history and the pauses only from the others"
                    );
                }
                Err(_) => {}
            }
        }
    }

    fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        lock(&self.state).busy_since = Some(clock::now());
        let outcome = work();
        lock(&self.state).busy_since = None;
        outcome
    }
}

/// It writes in place, as the epochs are written, so a full disk is no fault here either.
fn probe(state_dir: &Path) -> Result<()> {
    let open = |name, create| {
        let mut options = File::options();
        options
            .write(true)
            .create(create)
            .mode(0o600)
            .open(state_dir.join(name))
    };
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(state_dir)?;
        let has_epochs = match open("epochs", false) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            other => other.map(|_| true)?,
        };
        match open("probe", true)
            .and_then(|it| it.write_all_at(b"\n", 0).and_then(|()| it.sync_data()))
        {
            Err(error) if has_epochs && error.kind() == ErrorKind::StorageFull => Ok(()),
            other => other,
        }
    };
    attempt().with_context(|| format!("it cannot write to {}", state_dir.display()))
}
