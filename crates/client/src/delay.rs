//! Where a heartbeat lost its time.

use serde::{Deserialize, Serialize};

/// How late a heartbeat was, by layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    /// The agent's thread woke late.
    pub waking_ms: f64,
    /// It was inside the kernel's network stack.
    pub sending_ms: f64,
    /// Queues and the NIC, and under `quorum` the network and the watchers.
    pub proving_ms: f64,
}
