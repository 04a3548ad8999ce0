//! The thread that follows the links, repeats announcements and lets go of what is not needed.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use safetimer_kernel::changes::Changes;
use safetimer_kernel::clock;
use safetimer_kernel::process::Process;
use safetimer_protocol::{Cause, Command, Instant};

use super::state::State;
use crate::engine::Message;
use crate::log;
use crate::mailbox::Bell;
use crate::start::Shared;

/// The kernel gives no notice when a program is detached.
const INSPECTION_GAP: Duration = Duration::from_millis(500);
/// Lets a failover have the lock during a storm of changes.
const BREATH: Duration = Duration::from_millis(1);

/// What wakes the keeper, besides the links.
pub struct Alarms {
    pub bell: Bell,
    exits: Epoll,
}

impl Alarms {
    pub fn new() -> Result<Self> {
        Ok(Self {
            bell: Bell::new()?,
            exits: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        })
    }

    pub fn ring_on_exit(&self, process: &Process) {
        let once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, 0);
        let _found_by_the_next_inspection = self.exits.add(process, once);
    }
}

pub fn run(shared: &Shared, changes: &Changes) {
    let Alarms { bell, exits } = &shared.fences.alarms;
    let (mut wake, mut inspection) = (Instant::ZERO, Instant::ZERO);
    let busy = shared.activity.begin();
    shared.fences.with(State::settle);
    drop(busy);
    loop {
        let [changed, ..] = clock::wait([changes.as_fd(), bell.as_fd(), exits.0.as_fd()], wake);
        let busy = shared.activity.begin();
        bell.silence();
        let _ = exits.wait(&mut [EpollEvent::empty(); 16], EpollTimeout::ZERO);
        let inspect = changed || clock::now() >= inspection;
        if inspect {
            changes.acknowledge();
            inspection = clock::now() + INSPECTION_GAP;
        }
        wake = shared.fences.with(|state| {
            state.prune();
            let lost = if inspect { state.inspect() } else { Vec::new() };
            for (id, trouble) in lost {
                log!("warning: {trouble}");
                let end = Command::End(id, Cause::AddressLost);
                shared.engine.post(Message::Command(end));
            }
            let announcement = state.services.announce();
            (state.fence()).map_or(Instant::NEVER, |_| announcement.min(inspection))
        });
        drop(busy);
        std::thread::sleep(BREATH);
    }
}
