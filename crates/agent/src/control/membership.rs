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
use safetimer_member::{Confinement, Deputy, Step};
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
/// The engine has forgotten a member that lingers, and does not report its escapes.
const LINGER_GAP: Duration = Duration::from_millis(5);

impl Seat {
    /// Has the supervisor's thread look at the member's processes.
    pub fn wake(&self) {
        self.news.bell.ring();
    }
}

/// What is cleared away when a member has ended.
pub struct Tenant {
    cell: Cell,
    seat: Arc<Seat>,
    process: Process,
    confinement: Arc<Confinement>,
    terms: Box<Terms>,
    /// Whether an earlier agent had granted it its role.
    came_holding: bool,
    linger: Duration,
    _listed: Listing,
}

impl Tenant {
    /// `process` is a handle of its own on the member's.
    pub fn new(shared: &Shared, cell: Cell, member: &Applicant, process: Process) -> Self {
        let linger = Duration::from_millis(member.terms.linger_ms.unwrap_or(0));
        member.seat.farewell.prepare(&member.cgroup, &member.terms);
        Self {
            confinement: cell.confinement(),
            cell,
            terms: member.terms.clone().into(),
            came_holding: (member.seat.memoir()).is_some_and(|it| it.granted.is_some()),
            seat: Arc::clone(&member.seat),
            process,
            linger: linger.min(MAX_LINGER),
            _listed: shared.roster.list(member.cgroup.path(), &member.seat),
        }
    }

    /// Under host scope there is no way out from behind the gate.
    fn has_escaped(&self) -> bool {
        self.terms.host_scope.is_none() && self.confinement.is_broken()
    }

    fn confine(&self) -> Result<()> {
        match self.terms.host_scope {
            Some(_) => Ok(()),
            None => self.confinement.enforce(),
        }
    }

    fn kill_if_escaped(&self) {
        if self.has_escaped() {
            self.confinement.kill_all();
        }
    }

    /// A supervisor that gives no `stop_ms` leaves its command's end to the engine.
    fn deputy(&self, client: &Client) -> Result<Option<Deputy>> {
        let (shared, supervisor) = (&client.shared, Pid::from_raw(client.peer.pid()));
        let deputy = self.terms.stop_ms.map(|_| {
            Deputy::new(
                (supervisor, self.process.pid()),
                (Terms::clone(&self.terms), self.seat.joined_with_role),
                shared.cluster.timing.lease() / 2,
            )
        });
        deputy.transpose().context("cannot watch `safetimer run`")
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
                while clock::now() < until && !self.has_escaped() {
                    let next_look = until.min(clock::now() + LINGER_GAP);
                    if clock::wait([self.process.as_fd()], next_look)[0] {
                        break;
                    }
                }
            }
            self.kill_if_escaped();
            self.cell.demolish(&client.shared);
            // One may have left just before the rest were killed.
            self.kill_if_escaped();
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
            let outcome = self.attend(applicant, &tenant, claim.as_mut());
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
            let _its_exit_is_noticed = tenant.confinement.follow(&tenant.process);
            let deputy = tenant.confine().and_then(|()| tenant.deputy(self));
            let outcome = deputy.and_then(|mut deputy| {
                if let Some(deputy) = deputy.as_mut().filter(|_| tenant.came_holding) {
                    deputy.resume(sockets::has_unread_output(self.connection.as_fd()));
                }
                self.relay(id, &tenant, deputy, claim.as_ref())
            });
            self.end_member(id, &tenant, lease);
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
        tenant: &Tenant,
        mut claim: Option<&mut Claim>,
    ) -> Result<Option<Cause>> {
        // This is slow, so it comes before the birth, which starts the first deadline.
        let process = &applicant.process;
        ensure!(!process.has_exited(), "the process has already exited");
        (applicant.cgroup.add(process.pid())).context("cannot move the process to its cgroup")?;
        tenant.confinement.follow(process)?;
        tenant.confine()?;
        let (name, seat) = (applicant.name, Arc::clone(&applicant.seat));
        let lease = Arc::clone(&applicant.lease);
        let (view, deputy) = (lease.gate.share()?, tenant.deputy(self)?);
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
            .and_then(|_| self.relay(id, tenant, deputy, claim.as_deref()));
        self.end_member(id, tenant, &lease);
        outcome
    }

    fn end_member(&self, id: Incarnation, tenant: &Tenant, lease: &Lease) {
        let seat = &tenant.seat;
        realtime::lower_thread();
        // Nothing inside is killed until the gate is shut, so that its death gets the real cause.
        while !lease.gate.is_shut() {
            let cause = if tenant.has_escaped() {
                tenant.confinement.kill_all();
                Cause::Escaped
            } else {
                Cause::SupervisorGone
            };
            self.command(Command::End(id, cause));
            clock::wait([seat.news.bell.as_fd()], Instant::NEVER);
            seat.news.collect();
        }
    }

    /// Passes news to the client and its requests to the engine, until either ends the member.
    fn relay(
        &mut self,
        id: Incarnation,
        tenant: &Tenant,
        mut deputy: Option<Deputy>,
        claim: Option<&Claim>,
    ) -> Result<Option<Cause>> {
        let seat = &tenant.seat;
        // This thread adds the addresses, which is the last step of a failover. They need root.
        if claim.is_some() {
            let _warned_of_elsewhere = realtime::raise_thread(TAKEOVER_PRIORITY);
        }
        self.connection.set_post(Post::Supervising(id));
        seat.unprivileged.store(self.peer.uid() != 0, SeqCst);
        for message in claim.map_or(Vec::new(), |claim| claim.notes.clone()) {
            self.write(&Reply::Note { message })?;
        }
        let (mut escaped, mut holds) = (false, tenant.came_holding);
        loop {
            let buffered = self.connection.has_unread();
            let deadline = if buffered {
                Instant::ZERO
            } else {
                deputy.as_ref().map_or(Instant::NEVER, Deputy::wake)
            };
            let stream = self.connection.as_fd();
            let awaits_exit = deputy.as_ref().is_some_and(Deputy::awaits_exit);
            let exit = if awaits_exit {
                tenant.process.as_fd()
            } else {
                stream
            };
            let [_, readable, exited] = self
                .busy
                .rest(|| clock::wait([seat.news.bell.as_fd(), stream, exit], deadline));
            let news = seat.news.collect();
            // Before any request to leave: the lease must outlast whatever is outside the gate.
            if !escaped && tenant.has_escaped() {
                (escaped, deputy) = (true, None);
                realtime::lower_thread();
                self.end(
                    id,
                    seat,
                    Cause::Escaped,
                    Some(tenant.confinement.kill_all()),
                )?;
            }
            for mut reply in news {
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
                holds |= matches!(reply, Reply::Granted { .. });
                deputy.iter_mut().for_each(|it| it.note_reply(&reply));
                if let Reply::Ended { cause, .. } = reply {
                    return Ok(Some(Cause::from_key(&cause)));
                }
            }
            if let Some(deputy) = deputy.as_mut().filter(|_| awaits_exit && exited) {
                deputy.note_exit(tenant.confinement.exit());
            }
            if let Some(deputy) = deputy.as_mut().filter(|it| it.awaits_reading())
                && !sockets::has_unread_output(stream)
            {
                deputy.note_reading();
            }
            seat.farewell.note_stop(deputy.as_ref());
            if !(readable || buffered) {
                match deputy
                    .as_mut()
                    .and_then(|it| it.poll(&self.shared.hierarchy, &tenant.confinement))
                {
                    Some(Step::Allow(until, cause)) => {
                        realtime::lower_thread();
                        self.command(Command::Deadline(id, until, cause));
                    }
                    Some(Step::End(cause, note)) => {
                        deputy = None;
                        self.end(id, seat, cause, note)?;
                    }
                    None => {}
                }
                continue;
            }
            let Some(request) = self.read()? else {
                return Ok(None);
            };
            deputy.iter_mut().for_each(|it| it.note_request(&request));
            seat.farewell.note_stop(deputy.as_ref());
            match request {
                Request::Beat { millis, cause } => {
                    let until = clock::now() + Duration::from_millis(millis);
                    self.command(Command::Deadline(id, until, own_cause(&cause)));
                    // A warm standby that is shutting down would only sit on the role.
                    let stops = deputy.as_ref().is_some_and(Deputy::is_stopping);
                    if stops && !holds {
                        self.shared.engine.post(Message::Withdraw(id));
                    }
                }
                // From a holder, it only says that the service has been started.
                Request::Ready if holds => {}
                Request::Ready => drop(self.shared.engine.post(Message::Ready(id))),
                Request::Leave { cause } => {
                    deputy = None;
                    self.command(Command::End(id, own_cause(&cause)));
                }
                _ => bail!("a member's connection takes only `ready`, `beat` and `leave`"),
            }
            std::thread::sleep(REQUEST_GAP);
        }
    }

    fn end(&self, id: Incarnation, seat: &Seat, cause: Cause, note: Option<String>) -> Result<()> {
        self.command(Command::End(id, cause));
        note.map_or(Ok(()), |message| {
            log!("warning: member {}: {message}", seat.name);
            self.write(&Reply::Note { message })
        })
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
        | Cause::AgentStopped
        | Cause::Escaped
        | Cause::HookFailed) => own,
        _ => Cause::Left,
    }
}
