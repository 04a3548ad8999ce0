//! Where heartbeats go under `sent`, in a form that the heartbeat thread reads without a lock.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use safetimer_kernel::routing::Mac;
use safetimer_kernel::topology::NextHop;
use safetimer_protocol::{HostIndex, MAX_WATCHERS};

#[derive(Default)]
pub struct Routes {
    link: AtomicU32,
    mac: AtomicU64,
    /// A MAC address or zero, with `ON_LINK` above it.
    next_hops: [AtomicU64; MAX_WATCHERS],
}

const ON_LINK: u64 = 1 << 48;

impl Routes {
    pub fn own(&self) -> (u32, Mac) {
        (self.link.load(Relaxed), unpack(self.mac.load(Relaxed)))
    }

    pub fn set_own(&self, link: u32, mac: Mac) {
        self.link.store(link, Relaxed);
        self.mac.store(pack(mac), Relaxed);
    }

    /// Whether the watcher is on our link, and its MAC address or else its gateway's.
    pub fn next_hop(&self, watcher: HostIndex) -> (bool, Option<Mac>) {
        let word = self.next_hops[watcher.0].load(Relaxed);
        let mac = Some(unpack(word)).filter(|mac| *mac != [0; 6]);
        (word & ON_LINK != 0, mac)
    }

    /// Takes what another agent's [`next_hop`](Self::next_hop) gave for each watcher.
    pub fn restore(&self, hops: &[(bool, Option<Mac>)]) {
        for (word, hop) in self.next_hops.iter().zip(hops) {
            word.store(pack_hop(*hop), Relaxed);
        }
    }

    /// An address is remembered when its owner stops answering.
    pub fn set_next_hop(&self, watcher: HostIndex, hop: NextHop) {
        let on_link = hop.gateway.is_none();
        let (was_on_link, remembered) = self.next_hop(watcher);
        let mac = hop.mac.or(remembered.filter(|_| was_on_link == on_link));
        self.next_hops[watcher.0].store(pack_hop((on_link, mac)), Relaxed);
    }
}

fn pack_hop((on_link, mac): (bool, Option<Mac>)) -> u64 {
    pack(mac.unwrap_or_default()) | if on_link { ON_LINK } else { 0 }
}

fn pack([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}

fn unpack(word: u64) -> Mac {
    let [mac @ .., _, _] = word.to_le_bytes();
    mac
}
