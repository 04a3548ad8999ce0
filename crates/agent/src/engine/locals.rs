//! This host's members: their processes' health, and the news for their supervisors.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use safetimer_client::{Reply, Terms};
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::lineage::{Lineage, Waker};
use safetimer_kernel::process::Process;
use safetimer_member::{Deputy, Exit};
use safetimer_protocol::{
    Candidacy, Cause, Command, HostIndex, Incarnation, Instant, Kernel, Loss, Name, Report,
};

use crate::control::Seat;
use crate::heartbeat::Lease;
use crate::start::Shared;

/// A process that is already behind a closed gate.
pub struct Applicant {
    pub name: Name,
    pub role: Option<Name>,
    pub terms: Terms,
    pub process: Process,
    pub cgroup: Arc<Cgroup>,
    pub lease: Arc<Lease>,
    pub seat: Arc<Seat>,
}

impl Applicant {
    pub fn candidacy(&self) -> Option<Candidacy> {
        let usual = Candidacy::new(self.role?);
        Some(Candidacy {
            priority: self.terms.priority.unwrap_or(usual.priority),
            preempt_after: self.terms.preempt_ms.map(Duration::from_millis),
            ready: !self.terms.unready,
            ..usual
        })
    }
}

pub(super) struct Local {
    pub member: Applicant,
    /// Copies of the sender's, for a successor.
    pub deadline: (Instant, Cause),
    pub limit: Instant,
    /// When the process was first seen not to run, and its count of context switches then.
    still: Option<(Instant, u64)>,
    /// Who waits for the sender's `Limited` and `Proven`. The seat lets in one of each at a time.
    extending: Option<mpsc::Sender<()>>,
    proving: Option<mpsc::Sender<()>>,
}

impl Local {
    /// Its supervisor's thread then ends it, once it has killed what is outside the gate.
    pub fn has_escaped(&self, shared: &Shared) -> bool {
        let Applicant { terms, cgroup, .. } = &self.member;
        let escapes = |lineage: &Arc<Lineage>| lineage.record(cgroup.id()).escapes > 0;
        terms.host_scope.is_none() && shared.lineage.as_ref().is_ok_and(escapes)
    }

    /// After any exit but a crash, other processes may still be saving and sockets sending. The
    /// supervisor then says when to end it, or else its deputy.
    fn ends_on_exit(&self, shared: &Shared) -> bool {
        let crashed = |it: &Arc<Lineage>| Exit::of(it, &self.member.cgroup) == Exit::Crashed;
        let abrupt =
            !Deputy::means_stop(self.deadline.1) && shared.lineage.as_ref().is_ok_and(crashed);
        (abrupt || self.member.terms.stop_ms.is_none()) && !self.has_escaped(shared)
    }
}

pub struct Locals {
    shared: Arc<Shared>,
    members: BTreeMap<Incarnation, Local>,
    exits: Epoll,
    /// It is in `exits` too.
    escapes: Option<Waker>,
    examined: Instant,
}

impl Locals {
    pub fn new(shared: Arc<Shared>) -> Result<Self> {
        let exits = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let lineage = shared.lineage.as_ref().ok();
        let escapes = lineage.map(|it| it.waker()).transpose()?;
        if let Some(escapes) = &escapes {
            // No incarnation has this id.
            exits.add(escapes, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            shared,
            members: BTreeMap::new(),
            exits,
            escapes,
            examined: Instant::ZERO,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = Incarnation> {
        self.members.keys().copied()
    }

    pub fn lease(&self, id: Incarnation) -> Option<&Lease> {
        self.members.get(&id).map(|local| &*local.member.lease)
    }

    pub fn admit(&mut self, id: Incarnation, member: Applicant) {
        member.lease.gate.assign(id);
        (self.shared.own_gates).post((id, Some(Arc::clone(&member.lease))));
        let on_exit = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, id.0);
        // If this fails, `examine` still finds the exit, a little later.
        let _ = self.exits.add(&member.process, on_exit);
        let local = Local {
            member,
            deadline: (Instant::NEVER, Cause::Watchdog),
            limit: Instant::NEVER,
            still: None,
            extending: None,
            proving: None,
        };
        self.members.insert(id, local);
    }

    pub(super) fn all(&self) -> &BTreeMap<Incarnation, Local> {
        &self.members
    }

    /// A goodbye must not overtake the killing of a process outside the gate. The member's own
    /// thread does that, and then ends it as `Escaped`.
    pub fn must_wait(&self, command: Command) -> bool {
        let Command::End(id, cause) = command else {
            return false;
        };
        let waits = |it: &&Local| cause != Cause::Escaped && it.has_escaped(&self.shared);
        let waiting = self.members.get(&id).filter(waits);
        waiting.inspect(|it| it.member.seat.wake()).is_some()
    }

    /// Takes note of a command that is on its way to the sender.
    pub fn note(&mut self, command: Command) {
        match command {
            Command::Deadline(id, until, cause) => {
                self.members
                    .entry(id)
                    .and_modify(|it| it.deadline = (until, cause));
            }
            Command::Limit(id, until) => {
                self.members.entry(id).and_modify(|it| it.limit = until);
            }
            _ => {}
        }
    }

    /// `done` is dropped, unanswered, if the member ends first.
    pub fn await_limit(&mut self, id: Incarnation, done: mpsc::Sender<()>) {
        if let Some(local) = self.members.get_mut(&id) {
            local.extending = Some(done);
        }
    }

    /// As [`await_limit`](Self::await_limit).
    pub fn await_proof(&mut self, id: Incarnation, done: mpsc::Sender<()>) {
        if let Some(local) = self.members.get_mut(&id) {
            local.proving = Some(done);
        }
    }

    fn answer(&mut self, id: Incarnation, waiter: fn(&mut Local) -> Option<mpsc::Sender<()>>) {
        if let Some(done) = self.members.get_mut(&id).and_then(waiter) {
            let _gave_up = done.send(());
        }
    }

    pub fn tell(&self, id: Incarnation, news: Reply) {
        if let Some(local) = self.members.get(&id) {
            local.member.seat.tell(news);
        }
    }

    pub fn handle_report(&mut self, report: Report) {
        match report {
            Report::Opened(id) => self.tell(id, Reply::Opened),
            Report::Won(_) | Report::Lost(..) => {}
            Report::Limited(id) => self.answer(id, |local| local.extending.take()),
            Report::Proven(id) => self.answer(id, |local| local.proving.take()),
            Report::Ended(death) => {
                let (id, cause) = (death.id(), death.cause());
                let (cause, reason) = (cause.key().into(), cause.text().into());
                self.tell(id, Reply::Ended { cause, reason });
                self.members.remove(&id);
                self.shared.own_gates.post((id, None));
            }
        }
    }

    /// Readable when a member's process has exited or escaped.
    pub fn exits(&self) -> BorrowedFd<'_> {
        self.exits.0.as_fd()
    }

    /// The members that end at once for their exit.
    pub fn exited(&self) -> Vec<(Incarnation, Cause)> {
        if self.escapes.as_ref().is_some_and(Waker::clear) {
            let locals = self.members.values();
            (locals.filter(|it| it.has_escaped(&self.shared))).for_each(|it| it.member.seat.wake());
        }
        let mut events = [EpollEvent::empty(); 16];
        let count = self.exits.wait(&mut events, EpollTimeout::ZERO);
        let events = events[..count.unwrap_or(0)].iter();
        let ends = |id: &_| (self.members.get(id)).is_some_and(|it| it.ends_on_exit(&self.shared));
        let ids = events.map(|event| Incarnation(event.data()));
        ids.filter(ends).map(|id| (id, Cause::Exited)).collect()
    }

    pub fn next_examination(&self) -> Instant {
        if self.is_empty() {
            return Instant::NEVER;
        }
        self.examined + self.shared.cluster.timing.lease() / 3
    }

    /// Finds the members that are not well. One that is stopped for less than a lease is let off,
    /// as a pause of the agent would be.
    pub fn examine(&mut self, now: Instant) -> Vec<(Incarnation, Cause)> {
        let lease = self.shared.cluster.timing.lease();
        // Doing it early, while awake for something else, saves a wake-up.
        if now < self.examined + lease / 6 {
            return Vec::new();
        }
        self.examined = now;
        let mut unwell = Vec::new();
        for (id, local) in &mut self.members {
            // The kernel has shut it, and the packet that said why may not have reached the engine.
            if local.member.lease.gate.is_shut() {
                unwell.push((*id, Cause::ToldDead));
                continue;
            }
            let Applicant {
                process, cgroup, ..
            } = &local.member;
            let occupancy = cgroup.occupancy();
            if process.has_exited() {
                unwell.extend((local.ends_on_exit(&self.shared)).then_some((*id, Cause::Exited)));
                continue;
            }
            let status = process.status().ok();
            let Some(status) = status.filter(|_| !local.has_escaped(&self.shared)) else {
                continue;
            };
            if !occupancy.populated && local.member.terms.host_scope.is_some() {
                // Under host scope, nothing else notices that the command has left. A process leaves
                // its cgroup just before its exit shows, so it gets a second look.
                if local
                    .still
                    .replace((now, u64::MAX))
                    .is_some_and(|(_, mark)| mark == u64::MAX)
                {
                    unwell.push((*id, Cause::Escaped));
                }
                continue;
            }
            let stopped = occupancy.frozen || matches!(status.state, b'T' | b't');
            let since = match local.still {
                Some((since, switches)) if switches == status.switches => since,
                _ => now,
            };
            local.still = (stopped || status.state == b'D').then_some((since, status.switches));
            // The stop began up to a third of a lease before it was first seen.
            if now >= since + lease * 2 / 3 && (stopped || process.in_v1_freezer()) {
                unwell.push((*id, Cause::Frozen));
            }
        }
        unwell
    }
}

/// Only the `sent` rule reads stamps and signs of loss.
impl Kernel for Locals {
    fn last_seen(&self, id: Incarnation) -> Instant {
        (self.shared.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.last_seen(id))
    }

    fn host_last_seen(&self, host: HostIndex) -> Instant {
        (self.shared.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.host_last_seen(host))
    }

    fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss> {
        self.shared.programs.hooks()?.last_rejected(host)
    }

    fn last_loss(&self) -> Option<Loss> {
        self.shared.programs.hooks()?.last_loss()
    }

    fn stray_until(&self) -> Instant {
        (self.shared.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.stray_until())
    }

    fn valid_until(&self, id: Incarnation) -> Instant {
        (self.lease(id)).map_or(Instant::ZERO, |lease| lease.gate.valid_until())
    }
}
