//! What the gate tells of the TCP connections that holders open and close.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use zerocopy::FromBytes;

use super::tables::Tables;
use crate::address::from_kernel;
use crate::bpf::Queue;
use crate::connections::Connection;
use crate::skeleton::fence::types;

const SYN: u16 = 2;
const RST: u16 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// With whether a [census](crate::connections::census) would find it.
    Open {
        listed: bool,
    },
    Close,
    Reset,
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// The token of the gate that let it leave.
    pub holder: u64,
    pub connection: Connection,
    pub step: Step,
}

/// Only one agent may read them at a time.
pub struct Segments(Queue);

impl Segments {
    /// Those that the ring of `bpf/gate/connections.h` holds.
    pub const CAPACITY: usize = (1 << 19) / (8 + size_of::<types::segment>()) - 1;

    pub fn open(tables: &Tables) -> Result<Self> {
        let ring = tables.segments.as_ref().context("the gate lacks a map")?;
        Queue::new(ring, size_of::<types::segment>()).map(Self)
    }

    pub fn pop(&self) -> Option<Segment> {
        let segment = self
            .0
            .pop(|bytes| types::segment::read_from_bytes(bytes).ok())??;
        Some(Segment {
            holder: segment.holder,
            connection: Connection {
                local: from_kernel(segment.local),
                remote: from_kernel(segment.remote),
                local_port: segment.local_port,
                remote_port: segment.remote_port,
            },
            step: match segment.flags {
                SYN => Step::Open {
                    listed: segment.listed != 0,
                },
                flags if flags & RST != 0 => Step::Reset,
                _ => Step::Close,
            },
        })
    }
}

impl AsFd for Segments {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
