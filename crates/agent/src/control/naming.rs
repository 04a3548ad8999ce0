//! What a member is called if it gives no name: after its host, or else `SERVICE@HOST`.
//!
//! Others ask for verdicts by name, so a name must not pass from one service to another. The host's
//! name is kept for as long as its `run` lives, and the last role that had it waits for it rather than
//! take another. A service that has had another name keeps that.

use std::sync::Mutex;

use nix::unistd::Pid;
use safetimer_kernel::process::Process;
use safetimer_protocol::{Cluster, Name};

use crate::member::Join;
use crate::names::Names;
use crate::threads::lock;

#[derive(Default)]
pub struct Naming {
    /// The service that has the host's name, and its supervisor.
    owner: Mutex<Option<(Option<String>, Process)>>,
    last_role: Mutex<Option<Name>>,
}

impl Naming {
    pub fn choose(
        &self,
        (cluster, names): (&Cluster, &Names),
        service: Option<&str>,
        supervisor: Pid,
    ) -> Name {
        let (host, mut owner) = (cluster.name(cluster.me), lock(&self.owner));
        owner.take_if(|(_, supervisor)| supervisor.has_exited());
        let last_role = *lock(&self.last_role);
        let newcomer = service.filter(|it| last_role.is_none_or(|role| role.as_str() != *it));
        let other = newcomer.and_then(|it| format!("{it}@{host}").parse::<Name>().ok());
        let other = other.filter(|other| match &*owner {
            Some((owner, _)) => owner.as_deref() != service,
            None => names.recall(cluster, *other).is_some(),
        });
        if other.is_none() && owner.is_none() {
            *owner = (Process::open(supervisor).ok()).map(|it| (service.map(Into::into), it));
        }
        other.unwrap_or(host)
    }

    /// For a member that has its name already.
    pub fn note(&self, cluster: &Cluster, join: &Join, supervisor: Pid) {
        let mut owner = lock(&self.owner);
        owner.take_if(|(_, supervisor)| supervisor.has_exited());
        if join.name != cluster.name(cluster.me) {
            return;
        }
        if owner.is_none() {
            *owner = (Process::open(supervisor).ok()).map(|it| (join.terms.service.clone(), it));
        }
        if join.role.is_some() && owner.as_ref().is_some_and(|it| it.1.pid() == supervisor) {
            *lock(&self.last_role) = join.role;
        }
    }
}
