//! The requests of an application about the member that it runs in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_client::{MAX_EXTENSION_MS, Reply};
use safetimer_kernel::clock;
use safetimer_protocol::{Incarnation, Instant};

use super::membership::REQUEST_GAP;
use super::{Client, Seat};
use crate::engine::Message;
use crate::mailbox::lock;

/// The member that a caller runs in.
#[derive(Clone, Copy)]
pub(super) struct Own<'a> {
    pub id: Incarnation,
    pub seat: &'a Seat,
}

impl Client {
    pub(super) fn as_member(
        &mut self,
        serve: impl FnOnce(&mut Self, Own<'_>) -> Result<()>,
    ) -> Result<()> {
        let seat = self.shared.roster.find(self.peer);
        let Some((seat, id)) = seat.as_deref().and_then(|seat| Some((seat, seat.id()?))) else {
            let message = self.how_to_start();
            return self.write(&Reply::Ungated { message });
        };
        match seat.ended() {
            Some(ended) => self.write(&ended),
            None => serve(self, Own { id, seat }),
        }
    }

    fn how_to_start(&self) -> String {
        let also = match self.peer.pid() {
            0 => ", in the agent's PID namespace or one below it",
            _ => "",
        };
        format!(
            "this process is not behind a gate of this agent, so nothing could fence it; start it \
             with `safetimer run --name NAME -- PROGRAM`{also}"
        )
    }

    pub(super) fn attach(&mut self, Own { id, seat }: Own<'_>) -> Result<()> {
        let cluster = &self.shared.cluster;
        let attached = || Reply::Attached {
            member: seat.name.to_string(),
            host: cluster.name(cluster.me).to_string(),
            incarnation: id.to_string(),
            timeout_ms: cluster.timing.timeout.as_millis() as u64,
            clock_us: clock_us(),
        };
        if seat.note_attached() {
            seat.news.post(attached());
        }
        self.write(&attached())
    }

    pub(super) fn heartbeat(&mut self, Own { id, seat }: Own<'_>) -> Result<()> {
        let asked = clock::now();
        let millis = Some(self.shared.cluster.timing.timeout.as_millis() as u64);
        self.write(&Reply::Wait { millis })?;
        let _turn = lock(&seat.proving);
        let proven = self.ask_engine(|done| Message::Prove(id, asked, done));
        self.write(&unless_ended(seat, proven, |clock_us| Reply::Proven {
            clock_us,
        })?)
    }

    pub(super) fn extend(
        &mut self,
        Own { id, seat }: Own<'_>,
        from_us: u64,
        millis: u64,
    ) -> Result<()> {
        ensure!(
            (1..=MAX_EXTENSION_MS).contains(&millis),
            "an extension must be between 1 ms and 24 hours"
        );
        let from = (Instant::ZERO + Duration::from_micros(from_us)).min(clock::now());
        let mut latest = lock(&seat.extending);
        // Each call has its own connection, so one that was given up can arrive after the next.
        if from >= latest.0 {
            *latest = (from, from + Duration::from_millis(millis));
        }
        let obeyed = self.ask_engine(|done| Message::Limit(id, latest.1, done));
        let answered = self.write(&unless_ended(seat, obeyed, |clock_us| Reply::Extended {
            clock_us,
        })?);
        // The member's next extension waits, so that no application can flood the heartbeat thread.
        std::thread::sleep(REQUEST_GAP);
        answered
    }
}

/// The engine notes a member's end before it drops those who wait for an answer.
fn unless_ended(seat: &Seat, answer: Result<()>, reply: fn(u64) -> Reply) -> Result<Reply> {
    match answer {
        Ok(()) => Ok(reply(clock_us())),
        Err(_) => seat.ended().context("the agent is stopping"),
    }
}

fn clock_us() -> u64 {
    clock::now().as_nanos() / 1000
}
