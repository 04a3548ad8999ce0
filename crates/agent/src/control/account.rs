//! What a member's session gathers about its end, for the history.

use safetimer_client::{FailedCheck, Reply};
use safetimer_kernel::clock;
use safetimer_protocol::{Cause, Instant};

use crate::board::{Board, Ending, Observation};
use crate::member::LocalMember;

#[derive(Default)]
pub struct Account {
    stopping_since: Option<Instant>,
    /// Why it was asked to hand its role over.
    switchover: Option<String>,
    pub check: Option<FailedCheck>,
}

impl Account {
    pub fn note_stop(&mut self) {
        self.stopping_since.get_or_insert_with(clock::now);
    }

    pub fn note_reply(&mut self, reply: &Reply) {
        if let Reply::Yield { reason } = reply {
            self.switchover = Some(reason.clone());
        }
    }

    /// Before its processes are killed, which would hide how its command ended.
    pub fn submit(self, member: &LocalMember, board: &Board) {
        let Some(Reply::Ended { cause, .. }) = member.ended() else {
            return;
        };
        let cause = Cause::from_key(&cause);
        let failure = member
            .gated
            .confinement
            .failure()
            .filter(|_| cause == Cause::Exited);
        failure.iter().for_each(|_| board.count_crash());
        let Some(role) = member.role().filter(|_| member.is_granted()) else {
            return;
        };
        let clean =
            (cause == Cause::Exited).then(|| "it exited with 0, or its unit was stopped".into());
        let has_lapsed = matches!(
            cause,
            Cause::AgentLate | Cause::NoMajority | Cause::NotSent | Cause::ToldDead
        );
        let delays = if has_lapsed {
            &member.lease.last_lapse
        } else {
            &member.lease.delays
        };
        board.observe(Observation::Ending(Box::new(Ending {
            role,
            id: member.id(),
            cause,
            detail: failure
                .or(clean)
                .or(self.switchover.filter(|_| cause == Cause::HandedOver)),
            check: self.check,
            stopping: self.stopping_since.map(|it| clock::now().since(it)),
            delay: delays.worst().into(),
        })));
    }
}
