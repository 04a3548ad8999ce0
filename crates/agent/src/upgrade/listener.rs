//! The running agent's `upgrade` thread. It waits for a new agent, or starts one, and serves them
//! one at a time. In between, it puts back what has been deleted of the run directory.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use safetimer_client::Reply;
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, realtime};
use safetimer_member::GateRecords;

use super::channel::{Channel, Message, PATIENCE};
use super::offer::Offer;
use super::old_agent::{self, Obstacle};
use crate::agent::Agent;
use crate::control::{Connection, Phase};
use crate::engine::Engine;
use crate::fence::Fences;
use crate::inbox::{self, Answer, Inbox};
use crate::mailbox::{Latest, Mailbox};
use crate::network::{Network, Programs};
use crate::notify::notify;
use crate::quiesce::Activity;
use crate::run_dir::RunDir;
use crate::threads::{lock, priority, spawn};

const TAKEOVER: &str = "--takeover";
/// How long threads are held back for the sake of one that is busy, and the time between tries.
const GATHERING: Duration = Duration::from_millis(100);
const CHOOSY: Duration = Duration::from_secs(2);
const LONGEST_SEARCH: Duration = Duration::from_secs(10);
const RUN_DIR_CHECK: Duration = Duration::from_millis(500);

/// The new agent that the engine has been paused for, whether to be choosy, and who waits.
type Attempt = (Arc<Channel>, bool, Answer<Result<(), Obstacle>>);

/// What the thread shares with the main one.
pub struct Listener {
    attempt: Latest<Attempt>,
    /// Whether the agent is removing its sockets itself.
    closed: Mutex<bool>,
}

impl Listener {
    /// A reload starts `program`, with the arguments of this process.
    pub fn start(
        agent: &Agent,
        run_dir: RunDir,
        control_socket: Arc<Latest<UnixListener>>,
        program: PathBuf,
    ) -> Result<Arc<Self>> {
        let (attempt, closed) = (Latest::new()?, Mutex::new(false));
        let listener = Arc::new(Self { attempt, closed });
        let thread = Thread {
            listener: Arc::clone(&listener),
            network: Arc::clone(&agent.network),
            engine: agent.inbox(),
            activity: agent.activity(),
            records: Arc::clone(&agent.control.cgroups.records),
            fences: Arc::clone(&agent.control.fences),
            reloads: Arc::clone(&agent.control.reloads),
            control_socket,
            run_dir,
            program,
        };
        spawn("upgrade", move || thread.run())?;
        Ok(listener)
    }

    /// For an engine that has been paused. Returns only if this agent is still in charge.
    pub fn try_to_pass_on(&self, agent: &Agent, engine: &mut Engine, signals: &SignalFd) {
        let (channel, choosy, answer) = self.attempt.wait();
        let outcome = old_agent::pass_on(agent, engine, signals, &channel, choosy);
        let replaced = outcome.is_ok();
        let _always_awaited = answer.send(outcome);
        if replaced {
            loop {
                std::thread::park();
            }
        }
    }

    pub fn close(&self) {
        *lock(&self.closed) = true;
    }
}

struct Thread {
    listener: Arc<Listener>,
    network: Arc<Network>,
    engine: Inbox,
    activity: Arc<Activity>,
    records: Arc<GateRecords>,
    fences: Arc<Fences>,
    reloads: Arc<Mailbox<Arc<Connection>>>,
    control_socket: Arc<Latest<UnixListener>>,
    run_dir: RunDir,
    program: PathBuf,
}

impl Thread {
    fn run(mut self) {
        loop {
            let sources = [self.reloads.waker.as_fd(), self.run_dir.upgrade.as_fd()];
            let [_, called] = clock::wait(sources, clock::now() + RUN_DIR_CHECK);
            if let Err(error) = self.keep_run_dir() {
                self.engine.warn(format!(
                    "the run directory was deleted, and no client can reach this agent: {error:#}"
                ));
            }
            if called {
                match self.run_dir.upgrade.accept() {
                    Ok((stream, _)) => refuse(&self.serve(stream, None), None),
                    Err(_) => std::thread::sleep(GATHERING),
                }
            }
            for asker in self.reloads.collect() {
                asker.set_phase(Phase::Reloading);
                let Err(error) = self.reload(&asker);
                refuse(&error, Some(&asker));
            }
        }
    }

    /// Until a deletion is undone, no client or new agent can reach this one.
    fn keep_run_dir(&mut self) -> Result<()> {
        let closed = lock(&self.listener.closed);
        if *closed || (self.run_dir.is_whole() && self.records.is_whole()) {
            return Ok(());
        }
        (self.run_dir).repair(|| self.records.restore().map(|()| self.fences.pin_again()))?;
        self.control_socket.set(self.run_dir.control.try_clone()?);
        let shown = self.run_dir.path.display();
        log::warn!("files in {shown} were deleted, and have been put back");
        Ok(())
    }

    fn reload(&self, asker: &Connection) -> Result<std::convert::Infallible> {
        let mut command = Command::new(&self.program);
        command
            .args(std::env::args_os().skip(1).filter(|it| it != TAKEOVER))
            .arg(TAKEOVER);
        let mut child = (command.spawn())
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        let error = match self.await_call(&mut child) {
            Ok(stream) => self.serve(stream, Some(asker)),
            Err(error) => error,
        };
        // It has no commit token, so it has changed nothing. A frozen one would keep the lock and the port.
        let _has_exited = child.kill();
        spawn("reaper", move || drop(child.wait()))?;
        Err(error)
    }

    fn await_call(&self, child: &mut Child) -> Result<UnixStream> {
        let process = Process::open(Pid::from_raw(child.id() as i32))?;
        let (until, shown) = (clock::now() + PATIENCE, self.program.display());
        while clock::now() < until {
            match clock::wait([self.run_dir.upgrade.as_fd(), process.as_fd()], until) {
                [true, _] => return Ok(self.run_dir.upgrade.accept()?.0),
                [_, true] => bail!(
                    "{shown} ended ({}) before it asked to take over; the agent's log may say why",
                    child.wait()?
                ),
                _ => {}
            }
        }
        bail!("{shown} did not ask to take over in time")
    }

    /// Returns only if this agent still serves.
    fn serve(&self, stream: UnixStream, asker: Option<&Connection>) -> anyhow::Error {
        let channel = match Channel::new(stream, "the new agent") {
            Ok(channel) => Arc::new(channel),
            Err(error) => return error,
        };
        let passed = self
            .offer(&channel)
            .and_then(|()| self.quiesce_and_pass_on(&channel));
        realtime::lower_thread();
        if let Err(error) = passed {
            channel.give_up(&error);
            return error;
        }
        leave(&channel, asker)
    }

    fn offer(&self, channel: &Channel) -> Result<()> {
        ensure!(
            std::process::id() != 1,
            "the agent is process 1, so its exit would end its successor; run it under an init"
        );
        check_privileged(channel.pid)?;
        let (network, mut offer) = (&self.network, Offer::new(&self.network.setup));
        let watchers = network.setup.cluster.all_watchers();
        offer.next_hops = watchers.map(|it| network.routes.next_hop(it)).collect();
        let members = self.engine.ask(inbox::Message::Members)?.into_iter();
        let alive = members.filter(|it| it.verdict == safetimer_client::Verdict::Alive);
        offer.busy = alive.filter_map(|it| it.subject.host).collect();
        let mut fds = Vec::from(self.run_dir.descriptors());
        offer.stranded =
            clock::now() > network.contact().until || offer.remembered.position.force.is_on();
        fds.extend(network.sockets.iter().map(AsFd::as_fd));
        if let Programs::Quorum(voter) = &network.programs {
            fds.extend(voter.memory());
        }
        let until = clock::now() + PATIENCE;
        // A new agent that has already given up has said why, which is the better error.
        let _shown_below = channel.send(&Message::Offer(Box::new(offer)), &fds, until);
        channel.expect(&Message::Prepared {}, until)
    }

    /// After a success, the other threads stay quiesced for ever.
    fn quiesce_and_pass_on(&self, channel: &Arc<Channel>) -> Result<()> {
        let _warned_of_elsewhere = realtime::raise_thread(priority::UPGRADE);
        let began = clock::now();
        loop {
            let choosy = clock::now() < began + CHOOSY;
            let leeway = (self.engine).ask(|answer| inbox::Message::Leeway(choosy, answer))?;
            let obstacle = match self.activity.quiesce(leeway.min(GATHERING)) {
                None => {
                    "a request, a write to the disk, or a member's start or end is still under way"
                }
                Some(quiesced) => {
                    let (answer, outcome) = mpsc::channel();
                    (self.listener.attempt).set((Arc::clone(channel), choosy, answer));
                    self.engine.ask(inbox::Message::Pause)?;
                    match outcome.recv()? {
                        Ok(()) => {
                            std::mem::forget(quiesced);
                            return Ok(());
                        }
                        Err(Obstacle::Failed(error)) => return Err(error),
                        Err(Obstacle::Busy(obstacle)) => obstacle,
                    }
                }
            };
            ensure!(
                clock::now() < began + LONGEST_SEARCH,
                "{obstacle}; try again when that is over"
            );
            std::thread::sleep(GATHERING);
        }
    }
}

/// The offer carries the power to vote, so it goes only to a process that could take that anyway.
/// Root in a container that shares the run directory is not one.
fn check_privileged(pid: i32) -> Result<()> {
    const SYS_ADMIN_AND_NET_ADMIN: u64 = 1 << 21 | 1 << 12;
    let read =
        |process: &str, file| std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
    let (pid, effective) = (pid.to_string(), |status: String| {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("CapEff:"))?;
        u64::from_str_radix(line.trim(), 16).ok()
    });
    let held = read(&pid, "status").and_then(effective).unwrap_or(0);
    ensure!(
        held & SYS_ADMIN_AND_NET_ADMIN == SYS_ADMIN_AND_NET_ADMIN
            && read(&pid, "uid_map") == read("self", "uid_map"),
        "the new agent needs CAP_SYS_ADMIN and CAP_NET_ADMIN, in the running one's user and PID namespaces"
    );
    Ok(())
}

fn refuse(error: &anyhow::Error, asker: Option<&Connection>) {
    let message = format!("the running agent serves on, unchanged: {error:#}");
    log::warn!("{message}");
    if let Some(asker) = asker {
        asker.refuse(message);
    }
}

/// Exits without running any destructor, since all that those would clear away is the new agent's.
fn leave(channel: &Channel, asker: Option<&Connection>) -> ! {
    let pid = channel.pid;
    let outcome = match channel.expect(&Message::Serving {}, clock::now() + PATIENCE) {
        Ok(()) => Ok(format!("handed over to the new agent, process {pid}")),
        Err(error) => Err(format!(
            "process {pid} took over, but {error:#}; this host's members are fenced, and its agent needs a restart"
        )),
    };
    let (Ok(message) | Err(message)) = &outcome;
    log::info!("{message}");
    let code = i32::from(outcome.is_err());
    if outcome.is_ok() {
        notify(&format!("MAINPID={pid}"));
    }
    match (asker, outcome) {
        (Some(asker), Ok(message)) => drop(asker.write(&Reply::Done { message })),
        (Some(asker), Err(message)) => asker.refuse(message),
        (None, _) => {}
    }
    crate::log::flush();
    std::process::exit(code)
}
