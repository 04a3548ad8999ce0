//! A connection that carries a member, from the building of its cell to the clearing away.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use safetimer_client::{Reply, Request, Terms, line};
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, realtime, sockets};
use safetimer_protocol::{Cause, Command, Incarnation, Instant};

use super::roster::Listing;
use super::{Client, Post, Seat, parse_name};
use crate::cell::Cell;
use crate::engine::{Applicant, Message, millis};
use crate::fence::{Claim, Passing, Plan};
use crate::heartbeat::Lease;
use crate::log;
use crate::start::Shared;

/// Below the engine's.
const TAKEOVER_PRIORITY: i32 = 30;
/// Limits a member to 2,000 requests a second.
pub(super) const REQUEST_GAP: Duration = Duration::from_micros(500);
const MAX_LINGER: Duration = Duration::from_secs(24 * 60 * 60);

/// What is cleared away when a member has ended.
pub struct Tenant {
    cell: Cell,
    seat: Arc<Seat>,
    process: Process,
    linger: Duration,
    _listed: Listing,
}

impl Tenant {
    /// `process` is a handle of its own on the member's.
    pub fn new(shared: &Shared, cell: Cell, member: &Applicant, process: Process) -> Self {
        let linger = Duration::from_millis(member.terms.linger_ms.unwrap_or(0));
        Self {
            cell,
            seat: Arc::clone(&member.seat),
            process,
            linger: linger.min(MAX_LINGER),
            _listed: shared.roster.list(member.cgroup.path(), &member.seat),
        }
    }

    fn clear_away(
        self,
        client: &Client,
        claim: Option<&Claim>,
        outcome: Result<Option<Cause>>,
    ) -> Result<()> {
        // The addresses go first, because a process may take for ever to die.
        if let Some(claim) = claim {
            claim.release(outcome.as_ref().map_or(None, |cause| *cause));
        }
        let demolish = || {
            if self.seat.is_attached() {
                let until = clock::now() + self.linger;
                while clock::now() < until && !clock::wait([self.process.as_fd()], until)[0] {}
            }
            self.cell.demolish(&client.shared);
        };
        if client.peer.uid() == 0 {
            demolish();
        } else {
            // Other users must not hold a takeover up. The successor finds the cell on record.
            client.connection.set_post(Post::Behind);
            client.busy.rest(demolish);
        }
        outcome.map(drop)
    }
}

impl Client {
    pub(super) fn join(
        &mut self,
        member: Option<String>,
        role: Option<String>,
        pid: i32,
        terms: Terms,
    ) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let host = shared.cluster.name(shared.cluster.me);
        let name = member.map_or(Ok(host), |name| parse_name("member", &name))?;
        let role = role.map(|role| parse_name("role", &role)).transpose()?;
        let process = self.own_child(Pid::from_raw(pid))?;
        let lingerer = Process::open(process.pid())?;
        let seat = Arc::new(Seat::new(name, role)?);
        let caller = Pid::from_raw(self.peer.pid());
        shared.fences.check_unfenced()?;
        let plan = Plan::read(&shared, self.peer.uid(), name, role, &terms)?;
        let mut claim = match plan.map(|it| Claim::stake(&shared, it, caller)).transpose() {
            Ok(claim) => claim,
            Err(error) => {
                return self.write(&Reply::Refused(error.downcast::<Passing>()?.refusal()));
            }
        };
        shared.clients.with_member(self.peer.uid(), || {
            let (cell, cgroup, gate) = Cell::build(&shared, caller, name)?;
            let applicant = Applicant {
                name,
                role,
                terms,
                process,
                cgroup,
                lease: Arc::new(Lease::new(gate)),
                seat,
            };
            let tenant = Tenant::new(&shared, cell, &applicant, lingerer);
            let outcome = self.attend(applicant, claim.as_mut());
            tenant.clear_away(self, claim.as_ref(), outcome)
        })
    }

    pub(super) fn resume_member(
        &mut self,
        id: Incarnation,
        tenant: Tenant,
        lease: &Lease,
        claim: Option<Claim>,
    ) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        shared.clients.with_member_anyway(self.peer.uid(), || {
            let outcome = self.relay(id, &tenant.seat, claim.as_ref());
            self.end_member(id, &tenant.seat, lease);
            tenant.clear_away(self, claim.as_ref(), outcome)
        })
    }

    /// The agent moves and later kills this process, so the caller must have that right itself.
    fn own_child(&self, pid: Pid) -> Result<Process> {
        let process = Process::open(pid).ok();
        let status = process.as_ref().and_then(|process| process.status().ok());
        let own = status.is_some_and(|status| {
            let same_user = [0, status.uid.as_raw()].contains(&self.peer.uid());
            same_user && status.parent == Some(Pid::from_raw(self.peer.pid()))
        });
        process.filter(|_| own).with_context(|| {
            format!(
                "process {pid} is not the caller's own child; the caller and the agent must also \
                 share a PID namespace"
            )
        })
    }

    /// Returns, once the gate is shut, the cause of the end that the client was told.
    fn attend(
        &mut self,
        applicant: Applicant,
        mut claim: Option<&mut Claim>,
    ) -> Result<Option<Cause>> {
        // This is slow, so it comes before the birth, which starts the first deadline.
        let process = &applicant.process;
        ensure!(!process.has_exited(), "the process has already exited");
        (applicant.cgroup.add(process.pid())).context("cannot move the process to its cgroup")?;
        let (name, seat) = (applicant.name, Arc::clone(&applicant.seat));
        let lease = Arc::clone(&applicant.lease);
        let view = lease.gate.share()?;
        if let Some(claim) = &mut claim {
            claim.bind(&lease)?;
        }
        let id = match self.ask_engine(|reply| Message::Join(applicant, reply))? {
            Ok(id) => id,
            Err(refusal) => {
                return (self.write(&Reply::Refused(refusal))).map(|()| Some(Cause::Unknown));
            }
        };
        seat.assign(id);
        // The host may have been fenced, and its members ended, since this one was let in.
        if self.shared.fences.check_unfenced().is_err() {
            self.command(Command::End(id, Cause::HostFenced));
        }
        let joined = line(&Reply::Joined {
            member: name.to_string(),
            incarnation: id.to_string(),
            timeout_ms: millis(self.shared.cluster.timing.timeout),
        });
        let outcome = sockets::send_with_fd(&self.connection.stream, &joined, view.as_fd())
            .map_err(Into::into)
            .and_then(|_| self.relay(id, &seat, claim.as_deref()));
        self.end_member(id, &seat, &lease);
        outcome
    }

    fn end_member(&self, id: Incarnation, seat: &Seat, lease: &Lease) {
        realtime::lower_thread();
        // Nothing is killed until the gate is shut, so that its death is put down to the real cause.
        self.command(Command::End(id, Cause::SupervisorGone));
        while !lease.gate.is_shut() {
            clock::wait([seat.news.bell.as_fd()], Instant::NEVER);
            seat.news.collect();
        }
    }

    /// Passes news to the client and its requests to the engine, until either ends the member.
    fn relay(
        &mut self,
        id: Incarnation,
        seat: &Seat,
        claim: Option<&Claim>,
    ) -> Result<Option<Cause>> {
        // This thread adds the addresses, which is the last step of a failover. They need root.
        if claim.is_some() {
            let _warned_of_elsewhere = realtime::raise_thread(TAKEOVER_PRIORITY);
        }
        self.connection.set_post(Post::Supervising(id));
        seat.unprivileged.store(self.peer.uid() != 0, SeqCst);
        for message in claim.map_or(Vec::new(), |claim| claim.notes.clone()) {
            self.write(&Reply::Note { message })?;
        }
        loop {
            let buffered = self.connection.has_unread();
            let deadline = if buffered {
                Instant::ZERO
            } else {
                Instant::NEVER
            };
            let stream = self.connection.as_fd();
            let [_, readable] = self
                .busy
                .rest(|| clock::wait([seat.news.bell.as_fd(), stream], deadline));
            for mut reply in seat.news.collect() {
                if let (Reply::Granted { .. }, Some(claim)) = (&reply, claim)
                    && let Err(error) = claim.take()
                {
                    self.command(Command::End(id, Cause::AddressLost));
                    let message = format!("{error:#}");
                    log!("warning: {message}");
                    reply = Reply::Note { message };
                }
                if !seat.pass_on(&reply) {
                    self.command(Command::End(id, Cause::Released));
                }
                self.write(&reply)?;
                if let Reply::Ended { cause, .. } = reply {
                    return Ok(Some(Cause::from_key(&cause)));
                }
            }
            if !(readable || buffered) {
                continue;
            }
            match self.read()? {
                None => return Ok(None),
                Some(Request::Beat { millis, cause }) => {
                    let until = clock::now() + Duration::from_millis(millis);
                    self.command(Command::Deadline(id, until, own_cause(&cause)));
                }
                Some(Request::Ready) => drop(self.shared.engine.post(Message::Ready(id))),
                Some(Request::Leave { cause }) => self.command(Command::End(id, own_cause(&cause))),
                Some(_) => bail!("a member's connection takes only `ready`, `beat` and `leave`"),
            }
            std::thread::sleep(REQUEST_GAP);
        }
    }

    pub(super) fn command(&self, command: Command) {
        self.shared.engine.post(Message::Command(command));
    }
}

/// A client may blame only itself.
fn own_cause(key: &str) -> Cause {
    match Cause::from_key(key) {
        own @ (Cause::Exited
        | Cause::CheckFailed
        | Cause::Watchdog
        | Cause::HandedOver
        | Cause::Escaped
        | Cause::HookFailed) => own,
        _ => Cause::Left,
    }
}
