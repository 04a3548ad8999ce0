//! The new agent's side. Until it has the baton it changes nothing that the running agent relies
//! on, and holds nothing whose destructor would.

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, raise};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use safetimer_kernel::clock;
use safetimer_kernel::port::Port;
use safetimer_kernel::process::Process;
use safetimer_kernel::voter::Voter;
use safetimer_member::{GateRecord, GatedCgroup};
use safetimer_protocol::{Bequest, Cause, Incarnation, Instant, Legacy, Node};

use super::offer::Offer;
use super::snapshot::{self, Kind, Snapshot};
use super::{Baton, Channel, PATIENCE, Word};
use crate::control::{self, Duty, Seat, Tenant};
use crate::engine::{Applicant, Feed};
use crate::fence::{self, Heirloom, Plan};
use crate::heartbeat::Lease;
use crate::notify::notify;
use crate::run_dir::Doors;
use crate::setup::{Places, Setup};
use crate::start::{self, Programs, Shared, Started};
use crate::{log, quorum};

/// More than the most members and connections take.
const DESCRIPTORS: i32 = 8191;

pub struct Predecessor(Channel);

/// A snapshot, opened.
struct Estate {
    bequest: Bequest,
    members: Vec<(Legacy, Applicant)>,
    connections: Vec<(UnixStream, Vec<u8>, Duty)>,
    /// Gates on record that are no member's.
    leftovers: Vec<GateRecord>,
}

impl Predecessor {
    /// `None` if no agent that can hand over is running.
    pub fn find(run_dir: &Path) -> Result<Option<Self>> {
        match UnixStream::connect(super::socket_path(run_dir)) {
            Ok(stream) => Ok(Some(Self(Channel::new(stream, "the running agent")?))),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).context("cannot reach the running agent"),
        }
    }

    pub fn take_over(&self, places: &Places, signals: &SignalFd) -> Result<Started> {
        self.try_take_over(places, signals)
            .inspect_err(|error| self.0.give_up(error))
    }

    /// Lets the old agent go.
    pub fn dismiss(self) {
        let _has_gone = self.0.send(&Word::Serving {}, &[], clock::now() + PATIENCE);
    }

    fn try_take_over(&self, places: &Places, signals: &SignalFd) -> Result<Started> {
        let (channel, patience) = (&self.0, || clock::now() + PATIENCE);
        let (Word::Offer(offer), fds) = channel.receive(patience())? else {
            bail!("the running agent made no offer");
        };
        step("offered");
        let (doors, shared) = open_beside(places, &offer, fds)?;
        shared.routes.recall(&offer.next_hops);
        shared.fences.share()?;
        let link = match &shared.programs {
            Programs::Sent(hooks) => start::watch_nic(&shared, hooks).map(|()| None)?,
            Programs::Quorum(voter) => {
                let mut link = quorum::Link::new(Arc::clone(&shared), Arc::clone(voter))?;
                link.attach_beside();
                Some((voter, link))
            }
        };
        // Growing the table of descriptors waits for a grace period, which the pause must not.
        if let Ok(high) = fcntl(channel, FcntlArg::F_DUPFD_CLOEXEC(DESCRIPTORS)) {
            nix::unistd::close(high)?;
        }
        let node = Node::new(shared.cluster.clone(), clock::now(), shared.session);
        let mut engine = start::engine(&shared, node)?;
        channel.send(&Word::Prepared {}, &[], patience())?;
        step("prepared");

        let (Word::Snapshot(snapshot), fds) = channel.receive(patience())? else {
            bail!("the running agent sent no snapshot");
        };
        let mut fds = fds.into_iter();
        let baton = Baton::from(fds.next().context("the baton is missing")?);
        let lost_at = Instant::from_nanos(snapshot.lost_at);
        let estate = Estate::open(&shared, *snapshot, fds.collect())?;
        step("opened");
        ensure!(
            !start::is_told_to_stop(signals),
            "the new agent was told to stop"
        );
        channel.send(&Word::Restored {}, &[], patience())?;
        step("restored");
        self.take(&baton)?;
        step("committed");

        if let Some((voter, _)) = &link {
            voter.wake(lost_at);
        }
        let count = estate.members.len();
        let ledger = estate.bequest.ledger.clone();
        engine.inherit(estate.bequest, estate.members);
        if let Some((voter, link)) = link {
            quorum::resume(&shared, voter, link, ledger)?;
        }
        let mut others = Vec::new();
        for (stream, unread, duty) in estate.connections {
            match &duty {
                Duty::Supervise(..) | Duty::Stand(..) => {
                    control::resume(&shared, stream, unread, duty)?;
                    continue;
                }
                Duty::Watch(feed) => engine.feed(feed),
                Duty::Answer => {}
            }
            others.push((stream, unread, duty));
        }
        // Members' deadlines wait for the engine, so it must not wait for these.
        let (for_others, busy) = (Arc::clone(&shared), shared.activity.begin());
        crate::spawn("heir", move || {
            for (stream, unread, duty) in others {
                let _closes_it = control::resume(&for_others, stream, unread, duty);
            }
            drop(busy);
            notify(&format!("MAINPID={}", std::process::id()));
        })?;
        if let Err(error) = start::seize(&shared, engine.node(), estate.leftovers) {
            log!("warning: {error:#}; what is left of that member stays muted");
        }
        fence::keep(&shared)?;
        let plural = if count == 1 { "" } else { "s" };
        log!("took over {count} member{plural}");
        let settled = Instant::ZERO;
        Ok(Started {
            shared,
            engine,
            doors,
            settled,
        })
    }

    fn take(&self, baton: &Baton) -> Result<()> {
        let until = clock::now() + PATIENCE;
        loop {
            let [_, spoke] = clock::wait([baton.as_fd(), self.0.as_fd()], until);
            if baton.take() {
                return Ok(());
            }
            if spoke || clock::now() >= until {
                self.0.receive(until)?;
                bail!("the running agent spoke out of turn");
            }
        }
    }
}

/// Reads the configuration, and loads this version's programs beside the running agent's.
fn open_beside(places: &Places, offer: &Offer, fds: Vec<OwnedFd>) -> Result<(Doors, Arc<Shared>)> {
    let setup = Setup::read(&places.config)?;
    offer.admits(&Offer::new(
        &setup.cluster,
        &setup.addresses,
        setup.port,
        &places.state_dir,
    ))?;
    let mut fds = fds.into_iter();
    let mut next = || fds.next().context("the offer lacks a descriptor");
    let doors = Doors::inherit(
        &places.run_dir,
        next()?.into(),
        next()?.into(),
        next()?.into(),
    );
    let socket = Port::inherit(next()?, setup.own_socket())?;
    let shared = setup.attach(places, socket, true, |settings| {
        if !settings.cluster.is_quorum() {
            return Programs::load(settings);
        }
        Ok(Programs::Quorum(
            Voter::load_beside(settings, [next()?, next()?])?.into(),
        ))
    })?;
    Ok((doors, shared))
}

impl Estate {
    fn open(shared: &Shared, snapshot: Snapshot, fds: Vec<OwnedFd>) -> Result<Self> {
        snapshot.needs.check()?;
        ensure!(
            fds.len() >= snapshot.connections.len(),
            "a connection is missing"
        );
        let mut leftovers = shared.store.gates()?;
        leftovers.retain(|record| {
            snapshot
                .members
                .iter()
                .all(|it| it.gate.token != record.token)
        });
        let bequest = snapshot
            .knowledge
            .read(&shared.cluster, &shared.addresses)?;
        let mut estate = Self {
            bequest,
            members: Vec::new(),
            connections: Vec::new(),
            leftovers,
        };
        let (mut tenants, mut heirlooms) = (std::collections::BTreeMap::new(), Vec::new());
        for member in snapshot.members {
            let name = member.gate.member.clone();
            let opened = estate.open_member(shared, member, &mut heirlooms);
            tenants
                .extend([opened.with_context(|| format!("cannot take over the member {name}"))?]);
        }
        shared.fences.inherit(snapshot.fence, heirlooms)?;
        for (connection, fd) in snapshot.connections.into_iter().zip(fds) {
            let member = |id| {
                let found = estate.members.iter().find(|(it, _)| it.birth.id.0 == id);
                found
                    .map(|(_, member)| member)
                    .context("a connection has no member")
            };
            let duty = match connection.kind {
                Kind::Asking => Duty::Answer,
                Kind::Watch => Duty::Watch(Arc::new(Feed::new()?)),
                Kind::Member(id) => {
                    let tenant = tenants
                        .remove(&Incarnation(id))
                        .context("a member has two supervisors")?;
                    Duty::Supervise(Incarnation(id), tenant, Arc::clone(&member(id)?.lease))
                }
                Kind::Role(id) => {
                    let seat = &member(id)?.seat;
                    Duty::Stand(Incarnation(id), Arc::clone(seat), seat.follow_on()?)
                }
            };
            estate
                .connections
                .push((fd.into(), connection.unread, duty));
        }
        ensure!(tenants.is_empty(), "a member has no supervisor");
        Ok(estate)
    }

    fn open_member(
        &mut self,
        shared: &Shared,
        member: snapshot::Member,
        heirlooms: &mut Vec<Heirloom>,
    ) -> Result<(Incarnation, Tenant)> {
        let (name, role) = (
            member.gate.member.parse()?,
            member.role.map(|it| it.parse()).transpose()?,
        );
        let resident = member
            .life
            .read(name, fence::claimed_addresses(&member.terms)?)?;
        let (id, pid) = (resident.birth.id, Pid::from_raw(member.pid));
        let (lineage, records) = (shared.lineage()?, &shared.store.records);
        let gated = GatedCgroup::reopen(&shared.hierarchy, lineage, records, &member.gate)?;
        let (gate, cgroup) = (Arc::clone(&gated.gate), Arc::clone(&gated.cgroup));
        ensure!(gate.incarnation() == Some(id), "its gate is another's");
        let lease = Arc::new(Lease::new(gate));
        if let Some(plan) = Plan::read(shared, 0, name, role, &member.terms)? {
            let (links, granted) = (member.links, member.seat.granted.is_some());
            heirlooms.push(Heirloom {
                plan,
                links,
                lease: Arc::clone(&lease),
                granted,
            });
        }
        let seat = Arc::new(Seat::new(name, role)?);
        seat.recall(id, member.seat)?;
        let applicant = Applicant {
            name,
            role,
            terms: member.terms,
            process: Process::open(pid)?,
            cgroup,
            lease,
            seat,
        };
        let tenant = Tenant::new(shared, gated, &applicant, Process::open(pid)?);
        let known = self.bequest.known.iter().find(|(it, _)| it.id == id);
        let legacy = Legacy {
            birth: resident.birth,
            stand: known.context("it has no verdict")?.1,
            claim: resident.claim,
            deadline: (
                Instant::from_nanos(member.deadline.0),
                Cause::from_key(&member.deadline.1),
            ),
            limit: Instant::from_nanos(member.limit),
        };
        self.bequest.residents.push(resident);
        self.members.push((legacy, applicant));
        Ok((id, tenant))
    }
}

/// Lets a test freeze this agent at a step, as with `SAFETIMER_STOP_AT=restored`.
fn step(name: &str) {
    if std::env::var_os("SAFETIMER_STOP_AT").is_some_and(|it| it == name) {
        let _ = raise(Signal::SIGSTOP);
    }
}
