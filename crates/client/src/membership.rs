//! What an application can do with the member that it runs in.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::connection::Endpoint;
use crate::error::Error;
use crate::messages::{Reply, Request};
use crate::tenure::Tenure;

/// The incarnation that this process belongs to. Threads may share it, and dropping it changes
/// nothing.
#[derive(Debug)]
pub struct Membership {
    agent: Endpoint,
    name: String,
    host: String,
    incarnation: String,
    timeout: Duration,
    attached: Instant,
    /// The least that the agent's clock can have read then, in microseconds.
    clock_then: AtomicU64,
}

impl Membership {
    pub(crate) fn attach(agent: Endpoint) -> Result<Self, Error> {
        let mut connection = agent.connect(Request::Attach)?;
        let (name, host, incarnation, timeout_ms, clock_us) =
            connection.find(agent.patience, |reply| match reply {
                Reply::Attached {
                    member,
                    host,
                    incarnation,
                    timeout_ms,
                    clock_us,
                } => Some((member, host, incarnation, timeout_ms, clock_us)),
                _ => None,
            })?;
        Ok(Self {
            agent,
            name,
            host,
            incarnation,
            timeout: Duration::from_millis(timeout_ms),
            attached: connection.received,
            clock_then: clock_us.into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// This host's name in the cluster.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The id of this life of the member, for peers to pass to [`check`](crate::Agent::check).
    pub fn incarnation(&self) -> &str {
        &self.incarnation
    }

    /// The cluster's timeout.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Sends a heartbeat, and returns whether it was proven before the lease lapsed. False is
    /// final: the gate is shut. It does not move the deadline of [`extend`](Self::extend).
    pub fn heartbeat(&self) -> Result<bool, Error> {
        let proven = self.call(Request::Heartbeat, |reply| match reply {
            Reply::Proven { clock_us } => Some(clock_us),
            _ => None,
        });
        match proven {
            Err(Error::Ended { .. }) => Ok(false),
            proven => proven.map(|()| true),
        }
    }

    /// Fences the member after `span` (1 ms to 24 hours), counted from this call, unless it is
    /// called again by then. The gate obeys the earlier of this deadline and the proven lease.
    pub fn extend(&self, span: Duration) -> Result<(), Error> {
        let elapsed = self.attached.elapsed().as_micros() as u64;
        let request = Request::Extend {
            from_us: self.clock_then.load(Relaxed).saturating_add(elapsed),
            millis: span.as_millis().try_into().unwrap_or(u64::MAX),
        };
        self.call(request, |reply| match reply {
            Reply::Extended { clock_us } => Some(clock_us),
            _ => None,
        })
    }

    /// Stands by until this member holds the role.
    pub fn acquire(&self, role: &str) -> Result<Tenure, Error> {
        Tenure::acquire(&self.agent, role, None, Duration::MAX)
    }

    /// As [`acquire`](Self::acquire), but withdraws with [`Error::NotGranted`] after `limit`. The
    /// standby with the highest priority takes a vacant role, and 100 is usual.
    pub fn acquire_within(
        &self,
        role: &str,
        priority: u8,
        limit: Duration,
    ) -> Result<Tenure, Error> {
        Tenure::acquire(&self.agent, role, Some(priority), limit)
    }

    fn call(&self, request: Request, clock: fn(Reply) -> Option<u64>) -> Result<(), Error> {
        let mut connection = self.agent.connect(request)?;
        let clock_us = connection.find(self.agent.patience, clock)?;
        let since = (connection.received - self.attached).as_micros() as u64 + 1;
        (self.clock_then).fetch_max(clock_us.saturating_sub(since), Relaxed);
        Ok(())
    }
}
