//! One holder at a time, with growing epochs, judged from the beacons that reach the switch.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::{Kind, Violation};
use crate::register::Beacon;

/// A beacon tells when its tenure began, so one from a forgotten tenure is still an overlap.
const TENURES_KEPT: usize = 256;

struct Tenure {
    host: String,
    /// The latest.
    beacon: Beacon,
}

/// A packet from the service address, which passed its gate between these two times.
pub struct Squat {
    pub host: String,
    pub generated: Duration,
    pub seen: Duration,
}

#[derive(Default)]
pub struct Holders {
    /// By when they began.
    kept: BTreeMap<Duration, Tenure>,
    squats: Vec<Squat>,
    reported: BTreeSet<(Duration, Kind)>,
    pub tenures: u64,
    pub failovers: u64,
}

impl Holders {
    /// Beacons may come out of order.
    pub fn record(&mut self, host: &str, beacon: Beacon) {
        if let Some(tenure) = self.kept.get_mut(&beacon.began) {
            tenure.beacon.generated = tenure.beacon.generated.max(beacon.generated);
            return;
        }
        let previous = self.kept.range(..beacon.began).next_back();
        self.failovers += u64::from(previous.is_some_and(|(_, it)| it.host != host));
        self.tenures += 1;
        let host = host.to_owned();
        self.kept.insert(beacon.began, Tenure { host, beacon });
    }

    pub fn record_squat(&mut self, squat: Squat) {
        self.squats.push(squat);
    }

    /// Returns what is new, once for each tenure and kind.
    pub fn check(&mut self, needs_epochs: bool) -> Vec<Violation> {
        let mut found = Vec::new();
        let mut report = |tenure: &Tenure, kind, text| {
            if self.reported.insert((tenure.beacon.began, kind)) {
                found.push(Violation { kind, text });
            }
        };
        for (older, newer) in self.kept.values().zip(self.kept.values().skip(1)) {
            if older.beacon.generated > newer.beacon.began {
                report(older, Kind::Overlap, format!("{older} overlaps {newer}"));
            }
            let epochs = older.beacon.epoch.zip(newer.beacon.epoch);
            if needs_epochs && epochs.is_none_or(|(older, newer)| older >= newer) {
                report(older, Kind::Epoch, format!("{older} precedes {newer}"));
            }
        }
        // One that is later than every beacon cannot be judged yet.
        let horizon = self.kept.values().map(|it| it.beacon.generated).max();
        for Squat {
            host,
            generated,
            seen,
        } in self.squats.extract_if(.., |it| Some(it.seen) < horizon)
        {
            if let Some((_, holder)) = self.kept.range(..generated).next_back()
                && holder.host != host
                && seen < holder.beacon.generated
            {
                let text = format!("{host} used the address at {generated:.4?}, during {holder}");
                report(holder, Kind::Address, text);
            }
        }
        while self.kept.len() > TENURES_KEPT {
            self.kept.pop_first();
        }
        self.reported
            .retain(|(began, _)| self.kept.contains_key(began));
        found
    }
}

impl fmt::Display for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Beacon {
            began,
            generated,
            epoch,
        } = self.beacon;
        write!(
            f,
            "{}'s tenure from {began:.4?} to {generated:.4?}",
            self.host
        )?;
        epoch.map_or(Ok(()), |epoch| write!(f, " with epoch {epoch}"))
    }
}

#[cfg(test)]
mod tests;
