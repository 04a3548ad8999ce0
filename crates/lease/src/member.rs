//! One incarnation, from its `join` until its gate is shut and its lease released.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Pid, Uid};
use safetimer_client::{Refusal, Reply, Request};
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::clock::{self, Alarm};
use safetimer_protocol::{Cause, Incarnation, Instant, Name};

use crate::cell::{self, Cell};
use crate::election::{Election, Event};
use crate::permit::{Lapse, Permit};
use crate::session::Session;
use crate::stillness::Watched;
use crate::store::Coordinator;
use crate::term::Term;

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
    cell: Cell,
    /// Keeps the cell's cgroup valid.
    _hierarchy: Hierarchy,
    permit: Permit,
    election: Election,
    alarm: Alarm,
    command: Watched,
    supervisor: Watched,
    /// How many looks in a row have found the command outside its cgroup.
    absences: u8,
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
    let End(cause, reason) = member.live(&mut session);
    // A release tells the successor that it need not wait, so the gate comes first.
    member.cell.gate.shut();
    let resignation = member.election.resign();
    let cause = cause.into();
    session.tell(&Reply::Ended { cause, reason });
    let cleared = member.cell.demolish();
    resignation.wait();
    cleared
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
        let (command, supervisor) = (Pid::from_raw(pid), Pid::parent());
        let (command, supervisor) = (Watched::open(command)?, Watched::open(supervisor)?);
        let alarm = Alarm::new()?;
        let election = Election::start(coordinator, term, brief.defers)?;
        let hierarchy = Hierarchy::find()?;
        cell::sweep(&hierarchy, &brief.run_dir);
        let cell = Cell::build(&hierarchy, &brief.run_dir, name, token)?;
        let moved = cell.cgroup.add(command.process.pid());
        let moved = moved.context("cannot move the command to its cgroup");
        let view = match moved.and_then(|()| cell.gate.share()) {
            Ok(view) => view,
            Err(error) => return cell.demolish().and(Err(error)),
        };
        let mut member = Self {
            role,
            term,
            cell,
            _hierarchy: hierarchy,
            permit: Permit::closed(),
            election,
            alarm,
            command,
            supervisor,
            absences: 0,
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
            let due = next_look.min(self.permit.end() + Duration::from_micros(1));
            (self.alarm).set(match session.has_buffered() {
                true => Instant::ZERO,
                false => due,
            });
            let sources = [session.as_fd(), self.election.as_fd(), self.alarm.as_fd()];
            let [asked, ..] = clock::wait(sources, Instant::NEVER);
            let now = clock::now();
            if let Some(lapse) = self.permit.lapse(now) {
                return self.explain(lapse);
            }
            if (asked || session.has_buffered())
                && let Err(end) = self.obey(session.request())
            {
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
            // A process that is exiting leaves its cgroup a moment before its exit shows.
            if self.absences > 2 {
                return Cause::Escaped.into();
            }
        }
    }

    fn obey(&mut self, request: Result<Request>) -> Result<(), End> {
        match request.map_err(|_| Cause::SupervisorGone)? {
            Request::Beat { millis, cause } => {
                let now = clock::now();
                let until = now + Duration::from_millis(millis);
                (self.permit).set_deadline(until, Cause::from_key(&cause), now);
                self.cell.gate.extend(self.permit.valid_until());
            }
            Request::Ready => self.ready = true,
            Request::Leave { cause } => return Err(Cause::from_key(&cause).into()),
            _ => {}
        }
        Ok(())
    }

    fn learn(&mut self, event: Event, session: &Session) -> Result<(), End> {
        match event {
            Event::Note(message) => session.tell(&Reply::Note { message }),
            Event::Trouble(trouble) => self.trouble = Some(trouble),
            Event::Proven { until, epoch } => {
                self.trouble = None;
                // For a warm standby this replaces the time that it had without a lease.
                self.allow(until);
                if let Some(lapse) = self.permit.lapse(clock::now()) {
                    return Err(self.explain(lapse));
                }
                if !std::mem::replace(&mut self.holding, true) {
                    let (role, epoch) = (self.role.to_string(), Some(epoch));
                    session.tell(&Reply::Granted { role, epoch });
                }
            }
            Event::Lost(how) => return Err(End("lease-lost", format!("its lease {how}"))),
            Event::Lapsed => return Err(self.explain(Lapse::Lease)),
        }
        Ok(())
    }

    fn allow(&mut self, until: Instant) {
        self.permit.set_lease(until, clock::now());
        self.cell.gate.extend(self.permit.valid_until());
    }

    /// The lease is sought and renewed only while both processes run.
    fn look(&mut self) {
        let occupancy = self.cell.cgroup.occupancy();
        self.command.look(occupancy.frozen);
        self.supervisor.look(false);
        let absent = !occupancy.populated && !self.command.process.has_exited();
        self.absences = if absent { self.absences + 1 } else { 0 };
        let well = !self.command.is_frozen && !self.supervisor.is_frozen;
        self.election.set_fit(well && self.ready);
        // A replica must replicate. It acts as the holder only after `granted`.
        if well && self.warm && !self.holding {
            self.allow(clock::now() + self.term.validity());
        }
    }

    fn explain(&self, lapse: Lapse) -> End {
        let why = match (lapse, &self.trouble) {
            (Lapse::Deadline(cause), _) => return cause.into(),
            _ if self.command.is_frozen => return Cause::Frozen.into(),
            _ if self.supervisor.is_frozen => "`safetimer run` was stopped or frozen",
            (_, Some(trouble)) => trouble,
            _ => "it was renewed too late; look for a paused host, or raise --lease-term",
        };
        End("lease-lapsed", format!("its lease lapsed: {why}"))
    }
}

fn host_name() -> Result<Name> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
    (name.trim().parse()).context("this host's name cannot name a member, so give --name")
}
