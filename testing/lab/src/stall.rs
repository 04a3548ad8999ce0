//! Stalling and overrunning a host's receive rings.
//!
//! A ring is stalled as a NIC's is when its interrupt is masked. With `napi_defer_hard_irqs` set,
//! a poll leaves the ring's notification off and arms a timer of `gro_flush_timeout` instead. So
//! one frame is sent through each chosen ring under those settings, which are then put back.
//! Frames pile up in the ring until the timer fires, or until a busy poll ends the stall early.
//! That takes no CPU, concerns one device only, and ends by itself even if the lab's owner dies.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;

use crate::clock::{PATIENCE, wait_until};
use crate::host::ETH0;
use crate::port::QueueTap;
use crate::{Host, udp_frame};

const LONGEST_STALL: Duration = Duration::from_secs(60);
/// Four times the size of a veth ring.
const MOST_FLOOD_FRAMES: usize = 1024;
/// Time for a poll that is under way on another CPU to finish.
const SETTLE: Duration = Duration::from_millis(1);

impl Host {
    /// Stalls every receive ring of `eth0` until the guard is dropped, or for `limit` at most.
    /// Frames wait in the rings, 256 to each, and are delivered afterwards.
    pub fn stall_ring(&self, limit: Duration) -> Result<Stall<'_>> {
        self.stall_rings(&Vec::from_iter(0..self.queues()?), limit)
    }

    /// Stalls only the chosen rings, numbered from 0. A host has one stall at a time.
    pub fn stall_rings(&self, chosen: &[usize], limit: Duration) -> Result<Stall<'_>> {
        ensure!(self.rings, "{} was built without rings", self.name());
        ensure!(
            limit <= LONGEST_STALL,
            "a stall lasts {LONGEST_STALL:?} at most"
        );
        let queues = self.queues()?;
        ensure!(
            !chosen.is_empty() && chosen.iter().all(|&ring| ring < queues),
            "cannot stall rings {chosen:?} of the {queues} on {}",
            self.name()
        );

        let (held, free): (Vec<_>, Vec<_>) = Probe::for_each_ring(self, queues)?
            .into_iter()
            .partition(|probe| chosen.contains(&probe.ring));
        let stall = Stall { host: self, held };
        for _ in 0..10 {
            stall.mask(limit)?;
            // Passing traffic may have masked the other rings too.
            free.iter().try_for_each(|probe| probe.unmask(self))?;
            // From here on, a probe that arrives shows that its ring is moving.
            stall.held.iter().for_each(Probe::drain);
            stall.send_probes()?;
            if stall.is_holding() {
                return Ok(stall);
            }
        }
        bail!("the rings of {} would not stall for {limit:?}", self.name())
    }

    /// Stalls every ring and fills it, so that all later frames are lost until the stall ends.
    /// None of the host's counters shows the loss.
    pub fn overrun(&self, limit: Duration) -> Result<Stall<'_>> {
        let stall = self.stall_ring(limit)?;
        stall.overflow()?;
        Ok(stall)
    }
}

/// Stalled rings. Dropping it ends the stall.
#[derive(Debug)]
#[must_use = "dropping a Stall ends it"]
pub struct Stall<'a> {
    host: &'a Host,
    held: Vec<Probe>,
}

impl Stall<'_> {
    /// Whether every stalled ring still holds the frame that was put in it at the start.
    pub fn is_holding(&self) -> bool {
        self.held
            .iter()
            .all(|probe| probe.socket.peek(&mut [0]).is_err())
    }

    /// Floods the stalled rings until each refuses a frame.
    pub fn overflow(&self) -> Result<()> {
        for probe in &self.held {
            let mut sent = 0;
            while probe.send(self.host)? {
                sent += 1;
                ensure!(
                    sent < MOST_FLOOD_FRAMES,
                    "ring {} is no longer stalled",
                    probe.ring
                );
            }
        }
        Ok(())
    }

    /// Ends the stall, and waits until the frames that were held have been delivered.
    pub fn release(mut self) -> Result<()> {
        self.unmask()
    }

    fn mask(&self, limit: Duration) -> Result<()> {
        let set = |nanos: &str, polls: &str| {
            (self.host).set(
                ETH0,
                &[
                    ("gro_flush_timeout", nanos),
                    ("napi_defer_hard_irqs", polls),
                ],
            )
        };
        // More than one poll, since an empty one may follow straight after the probe's.
        let masked = set(&limit.as_nanos().to_string(), "8").and_then(|()| self.send_probes());
        set("0", "0").and(masked)
    }

    fn send_probes(&self) -> Result<()> {
        for probe in &self.held {
            probe.send(self.host)?;
        }
        sleep(SETTLE);
        Ok(())
    }

    fn unmask(&mut self) -> Result<()> {
        let results: Vec<_> = self
            .held
            .drain(..)
            .map(|probe| probe.unmask(self.host))
            .collect();
        results.into_iter().collect()
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        // Should this fail, the kernel's timer still ends the stall.
        let _ = self.unmask();
    }
}

/// A socket on the host, and a frame that reaches it through a known ring.
#[derive(Debug)]
struct Probe {
    ring: usize,
    socket: UdpSocket,
    frame: Vec<u8>,
}

impl Probe {
    fn for_each_ring(host: &Host, queues: usize) -> Result<Vec<Self>> {
        let tap = QueueTap::open(&host.switch)?;
        host.enter(|| {
            let mut probes: Vec<Self> = Vec::new();
            for _ in 0..64 * queues {
                let probe = Self::open(host, &tap)?;
                if probes.iter().all(|known| known.ring != probe.ring) {
                    probes.push(probe);
                }
                if probes.len() == queues {
                    return Ok(probes);
                }
            }
            bail!(
                "only {} of the {queues} rings on {} get frames",
                probes.len(),
                host.name()
            )
        })
    }

    /// Opens a fresh port, and finds out which ring leads to it.
    fn open(host: &Host, tap: &QueueTap) -> Result<Self> {
        let socket = UdpSocket::bind((host.address(), 0))?;
        socket.set_nonblocking(true)?;
        // A flood must fit, or the host would count socket drops.
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20))?;

        let source = host
            .eth0()
            .gateway
            .map_or(host.switch.address(), |(address, _)| address);
        let from = (host.switch.mac(), (source, 9).into());
        let frame = udp_frame(
            from,
            (host.mac(), socket.local_addr()?),
            &[0; QueueTap::SHORTEST_FRAME],
        )?;
        host.inject(&frame)?;
        // veth delivers to the ring with the number of the queue that it was sent on.
        let ring = tap.queue_of(&frame)?;
        wait_until(
            "a probe to arrive; is the host stalled already?",
            PATIENCE,
            || Ok(socket.recv(&mut [0]).is_ok()),
        )?;
        Ok(Self {
            ring,
            socket,
            frame,
        })
    }

    fn send(&self, host: &Host) -> Result<bool> {
        host.links[0].sender.send(&self.frame)
    }

    fn drain(&self) {
        while self.socket.recv(&mut [0]).is_ok() {}
    }

    /// Reading an empty socket polls the ring that it last heard from, which unmasks that ring.
    fn unmask(&self, host: &Host) -> Result<()> {
        SockRef::from(&self.socket).set_busy_poll(1)?;
        self.drain();
        // Rings keep their order, so a probe sent now arrives after all that was held.
        wait_until("a ring to drain", PATIENCE, || {
            self.send(host)?;
            Ok(self.socket.recv(&mut [0]).is_ok())
        })
    }
}
