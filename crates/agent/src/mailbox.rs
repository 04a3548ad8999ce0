//! Bounded queues between threads, which a thread can wait on together with other descriptors.
//!
//! They use locks, because the standard channels spin, and a real-time thread that spins on a
//! thread which it has preempted never lets that one finish. The heartbeat thread uses only [`Waker`].

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use nix::sys::eventfd::{EfdFlags, EventFd};
use safetimer_kernel::clock;
use safetimer_protocol::Instant;

use crate::threads::lock;

/// Readable from a `wake` to the next `clear`. Neither blocks.
pub struct Waker(EventFd);

impl Waker {
    pub fn new() -> nix::Result<Self> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map(Self)
    }

    pub fn wake(&self) {
        let _already_woken = self.0.write(1);
    }

    /// Call it before looking for work, so that no wake is missed.
    pub fn clear(&self) {
        let _was_clear = self.0.read();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A queue whose senders choose, for each message, what happens if it is full.
pub struct Mailbox<T> {
    pub waker: Waker,
    capacity: usize,
    /// `None` once it is closed.
    messages: Mutex<Option<Vec<T>>>,
    emptied: Condvar,
}

impl<T> Mailbox<T> {
    pub fn new(capacity: usize) -> nix::Result<Self> {
        Ok(Self {
            waker: Waker::new()?,
            capacity,
            messages: Mutex::new(Some(Vec::new())),
            emptied: Condvar::new(),
        })
    }

    /// Waits for room. The caller must hold no lock that the receiver takes.
    pub fn post(&self, message: T) {
        let waited = (self.emptied).wait_while(lock(&self.messages), |it| self.is_full(it));
        self.push(waited.unwrap_or_else(PoisonError::into_inner), message);
    }

    /// Drops the message, and returns false, if there is no room.
    pub fn try_post(&self, message: T) -> bool {
        let messages = lock(&self.messages);
        let has_room = !self.is_full(&messages);
        if has_room {
            self.push(messages, message);
        }
        has_room
    }

    /// For a message that may neither wait nor be lost, and whose number something else bounds.
    pub fn post_anyway(&self, message: T) {
        self.push(lock(&self.messages), message);
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.messages).as_ref().is_none_or(Vec::is_empty)
    }

    pub fn collect(&self) -> Vec<T> {
        self.waker.clear();
        let messages = lock(&self.messages).as_mut().map(std::mem::take);
        let messages = messages.unwrap_or_default();
        if messages.len() >= self.capacity {
            self.emptied.notify_all();
        }
        messages
    }

    /// Drops every message, now and from now on, so that nobody waits for a receiver that has gone.
    pub fn close(&self) {
        let _unread = lock(&self.messages).take();
        self.emptied.notify_all();
    }

    fn is_full(&self, messages: &Option<Vec<T>>) -> bool {
        (messages.as_ref()).is_some_and(|it| it.len() >= self.capacity)
    }

    fn push(&self, mut messages: MutexGuard<'_, Option<Vec<T>>>, message: T) {
        if let Some(queue) = &mut *messages {
            queue.push(message);
        }
        drop(messages);
        self.waker.wake();
    }
}

/// Holds one value, which makes any earlier one needless. It is never full.
pub struct Latest<T> {
    pub waker: Waker,
    value: Mutex<Option<T>>,
}

impl<T> Latest<T> {
    pub fn new() -> nix::Result<Self> {
        let (waker, value) = (Waker::new()?, Mutex::new(None));
        Ok(Self { waker, value })
    }

    pub fn set(&self, value: T) {
        *lock(&self.value) = Some(value);
        self.waker.wake();
    }

    pub fn take(&self) -> Option<T> {
        self.waker.clear();
        lock(&self.value).take()
    }

    pub fn wait(&self) -> T {
        loop {
            if let Some(value) = self.take() {
                return value;
            }
            clock::wait([self.waker.as_fd()], Instant::NEVER);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_mailbox_drops_only_what_may_be_dropped() {
        let mailbox = Mailbox::new(1).unwrap();
        assert!(mailbox.try_post(1));
        assert!(!mailbox.try_post(2));
        mailbox.post_anyway(3);
        assert_eq!(mailbox.collect(), [1, 3]);
    }

    #[test]
    fn a_sender_that_waits_loses_nothing_and_never_overfills() {
        let (mailbox, mut received) = (Mailbox::new(2).unwrap(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|number| mailbox.post(number)));
            while received.len() < 500 {
                clock::wait([mailbox.waker.as_fd()], Instant::NEVER);
                let batch = mailbox.collect();
                assert!(batch.len() <= 2);
                received.extend(batch);
            }
        });
        assert!(received.into_iter().eq(0..500));
    }

    #[test]
    fn closing_frees_those_who_wait_for_room_or_for_an_answer() {
        let mailbox = Mailbox::new(1).unwrap();
        let (reply, answer) = std::sync::mpsc::channel::<()>();
        mailbox.post(reply.clone());
        std::thread::scope(|scope| {
            scope.spawn(|| mailbox.post(reply));
            mailbox.close();
        });
        assert!(answer.recv().is_err());
    }
}
