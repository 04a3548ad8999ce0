//! The store that holders write to. It counts what really arrives, and from which run of a command.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::witness::Record;
use safetimer_lab::{Node, now};

use crate::eventually;

/// For each run of a command, when each of its writes was made.
type Runs = HashMap<u64, Vec<Duration>>;

pub struct Writes {
    pub address: SocketAddr,
    runs: Arc<Mutex<Runs>>,
}

impl Writes {
    pub fn open(node: &Node) -> Result<Self> {
        let socket = node.enter(|| Ok(UdpSocket::bind((node.address(), 0))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let (address, runs) = (socket.local_addr()?, Arc::<Mutex<Runs>>::default());
        let shared = Arc::downgrade(&runs);
        std::thread::spawn(move || {
            let mut buffer = [0; 64];
            while let Some(runs) = shared.upgrade() {
                let received = socket.recv(&mut buffer).ok();
                if let Some(it) = received.and_then(|len| Record::decode(&buffer[..len])) {
                    let mut runs = runs.lock().unwrap();
                    runs.entry(it.tenure).or_default().push(it.generated);
                }
            }
        });
        Ok(Self { address, runs })
    }

    /// Waits until this many runs have each written for a good while.
    pub fn await_writers(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} holders have written"), || {
            let runs = self.runs.lock().unwrap();
            runs.values().filter(|it| it.len() >= 500).count() >= count
        })
    }

    /// Waits for a write that is made this long from now.
    pub fn go_on_for(&self, span: Duration) -> Result<()> {
        let end = now() + span;
        eventually("the writes have gone on", || self.latest() > end)
    }

    pub fn latest(&self) -> Duration {
        let runs = self.runs.lock().unwrap();
        runs.values().flatten().copied().max().unwrap_or_default()
    }

    /// The writes that were made after a successor's first.
    pub fn stale(&self) -> usize {
        let runs = self.runs.lock().unwrap();
        let stale = |times: &Vec<Duration>| {
            let starts = runs.values().map(|it| it[0]);
            let successor = starts.filter(|start| *start > times[0]).min();
            successor.map_or(0, |start| times.iter().filter(|it| **it >= start).count())
        };
        runs.values().map(stale).sum()
    }
}
