//! The queues from the hooks to the agent.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use libbpf_rs::MapHandle;
use safetimer_protocol::wire::MAX_PACKET;
use safetimer_protocol::{Arrival, BarrierReturn, HostIndex, Instant, Rejection};
use zerocopy::FromBytes;

use crate::address::from_kernel;
use crate::bpf::Queue;
use crate::skeleton::hooks::types::{self, event_kind};

/// Reached only if the ends of polls are lost from a full queue.
const MAX_HELD: usize = 4096;
const LONGEST_EVENT: usize = size_of::<types::event>() + MAX_PACKET;

/// What can extend a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof<'a> {
    /// The heartbeat with this sequence number has left the NIC.
    Departure(u64),
    Ack(&'a [u8]),
}

/// Reading one neither allocates nor enters the kernel.
pub struct Proofs(Queue);

impl Proofs {
    pub(crate) fn new(map: &MapHandle) -> Result<Self> {
        Queue::new(map, LONGEST_EVENT).map(Self)
    }

    /// Hands the next one, and the watcher that it is about, to the closure.
    pub fn pop<T>(&self, take: impl FnOnce(HostIndex, Proof<'_>) -> T) -> Option<T> {
        self.0.pop(|record| {
            let (event, rest) = split::<types::event>(record);
            let proof = match event_kind(event.kind) {
                event_kind::EVENT_DEPARTURE => Proof::Departure(event.nonce),
                _ => Proof::Ack(packet_in(rest)),
            };
            take(HostIndex(event.host as usize), proof)
        })
    }
}

impl AsFd for Proofs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn split<T: FromBytes>(record: &[u8]) -> (T, &[u8]) {
    T::read_from_prefix(record).expect("the programs write whole records")
}

/// The record may be longer than its packet, whose own length has been checked.
fn packet_in(rest: &[u8]) -> &[u8] {
    let length = usize::from(u16::from_le_bytes([rest[6], rest[7]]));
    &rest[..length.min(rest.len())]
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IngressEvent {
    /// An authentic packet. If it is a heartbeat, it has been stamped.
    Packet {
        arrival: Arrival,
        broadcast: bool,
        bytes: Vec<u8>,
    },
    /// The kernel counts every rejected packet as evidence, but reports only some.
    Rejected {
        source: IpAddr,
        host: Option<HostIndex>,
        why: Rejection,
        timeout: Duration,
        /// Whether it is an authentic heartbeat of a host that may hold a role.
        bars_roles: bool,
    },
    Barrier(BarrierReturn),
}

/// Events in the order in which the hooks saw them.
pub struct Ingress {
    queue: Queue,
    barriers: Barriers,
}

#[derive(Default)]
struct Barriers {
    /// By CPU, until the poll that delivered them has been weighed for signs of loss.
    held: Vec<(u32, BarrierReturn)>,
    released: Vec<BarrierReturn>,
}

impl Ingress {
    pub(crate) fn new(map: &MapHandle) -> Result<Self> {
        let (queue, barriers) = (Queue::new(map, LONGEST_EVENT)?, Barriers::default());
        Ok(Self { queue, barriers })
    }

    pub fn pop(&mut self) -> Option<IngressEvent> {
        loop {
            if let Some(barrier) = self.barriers.released.pop() {
                return Some(IngressEvent::Barrier(barrier));
            }
            if let Some(event) = (self.queue).pop(|it| Self::interpret(it, &mut self.barriers))? {
                return Some(event);
            }
        }
    }

    fn interpret(record: &[u8], barriers: &mut Barriers) -> Option<IngressEvent> {
        let (event, rest) = split::<types::event>(record);
        let host = (event.host != u32::MAX).then_some(HostIndex(event.host as usize));
        let why = types::why(event.why);
        match event_kind(event.kind) {
            event_kind::EVENT_PACKET => Some(IngressEvent::Packet {
                arrival: Arrival {
                    host: host?,
                    at: Instant::from_nanos(event.at),
                    stale: why == types::why::WHY_STALE,
                },
                broadcast: event.broadcast != 0,
                bytes: packet_in(rest).to_vec(),
            }),
            event_kind::EVENT_REJECTED => Some(IngressEvent::Rejected {
                source: from_kernel(event.source),
                host,
                why: rejection(why),
                timeout: Duration::from_micros(event.timeout_micros.into()),
                bars_roles: event.bars_roles != 0,
            }),
            event_kind::EVENT_BARRIER => {
                let barrier = BarrierReturn {
                    nonce: event.nonce,
                    port: event.source_port,
                    queue: event.queue,
                    queues: event.queues,
                    watch: event.watch,
                };
                if event.in_poll == 0 {
                    return Some(IngressEvent::Barrier(barrier));
                }
                if barriers.held.len() >= MAX_HELD {
                    barriers.held.clear();
                }
                barriers.held.push((event.cpu, barrier));
                None
            }
            _ => {
                let ended = barriers.held.extract_if(.., |(cpu, _)| *cpu == event.cpu);
                // If the tracepoints were off in between, this is the end of another poll.
                let weighed = ended.filter(|(_, it)| it.watch == event.watch || it.watch == 0);
                barriers.released.extend(weighed.map(|(_, it)| it));
                None
            }
        }
    }
}

impl AsFd for Ingress {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

pub(super) fn rejection(why: types::why) -> Rejection {
    match why {
        types::why::WHY_VERSION => Rejection::Version,
        types::why::WHY_UNAUTHENTIC => Rejection::Unauthentic,
        types::why::WHY_MISMATCH => Rejection::Mismatch,
        types::why::WHY_STRANGER => Rejection::Stranger,
        types::why::WHY_WRONG_DEVICE => Rejection::WrongDevice,
        types::why::WHY_UNREADABLE => Rejection::Unreadable,
        _ => Rejection::Malformed,
    }
}
