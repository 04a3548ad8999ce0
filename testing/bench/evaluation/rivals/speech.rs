//! Who spoke for the service, and when, judged from the wire alone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_lab::Frame;
use safetimer_lab::witness::Record;

use super::tools::ADDRESS;

/// A service may always be silent for this long without having failed.
const BREATH: Duration = Duration::from_millis(3);
/// No tool hands a role over and gets it back this soon.
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub fn is_datagram(frame: &Frame) -> bool {
    (frame.packet()).is_some_and(|packet| Record::decode(packet.payload).is_some())
}

pub fn is_announcement(frame: &Frame) -> bool {
    frame.advertised() == Some(ADDRESS)
}

pub struct Speech<'a> {
    frames: Vec<Frame>,
    /// The host that served before the fault.
    old: &'a str,
}

impl<'a> Speech<'a> {
    pub fn new(mut frames: Vec<Frame>, old: &'a str) -> Self {
        frames.retain(|it| is_datagram(it) || it.speaks_for(ADDRESS));
        frames.sort_by_key(|it| it.time);
        Self { frames, old }
    }

    /// When the successor first sent such a frame.
    pub fn first(&self, wanted: fn(&Frame) -> bool) -> Result<Duration> {
        let found = (self.frames.iter()).find(|it| it.host != self.old && wanted(it));
        Ok(found.context("no successor served")?.time)
    }

    /// When the old holder last served, up to `limit`.
    pub fn last(&self, limit: Duration) -> Result<Duration> {
        let served = |it: &&Frame| it.host == self.old && it.time <= limit && is_datagram(it);
        let found = self.frames.iter().rfind(served);
        Ok(found.context("the holder did not serve")?.time)
    }

    /// A needless failover that was already under way would shorten the gap.
    pub fn ensure_steady_until(&self, fault: Duration, dead_time: Duration) -> Result<()> {
        let breath = BREATH.max(dead_time / 20);
        ensure!(
            self.first(|_| true)? > fault,
            "a needless failover came first"
        );
        let serving = self.last(fault + breath)? + breath >= fault;
        ensure!(serving, "the service faltered before the fault");
        Ok(())
    }

    /// For how long both hosts spoke. A single stray frame makes it more than zero.
    pub fn overlap(&self) -> Duration {
        let interrupted = |old: bool| {
            let frames = self.frames.iter().enumerate();
            let own = Vec::from_iter(frames.filter(|(_, it)| (it.host == self.old) == old));
            (own.windows(2))
                .filter(|pair| pair[1].0 - pair[0].0 > 1)
                .map(|pair| pair[1].1.time - pair[0].1.time)
                .filter(|span| *span < ROUND_TRIP)
                .sum::<Duration>()
        };
        interrupted(true).max(interrupted(false))
    }
}
