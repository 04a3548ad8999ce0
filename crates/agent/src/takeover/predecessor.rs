//! The running agent's side: it waits for a successor, or starts one, and serves them one at a time.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::Pid;
use safetimer_client::{Refusal, Reply};
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, realtime};

use super::offer::Offer;
use super::{Channel, PATIENCE, Setback, Word};
use crate::control::{Connection, Post};
use crate::engine::Message;
use crate::mailbox::lock;
use crate::notify::notify;
use crate::run_dir::Doors;
use crate::start::{Programs, Shared};
use crate::{log, spawn};

const TAKEOVER: &str = "--takeover";
/// Below the engine's. The other threads wait for this one during a lull.
const PRIORITY: i32 = 35;
/// How long threads are held back for the sake of one that is busy, and the time between tries.
const GATHERING: Duration = Duration::from_millis(100);
const CHOOSY: Duration = Duration::from_secs(2);
const LONGEST_SEARCH: Duration = Duration::from_secs(10);
const DOORS_CHECK: Duration = Duration::from_millis(500);

struct Keeper {
    shared: Arc<Shared>,
    doors: Doors,
    program: PathBuf,
}

/// A reload starts `program`, with the arguments of this process.
pub fn serve(shared: Arc<Shared>, doors: Doors, program: PathBuf) -> Result<()> {
    let keeper = Keeper {
        shared,
        doors,
        program,
    };
    spawn("takeover", move || keeper.run())?;
    Ok(())
}

impl Keeper {
    fn run(mut self) {
        loop {
            let sources = [
                self.shared.reloads.bell.as_fd(),
                self.doors.takeover.as_fd(),
            ];
            let [_, called] = clock::wait(sources, clock::now() + DOORS_CHECK);
            let closed = lock(&self.shared.closed);
            if !*closed {
                self.doors.keep(&self.shared);
            }
            drop(closed);
            if called {
                match self.doors.takeover.accept() {
                    Ok((stream, _)) => refuse(&self.hand_over(stream, None), None),
                    Err(_) => std::thread::sleep(GATHERING),
                }
            }
            for asker in self.shared.reloads.collect() {
                asker.set_post(Post::Reloading);
                let Err(error) = self.reload(&asker);
                refuse(&error, Some(&asker));
            }
        }
    }

    fn reload(&self, asker: &Connection) -> Result<std::convert::Infallible> {
        let mut command = Command::new(&self.program);
        command
            .args(std::env::args_os().skip(1).filter(|it| it != TAKEOVER))
            .arg(TAKEOVER);
        let mut child = (command.spawn())
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        let error = match self.await_call(&mut child) {
            Ok(stream) => self.hand_over(stream, Some(asker)),
            Err(error) => error,
        };
        // It has no baton, so it has changed nothing. A frozen one would keep the lock and the port.
        let _has_exited = child.kill();
        spawn("reaper", move || drop(child.wait()))?;
        Err(error)
    }

    fn await_call(&self, child: &mut Child) -> Result<UnixStream> {
        let process = Process::open(Pid::from_raw(child.id() as i32))?;
        let (until, shown) = (clock::now() + PATIENCE, self.program.display());
        while clock::now() < until {
            match clock::wait([self.doors.takeover.as_fd(), process.as_fd()], until) {
                [true, _] => return Ok(self.doors.takeover.accept()?.0),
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
    fn hand_over(&self, stream: UnixStream, asker: Option<&Connection>) -> anyhow::Error {
        let channel = match Channel::new(stream, "the new agent") {
            Ok(channel) => Arc::new(channel),
            Err(error) => return error,
        };
        let handed = self.offer(&channel).and_then(|()| self.find_lull(&channel));
        realtime::lower_thread();
        if let Err(error) = handed {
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
        let (
            shared,
            Doors {
                lock,
                control,
                takeover,
                ..
            },
        ) = (&self.shared, &self.doors);
        check_privileged(channel.pid)?;
        let mut offer = Offer::new(
            &shared.cluster,
            &shared.addresses,
            shared.port,
            &shared.state_dir,
        );
        offer.next_hops = shared
            .cluster
            .all_watchers()
            .map(|it| shared.routes.next_hop(it))
            .collect();
        let mut fds = vec![
            lock.as_fd(),
            control.as_fd(),
            takeover.as_fd(),
            shared.socket.as_fd(),
        ];
        if let Programs::Quorum(voter) = &shared.programs {
            fds.extend(voter.memory());
        }
        let until = clock::now() + PATIENCE;
        // A successor that has already given up has said why, which is the better error.
        let _shown_below = channel.send(&Word::Offer(Box::new(offer)), &fds, until);
        channel.expect(&Word::Prepared {}, until)
    }

    /// After a success, the lull never ends.
    fn find_lull(&self, channel: &Arc<Channel>) -> Result<()> {
        let _warned_of_elsewhere = realtime::raise_thread(PRIORITY);
        let began = clock::now();
        loop {
            let choosy = clock::now() < began + CHOOSY;
            let leeway = self.ask_engine(|reply| Message::Leeway(choosy, reply))?;
            let obstacle = match self.shared.activity.lull(leeway.min(GATHERING)) {
                None => {
                    "a request, a write to the disk, or a member's start or end is still under way"
                }
                Some(lull) => {
                    let channel = Arc::clone(channel);
                    match self.ask_engine(|outcome| Message::HandOver {
                        channel,
                        choosy,
                        outcome,
                    })? {
                        Ok(()) => {
                            std::mem::forget(lull);
                            return Ok(());
                        }
                        Err(Setback::Failed(error)) => return Err(error),
                        Err(Setback::Busy(obstacle)) => obstacle,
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

    fn ask_engine<T>(&self, message: impl FnOnce(mpsc::Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.shared.engine.post(message(reply));
        answer.recv().map_err(|_| anyhow!("the agent is stopping"))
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
    log!("warning: {message}");
    tell(asker, Err(message));
}

fn tell(asker: Option<&Connection>, outcome: Result<String, String>) {
    let reply = match outcome {
        Ok(message) => Reply::Done { message },
        Err(message) => Reply::Refused(Refusal {
            message,
            ..Refusal::default()
        }),
    };
    let _client_has_gone = asker.map(|asker| asker.write(&reply));
}

/// Exits without running any destructor, since all that those would clear away is the successor's.
fn leave(channel: &Channel, asker: Option<&Connection>) -> ! {
    let pid = channel.pid;
    let outcome = match channel.expect(&Word::Serving {}, clock::now() + PATIENCE) {
        Ok(()) => Ok(format!("handed over to the new agent, process {pid}")),
        Err(error) => Err(format!(
            "process {pid} took over, but {error:#}; this host's members are fenced, and its agent needs a restart"
        )),
    };
    let (Ok(message) | Err(message)) = &outcome;
    log!("{message}");
    let code = i32::from(outcome.is_err());
    if outcome.is_ok() {
        notify(&format!("MAINPID={pid}"));
    }
    tell(asker, outcome);
    log::flush();
    std::process::exit(code)
}
