//! Judges a run from the writes that were seen on the wire. It reads no clock and no log.

use std::collections::HashMap;
use std::time::Duration;

use crate::witness::Record;
use crate::{Frame, Protocol};

/// One act of a service that believed itself the holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// Any number that is unique to one run of the service.
    pub tenure: u64,
    pub host: String,
    /// When it was generated, or failing that, when it was seen.
    pub time: Duration,
}

/// The span of one run of a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub id: u64,
    pub host: String,
    pub first: Duration,
    pub last: Duration,
    pub writes: usize,
}

/// Split brain: an older tenure wrote after a newer one had begun.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub older: u64,
    pub newer: u64,
    /// The newer tenure's first write.
    pub start: Duration,
    /// The older tenure's last write.
    pub end: Duration,
    /// How many writes the older tenure made after `start`.
    pub writes: usize,
}

impl Overlap {
    /// How long the older tenure outstayed its successor's arrival.
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }
}

/// An outage: the time between two writes, with none by any tenure in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The tenure that wrote at `start`.
    pub before: u64,
    /// The tenure that wrote at `end`.
    pub after: u64,
    pub start: Duration,
    pub end: Duration,
}

impl Gap {
    /// How long nobody wrote.
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }
}

/// All the writes of a run.
#[derive(Clone, Debug, Default)]
pub struct History {
    writes: Vec<Write>,
    tenures: Vec<Tenure>,
}

impl History {
    /// Takes writes in any order.
    pub fn new(writes: impl IntoIterator<Item = Write>) -> Self {
        let mut writes = Vec::from_iter(writes);
        writes.sort_by_key(|write| write.time);

        let mut tenures = Vec::new();
        let mut positions = HashMap::new();
        for write in &writes {
            let position = *positions.entry(write.tenure).or_insert_with(|| {
                tenures.push(Tenure {
                    id: write.tenure,
                    host: write.host.clone(),
                    first: write.time,
                    last: write.time,
                    writes: 0,
                });
                tenures.len() - 1
            });
            tenures[position].last = write.time;
            tenures[position].writes += 1;
        }
        Self { writes, tenures }
    }

    /// Takes the [witness](crate::witness) datagrams among `frames`, dated by when they were
    /// generated: one that passed its gate in time may reach the wire late.
    pub fn from_frames(frames: &[Frame]) -> Self {
        Self::new(frames.iter().filter_map(|frame| {
            let packet = frame
                .packet()
                .filter(|packet| packet.protocol == Protocol::Udp)?;
            let record = Record::decode(packet.payload)?;
            Some(Write {
                tenure: record.tenure,
                host: frame.host.clone(),
                time: record.generated,
            })
        }))
    }

    /// Every write, in order of time.
    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// Every tenure, oldest first.
    pub fn tenures(&self) -> &[Tenure] {
        &self.tenures
    }

    /// The writes of `tenure` that were generated after `time`, such as when it was called dead.
    pub fn writes_after(&self, tenure: u64, time: Duration) -> Vec<&Write> {
        let later = &self.writes[self.writes.partition_point(|write| write.time <= time)..];
        later
            .iter()
            .filter(|write| write.tenure == tenure)
            .collect()
    }

    /// Every pair of tenures in which the older wrote after the newer had begun.
    pub fn overlaps(&self) -> Vec<Overlap> {
        let mut overlaps = Vec::new();
        for (position, older) in self.tenures.iter().enumerate() {
            let successors = self.tenures[position + 1..].iter();
            overlaps.extend(
                successors
                    .take_while(|newer| newer.first < older.last)
                    .map(|newer| Overlap {
                        older: older.id,
                        newer: newer.id,
                        start: newer.first,
                        end: older.last,
                        writes: self.writes_after(older.id, newer.first).len(),
                    }),
            );
        }
        overlaps
    }

    /// How many writes were generated after a newer tenure had begun. Each counts once.
    pub fn split_brain_writes(&self) -> usize {
        (self.tenures.windows(2))
            .map(|pair| self.writes_after(pair[0].id, pair[1].first).len())
            .sum()
    }

    /// The gaps that are longer than `threshold`, in order. Silence after the last write is no gap.
    pub fn gaps(&self, threshold: Duration) -> Vec<Gap> {
        (self.writes.windows(2))
            .map(|pair| Gap {
                before: pair[0].tenure,
                after: pair[1].tenure,
                start: pair[0].time,
                end: pair[1].time,
            })
            .filter(|gap| gap.duration() > threshold)
            .collect()
    }

    /// The longest gap, if any two writes are apart.
    pub fn longest_gap(&self) -> Option<Gap> {
        self.gaps(Duration::ZERO)
            .into_iter()
            .max_by_key(Gap::duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mac, udp_frame};

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn history(tenures: &[(u64, &[u64])]) -> History {
        History::new(tenures.iter().flat_map(|&(tenure, times)| {
            (times.iter()).map(move |&t| Write {
                tenure,
                host: format!("h{tenure}"),
                time: ms(t),
            })
        }))
    }

    #[test]
    fn a_clean_failover_has_a_gap_and_no_overlap() {
        let history = history(&[(1, &[51, 50]), (9, &[1, 2, 3])]);
        let oldest = Tenure {
            id: 9,
            host: "h9".into(),
            first: ms(1),
            last: ms(3),
            writes: 3,
        };
        let gap = Gap {
            before: 9,
            after: 1,
            start: ms(3),
            end: ms(50),
        };
        assert_eq!(history.tenures()[0], oldest);
        assert_eq!(history.longest_gap(), Some(gap.clone()));
        assert_eq!(history.gaps(ms(1)), [gap]);
        assert_eq!(history.overlaps(), []);
        assert_eq!(history.split_brain_writes(), 0);
    }

    #[test]
    fn a_holder_that_wakes_after_its_successor_ended_is_split_brain() {
        let history = history(&[(1, &[1, 2, 90, 91]), (2, &[50, 60])]);
        let overlap = Overlap {
            older: 1,
            newer: 2,
            start: ms(50),
            end: ms(91),
            writes: 2,
        };
        assert_eq!(overlap.duration(), ms(41));
        assert_eq!(history.overlaps(), [overlap]);
    }

    #[test]
    fn a_write_that_overlaps_two_successors_counts_once() {
        let history = history(&[(1, &[1, 15, 30]), (2, &[10, 11]), (3, &[20, 40])]);
        let pairs = Vec::from_iter(
            history
                .overlaps()
                .iter()
                .map(|o| (o.older, o.newer, o.writes)),
        );
        assert_eq!(pairs, [(1, 2, 2), (1, 3, 1)]);
        assert_eq!(history.split_brain_writes(), 2);
    }

    #[test]
    fn after_means_strictly_after() {
        let history = history(&[(1, &[1, 2, 3]), (2, &[3, 4])]);
        assert_eq!(history.writes_after(1, ms(2)).len(), 1);
        assert!(history.writes_after(1, ms(3)).is_empty());
        assert_eq!(history.overlaps(), []);
    }

    #[test]
    fn an_empty_history_has_no_findings() {
        let history = history(&[]);
        assert_eq!(
            (history.longest_gap(), history.split_brain_writes()),
            (None, 0)
        );
    }

    #[test]
    fn frames_are_dated_by_generation_and_strangers_are_ignored() {
        let end = (Mac::BROADCAST, "198.51.100.1:7".parse().unwrap());
        let record = Record {
            tenure: 7,
            sequence: 0,
            generated: ms(5),
        }
        .encode();
        let frames = [&record[..], &record[..31], &[0; 32]].map(|payload| Frame {
            time: ms(900),
            host: "a".into(),
            interface: "eth0",
            bytes: udp_frame(end, end, payload).unwrap(),
        });
        let expected = Write {
            tenure: 7,
            host: "a".into(),
            time: ms(5),
        };
        assert_eq!(History::from_frames(&frames).writes(), [expected]);
    }
}
