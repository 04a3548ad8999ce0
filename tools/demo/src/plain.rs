//! The rival: a heartbeat daemon with a timeout, and no fence.
//!
//! A heartbeat is the holder's term, which grows at each failover. The daemon prints its verdicts
//! as `safetimer watch --json` does, so that the demo reads both alike.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use safetimer_client::{Change, Event, Subject};
use safetimer_kernel::realtime;

/// The hidden subcommand of this program that calls [`run`].
pub const COMMAND: &str = "demo-plain";

const FIRST_TERM: u64 = 1;
/// Real-time like SafeTimer's agent, so that a busy machine favours neither.
const PRIORITY: i32 = 40;

#[derive(clap::Args)]
pub struct Settings {
    address: SocketAddr,
    peer: SocketAddr,
    peer_name: String,
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Start as the holder
    #[arg(long)]
    first: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

enum State {
    /// The next heartbeat is `due`.
    Holding { service: Child, due: Instant },
    /// Unless the holder is heard, the failover is `due`.
    Standing { due: Instant },
}

/// Runs until it is killed, or its service exits unasked.
pub fn run(settings: &Settings) -> Result<()> {
    let socket = UdpSocket::bind(settings.address)?;
    socket.set_nonblocking(true)?;
    let _works_without = realtime::raise_thread(PRIORITY);
    let interval = crate::timing(settings.timeout).interval();
    let standing = || State::Standing {
        due: Instant::now() + settings.timeout,
    };

    let (mut term, mut greeted) = (FIRST_TERM, false);
    let mut leaving: Option<Child> = None;
    let mut state = if settings.first {
        hold(settings)?
    } else {
        standing()
    };
    loop {
        let (State::Holding { due, .. } | State::Standing { due }) = state;
        let wait = due.saturating_duration_since(Instant::now());
        let readable = PollFd::new(socket.as_fd(), PollFlags::POLLIN);
        let _interrupted = ppoll(&mut [readable], Some(wait.into()), None);

        // The clock is read before the socket, so that a pause of this process is not taken for
        // the peer's silence.
        let now = Instant::now();
        let heard = newest_term(&socket);
        match &mut state {
            State::Standing { .. } if heard >= term => {
                (term, state) = (heard, standing());
                if !std::mem::replace(&mut greeted, true) {
                    say(Change::Alive, settings, "heard", "its heartbeats arrive")?;
                }
            }
            State::Holding { service, .. } if heard > term => {
                kill(pid(service), Signal::SIGTERM)?;
                term = heard;
                if let State::Holding { service, .. } = std::mem::replace(&mut state, standing()) {
                    leaving = Some(service);
                }
            }
            _ if now < due => {}
            State::Standing { .. } => {
                let reason = format!("no heartbeat came for {} ms", settings.timeout.as_millis());
                say(Change::Dead, settings, "timeout", &reason)?;
                if let Some(mut old) = leaving.take() {
                    old.kill().and_then(|()| old.wait())?;
                }
                (term, state) = (term + 1, hold(settings)?);
            }
            State::Holding { service, due } => {
                if is_running(service)? {
                    let _lost_like_any_datagram =
                        socket.send_to(&term.to_be_bytes(), settings.peer);
                }
                *due = now + interval;
            }
        }
    }
}

fn hold(settings: &Settings) -> Result<State> {
    let (program, arguments) = settings.command.split_first().context("no command")?;
    let service = (Command::new(program).args(arguments).spawn())
        .with_context(|| format!("cannot run {}", program.display()))?;
    let due = Instant::now();
    Ok(State::Holding { service, due })
}

/// Empties the socket. Gives 0 if it held no heartbeat.
fn newest_term(socket: &UdpSocket) -> u64 {
    let (mut newest, mut bytes) = (0, [0; 8]);
    while let Ok(length) = socket.recv(&mut bytes) {
        if length == bytes.len() {
            newest = newest.max(u64::from_be_bytes(bytes));
        }
    }
    newest
}

fn is_running(service: &Child) -> Result<bool> {
    let peek = WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let changes = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED;
    match waitid(Id::Pid(pid(service)), peek | changes)? {
        WaitStatus::StillAlive => Ok(true),
        WaitStatus::Stopped(..) => Ok(false),
        status => bail!("the service ended: {status:?}"),
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

fn say(verdict: fn(Subject) -> Change, about: &Settings, cause: &str, reason: &str) -> Result<()> {
    let change = verdict(Subject {
        member: about.peer_name.clone(),
        host: Some(about.peer_name.clone()),
        incarnation: String::new(),
        cause: cause.into(),
        reason: reason.into(),
    });
    let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    Ok(stdout().write_all(&safetimer_client::line(&Event { change, time }))?)
}
