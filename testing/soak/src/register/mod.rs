//! A register that is correct only while its role has one holder at a time.
//!
//! The holder answers reads from memory, and checks no lease. Epochs keep a late write out of the
//! stores, but only the gate keeps a deposed holder from answering with an old value.

pub mod holder;
pub mod store;

mod endpoint;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use endpoint::Endpoint;

/// On the lab's main subnet.
pub const SERVICE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 100));
pub const HOLDER_PORT: u16 = 7001;
pub const STORE_PORT: u16 = 7002;
pub const BEACON_PORT: u16 = 7003;

/// Where one of the register's processes runs.
#[derive(Clone, Copy, clap::Args)]
pub struct Place {
    /// Its host's position among the hosts.
    pub host: usize,
    pub own: IpAddr,
    pub switch: IpAddr,
}

/// Each is written at most once. The register starts at 0.
pub type Value = u64;

/// A value, ordered by when it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub epoch: u64,
    pub serial: u64,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Request {
    pub invoked: Duration,
    /// `None` for a read.
    pub write: Option<Value>,
}

/// The holder was running from `began` until `generated` at least. All hosts share one clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Beacon {
    pub began: Duration,
    pub generated: Duration,
    /// `None` under the `sent` rule.
    pub epoch: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Message {
    Request(Request),
    Reply {
        request: Request,
        value: Value,
        /// When the holder began.
        tenure: Duration,
    },
    Load {
        epoch: u64,
    },
    Loaded {
        epoch: u64,
        entry: Entry,
    },
    Store(Entry),
    Stored(Entry),
    Beacon {
        host: usize,
        beacon: Beacon,
    },
    /// Sent from the service address by a process that only the address gate can mute.
    Squat {
        host: usize,
        generated: Duration,
    },
}

impl Message {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}
