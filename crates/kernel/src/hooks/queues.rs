//! The queues from the hooks to the agent.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder};
use safetimer_protocol::wire::MAX_PACKET;
use safetimer_protocol::{Arrival, BarrierReturn, HostIndex, Instant, Rejection};

use super::rejection;
use crate::address::from_words;
use crate::plain::{Plain, plain};
use crate::skeleton::hooks::types::{self, event_kind};

/// Reached only if the ends of polls are lost from a full queue.
const MAX_HELD: usize = 4096;

struct Queue {
    ring: RingBuffer<'static>,
    fd: OwnedFd,
}

impl Queue {
    fn new(map: &MapHandle, mut take: impl FnMut(&[u8]) + 'static) -> Result<Self> {
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |record| {
            take(record);
            0
        })?;
        let (ring, fd) = (builder.build()?, map.as_fd().try_clone_to_owned()?);
        Ok(Self { ring, fd })
    }

    /// Copies each record to the buffer that it returns.
    fn copying(map: &MapHandle) -> Result<(Self, Rc<RefCell<Vec<u8>>>)> {
        let room = size_of::<types::event>() + MAX_PACKET;
        let latest = Rc::new(RefCell::new(Vec::with_capacity(room)));
        let slot = Rc::clone(&latest);
        let queue = Self::new(map, move |record| record.clone_into(&mut slot.borrow_mut()))?;
        Ok((queue, latest))
    }

    /// Hands one record to the closure, if there is one.
    fn take_one(&self) -> bool {
        self.ring.consume_raw_n(1) > 0
    }
}

/// Proof that the heartbeat with this sequence number has left the NIC for this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub sequence: u64,
    pub host: HostIndex,
}

/// Reading it neither allocates nor enters the kernel.
pub struct Departures {
    queue: Queue,
    latest: Rc<Cell<Option<Departure>>>,
}

impl Departures {
    pub(super) fn new(map: &MapHandle) -> Result<Self> {
        let latest = Rc::new(Cell::new(None));
        let slot = Rc::clone(&latest);
        let queue = Queue::new(map, move |record| {
            let types::departure { sequence, host } = Plain::from_bytes(record);
            let host = HostIndex(host as usize);
            slot.set(Some(Departure { sequence, host }));
        })?;
        Ok(Self { queue, latest })
    }

    pub fn pop(&self) -> Option<Departure> {
        self.queue.take_one();
        self.latest.take()
    }
}

impl AsFd for Departures {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.fd.as_fd()
    }
}

/// Acknowledgements, under `quorum`. Reading one neither allocates nor enters the kernel.
pub struct Acks {
    queue: Queue,
    latest: Rc<RefCell<Vec<u8>>>,
}

impl Acks {
    pub(crate) fn new(map: &MapHandle) -> Result<Self> {
        let (queue, latest) = Queue::copying(map)?;
        Ok(Self { queue, latest })
    }

    /// Hands the next one, and the host that it came from, to the closure.
    pub fn pop<T>(&self, take: impl FnOnce(HostIndex, &[u8]) -> T) -> Option<T> {
        self.queue.take_one().then(|| {
            let record = self.latest.borrow();
            let event = types::event::from_bytes(&record);
            take(HostIndex(event.host as usize), packet_of(&record))
        })
    }
}

impl AsFd for Acks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.fd.as_fd()
    }
}

/// The record may be longer than its packet, whose own length has been checked.
fn packet_of(record: &[u8]) -> &[u8] {
    let packet = &record[size_of::<types::event>()..];
    let length = usize::from(u16::from_le_bytes([packet[6], packet[7]]));
    &packet[..length.min(packet.len())]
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
    latest: Rc<RefCell<Vec<u8>>>,
    /// Barriers by CPU, until the poll that delivered them has been weighed for signs of loss.
    held: Vec<(u32, BarrierReturn)>,
    released: Vec<BarrierReturn>,
}

impl Ingress {
    pub(crate) fn new(map: &MapHandle) -> Result<Self> {
        let (queue, latest) = Queue::copying(map)?;
        Ok(Self {
            queue,
            latest,
            held: Vec::new(),
            released: Vec::new(),
        })
    }

    pub fn pop(&mut self) -> Option<IngressEvent> {
        loop {
            if let Some(barrier) = self.released.pop() {
                return Some(IngressEvent::Barrier(barrier));
            }
            if !self.queue.take_one() {
                return None;
            }
            if let Some(event) = self.interpret() {
                return Some(event);
            }
        }
    }

    fn interpret(&mut self) -> Option<IngressEvent> {
        let record = self.latest.borrow();
        let event = types::event::from_bytes(&record);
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
                bytes: packet_of(&record).to_vec(),
            }),
            event_kind::EVENT_REJECTED => Some(IngressEvent::Rejected {
                source: from_words(event.source.words),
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
                };
                if event.in_poll == 0 {
                    return Some(IngressEvent::Barrier(barrier));
                }
                if self.held.len() >= MAX_HELD {
                    self.held.clear();
                }
                self.held.push((event.cpu, barrier));
                None
            }
            _ => {
                let ended = self.held.extract_if(.., |(cpu, _)| *cpu == event.cpu);
                self.released.extend(ended.map(|(_, barrier)| barrier));
                None
            }
        }
    }
}

impl AsFd for Ingress {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.fd.as_fd()
    }
}

plain!(types::event, types::departure);
