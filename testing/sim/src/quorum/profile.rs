//! What a seed decides under `quorum`.

use std::time::Duration;

use fastrand::Rng;
use safetimer_weakened::{Rule, Timing};

use super::Partition;
use crate::faults::Fault;
use crate::profile::{Profile, one_in, pick};
use crate::world::Part;

const THREADS: [Part; 3] = [Part::HeartbeatThread, Part::CoreThread, Part::LedgerThread];
const PARTITIONS: [Partition; 7] = [
    Partition::Isolated,
    Partition::Split,
    Partition::Mute,
    Partition::Deaf,
    Partition::Bridged,
    Partition::Rolling,
    Partition::Total,
];
const OTHER_FAULTS: [Fault; 15] = [
    Fault::Freeze,
    Fault::Backlog,
    Fault::Pace,
    Fault::Mangle,
    Fault::Replay,
    Fault::Forgery,
    Fault::Exit,
    Fault::Restart,
    Fault::RestartWithoutRecords,
    Fault::Reboot,
    Fault::Upgrade,
    Fault::FailingDisk,
    Fault::LostLedger,
    Fault::Switchover,
    Fault::Maintenance,
];

impl Profile {
    pub fn draw_quorum(rng: &mut Rng) -> Self {
        let timeout = Duration::from_millis(pick(rng, &[20, 200, 200, 1000]));
        let timing = Timing {
            rule: Rule::Quorum,
            timeout,
            drift: timeout / pick(rng, &[1000, 1000, 5, 3]),
            // The rule ignores it. Here it is the delay of a network that is well.
            network_delay: timeout / pick(rng, &[1000, 200, 40]),
            max_lost: 1,
        };
        let (aim, watchers) = (rng.u8(..10), pick(rng, &[3, 3, 3, 5]));
        let hosts = watchers + pick(rng, &[0, 1, 1, 2]);
        let hosts = if aim == 8 { 5 } else { hosts };
        let faults = (THREADS.map(Fault::Stall).into_iter())
            .chain(PARTITIONS.map(Fault::Cut))
            .chain(OTHER_FAULTS);
        let mut profile = Self {
            heartbeat_loss: pick(rng, &[0, 0, 10, 3]),
            heartbeat_delay: pick(rng, &[0, 0, 10, 3]),
            notice_delay: pick(rng, &[0, 0, 6, 2]),
            priorities: rng.bool(),
            sync_time: pick(rng, &[0, 2, 2, 40]) * timeout.as_nanos() as u64 / 100,
            patience: pick(
                rng,
                &[
                    Duration::ZERO,
                    timeout,
                    Duration::MAX,
                    Duration::MAX,
                    Duration::MAX,
                ],
            ),
            lagging_events: false,
            ..Self::draw_for(rng, timing, (watchers, hosts), faults.collect(), &THREADS)
        };
        match aim {
            0 => profile.aim_at_majorities(rng),
            1 => profile.aim_at_ledgers(rng),
            2 => profile.aim_at_resuming(rng),
            8 => profile.aim_at_changes(rng),
            9 if rng.bool() => profile.aim_at_force(),
            _ => {}
        }
        profile
    }

    /// Leases live on while their majorities shift, and answers straddle the shifts. With stalled
    /// disks a winner does not show as the holder, so its rivals keep claiming.
    fn aim_at_majorities(&mut self, rng: &mut Rng) {
        self.faults = vec![Fault::Cut(Partition::Rolling), Fault::Exit];
        (self.faults).extend(rng.bool().then_some(Fault::Stall(Part::LedgerThread)));
        self.timing.drift = self.timing.timeout / 1000;
        self.clock_rates.fill(crate::time::TRUE_RATE);
        (self.heartbeat_loss, self.heartbeat_delay) = (0, 0);
        (self.notice_loss, self.notice_delay) = (0, 2);
        (self.shared_fate, self.mismatch, self.patience) = (1, None, Duration::ZERO);
        self.hiccups.clear();
    }

    /// Members are cut off for long enough to be replaced, and do not hear of it. Their successors
    /// leave again, and watchers forget.
    fn aim_at_resuming(&mut self, rng: &mut Rng) {
        let cut = pick(rng, &[Partition::Isolated, Partition::Split]);
        self.faults = vec![Fault::Cut(cut), Fault::Exit, Fault::Stall(Part::CoreThread)];
        self.faults.extend(rng.bool().then_some(Fault::Restart));
        (self.patience, self.mismatch) = (Duration::MAX, None);
        (self.heartbeat_loss, self.heartbeat_delay) = (0, 0);
        self.hiccups.clear();
    }

    /// The files are edited again and again, with pauses in which a change can go through.
    fn aim_at_changes(&mut self, rng: &mut Rng) {
        let cut = pick(
            rng,
            &[Partition::Isolated, Partition::Split, Partition::Split],
        );
        self.faults
            .retain(|it| *it != Fault::Exit && !matches!(it, Fault::Cut(_)) || rng.bool());
        self.faults
            .extend([Fault::Change, Fault::Cut(cut), Fault::Exit]);
        (self.changes, self.mismatch, self.crowded) = (true, None, false);
        (self.storm_ends, self.fault_gap) = (2 * self.storm_ends, 6 * self.timeout());
        self.shared_fate = 0;
    }

    fn aim_at_force(&mut self) {
        self.faults.retain(|it| *it != Fault::LostLedger);
        self.faults.extend([Fault::Force, Fault::Exit]);
        (self.changes, self.mismatch, self.crowded) = (true, None, false);
        self.storm_ends *= 2;
    }

    /// Holders change often, each epoch reaches few disks, and those are slow or get lost.
    fn aim_at_ledgers(&mut self, rng: &mut Rng) {
        let loss = pick(rng, &[Fault::LostLedger, Fault::Reboot]);
        self.faults = vec![Fault::Exit, Fault::FailingDisk, loss];
        self.faults.push(Fault::Cut(pick(rng, &PARTITIONS)));
        (self.heartbeat_loss, self.heartbeat_delay) = (0, 0);
        self.shared_fate = u32::from(one_in(rng, 2)) * 2;
        (self.fault_gap, self.mismatch) = (2 * self.timeout(), None);
        self.hiccups.clear();
    }
}
