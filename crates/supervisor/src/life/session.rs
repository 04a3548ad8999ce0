//! One incarnation's dealings with the agent: what each side has said.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::unistd::Pid;
use safetimer_client::{Error, FailedCheck, Reply, Request};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::clock;
use safetimer_protocol::{Cause, Instant, Name, Rest};

use super::gate::Gate;
use crate::deadline::Deadline;
use crate::job::Job;
use crate::lease::Keepers;
use crate::link::Link;
use crate::notices::{Notices, say};
use crate::variables::{self, Variables};

/// How long the agent gets to answer a `leave`, and again to clear the member's processes away.
pub const CLEANUP: Duration = Duration::from_secs(1);

/// What the agent has said.
#[derive(Default)]
pub struct Heard {
    pub name: Option<Name>,
    pub opened: Option<Instant>,
    /// Whether the command uses a library, and so can learn of its end.
    pub attached: bool,
    pub granted: bool,
    pub epoch: Option<u64>,
    /// Why the member should hand its role over.
    pub switchover: Option<String>,
    /// Why the agent wants it to stop.
    pub asked_to_stop: Option<String>,
    /// The cause and the reason, as the agent gave them.
    pub ended: Option<(Cause, String)>,
    /// The word for that cause, which may be one that only an outside lease has.
    pub cause_key: Option<String>,
    pub closed: bool,
    pub paused: bool,
}

pub struct Session<'a> {
    pub link: Link,
    pub heard: Heard,
    pub gate: Gate,
    pub variables: Variables,
    /// The deadline that the agent was last given.
    pub told: Deadline,
    /// When the supervisor sent `leave`, and with what cause.
    pub left: Option<(Instant, Cause)>,
    notices: &'a mut Notices,
    pub timeout: Duration,
}

impl<'a> Session<'a> {
    pub fn join(
        (job, name): (&Job, Option<Name>),
        keepers: Option<&Keepers>,
        command: Pid,
        notices: &'a mut Notices,
    ) -> Result<Self, Error> {
        let role = job.role.map(|role| role.to_string());
        let request = Request::Join {
            member: name.map(|name| name.to_string()),
            role: role.clone(),
            pid: command.as_raw(),
            terms: job.terms.clone(),
        };
        let note = |note| notices.say_once(note);
        let (link, joined) = Link::join(&job.run_dir, keepers, request, note)?;
        let name = joined.member.parse().ok();
        let slice = (job.terms.slice.clone()).and_then(|it| Hierarchy::find().ok()?.open(it).ok());
        let freezer = joined.freezer.map(|it| match slice {
            Some(slice) => it.with_signals(slice.into()),
            None => it,
        });
        let mut variables = vec![
            (variables::MEMBER, joined.member),
            (variables::INCARNATION, joined.incarnation),
        ];
        variables.extend(role.map(|role| (variables::ROLE, role)));
        // Under an outside lease, the gate stays closed for as long as the member stands by.
        let patience = keepers.map_or(joined.timeout, |_| Duration::MAX);
        let longest_mute = Duration::from_millis(job.terms.mute_ms.unwrap_or(0));
        Ok(Self {
            link,
            heard: Heard {
                name,
                ..Heard::default()
            },
            variables,
            told: Deadline::NONE,
            left: None,
            notices,
            gate: Gate::new(
                joined.gate,
                clock::now() + patience,
                freezer.map(|it| (it, longest_mute)),
            ),
            timeout: joined.timeout,
        })
    }

    pub fn read(&mut self) {
        while !self.heard.closed {
            match self.link.receive() {
                Ok(None) => break,
                Ok(Some(reply)) => self.take(reply),
                Err(_) => self.heard.closed = true,
            }
        }
    }

    /// It also stops when the connection closes.
    pub fn read_until(&mut self, deadline: Instant, enough: impl Fn(&Heard) -> bool) {
        while !enough(&self.heard) && !self.heard.closed && clock::now() < deadline {
            clock::wait([self.link.as_fd()], deadline);
            self.read();
        }
    }

    fn take(&mut self, reply: Reply) {
        let heard = &mut self.heard;
        match reply {
            Reply::Opened => {
                heard.opened = Some(clock::now());
                self.notices.forget();
            }
            Reply::Attached { .. } => heard.attached = true,
            Reply::Granted { epoch, .. } => {
                let first = epoch.filter(|_| heard.epoch.is_none());
                (self.variables).extend(first.map(|it| (variables::EPOCH, it.to_string())));
                (heard.granted, heard.epoch) = (true, epoch);
            }
            Reply::Paused { on } => heard.paused = on,
            Reply::Yield { reason } => heard.switchover = Some(reason),
            Reply::Stop { reason } => heard.asked_to_stop = Some(reason),
            Reply::Note { message } if heard.opened.is_some() => say!("{message}"),
            Reply::Note { message } => self.notices.say_once(message),
            Reply::Ended { cause, reason } => {
                heard.ended = Some((Cause::from_key(&cause), reason));
                heard.cause_key = Some(cause);
            }
            _ => {}
        }
    }

    /// When to stop waiting for the answer to a `leave`.
    pub fn answer_due(&self) -> Option<Instant> {
        self.left.map(|(at, _)| at + CLEANUP)
    }

    pub fn is_over(&self, now: Instant) -> bool {
        let unanswered = self.answer_due().is_some_and(|due| now >= due);
        self.heard.ended.is_some() || self.heard.closed || unanswered
    }

    /// Gives the agent a new deadline. With one that has passed, the member leaves. It may be on
    /// either clock, the host's or the member's, if `now` is too.
    pub fn tell(&mut self, deadline: Deadline, now: Instant) {
        self.tell_with(deadline, now, None);
    }

    /// The same, with what the cluster's history should say if the member leaves.
    pub fn tell_with(&mut self, deadline: Deadline, now: Instant, failed: Option<FailedCheck>) {
        if deadline.at <= now {
            self.left = Some((clock::now(), deadline.cause));
        } else if deadline == self.told {
            return;
        }
        self.told = deadline;
        let mut request = deadline.request(now);
        if let Request::Leave { check, .. } = &mut request {
            *check = failed;
        }
        self.link.send(request);
    }

    /// Takes a standby out of the line, or says why it is not in it yet.
    pub fn rest(&self, why: Rest, now: Instant) {
        let mut request = self.told.request(now);
        if let Request::Beat { unready, .. } = &mut request {
            *unready = Some(why.key().into());
            self.link.send(request);
        }
    }

    /// An agent that is killed or frozen leaves the gate open, and the addresses in use, for the
    /// rest of the lease.
    pub fn await_shut_gate(&mut self, patience: Duration) -> bool {
        let began = clock::now();
        let give_up = began + self.timeout + patience;
        while self.heard.ended.is_none() {
            let end = match self.gate.lease_end() {
                Instant::NEVER if self.heard.closed => began + self.timeout,
                end => end,
            };
            let now = clock::now();
            if now > end {
                break;
            }
            if now >= give_up {
                say!("skipping the --on-demote hook: the agent has not shut the gate");
                return false;
            }
            std::thread::sleep(end.since(now).min(Duration::from_millis(20)));
            self.read();
        }
        true
    }
}
