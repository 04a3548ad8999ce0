//! One replica. It runs on every host, outside any member's cgroup.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::now;
use serde::{Deserialize, Serialize};

use super::{BEACON_PORT, Endpoint, Entry, Message, Place, SERVICE_ADDRESS, STORE_PORT};

const SQUAT_PERIOD: Duration = Duration::from_millis(8);

#[derive(Default, Serialize, Deserialize)]
struct Replica {
    /// The greatest epoch seen. A holder that has loaded must not miss a later write of an older one.
    promised: u64,
    entry: Entry,
}

impl Replica {
    fn answer(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Load { epoch } if epoch >= self.promised => {
                self.promised = epoch;
                let entry = self.entry;
                Some(Message::Loaded { epoch, entry })
            }
            Message::Store(entry) if entry.epoch >= self.promised => {
                (self.promised, self.entry) = (entry.epoch, entry.max(self.entry));
                Some(Message::Stored(entry))
            }
            _ => None,
        }
    }
}

pub fn serve(place: Place, path: &Path) -> Result<ExitCode> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let mut replica = match &fs::read(path)?[..] {
        [] => Replica::default(),
        saved => serde_json::from_slice(saved)?,
    };
    let endpoint = Endpoint::bind(place.own, STORE_PORT)?;
    loop {
        squat(place);
        let due = now() + SQUAT_PERIOD;
        while now() < due {
            Endpoint::wait([&endpoint], due);
            if let Some((from, message)) = endpoint.receive()
                && let Some(answer) = replica.answer(message)
            {
                // A lab's crash spares the page cache, and cannot tear a write within one page.
                let saved = format!("{:256}", serde_json::to_string(&replica)?);
                file.write_all_at(saved.as_bytes(), 0)?;
                endpoint.send(from, answer);
            }
        }
    }
}

/// Speaks from the service address whenever this host has it configured.
fn squat(Place { host, switch, .. }: Place) {
    if let Ok(endpoint) = Endpoint::bind(SERVICE_ADDRESS, 0) {
        endpoint.send(
            (switch, BEACON_PORT),
            Message::Squat {
                host,
                generated: now(),
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_shuts_out_the_late_writes_of_older_epochs() {
        let entry = |epoch, serial| Entry {
            epoch,
            serial,
            value: serial,
        };
        let mut replica = Replica::default();
        for serial in [2, 1] {
            assert!(replica.answer(Message::Store(entry(1, serial))).is_some());
        }
        assert!(replica.answer(Message::Load { epoch: 2 }).is_some());
        assert!(replica.answer(Message::Store(entry(1, 3))).is_none());
        assert!(replica.answer(Message::Load { epoch: 1 }).is_none());
        assert_eq!(replica.entry, entry(1, 2));
    }
}
