//! The storm: bouts of faults that overlap in time, on one host or on all.

use std::ops::Range;

use safetimer_weakened::Cause;
use safetimer_weakened::wire::{Builder, Kind, Record};

use crate::kernel::FORGERS_KEY;
use crate::network::Frame;
use crate::nic::{Deafness, Overflow};
use crate::profile::{Mismatch, below, pick};
use crate::quorum::Partition;
use crate::time::Nanos;
use crate::world::{Happening, Part, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Stalls one part of this kind, or all of them.
    Stall(Part),
    /// Stalls all of the agent's threads.
    Freeze,
    TransmitDrops,
    RingOverflow,
    Backlog,
    LinkDown,
    Deaf,
    Rehash,
    Resize,
    Pace,
    Mangle,
    Replay,
    Forgery,
    Exit,
    Restart,
    RestartWithoutRecords,
    Reboot,
    Upgrade,
    Cut(Partition),
    FailingDisk,
    LostLedger,
    Switchover,
    Maintenance,
    /// New files, for most hosts.
    Change,
    Force,
}

impl Fault {
    pub fn under_sent() -> Vec<Self> {
        let others = [
            Self::Freeze,
            Self::TransmitDrops,
            Self::RingOverflow,
            Self::Backlog,
            Self::LinkDown,
            Self::Deaf,
            Self::Rehash,
            Self::Resize,
            Self::Pace,
            Self::Mangle,
            Self::Replay,
            Self::Forgery,
            Self::Exit,
            Self::Restart,
            Self::RestartWithoutRecords,
            Self::Reboot,
            Self::Upgrade,
        ];
        (Part::UNDER_SENT.map(Self::Stall).into_iter().chain(others)).collect()
    }
}

impl World {
    pub fn next_bout(&mut self) {
        if !self.storm() {
            return;
        }
        let (one, all) = (below(&mut self.rng, self.hosts.len()), self.hosts.len());
        self.save_members(one);
        let shared = self.chance(self.profile.shared_fate);
        let length = self.span();
        self.bout(if shared { 0..all } else { one..one + 1 }, length);
        let pause = self.rng.u64(..self.profile.fault_gap);
        self.plan(self.now + pause, Happening::Bout);
    }

    /// Some of the seed's faults strike for about the same span, which independent faults seldom do.
    pub fn bout(&mut self, hosts: Range<usize>, length: Nanos) {
        for fault in self.profile.faults.clone() {
            if self.rng.bool() {
                continue;
            }
            let blur = self.profile.timeout() / pick(&mut self.rng, &[1000, 1000, 8, 2]);
            let from = self.now + self.rng.u64(..blur);
            let until = (from + length + self.rng.u64(..blur)).min(self.profile.storm_ends);
            // One that joins in late finds the others' queues already full.
            let joins_late = from < until && self.chance(3);
            let from = if joins_late {
                self.rng.u64(from..until)
            } else {
                from
            };
            for host in hosts.clone() {
                self.plan(from, Happening::Strike(host, fault, until));
            }
        }
    }

    pub fn strike(&mut self, host: usize, fault: Fault, until: Nanos) {
        if !self.storm() {
            return;
        }
        if !matches!(fault, Fault::Stall(_)) {
            let millis = until as f64 / 1e6;
            trace!(self, host, "fault {fault:?}, until {millis:.3} ms at most");
        }
        let (rng, machine) = (&mut self.rng, &mut self.hosts[host]);
        let nic = &mut machine.nic;
        match fault {
            Fault::Stall(kind) => self.stall_kind(host, kind, until),
            Fault::Freeze => self.freeze(host, until),
            Fault::TransmitDrops => nic.transmit_drops_until = until,
            Fault::RingOverflow => {
                nic.overflow = Overflow {
                    until,
                    counted: rng.bool(),
                    spares_barriers: rng.bool(),
                };
            }
            Fault::Backlog => machine.kernel.backlog_until = until,
            Fault::LinkDown => {
                nic.link_down();
                self.plan(until, Happening::LinkUp(host));
            }
            // The next round is the first that it swallows whole, and the one after shows that.
            Fault::Deaf if host < self.profile.watchers => {
                let until_nonce = nic.nonce + 2;
                nic.deafness = Deafness { until, until_nonce };
            }
            Fault::Deaf => {}
            Fault::Rehash => nic.rehash(rng),
            Fault::Resize => nic.resize(rng),
            Fault::Pace => self.change_pace(host),
            Fault::Mangle => self.mangle(host, until),
            Fault::Replay => self.replay(host),
            Fault::Forgery => self.forge_goodbye(host),
            Fault::Exit => {
                let service = below(rng, machine.services.len());
                if let Some(id) = machine.services[service].current {
                    self.exit(host, id);
                }
            }
            Fault::Restart | Fault::RestartWithoutRecords | Fault::Reboot => {
                self.restart(host, fault, until);
            }
            Fault::Upgrade => self.upgrade(host, until),
            Fault::Cut(partition) => self.partition(host, partition, until),
            Fault::FailingDisk => machine.disk.failing_until = until,
            Fault::LostLedger => {
                let back_at = pick(rng, &[self.now, until]);
                self.lose_ledger(host, back_at);
            }
            Fault::Change => self.edit_files(until),
            Fault::Force => self.force_quorum(host),
            Fault::Switchover => self.order_any_switchover(host),
            Fault::Maintenance => self.order_maintenance(host, until),
        }
    }

    pub fn freeze(&mut self, host: usize, until: Nanos) {
        let third = if self.profile.is_quorum() {
            Part::LedgerThread
        } else {
            Part::CounterThread
        };
        for thread in [Part::HeartbeatThread, Part::CoreThread, third] {
            self.stall(host, thread, until);
        }
    }

    fn stall_kind(&mut self, host: usize, kind: Part, until: Nanos) {
        let parts: Vec<Part> = match kind {
            Part::Transmit(_) => (0..self.hosts.len()).map(Part::Transmit).collect(),
            Part::Ring(_) => (0..self.hosts[host].nic.ring_count)
                .map(Part::Ring)
                .collect(),
            only => vec![only],
        };
        if self.rng.bool() {
            let part = pick(&mut self.rng, &parts);
            self.stall(host, part, until);
        } else {
            (parts.into_iter()).for_each(|part| self.stall(host, part, until));
        }
    }

    fn restart(&mut self, host: usize, fault: Fault, until: Nanos) {
        // A new agent would not know of the longer timeout, or of how long old gates stay open.
        if matches!(self.profile.mismatch, Some(Mismatch::LongerTimeout(_)))
            && !self.profile.is_quorum()
        {
            return;
        }
        match fault {
            Fault::Reboot => self.crash_host(host),
            _ => self.kill_agent(host),
        }
        if fault == Fault::RestartWithoutRecords {
            self.hosts[host].run_dir.gates.clear();
        }
        let at = pick(&mut self.rng, &[self.now, until]);
        self.plan(at, Happening::StartAgent(host));
    }

    /// Someone without the key says goodbye for a member of `host`, from that host's address.
    fn forge_goodbye(&mut self, host: usize) {
        let machine = &self.hosts[host];
        let service = &machine.services[below(&mut self.rng, machine.services.len())];
        let to = below(&mut self.rng, self.profile.watchers);
        let (Some(agent), Some(id), true) = (&machine.agent, service.current, to != host) else {
            return;
        };
        let (name, cause) = (service.name, Cause::Exited);
        let mut builder = Builder::default();
        assert!(builder.push(None, &[Record::Goodbye { id, cause, name }]));
        let packet = builder.finish(&agent.header, &FORGERS_KEY);
        let frame = Frame::new(host, Kind::Notice, packet);
        self.plan(self.now, Happening::Arrive(to, frame));
    }
}
