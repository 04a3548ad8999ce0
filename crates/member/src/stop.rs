//! The orderly end of a member, with its gate open: first its processes, then its send queues.

use std::net::IpAddr;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use safetimer_client::Terms;
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::fence::ServiceAddress;
use safetimer_protocol::Instant;

use crate::drain::Drain;
use crate::signalling::Signalling;

/// How a stop begins for the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// It is sent SIGTERM.
    Terminate,
    /// It gets this signal from somebody else.
    Signalled(Signal),
    /// It is told through a library, and gets no signal.
    Told,
    /// It has finished, or there is none. No process is signalled or waited for.
    Finished,
}

pub struct Stop {
    began: Instant,
    until: Instant,
    opening: Opening,
    /// `None` once no process is waited for.
    signalling: Option<Signalling>,
    addresses: Vec<IpAddr>,
    drain: Option<Drain>,
}

impl Stop {
    /// The service addresses in `terms` are drained too if the member `holds` them.
    pub fn begin(
        cgroup: &Cgroup,
        command: Pid,
        opening: Opening,
        (terms, holds): (&Terms, bool),
        now: Instant,
    ) -> Self {
        let timeout = Duration::from_millis(terms.stop_ms.unwrap_or(0));
        let last_call = match opening {
            Opening::Told => Instant::NEVER,
            _ => now + timeout * 3 / 4,
        };
        let mut signalling =
            (opening != Opening::Finished).then(|| Signalling::new(cgroup, command, last_call));
        match (&mut signalling, opening) {
            (Some(it), Opening::Terminate) => it.terminate(cgroup, vec![command], now),
            (Some(it), Opening::Signalled(signal)) => it.note(signal, now),
            _ => {}
        }
        let cidrs = terms.addresses.iter().filter(|_| holds);
        let addresses = cidrs.filter_map(|it| Some(it.parse::<ServiceAddress>().ok()?.cidr.addr()));
        Self {
            began: now,
            until: now + timeout,
            opening,
            signalling,
            addresses: addresses.collect(),
            drain: None,
        }
    }

    /// Does what is due. Returns whether the gate may be shut, because all is done or time is up.
    pub fn poll(&mut self, cgroup: &Cgroup, now: Instant) -> bool {
        if let Some(signalling) = &mut self.signalling {
            if !cgroup.occupancy().populated {
                self.signalling = None;
            } else if now < self.until {
                signalling.advance(cgroup, now);
                return false;
            }
        }
        if self.drain.is_none() {
            self.drain = Drain::begin(cgroup, &self.addresses).ok();
        }
        self.drain.as_mut().is_none_or(Drain::poll) || now >= self.until
    }

    /// When to poll again. Most stops are over within milliseconds.
    pub fn wake(&self, now: Instant) -> Instant {
        let pause = now.since(self.began) / 8;
        let pause = pause.clamp(Duration::from_micros(250), Duration::from_millis(25));
        self.until.min(now + pause)
    }

    pub fn is_only_told(&self) -> bool {
        self.opening == Opening::Told
    }

    pub fn awaits_processes(&self) -> bool {
        self.signalling.is_some()
    }

    /// Whether this process lacks the right to signal the member's.
    pub fn is_powerless(&self) -> bool {
        self.signalling.as_ref().is_some_and(|it| it.was_denied)
    }

    /// What to tell the operator once the gate is shut, if data was lost.
    pub fn loss(&self) -> Option<String> {
        let bytes = self.drain.as_ref()?.undelivered();
        (bytes > 0).then(|| {
            format!(
                "dropped {bytes} bytes that the service had written to TCP and its peers had not \
                 acknowledged; if a peer is only slow, raise --stop-timeout"
            )
        })
    }
}
