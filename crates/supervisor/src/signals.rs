//! The signals that the supervisor takes in order to pass them on.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use safetimer_kernel::clock;
use safetimer_kernel::process::Status;

const STOPPING: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT];
const OTHERS: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGCHLD,
];

pub struct Caught {
    pub signal: Signal,
    /// A terminal signals the whole process group, so the command has had it too.
    pub from_terminal: bool,
}

pub struct Signals {
    fd: SignalFd,
    /// As it was started. `nohup` has it ignore SIGHUP, and a script's `&` SIGINT and SIGQUIT.
    at_start: Option<Status>,
    stop: Cell<Option<Signal>>,
}

impl Signals {
    /// Call it before any thread starts.
    pub fn catch() -> nix::Result<Self> {
        let set = SigSet::from_iter(STOPPING.into_iter().chain(OTHERS));
        set.thread_block()?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            fd,
            at_start: Status::of(Pid::this()).ok(),
            stop: Cell::new(None),
        })
    }

    /// The kernel queues a blocked signal even if it is ignored.
    fn asks_to_stop(&self, caught: &Caught) -> bool {
        let Caught {
            signal,
            from_terminal,
        } = *caught;
        match from_terminal {
            true if self.at_start.is_some_and(|it| it.ignores(signal)) => false,
            true if signal == Signal::SIGHUP => true,
            _ => STOPPING.contains(&signal),
        }
    }

    /// The waiting signals. `SIGCHLD` only wakes the supervisor, and is left out.
    pub fn pending(&self) -> impl Iterator<Item = Caught> {
        let waiting = std::iter::from_fn(|| self.fd.read_signal().ok().flatten());
        waiting.filter_map(|info| {
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            let from_terminal = info.ssi_code == libc::SI_KERNEL;
            let caught = Caught {
                signal,
                from_terminal,
            };
            let asks = self.asks_to_stop(&caught).then_some(signal);
            self.stop.set(self.stop.get().or(asks));
            (signal != Signal::SIGCHLD).then_some(caught)
        })
    }

    /// Takes the waiting signals when there is no command to pass them to.
    pub fn discard(&self) {
        self.pending().for_each(drop);
    }

    /// Whether any signal taken so far has asked the supervisor to stop.
    pub fn asked_to_stop(&self) -> bool {
        self.stop_signal().is_some()
    }

    /// The first that did.
    pub fn stop_signal(&self) -> Option<Signal> {
        self.stop.get()
    }

    /// Returns true, and early, if the supervisor has been asked to stop.
    pub fn sleep(&self, span: Duration) -> bool {
        self.sleep_unless(span, || false)
    }

    /// The same, but it also ends once `done` holds, which is asked after each signal.
    pub fn sleep_unless(&self, span: Duration, done: impl Fn() -> bool) -> bool {
        let until = clock::now() + span;
        loop {
            self.discard();
            if self.asked_to_stop() || clock::now() >= until || done() {
                return self.asked_to_stop();
            }
            clock::wait([self.as_fd()], until);
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
