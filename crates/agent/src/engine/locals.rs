//! What the engine alone keeps of each local member: its deadlines and its process's health.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use safetimer_client::Reply;
use safetimer_kernel::lineage::{Lineage, Waker};
use safetimer_member::{Deputy, Exit, FreezeDetector};
use safetimer_protocol::{
    Cause, Command, Contact, HostIndex, Incarnation, Instant, Kernel, Loss, Node, Report,
};
use serde::{Deserialize, Serialize};

use crate::inbox::Answer;
use crate::member::LocalMember;
use crate::network::Network;
use crate::own_gates::Leases;

/// Copies of the sender's, on the member's own clock. They are not in the member's record, so that a crash waits for no lock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deadlines {
    /// That of the last `beat`, with the cause.
    pub beat: (Instant, Cause),
    /// That of the last `extend`.
    pub limit: Instant,
}

impl Deadlines {
    pub const NONE: Self = Self {
        beat: (Instant::NEVER, Cause::Watchdog),
        limit: Instant::NEVER,
    };
}

pub struct Tracked {
    pub member: Arc<LocalMember>,
    pub deadlines: Deadlines,
    freeze: FreezeDetector,
    /// Whether its cgroup was empty at the last look.
    was_empty: bool,
    /// Who waits for the sender's `Limited` and `Proven`. The record lets in one of each at a time.
    extending: Option<Answer<()>>,
    proving: Option<Answer<()>>,
}

impl Tracked {
    /// After any exit but a crash, other processes may still be saving and sockets sending. The
    /// supervisor then says when to end it, or else its deputy. After an escape its session does,
    /// once it has killed what is outside the gate.
    fn ends_on_exit(&self) -> bool {
        let member = &self.member;
        let abrupt = !Deputy::means_stop(self.deadlines.beat.1)
            && member.gated.confinement.exit() == Exit::Crashed;
        (abrupt || member.join.terms.stop_ms.is_none()) && !member.has_escaped()
    }
}

pub struct Locals {
    network: Arc<Network>,
    members: BTreeMap<Incarnation, Tracked>,
    /// Whether one has come or gone since [`changed_leases`](Self::changed_leases).
    changed: bool,
    exits: Epoll,
    /// It is in `exits` too.
    escapes: Option<Waker>,
    examined: Instant,
}

impl Locals {
    pub fn new(network: Arc<Network>, lineage: Option<&Lineage>) -> Result<Self> {
        let exits = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let escapes = lineage.map(|it| it.waker()).transpose()?;
        if let Some(escapes) = &escapes {
            // No incarnation has this id.
            exits.add(escapes, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            network,
            members: BTreeMap::new(),
            changed: false,
            exits,
            escapes,
            examined: Instant::ZERO,
        })
    }

    pub fn all(&self) -> &BTreeMap<Incarnation, Tracked> {
        &self.members
    }

    pub fn get(&self, id: Incarnation) -> Option<&LocalMember> {
        self.members.get(&id).map(|local| &*local.member)
    }

    pub fn admit(&mut self, id: Incarnation, member: Arc<LocalMember>, deadlines: Deadlines) {
        member.assign(id);
        let on_exit = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, id.0);
        // If this fails, `examine` still finds the exit, a little later.
        let _ = self.exits.add(&member.process, on_exit);
        let local = Tracked {
            member,
            deadlines,
            freeze: FreezeDetector::default(),
            was_empty: false,
            extending: None,
            proving: None,
        };
        self.members.insert(id, local);
        self.changed = true;
    }

    pub fn changed_leases(&mut self) -> Option<Leases> {
        let leases = (self.members.iter()).map(|(id, it)| (*id, Arc::clone(&it.member.lease)));
        std::mem::take(&mut self.changed).then(|| leases.collect())
    }

    /// A goodbye must not overtake the killing of a process outside the gate. The member's session
    /// does that, and then ends it as `Escaped`.
    pub fn must_wait(&self, id: Incarnation, cause: Cause) -> bool {
        let waiting = (self.get(id)).filter(|it| cause != Cause::Escaped && it.has_escaped());
        waiting.inspect(|it| it.events.waker.wake()).is_some()
    }

    /// Takes note of a command that is on its way to the sender.
    pub fn note(&mut self, command: Command) {
        match command {
            Command::Deadline(id, until, cause) => {
                self.members
                    .entry(id)
                    .and_modify(|it| it.deadlines.beat = (until, cause));
            }
            Command::Limit(id, until) => {
                self.members
                    .entry(id)
                    .and_modify(|it| it.deadlines.limit = until);
            }
            _ => {}
        }
    }

    /// `done` is dropped, unanswered, if the member ends first.
    pub fn await_limit(&mut self, id: Incarnation, done: Answer<()>) {
        if let Some(local) = self.members.get_mut(&id) {
            local.extending = Some(done);
        }
    }

    /// As [`await_limit`](Self::await_limit).
    pub fn await_proof(&mut self, id: Incarnation, done: Answer<()>) {
        if let Some(local) = self.members.get_mut(&id) {
            local.proving = Some(done);
        }
    }

    fn answer(&mut self, id: Incarnation, waiter: fn(&mut Tracked) -> Option<Answer<()>>) {
        if let Some(done) = self.members.get_mut(&id).and_then(waiter) {
            let _gave_up = done.send(());
        }
    }

    pub fn tell(&self, id: Incarnation, reply: Reply) {
        if let Some(local) = self.members.get(&id) {
            local.member.tell(reply);
        }
    }

    /// Tells those for whom it is news. After an upgrade that is not known, so it tells them `anyway`.
    pub fn follow_pauses(&self, node: &Node, anyway: bool) {
        for (id, Tracked { member, .. }) in &self.members {
            let role = member.join.role.or(node.stand_of(*id).map(|it| it.role));
            let on = node.pauses().covers(role);
            if member.paused.swap(on, SeqCst) != on || anyway {
                member.tell(Reply::Paused { on });
            }
        }
    }

    pub fn handle_report(&mut self, report: Report) {
        match report {
            Report::Opened(id) => self.tell(id, Reply::Opened),
            Report::Won(_) | Report::Lost(..) => {}
            Report::Muted(id, _) | Report::Resumed(id) => {
                if let Some(member) = self.get(id) {
                    member.held_still.store(true, SeqCst);
                    member.events.waker.wake();
                }
            }
            Report::Limited(id) => self.answer(id, |local| local.extending.take()),
            Report::Proven(id) => self.answer(id, |local| local.proving.take()),
            Report::Ended(death) => {
                let (id, cause) = (death.id(), death.cause());
                let (cause, reason) = (cause.key().into(), cause.text().into());
                self.tell(id, Reply::Ended { cause, reason });
                if let Some(local) = self.members.remove(&id) {
                    let _never_added = self.exits.delete(&local.member.process);
                }
                self.changed = true;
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
            (locals.filter(|it| it.member.has_escaped()))
                .for_each(|it| it.member.events.waker.wake());
        }
        let mut events = [EpollEvent::empty(); 16];
        let count = self.exits.wait(&mut events, EpollTimeout::ZERO);
        let events = events[..count.unwrap_or(0)].iter();
        let ends = |id: &_| (self.members.get(id)).is_some_and(|it| it.ends_on_exit());
        let ids = events.map(|event| Incarnation(event.data()));
        ids.filter(ends).map(|id| (id, Cause::Exited)).collect()
    }

    pub fn next_examination(&self) -> Instant {
        if self.members.is_empty() {
            return Instant::NEVER;
        }
        self.examined + self.network.setup.timing().lease() / 3
    }

    /// Finds the members that are not well. One that is stopped for less than a lease is let off,
    /// as a pause of the agent would be.
    pub fn examine(&mut self, now: Instant) -> Vec<(Incarnation, Cause)> {
        let lease = self.network.setup.timing().lease();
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
            let (process, cgroup) = (&local.member.process, &local.member.gated.cgroup);
            let occupancy = cgroup.occupancy();
            if process.has_exited() {
                unwell.extend((local.ends_on_exit()).then_some((*id, Cause::Exited)));
                continue;
            }
            if local.member.has_escaped() {
                continue;
            }
            let was_empty = std::mem::replace(&mut local.was_empty, !occupancy.populated);
            if local.was_empty && local.member.join.terms.host_scope.is_some() {
                // Under host scope, nothing else notices that the command has left. A process leaves
                // its cgroup just before its exit shows, so it gets a second look.
                unwell.extend(was_empty.then_some((*id, Cause::Escaped)));
                continue;
            }
            let is_excused =
                local.member.held_still.load(SeqCst) || local.member.paused.load(SeqCst);
            if is_excused || local.member.lease.gate.is_lapsed() {
                local.freeze = FreezeDetector::default();
                continue;
            }
            // The stop began up to a third of a lease before it was first seen.
            if (local.freeze).look(process, occupancy.frozen, now, lease * 2 / 3) {
                unwell.push((*id, Cause::Frozen));
            }
        }
        unwell
    }
}

/// Only the `sent` rule reads stamps and signs of loss.
impl Kernel for Locals {
    fn last_seen(&self, id: Incarnation) -> Instant {
        (self.network.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.last_seen(id))
    }

    fn host_last_seen(&self, host: HostIndex) -> Instant {
        (self.network.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.host_last_seen(host))
    }

    fn last_rejected(&self, host: Option<HostIndex>) -> Option<Loss> {
        self.network.programs.hooks()?.last_rejected(host)
    }

    fn last_loss(&self) -> Option<Loss> {
        self.network.programs.hooks()?.last_loss()
    }

    fn stray_until(&self) -> Instant {
        (self.network.programs.hooks()).map_or(Instant::ZERO, |hooks| hooks.stray_until())
    }

    fn valid_until(&self, id: Incarnation) -> Instant {
        (self.get(id)).map_or(Instant::ZERO, |it| it.lease.gate.valid_until())
    }

    fn contact(&self) -> Contact {
        self.network.contact()
    }
}
