//! Queues between threads, which a thread can wait on together with other descriptors.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// Ringing it never blocks.
#[derive(Debug)]
pub struct Bell(EventFd);

impl Bell {
    pub fn new() -> nix::Result<Self> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map(Self)
    }

    pub fn ring(&self) {
        let _already_ringing = self.0.write(1);
    }

    /// Call it before looking for what it rang about, so that no ring is missed.
    pub fn silence(&self) {
        let _was_quiet = self.0.read();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// It uses a lock, because the standard channels spin, and a real-time thread that spins on a
/// thread which it has preempted never lets that one finish.
#[derive(Debug)]
pub struct Mailbox<T> {
    pub bell: Bell,
    messages: Mutex<Vec<T>>,
}

impl<T> Mailbox<T> {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            bell: Bell::new()?,
            messages: Mutex::default(),
        })
    }

    /// Returns how many messages are now waiting.
    pub fn post(&self, message: T) -> usize {
        let mut messages = self.lock();
        messages.push(message);
        let waiting = messages.len();
        drop(messages);
        self.bell.ring();
        waiting
    }

    /// Posts a message in place of any that are waiting.
    pub fn replace(&self, message: T) {
        *self.lock() = vec![message];
        self.bell.ring();
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    pub fn collect(&self) -> Vec<T> {
        self.bell.silence();
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<T>> {
        lock(&self.messages)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
