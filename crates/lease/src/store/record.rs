//! What either coordinator keeps of a lease, and says of a renewal.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const RECORD_VERSION: u32 = 1;

pub enum Renewal {
    /// The lease was this member's at some time after the request was made.
    Owned,
    /// Completes "its lease ...".
    Lost(&'static str),
}

/// What a successor must know of the latest holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    version: u32,
    pub holder: String,
    /// This long after the lease was last the holder's, its gate and all earlier ones are closed.
    pub term_s: u32,
    pub released: bool,
}

impl Record {
    pub fn new(holder: &str, term: Duration, released: bool) -> Self {
        Self {
            version: RECORD_VERSION,
            holder: holder.into(),
            term_s: term.as_secs().try_into().unwrap_or(u32::MAX),
            released,
        }
    }

    /// What cannot be understood is no release.
    pub fn parse(text: &[u8]) -> Self {
        let mut record: Self = serde_json::from_slice(text).unwrap_or_default();
        record.released &= record.version == RECORD_VERSION;
        record
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys")
    }

    pub fn term(&self) -> Duration {
        Duration::from_secs(self.term_s.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_record_keeps_its_term_and_is_no_release() {
        let record = Record::parse(br#"{"version":2,"term_s":9,"released":true,"new":1}"#);
        assert_eq!((record.term_s, record.released), (9, false));
        assert!(!Record::parse(b"released").released);
    }
}
