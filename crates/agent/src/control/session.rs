//! A supervisor's connection, from the making of its member's gated cgroup to the clearing away.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use safetimer_client::{Reply, Request, line};
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, realtime, sockets};
use safetimer_member::{Deputy, Place, Step};
use safetimer_protocol::{Cause, Command, Instant, Rest};

use super::account::Account;
use super::client::{Client, REQUEST_GAP};
use super::connection::Phase;
use super::stillness::Stillness;
use crate::fence::{Plan, Reservation, Temporary, name_zones};
use crate::inbox::Message;
use crate::member::{Event, Join, LocalMember, State};
use crate::threads::priority;

const MAX_LINGER: Duration = Duration::from_secs(24 * 60 * 60);
/// The engine has forgotten a member that lingers, and does not report its escapes.
const LINGER_GAP: Duration = Duration::from_millis(5);

/// Once the gate is shut: the cause of the end, if the supervisor was there to be told.
type Outcome = Result<Option<Cause>>;

pub fn join(client: &Client, mut join: Join, pid: i32) -> Result<()> {
    let (handles, caller) = (&client.handles, client.pid());
    let process = own_child(client, Pid::from_raw(pid))?;
    handles.fences.check_unfenced()?;
    let reserve =
        |plan| Reservation::new(&handles.fences, plan, caller, handles.setup.own_socket());
    let reservation = match Plan::read(&handles.setup, &join)?.map(reserve).transpose() {
        Ok(reservation) => reservation,
        Err(error) => return client.write_refusal(error.downcast::<Temporary>()?.refusal()),
    };
    if let Some(reservation) = &reservation {
        name_zones(&mut join.terms, &reservation.holdings())?;
    }
    let mut entry = handles.roster.enter(join.uid)?;
    let (name, slice) = (join.name, join.terms.slice.clone());
    ensure!(
        slice.is_none() || join.uid == 0,
        "only root may protect a unit"
    );
    let place = slice.as_deref().map_or(Place::Beside(caller), Place::Slice);
    let create = || handles.cgroups.create(place, name);
    let member = LocalMember::new(join, State::default(), process, create)?;
    entry.list(&member);
    let mut session = Session::new(client, &member, reservation);
    let outcome = session.begin();
    session.clear_away(outcome)
}

/// Starts the thread for a member that an old agent has passed on.
pub fn resume(client: Client, member: Arc<LocalMember>) -> std::io::Result<()> {
    // Before any of the member's own requests is read.
    let mut entry = client.handles.roster.enter_anyway(member.join.uid);
    entry.list(&member);
    (client.handles.naming).note(client.cluster(), &member.join, client.pid());
    let reservation = Reservation::resume(&client.handles.fences, &member.lease, client.pid());
    client.spawn(move |client| {
        let _entry = entry;
        let mut session = Session::new(client, &member, reservation);
        let _its_exit_is_noticed = member.gated.confinement.follow(&member.process);
        let outcome = session.confine().and_then(|()| {
            if let Some(deputy) = session.deputy.as_mut().filter(|_| member.is_granted()) {
                deputy.resume(sockets::has_unread_output(client.connection.as_fd()));
            }
            session.relay()
        });
        session.shut_gate();
        session.clear_away(outcome)
    })
}

/// The agent moves and later kills this process, so the caller must have that right itself.
fn own_child(client: &Client, pid: Pid) -> Result<Process> {
    let process = Process::open(pid).ok();
    let status = process.as_ref().and_then(|process| process.status().ok());
    let own = status.is_some_and(|status| {
        let same_user = [0, status.uid.as_raw()].contains(&client.uid());
        same_user && status.parent == Some(client.pid())
    });
    process.filter(|_| own).with_context(|| {
        format!(
            "process {pid} is not the caller's own child; the caller and the agent must also \
             share a PID namespace"
        )
    })
}

struct Session<'a> {
    client: &'a Client,
    member: &'a Arc<LocalMember>,
    reservation: Option<Reservation>,
    /// A supervisor that gives no `stop_ms` has none, and leaves its command's end to the engine.
    deputy: Option<Deputy>,
    stillness: Option<Stillness>,
    account: Account,
}

impl<'a> Session<'a> {
    fn new(
        client: &'a Client,
        member: &'a Arc<LocalMember>,
        reservation: Option<Reservation>,
    ) -> Self {
        Self {
            client,
            member,
            reservation,
            deputy: None,
            stillness: None,
            account: Account::default(),
        }
    }

    fn begin(&mut self) -> Outcome {
        let (client, member) = (self.client, self.member);
        // This is slow, so it comes before the birth, which starts the first deadline.
        let process = &member.process;
        ensure!(!process.has_exited(), "the process has already exited");
        (member.gated.admit(process.pid())).context("cannot move the process to its cgroup")?;
        member.gated.confinement.follow(process)?;
        self.confine()?;
        let view = member.lease.gate.share()?;
        if let Some(reservation) = &mut self.reservation {
            reservation.bind(&member.lease)?;
        }
        let join = |answer| Message::Join(Arc::clone(member), answer);
        if let Err(refusal) = client.engine().ask(join)? {
            return client.write_refusal(refusal).map(|()| Some(Cause::Unknown));
        }
        // The host may have been fenced, and its members ended, since this one was let in.
        if client.handles.fences.check_unfenced().is_err() {
            self.end(Cause::HostFenced);
        }
        let joined = line(&Reply::Joined {
            member: member.join.name.to_string(),
            incarnation: member.id().to_string(),
            timeout_ms: crate::delays::millis(client.timing().timeout),
        });
        let freezer = self.stillness.as_ref().map(AsFd::as_fd);
        let passed = Vec::from_iter([view.as_fd()].into_iter().chain(freezer));
        let outcome = sockets::send_with_fds(&client.connection.stream, &joined, &passed)
            .map_err(Into::into)
            .and_then(|_| self.relay());
        self.shut_gate();
        outcome
    }

    /// Keeps the processes behind the gate, and watches their supervisor.
    fn confine(&mut self) -> Result<()> {
        let Join { terms, role, .. } = &self.member.join;
        if terms.host_scope.is_none() {
            self.member.gated.confinement.enforce()?;
        }
        self.stillness =
            Stillness::of(self.client, self.member).context("cannot open its freezer")?;
        if terms.stop_ms.is_some() {
            let deputy = Deputy::new(
                (self.client.pid(), self.member.process.pid()),
                (terms.clone(), role.is_some()),
                self.client.timing().lease() / 2,
            );
            self.deputy = Some(deputy.context("cannot watch `safetimer run`")?);
        }
        Ok(())
    }

    /// Passes events to the supervisor and its requests to the engine, until either ends the member.
    fn relay(&mut self) -> Outcome {
        let (client, member) = (self.client, self.member);
        client.connection.set_phase(Phase::Supervising(member.id()));
        if let Some(reservation) = &self.reservation {
            // Addresses draw traffic at once, so their service must not be told late. They need root.
            let _warned_of_elsewhere = realtime::raise_thread(priority::FAILOVER);
            for message in reservation.notes.clone() {
                client.write(&Reply::Note { message })?;
            }
        }
        let mut escaped = false;
        loop {
            let (readable, exited) = self.wait();
            let events = member.events.collect();
            // Before any request to leave: the lease must outlast whatever is outside the gate.
            if !escaped && member.has_escaped() {
                escaped = true;
                realtime::lower_thread();
                self.end_with_note(Cause::Escaped, Some(member.gated.confinement.kill_all()))?;
            }
            if let Some(stillness) = &mut self.stillness {
                stillness.follow_gate(client, member);
            }
            for event in events {
                if let Reply::Ended { cause, .. } = self.deliver(event)? {
                    return Ok(Some(Cause::from_key(&cause)));
                }
            }
            if let Some(deputy) = &mut self.deputy {
                if exited {
                    deputy.note_exit(member.gated.confinement.exit());
                }
                if deputy.awaits_reading() && !sockets::has_unread_output(client.connection.as_fd())
                {
                    deputy.note_reading();
                }
            }
            self.note_stop();
            if !readable {
                self.poll_deputy()?;
                continue;
            }
            let Some(request) = client.read()? else {
                return Ok(None);
            };
            self.obey(request)?;
            std::thread::sleep(REQUEST_GAP);
        }
    }

    /// Returns whether there is a request to read, and whether an exit that the deputy awaits has come.
    fn wait(&self) -> (bool, bool) {
        let (connection, deputy) = (&self.client.connection, self.deputy.as_ref());
        let buffered = connection.has_unread();
        let deadline = if buffered {
            Instant::ZERO
        } else {
            deputy.map_or(Instant::NEVER, Deputy::wake)
        };
        let awaits_exit = deputy.is_some_and(Deputy::awaits_exit);
        let exit = if awaits_exit {
            self.member.process.as_fd()
        } else {
            connection.as_fd()
        };
        let sources = [self.member.events.waker.as_fd(), connection.as_fd(), exit];
        let [_, readable, exited] = self.client.busy.rest(|| clock::wait(sources, deadline));
        (readable || buffered, awaits_exit && exited)
    }

    /// Returns what the supervisor was told.
    fn deliver(&mut self, (mut reply, engaged): Event) -> Result<Reply> {
        if let Some(Err(error)) = engaged.map(|outcome| outcome.recv()?) {
            self.end(Cause::AddressLost);
            let message = format!("{error:#}");
            log::warn!("{message}");
            reply = Reply::Note { message };
        }
        if !self.member.pass_on(&reply) {
            self.end(Cause::Released);
        }
        self.client.write(&reply)?;
        self.deputy.iter_mut().for_each(|it| it.note_reply(&reply));
        self.account.note_reply(&reply);
        Ok(reply)
    }

    fn poll_deputy(&mut self) -> Result<()> {
        let (hierarchy, member) = (&self.client.handles.cgroups.hierarchy, self.member);
        match (self.deputy.as_mut()).and_then(|it| it.poll(hierarchy, &member.gated.confinement)) {
            Some(Step::Allow(until, cause)) => {
                realtime::lower_thread();
                self.set_deadline(until.since(clock::now()), cause);
            }
            Some(Step::End(cause, note)) => self.end_with_note(cause, note)?,
            None => {}
        }
        Ok(())
    }

    fn obey(&mut self, request: Request) -> Result<()> {
        self.deputy
            .iter_mut()
            .for_each(|it| it.note_request(&request));
        self.note_stop();
        let (engine, id) = (self.client.engine(), self.member.id());
        match request {
            Request::Beat {
                millis,
                cause,
                unready,
            } => {
                self.set_deadline(Duration::from_millis(millis), own_cause(&cause));
                // A warm standby that is shutting down would only sit on the role.
                let stops = self.deputy.as_ref().is_some_and(Deputy::is_stopping);
                let rest = stops
                    .then_some(Rest::Stopping)
                    .or(unready.as_deref().map(Rest::from_key));
                if let Some(why) = rest.filter(|_| !self.member.is_granted()) {
                    engine.post(Message::Withdraw(id, why));
                } else if unready.is_some() {
                    engine.post(Message::Serving(id, false));
                }
            }
            Request::Ready { promoted, serving } if self.member.is_granted() => {
                if promoted || !self.member.join.terms.reports_promotion {
                    engine.post(Message::Promoted(id));
                }
                if serving {
                    engine.post(Message::Serving(id, true));
                }
            }
            Request::Ready { .. } => engine.post(Message::Ready(id)),
            Request::Leave { cause, check } => {
                self.account.check = check;
                self.end_with_note(own_cause(&cause), None)?;
            }
            _ => bail!("a member's connection takes only `ready`, `beat` and `leave`"),
        }
        Ok(())
    }

    fn note_stop(&mut self) {
        if self.deputy.as_ref().is_some_and(Deputy::is_stopping) {
            self.account.note_stop();
        }
        let winding_down = self.deputy.as_ref().is_some_and(Deputy::is_winding_down);
        self.member.winding_down.store(winding_down, SeqCst);
    }

    fn set_deadline(&self, span: Duration, cause: Cause) {
        let until = self.member.lease.gate.own_clock().at(clock::now()) + span;
        let command = Command::Deadline(self.member.id(), until, cause);
        self.client.engine().post(Message::Command(command));
    }

    fn end(&self, cause: Cause) {
        self.client.engine().end(self.member.id(), cause);
    }

    /// Also dismisses the deputy.
    fn end_with_note(&mut self, cause: Cause, note: Option<String>) -> Result<()> {
        self.deputy = None;
        self.end(cause);
        note.map_or(Ok(()), |message| {
            log::warn!("member {}: {message}", self.member.join.name);
            self.client.write(&Reply::Note { message })
        })
    }

    fn shut_gate(&mut self) {
        self.deputy = None;
        realtime::lower_thread();
        // Nothing inside is killed until the gate is shut, so that its death gets the real cause.
        while !self.member.lease.gate.is_shut() {
            if self.member.has_escaped() {
                self.member.gated.confinement.kill_all();
                self.end(Cause::Escaped);
            } else {
                self.end(Cause::SupervisorGone);
            }
            clock::wait([self.member.events.waker.as_fd()], Instant::NEVER);
            self.member.events.collect();
        }
    }

    fn kill_if_escaped(&self) {
        if self.member.has_escaped() {
            self.member.gated.confinement.kill_all();
        }
    }

    fn clear_away(mut self, outcome: Outcome) -> Result<()> {
        std::mem::take(&mut self.account).submit(self.member, &self.client.handles.board);
        // The addresses go first, because a process may take for ever to die.
        let cause = outcome.as_ref().map_or(None, |cause| *cause);
        if (self.reservation.as_ref()).is_some_and(|it| it.release(cause)) {
            self.client
                .engine()
                .post(Message::EndAll(Cause::HostFenced));
        }
        let destroy = || {
            self.linger();
            self.kill_if_escaped();
            self.client.handles.cgroups.destroy(&self.member.gated);
            // One may have left just before the rest were killed.
            self.kill_if_escaped();
        };
        if self.client.uid() == 0 {
            destroy();
        } else {
            // Other users must not hold an upgrade up. The new agent finds the gate on record.
            self.client.connection.set_phase(Phase::Behind);
            self.client.busy.rest(destroy);
        }
        outcome.map(drop)
    }

    /// Gives an application that has attached some time to exit by itself.
    fn linger(&self) {
        let member = self.member;
        let millis = member.join.terms.linger_ms.filter(|_| member.is_attached());
        let span = Duration::from_millis(millis.unwrap_or(0)).min(MAX_LINGER);
        let until = match &self.stillness {
            Some(stillness) => stillness.let_linger(member, span),
            None => clock::now() + span,
        };
        while clock::now() < until && !member.has_escaped() {
            let next_look = until.min(clock::now() + LINGER_GAP);
            if clock::wait([member.process.as_fd()], next_look)[0] {
                break;
            }
        }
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
