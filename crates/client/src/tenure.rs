//! A role that an application holds.

use std::time::Duration;

use crate::connection::{Connection, Endpoint};
use crate::error::Error;
use crate::messages::{Reply, Request};

/// A role that this member holds until the incarnation ends.
#[derive(Debug)]
#[must_use = "dropping a Tenure releases the role, which ends the incarnation"]
pub struct Tenure {
    connection: Connection,
    patience: Duration,
    epoch: Option<u64>,
    standing: Standing,
    /// Whether the agent has said that the gate is shut.
    shut: bool,
}

/// How a holder stands, with the reason for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Holding,
    /// It should finish its work, and release the role.
    Yielding(String),
    /// The role is lost, or the agent has gone.
    Ended(String),
}

impl Tenure {
    pub(crate) fn acquire(
        agent: &Endpoint,
        role: &str,
        priority: Option<u8>,
        limit: Duration,
    ) -> Result<Self, Error> {
        let (name, role) = (role, role.into());
        let mut connection = agent.stream(Request::Acquire { role, priority })?;
        let granted = connection.find(limit, |reply| match reply {
            Reply::Granted { epoch, .. } => Some(epoch),
            _ => None,
        });
        let epoch = match granted.inspect_err(|_| connection.hang_up()) {
            Err(Error::Slow) => return Err(Error::NotGranted(name.into())),
            granted => granted?,
        };
        Ok(Self {
            epoch,
            connection,
            patience: agent.patience,
            standing: Standing::Holding,
            shut: false,
        })
    }

    /// Greater than that of every earlier holder. The `sent` rule gives none.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// Waits until the standing changes or `limit` has passed, and returns it as it then is.
    pub fn wait(&mut self, limit: Duration) -> &Standing {
        if matches!(self.standing, Standing::Ended(_)) {
            return &self.standing;
        }
        let notice = self.connection.find(limit, |reply| match reply {
            Reply::Yield { reason } => Some(reason),
            _ => None,
        });
        match notice {
            Ok(reason) => self.standing = Standing::Yielding(reason),
            Err(Error::Slow) => {}
            Err(error) => {
                self.connection.hang_up();
                self.shut = matches!(error, Error::Ended { .. });
                self.standing = Standing::Ended(error.to_string());
            }
        }
        &self.standing
    }

    /// Releases the role, which ends the incarnation. When this succeeds, the gate is shut.
    pub fn release(mut self) -> Result<(), Error> {
        let cause = "released".into();
        let _the_reply_tells = self.connection.send(Request::Leave { cause, check: None });
        match self.connection.find(self.patience, |_| None) {
            Err(Error::Ended { .. }) => Ok(()),
            Err(_) if self.shut => Ok(()),
            unconfirmed => unconfirmed,
        }
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.connection.hang_up();
    }
}
