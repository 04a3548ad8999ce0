//! One incarnation, from its `join` until its gate is shut and its lease released.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Pid, Uid};
use safetimer_client::{Refusal, Reply, Request};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::clock::{self, Alarm};
use safetimer_kernel::fence::late;
use safetimer_kernel::lineage::{Lineage, Waker};
use safetimer_member::{Deputy, GateRecords, GatedCgroup, Place, Seized, Step, Watched};
use safetimer_protocol::{Cause, Incarnation, Instant, Name};
use safetimer_safety::Lapse;
use safetimer_safety::outside::Lease;

use crate::election::{Election, Event};
use crate::session::Session;
use crate::store::Coordinator;
use crate::term::Term;

/// A process that outlasts this stays muted, and is left to a later sweep.
const DYING: Duration = Duration::from_secs(1);

/// A stable word for the cause, and the reason.
struct End(&'static str, String);

impl From<Cause> for End {
    fn from(cause: Cause) -> Self {
        Self(cause.key(), cause.text().into())
    }
}

struct Member {
    role: Name,
    term: Term,
    gated: GatedCgroup,
    hierarchy: Hierarchy,
    lease: Lease,
    election: Election,
    alarm: Alarm,
    command: Watched,
    supervisor: Watched,
    escapes: Waker,
    deputy: Deputy,
    warm: bool,
    ready: bool,
    holding: bool,
    /// Why the latest request to the coordinator failed.
    trouble: Option<String>,
}

pub fn serve(stream: UnixStream) -> Result<()> {
    let mut session = Session::new(stream)?;
    let mut member = match Member::admit(&mut session) {
        Ok(member) => member,
        Err(error) => {
            session.tell(&Reply::Refused(Refusal {
                message: format!("{error:#}"),
                ..Refusal::default()
            }));
            return Ok(());
        }
    };
    let End(mut cause, mut reason) = member.live(&mut session);
    // A release tells the successor that it need not wait, so every process is silenced first.
    member.gated.gate.shut();
    if member.gated.confinement.is_broken() {
        let message = member.gated.confinement.kill_all();
        session.tell(&Reply::Note { message });
        End(cause, reason) = Cause::Escaped.into();
    }
    let resignation = member.election.resign();
    let cause = cause.into();
    session.tell(&Reply::Ended { cause, reason });
    let cleared = destroy(&member.gated);
    // One may have left just before the rest were killed.
    if member.gated.confinement.is_broken() {
        member.gated.confinement.kill_all();
    }
    resignation.wait();
    cleared
}

fn destroy(gated: &GatedCgroup) -> Result<()> {
    gated.gate.shut();
    let swept = late::sweep();
    let destroyed = gated.destroy(clock::now() + DYING);
    destroyed
        .context("what is left of the member stays muted")
        .and(swept)
}

/// Shuts the gates whose owners have died, and destroys what is behind them.
pub fn sweep(hierarchy: &Hierarchy, records: &GateRecords) {
    for record in records.list(drop).unwrap_or_default() {
        if let Some(_lock) = records.lock(&record)
            && let Ok(seized) = Seized::shut(record)
        {
            let _left_for_later = seized.destroy(hierarchy, records, clock::now() + DYING);
            let _as_above = late::sweep();
        }
    }
}

impl Member {
    fn admit(session: &mut Session) -> Result<Self> {
        let brief = session.brief()?;
        let Request::Join {
            member,
            role: Some(role),
            pid,
            terms,
        } = session.request()?
        else {
            bail!("the first request must be a `join` with a role");
        };
        let role: Name = role.parse()?;
        let name = member.map_or_else(host_name, |name| Ok(name.parse()?))?;
        let term = Term::new(brief.options.term)?;
        let token = getrandom::u64()?;
        let incarnation = Incarnation(token).to_string();
        let identity = format!("{name}_{incarnation}");
        let coordinator = Coordinator::new(&brief.options, role, identity, term)?;

        ensure!(
            Uid::effective().is_root(),
            "--lease needs root, to attach the gate; --user runs the command as somebody else"
        );
        clock::check_unshifted()?;
        let pids = (Pid::parent(), Pid::from_raw(pid));
        let (supervisor, command) = (Watched::open(pids.0)?, Watched::open(pids.1)?);
        let lineage =
            Arc::new(Lineage::attach().context("this host cannot keep a member behind its gate")?);
        let escapes = lineage.waker()?;
        let alarm = Alarm::new()?;
        let election = Election::start(coordinator, term, brief.defers)?;
        let hierarchy = Hierarchy::find()?;
        let deputy = Deputy::new(pids, (terms.clone(), true), term.between_looks())?;
        let records = Arc::new(GateRecords::of_leases(&brief.run_dir));
        records.restore()?;
        sweep(&hierarchy, &records);
        let place = Place::Beside(Pid::this());
        let gated = GatedCgroup::create(&hierarchy, &lineage, &records, place, name, token)?;
        if let Err(error) = late::enrol(gated.cgroup.id(), &gated.gate) {
            let message = format!("warning: {error:#}; {}", late::CONSEQUENCE);
            session.tell(&Reply::Note { message });
        }
        let enter = || {
            let moved = gated.admit(command.process.pid());
            moved.context("cannot move the command to its cgroup")?;
            gated.confinement.follow(&command.process)?;
            gated.confinement.enforce()?;
            gated.gate.share()
        };
        let view = enter().or_else(|error| destroy(&gated).and(Err(error)))?;
        let mut member = Self {
            role,
            term,
            gated,
            hierarchy,
            lease: Lease::default(),
            election,
            alarm,
            command,
            supervisor,
            escapes,
            deputy,
            warm: brief.warm,
            ready: !terms.unready,
            holding: false,
            trouble: None,
        };
        member.look();
        let joined = Reply::Joined {
            member: name.to_string(),
            incarnation,
            timeout_ms: term.whole().as_millis() as f64,
        };
        session.tell_with(&joined, view.as_fd());
        session.tell(&Reply::Opened);
        Ok(member)
    }

    fn live(&mut self, session: &mut Session) -> End {
        let mut next_look = clock::now() + self.term.between_looks();
        loop {
            let due = next_look.min(self.lease.expiry() + Duration::from_micros(1));
            (self.alarm).set(match session.has_buffered() {
                true => Instant::ZERO,
                false => due.min(self.deputy.wake()),
            });
            let exit = match self.deputy.awaits_exit() {
                true => self.command.process.as_fd(),
                false => self.alarm.as_fd(),
            };
            let sources = [
                session.as_fd(),
                exit,
                self.escapes.as_fd(),
                self.election.as_fd(),
                self.alarm.as_fd(),
            ];
            let [asked, exited, escaped, ..] = clock::wait(sources, Instant::NEVER);
            if escaped {
                return Cause::Escaped.into();
            }
            let now = clock::now();
            if let Some(lapse) = self.lease.lapse(now) {
                return self.explain(lapse);
            }
            if exited && self.deputy.awaits_exit() {
                self.deputy.note_exit(self.gated.confinement.exit());
            }
            let outcome = match asked || session.has_buffered() {
                true => self.obey(session.request()),
                false => self.stand_in(session),
            };
            if let Err(end) = outcome {
                return end;
            }
            for event in self.election.events() {
                if let Err(end) = self.learn(event, session) {
                    return end;
                }
            }
            if now >= next_look {
                next_look = now + self.term.between_looks();
                self.look();
            }
        }
    }

    fn obey(&mut self, request: Result<Request>) -> Result<(), End> {
        let request = request.map_err(|_| Cause::SupervisorGone)?;
        self.deputy.note_request(&request);
        match request {
            Request::Beat { millis, cause, .. } => {
                let until = clock::now() + Duration::from_millis(millis);
                self.set_deadline(until, Cause::from_key(&cause));
            }
            Request::Ready { .. } => self.ready = true,
            Request::Leave { cause, .. } => return Err(Cause::from_key(&cause).into()),
            _ => {}
        }
        Ok(())
    }

    fn stand_in(&mut self, session: &Session) -> Result<(), End> {
        match self.deputy.poll(&self.hierarchy, &self.gated.confinement) {
            Some(Step::Allow(until, cause)) => self.set_deadline(until, cause),
            Some(Step::End(cause, note)) => {
                note.into_iter()
                    .for_each(|message| session.tell(&Reply::Note { message }));
                return Err(cause.into());
            }
            None => {}
        }
        Ok(())
    }

    fn set_deadline(&mut self, until: Instant, cause: Cause) {
        self.lease.set_deadline(clock::now(), until, cause);
        self.write_gate();
    }

    fn write_gate(&self) {
        if let Some(deadline) = self.lease.deadline() {
            self.gated.gate.extend(deadline);
        }
    }

    fn learn(&mut self, event: Event, session: &Session) -> Result<(), End> {
        match event {
            Event::Note(message) => session.tell(&Reply::Note { message }),
            Event::Trouble(trouble) => self.trouble = Some(trouble),
            Event::Proven {
                before,
                usable,
                epoch,
            } => {
                self.trouble = None;
                // For a warm standby this replaces the time that it had without a lease.
                self.renew(before, usable);
                if let Some(lapse) = self.lease.lapse(clock::now()) {
                    return Err(self.explain(lapse));
                }
                if !std::mem::replace(&mut self.holding, true) {
                    let (role, epoch) = (self.role.to_string(), Some(epoch));
                    let granted = Reply::Granted { role, epoch };
                    session.tell(&granted);
                    self.deputy.note_reply(&granted);
                }
            }
            Event::Lost(how) => return Err(End("lease-lost", format!("its lease {how}"))),
            Event::Lapsed => return Err(self.explain(Lapse::Unproven)),
        }
        Ok(())
    }

    fn renew(&mut self, before: Instant, term: Duration) {
        self.lease.renew(clock::now(), before, term);
        self.write_gate();
    }

    /// The lease is sought only while both processes run, and renewed while the command does.
    fn look(&mut self) {
        let occupancy = self.gated.cgroup.occupancy();
        self.command.look(occupancy.frozen);
        self.supervisor.look(false);
        let well = !self.command.is_frozen && (self.holding || !self.supervisor.is_frozen);
        let willing = self.holding || !self.deputy.is_stopping();
        self.election.set_fit(well && self.ready && willing);
        // A replica must replicate. It acts as the holder only after `granted`.
        if well && self.warm && !self.holding {
            self.renew(clock::now(), self.term.usable());
        }
    }

    fn explain(&self, lapse: Lapse) -> End {
        let why = match (lapse, &self.trouble) {
            (Lapse::Own(cause), _) => return cause.into(),
            _ if self.command.is_frozen => return Cause::Frozen.into(),
            _ if self.supervisor.is_frozen && !self.holding => {
                "`safetimer run` was stopped or frozen"
            }
            (_, Some(trouble)) => trouble,
            _ => "it was renewed too late; look for a paused host or a slow coordinator",
        };
        End("lease-lapsed", format!("its lease lapsed: {why}"))
    }
}

fn host_name() -> Result<Name> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
    (name.trim().parse()).context("this host's name cannot name a member, so give --name")
}
