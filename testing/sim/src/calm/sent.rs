//! The calm under `sent`: one clean failure of the holder of `db`.

use super::{Failure, Stage, Victim};
use crate::Property;
use crate::agent::Input;
use crate::profile::{LONGER, pick};
use crate::time::{MILLISECOND, Nanos, nanos};
use crate::workload::db;
use crate::world::{Happening, World};

/// Two idle gaps between rounds of barriers: one to meet an old fault, and one to see it gone.
const IDLE_ROUNDS: Nanos = 1200 * MILLISECOND;
/// Covers the trips of barriers.
const MARGIN: Nanos = MILLISECOND;

impl World {
    pub(super) fn sent_settling(&self) -> Nanos {
        let mismatched = u64::from(self.profile.mismatch.is_some());
        IDLE_ROUNDS + (6 + mismatched * u64::from(LONGER + 1)) * self.profile.timeout()
    }

    pub(super) fn fail_holder(&mut self) {
        use Failure::*;
        let Some(holder) = self.truth.holder(self.now, db()) else {
            self.calm.over = true;
            return;
        };
        let (id, host, at) = (holder.id, self.truth.life(holder.id).host, self.now);
        let failure = pick(&mut self.rng, &[Exit, AgentRestart, AgentDeath, HostCrash]);
        trace!(self, host, "the holder suffers {failure:?}");
        self.calm.victim = Some(Victim {
            failure,
            host,
            id,
            at,
        });
        let (timing, delay) = (self.profile.timing, self.profile.network_delay());
        let timeout = nanos(timing.timeout + timing.drift);
        // Silence counts from when the missed heartbeat has had the hooks attached.
        let watching = self
            .profile
            .on_slowest_clock(nanos(timing.interval() * 9 / 8));
        let allowed = match failure {
            Exit => {
                self.exit(host, id);
                delay
            }
            // The new agent is quiet for a timeout, and then yields to the next heartbeat.
            AgentRestart => {
                self.kill_agent(host);
                self.start_agent(host);
                timeout + nanos(timing.overdue()) + delay
            }
            AgentDeath => {
                self.kill_agent(host);
                delay + watching + timeout
            }
            _ => {
                self.crash_host(host);
                delay + watching + timeout
            }
        };
        self.plan(at + allowed + MARGIN, Happening::Calm(Stage::Detected));
    }

    pub(super) fn check_failover(&mut self) {
        let victim = self.calm.victim.expect("a holder has failed");
        let name = self.truth.life(victim.id).name;
        let all_stopped = victim.failure != Failure::Exit;
        self.check_dead(|id, life| {
            id == victim.id || (all_stopped && life.host == victim.host && life.born < victim.at)
        });
        match self.truth.holder(self.now, db()) {
            None => self.fault(Property::Availability, "no standby took over in time"),
            Some(next) if self.truth.life(next.id).host == victim.host => {
                self.fault(Property::Deference, "the same host took the role again");
            }
            Some(_) => {}
        }
        self.request(self.survivor(victim), Input::Ask(name, None));
        // After a goodbye, it is the question that has the hooks attached.
        let watching = self.profile.on_slowest_clock(self.profile.timeout());
        let answered = self.now + watching + 2 * self.profile.network_delay() + MARGIN;
        self.plan(answered, Happening::Calm(Stage::Answered));
    }
}
