//! The network under `quorum`, which may do anything to any packet while the storm lasts.

use safetimer_weakened::wire::Kind;

use crate::faults::Fault;
use crate::network::Frame;
use crate::profile::{HOST_NAMES, below, pick};
use crate::time::Nanos;
use crate::world::{Happening, World};

const HOSTS: usize = HOST_NAMES.len();

/// Which paths of one host are cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    Isolated,
    /// It and some others are cut off from the rest.
    Split,
    Mute,
    Deaf,
    /// It and one other cannot reach each other, though both reach the rest.
    Bridged,
    /// It always reaches a bare majority of watchers, but not the same one for long.
    Rolling,
    /// No host reaches any other.
    Total,
}

#[derive(Default)]
pub struct Fabric {
    /// By sender, then receiver.
    cut_until: [[Nanos; HOSTS]; HOSTS],
    /// For each host, the watcher that a rolling partition cuts next.
    rolled: [usize; HOSTS],
}

impl Fabric {
    pub fn cut(&mut self, from: usize, to: usize, until: Nanos) {
        self.cut_until[from][to] = until.max(self.cut_until[from][to]);
    }

    pub fn sever(&mut self, one: usize, other: usize, until: Nanos) {
        self.cut(one, other, until);
        self.cut(other, one, until);
    }
}

impl World {
    pub fn partition(&mut self, host: usize, partition: Partition, until: Nanos) {
        let (hosts, fabric) = (0..self.hosts.len(), &mut self.fabric);
        match partition {
            Partition::Isolated => hosts.for_each(|other| fabric.sever(host, other, until)),
            Partition::Mute => hosts.for_each(|other| fabric.cut(host, other, until)),
            Partition::Deaf => hosts.for_each(|other| fabric.cut(other, host, until)),
            Partition::Bridged => fabric.sever(host, below(&mut self.rng, hosts.end), until),
            Partition::Split => {
                let (near, far): (Vec<_>, Vec<_>) =
                    hosts.partition(|other| *other == host || self.rng.bool());
                for one in near {
                    (far.iter()).for_each(|other| fabric.sever(one, *other, until));
                }
            }
            Partition::Total => {
                for one in hosts.clone() {
                    hosts
                        .clone()
                        .for_each(|other| fabric.cut(one, other, until));
                }
            }
            Partition::Rolling => self.roll(host),
        }
    }

    /// Each watcher in turn hears nothing for a little longer than it keeps a slot.
    fn roll(&mut self, host: usize) {
        let (watchers, timeout) = (self.profile.watchers, self.profile.timeout());
        let mut others = Vec::from_iter((0..watchers).filter(|other| *other != host));
        let paths = &self.fabric.cut_until[host];
        if others.iter().any(|other| paths[*other] > self.now) {
            return;
        }
        let turn = self.fabric.rolled[host] % others.len();
        others.rotate_left(turn);
        self.fabric.rolled[host] += watchers / 2;
        let until = self.now + self.rng.u64(timeout..2 * timeout);
        for other in &others[..watchers / 2] {
            (self.fabric).cut(host, *other, until.min(self.profile.storm_ends));
        }
        let (at, fault) = (until + self.rng.u64(..timeout / 8), Partition::Rolling);
        self.plan(at, Happening::Strike(host, Fault::Cut(fault), at));
    }

    /// The kernel takes a host's packets to itself inside the call.
    pub fn convey(&mut self, to: usize, frame: Frame) {
        if to == frame.from {
            return self.vote(to, &frame);
        }
        let frame = self.tap(to, frame);
        let (loss, delay) = match frame.kind {
            Kind::QuorumHeartbeat | Kind::Ack => {
                (self.profile.heartbeat_loss, self.profile.heartbeat_delay)
            }
            _ => (self.profile.notice_loss, self.profile.notice_delay),
        };
        if self.chance(self.profile.duplication) {
            self.deliver_late(to, frame.clone());
        }
        if self.now < self.fabric.cut_until[frame.from][to] || self.chance(loss) {
            return;
        }
        if self.chance(delay) {
            // An answer that takes a whole timeout is only discarded, which is the same as loss.
            let prompt = self.rng.u64(..self.profile.timeout());
            let (any, left) = (self.span(), self.profile.storm_ends - self.now);
            let at = self.now + pick(&mut self.rng, &[any, prompt.min(left)]);
            return self.plan(at, Happening::Arrive(to, frame));
        }
        let at = self.now + self.transit(&frame);
        self.plan(at, Happening::Arrive(to, frame));
    }
}
