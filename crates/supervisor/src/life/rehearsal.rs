//! An incarnation that starts nothing and takes no role. It shows that a member would be let in,
//! before a service that is running is stopped for that member's sake.

use anyhow::Result;
use safetimer_client::{Error, Refusal, Request};
use safetimer_kernel::clock;
use safetimer_protocol::Cause;

use super::session::{CLEANUP, Session};
use crate::job::Job;
use crate::launch::Launcher;
use crate::notices::Notices;
use crate::unit::stand_in;

/// It lasts until it is dropped, so that its name is not dead while that service still runs.
pub struct Rehearsal<'a> {
    session: Session<'a>,
    _launcher: Launcher,
}

impl<'a> Rehearsal<'a> {
    pub fn begin(job: &Job, notices: &'a mut Notices) -> Result<Result<Self, Error>> {
        let mut job = job.clone();
        // The end of a member with host scope would fence the host.
        (job.terms.unready, job.terms.host_scope) = (job.role.is_some(), None);
        let launcher = Launcher::spawn(&job, None)?;
        let mut session = match Session::join((&job, job.name), None, launcher.pid(), notices) {
            Ok(session) => session,
            Err(error) => return Ok(Err(error)),
        };
        if let Some(slice) = &job.terms.slice {
            stand_in::leaf_of(launcher.pid(), slice)?;
        }
        let until = clock::now() + session.timeout + CLEANUP;
        session.read_until(until, |it| it.opened.is_some() || it.ended.is_some());
        if session.heard.opened.is_none() {
            let why = session.heard.ended.take().map(|(_, reason)| reason);
            let why = why.unwrap_or_else(|| "the agent does not answer".into());
            return Ok(Err(Error::Refused(Refusal {
                message: format!("the gate does not open: {why}"),
                retry_ms: None,
                lasting: true,
            })));
        }
        let _launcher = launcher;
        Ok(Ok(Self { session, _launcher }))
    }
}

impl Drop for Rehearsal<'_> {
    fn drop(&mut self) {
        let cause = Cause::Left.key().into();
        self.session
            .link
            .send(Request::Leave { cause, check: None });
        self.session.read_until(clock::now() + CLEANUP, |_| false);
    }
}
