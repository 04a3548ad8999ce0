//! Under `sent`: hosts that watch this one, though its configuration does not send them heartbeats.
//! They would take its silence for death, so each gets a copy for as long as it is heard.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use safetimer_kernel::hooks::Stray;
use safetimer_protocol::{Instant, MAX_WATCHERS};

/// The engine writes it, and the heartbeat thread reads it without a lock.
#[derive(Default)]
pub struct Strays([Entry; MAX_WATCHERS]);

#[derive(Default)]
struct Entry {
    /// The words change only after this time has passed.
    until: AtomicU64,
    /// The address, then the MAC address and the port.
    words: [AtomicU64; 3],
}

impl Entry {
    fn read(&self, now: Instant) -> Option<Stray> {
        if self.until.load(SeqCst) < now.as_nanos() {
            return None;
        }
        let [high, low, rest] = self.words.each_ref().map(|word| word.load(SeqCst));
        let address = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
        let [mac @ .., a, b] = rest.to_le_bytes();
        let socket = SocketAddr::new(address.to_canonical(), u16::from_le_bytes([a, b]));
        Some(Stray { socket, mac })
    }

    fn write(&self, Stray { socket, mac }: Stray) {
        let address = match socket.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        };
        let ([a, b, c, d, e, f], [g, h]) = (mac, socket.port().to_le_bytes());
        let rest = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        for (word, value) in self
            .words
            .iter()
            .zip([(address >> 64) as u64, address as u64, rest])
        {
            word.store(value, SeqCst);
        }
    }
}

impl Strays {
    pub fn note(&self, now: Instant, stray: Stray, until: Instant) {
        let known = self.0.iter().find(|entry| entry.read(now) == Some(stray));
        if let Some(entry) = known.or_else(|| self.0.iter().find(|it| it.read(now).is_none())) {
            entry.write(stray);
            entry.until.store(until.as_nanos(), SeqCst);
        }
    }

    pub fn all(&self, now: Instant) -> impl Iterator<Item = Stray> {
        self.0.iter().filter_map(move |entry| entry.read(now))
    }
}
