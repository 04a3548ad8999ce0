//! Sends the barriers of `sent`, and says how they fare.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use safetimer_client as client;
use safetimer_kernel::clock;
use safetimer_kernel::frames::{Envelope, FrameSocket};
use safetimer_kernel::topology::Way;
use safetimer_protocol::{BarrierState, Instant};

use crate::delays::millis;
use crate::nic::{self, TROUBLED_REFRESH};

pub struct Barriers {
    frames: FrameSocket,
    pub ways: Vec<Way>,
    failing: bool,
    /// When the `nic` thread was last told that they are.
    complained: Instant,
    /// At the start, the gateway's address is still being resolved.
    quiet_until: Instant,
}

impl Barriers {
    pub fn new(settling: Duration) -> Result<Self> {
        Ok(Self {
            frames: FrameSocket::unproven()?,
            ways: Vec::new(),
            failing: false,
            complained: Instant::ZERO,
            quiet_until: clock::now() + settling,
        })
    }

    pub fn send(&self, way: usize, port: u16, destination: SocketAddr, packet: &[u8]) {
        let Some(way) = self.ways.get(way) else {
            return;
        };
        let envelope = Envelope {
            link: way.link,
            from: way.from,
            to: way.to,
            source: SocketAddr::new(way.source, port),
            destination,
        };
        let _ = self.frames.send(&envelope, packet);
    }

    pub fn tend(&mut self, now: Instant, state: BarrierState, nic: &nic::Requests) {
        let failing = matches!(state, BarrierState::Failing(_));
        if failing && now >= self.complained + TROUBLED_REFRESH {
            self.complained = now;
            nic.refresh();
        }
        if now >= self.quiet_until && std::mem::replace(&mut self.failing, failing) != failing {
            let detail = self.describe(state).detail;
            if failing {
                log::warn!("no silence can be proven: {detail}");
            } else {
                log::info!("barriers come back by way of {detail}");
            }
        }
    }

    pub fn describe(&self, state: BarrierState) -> client::Barriers {
        let (detail, working) = match state {
            BarrierState::Untried => ("none has come back yet".into(), None),
            BarrierState::Failing(fault) => (fault.to_string(), None),
            BarrierState::Working {
                way,
                queues,
                round_trip,
            } => {
                let way = self.ways.get(way).map(ToString::to_string);
                let way = way.unwrap_or_else(|| "a way that has just gone".into());
                (way, Some((queues, millis(round_trip))))
            }
        };
        client::Barriers {
            working: working.is_some(),
            detail,
            queues: working.map(|(queues, _)| queues),
            round_trip_ms: working.map(|(_, round_trip)| round_trip),
        }
    }
}
