//! A thread that serves a device's file, and can be made to stall.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use safetimer_kernel::realtime;

use super::tools::until;

/// It stands in for hardware, which does not wait for a core. It sleeps whenever it is idle.
const PRIORITY: i32 = 40;
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Flags {
    stalled: AtomicBool,
    kept_waiting: AtomicBool,
    stopped: AtomicBool,
}

pub struct Pump {
    flags: Arc<Flags>,
    thread: Option<JoinHandle<()>>,
}

impl Pump {
    /// Each read of `source`, which must not block, is one message.
    pub fn start(mut source: File, mut serve: impl FnMut(&[u8]) + Send + 'static) -> Self {
        let flags = Arc::<Flags>::default();
        let shared = Arc::clone(&flags);
        let thread = Some(thread::spawn(move || {
            let _works_without = realtime::raise_thread(PRIORITY);
            let mut buffer = vec![0; 1 << 17];
            while !shared.stopped.load(SeqCst) {
                if poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], 20u8) == Ok(0) {
                    continue;
                }
                if shared.stalled.load(SeqCst) {
                    shared.kept_waiting.store(true, SeqCst);
                    sleep(PAUSE);
                } else if let Ok(length @ 1..) = source.read(&mut buffer) {
                    serve(&buffer[..length]);
                } else {
                    sleep(PAUSE);
                }
            }
        }));
        Self { flags, thread }
    }

    /// Runs `meanwhile` once a message is being kept waiting, and then serves it.
    pub fn stall<T>(&self, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
        self.flags.stalled.store(true, SeqCst);
        let waiting = || Ok(self.flags.kept_waiting.load(SeqCst));
        let result = until("something is waiting", waiting).and_then(|()| meanwhile());
        self.flags.stalled.store(false, SeqCst);
        result
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.flags.stopped.store(true, SeqCst);
        let _already_printed = self.thread.take().map(JoinHandle::join);
    }
}

pub fn open_device(path: &str) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true);
    Ok(options.custom_flags(nix::libc::O_NONBLOCK).open(path)?)
}
