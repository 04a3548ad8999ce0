//! A role in Kubernetes is a standard Lease, used as client-go's leader election uses it. Every
//! write is conditional on the `resourceVersion`. Annotations add what a successor's gate needs.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, Error, ResourceExt};
use safetimer_protocol::Name;
use safetimer_supervisor::lease::Options;

use super::connection::Endpoints;
use super::kubeconfig::{self, explain};
use super::record::{Record, Renewal};
use crate::address::is_dns_label;
use crate::term::Term;
use crate::vigil::{Reading, State};

const RECORD: &str = "safetimer/record";
/// The `renewTime` that was written with the record. Other candidates leave annotations as they
/// are, so this tells whether the record is still the last word.
const STAMP: &str = "safetimer/renew-time";

/// client-go compares renewals to the second, so it can miss the last second's worth.
const CLIENT_GO_BLUR: Duration = Duration::from_secs(1);

pub struct Kubernetes {
    pub(super) endpoints: Endpoints<Api<Lease>>,
    options: Options,
    namespace: String,
    client_go: Option<Duration>,
    name: String,
    identity: String,
    /// As it was last read or written.
    lease: Option<Lease>,
}

impl Kubernetes {
    pub(super) fn new(
        options: &Options,
        namespace: String,
        client_go: Option<Duration>,
        role: Name,
        identity: String,
    ) -> Result<Self> {
        ensure!(
            role.as_str().split('.').all(is_dns_label),
            "the role {role} cannot name a Lease; use lower-case letters and digits, with hyphens \
             or dots between them"
        );
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let mut config = runtime.block_on(kubeconfig::load(options))?;
        let mut servers = options.servers.clone();
        if servers.is_empty() {
            servers.push(config.cluster_url.to_string());
        }
        for server in &mut servers {
            const WRONG: &str = "an API server's URL is https://HOST:PORT, with no credentials";
            config.cluster_url = server.parse().ok().context(WRONG)?;
            let web = matches!(config.cluster_url.scheme_str(), Some("https" | "http"));
            ensure!(web && !server.contains(['@', '?']), WRONG);
            server.truncate(server.trim_end_matches('/').len());
        }
        Ok(Self {
            endpoints: Endpoints::new(servers),
            options: options.clone(),
            namespace,
            client_go,
            name: role.to_string(),
            identity,
            lease: None,
        })
    }

    /// Up to 0.26, client-go waits for its own lease duration and ignores the Lease's. A candidate
    /// leaves no trace until it has taken the Lease, so one must be assumed.
    pub(super) fn usable(&self, term: Term) -> Term {
        (self.client_go).map_or(term, |its| term.usable_for(its - CLIENT_GO_BLUR))
    }

    async fn api(&mut self) -> Result<Api<Lease>> {
        if let Some(api) = &self.endpoints.client {
            return Ok(api.clone());
        }
        let mut config = kubeconfig::load(&self.options).await?;
        config.cluster_url = self.endpoints.present().parse()?;
        config.default_retry = false;
        let api = Api::namespaced(Client::try_from(config).map_err(explain)?, &self.namespace);
        Ok(self.endpoints.client.insert(api).clone())
    }

    /// With no `resourceVersion`, a GET is not served from a cache.
    async fn get(&mut self) -> Result<Option<Lease>> {
        self.api().await?.get_opt(&self.name).await.map_err(explain)
    }

    /// Returns false if somebody else has written or deleted the Lease since it was read.
    async fn put(&mut self, lease: Lease) -> Result<bool> {
        let (api, plain) = (self.api().await?, PostParams::default());
        let exists = lease.metadata.resource_version.is_some();
        // The UID is a condition too. Without it, replacing a deleted Lease would create it.
        let written = match exists {
            true => api.replace(&self.name, &plain, &lease).await,
            false => api.create(&plain, &lease).await,
        };
        match written {
            Ok(written) => {
                let same = !exists || written.metadata.uid == lease.metadata.uid;
                self.lease = same.then_some(written).or(self.lease.take());
                Ok(same)
            }
            Err(Error::Api(it)) if it.code == 409 || exists && it.code == 404 => Ok(false),
            Err(error) => Err(explain(error)),
        }
    }

    pub(super) async fn read(&mut self) -> Result<Reading> {
        self.lease = self.get().await?;
        Ok(interpret(&self.lease.clone().unwrap_or_default()))
    }

    pub(super) async fn take(&mut self, term: Duration) -> Result<Option<u64>> {
        let mut lease = self.lease.clone().unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        inscribe(&mut lease, &Record::new(&self.identity, term, false));
        let spec = lease.spec.get_or_insert_default();
        let earlier = spec.lease_transitions.unwrap_or(0);
        spec.lease_transitions = Some(earlier.saturating_add(self.lease.is_some().into()));
        spec.acquire_time.clone_from(&spec.renew_time);
        if !self.put(lease).await? {
            return Ok(None);
        }
        // Unlike the count of transitions, this goes on growing when the Lease is deleted.
        let version = self.lease.as_ref().and_then(Lease::resource_version);
        let epoch = version.and_then(|version| version.parse().ok());
        (epoch.map(Some)).context("its resourceVersion is not a number, and so gives no epoch")
    }

    pub(super) async fn renew(&mut self, term: Duration) -> Result<Renewal> {
        self.rewrite(Record::new(&self.identity, term, false)).await
    }

    /// A member that cannot vouch leaves the Lease to expire: client-go would take an empty one.
    pub(super) async fn release(&mut self, vouches: bool) -> Result<()> {
        if vouches {
            (self.rewrite(Record::new(&self.identity, self.options.term, true))).await?;
        }
        Ok(())
    }

    async fn rewrite(&mut self, record: Record) -> Result<Renewal> {
        const ATTEMPTS: usize = 3;
        let mut lease = self.lease.clone().context("no lease was taken")?;
        let uid = lease.uid();
        for _ in 0..ATTEMPTS {
            inscribe(&mut lease, &record);
            if self.put(lease).await? {
                return Ok(Renewal::Owned);
            }
            // A new label conflicts too, and so does an own write whose answer was lost.
            lease = match self.get().await?.filter(|it| it.uid() == uid) {
                None => return Ok(Renewal::Lost("was deleted")),
                Some(found) if holder(&found) == self.identity => found,
                Some(_) => return Ok(Renewal::Lost("was overwritten, or taken by another member")),
            };
        }
        bail!("somebody else keeps changing the Lease")
    }
}

fn holder(lease: &Lease) -> &str {
    let identity = (lease.spec.as_ref()).and_then(|spec| spec.holder_identity.as_deref());
    identity.unwrap_or_default()
}

fn stamp(lease: &Lease) -> Option<String> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0.to_string())
}

fn inscribe(lease: &mut Lease, record: &Record) {
    let spec = lease.spec.get_or_insert_default();
    // A write that changed nothing would keep its resourceVersion, and so not show as a renewal.
    let mut micros = Timestamp::now().as_microsecond();
    micros += i64::from(spec.renew_time.as_ref().map(|it| it.0.as_microsecond()) == Some(micros));
    spec.renew_time = Timestamp::from_microsecond(micros).ok().map(MicroTime);
    spec.holder_identity = (!record.released).then(|| record.holder.clone());
    let duration = (record.term() + CLIENT_GO_BLUR).as_secs();
    spec.lease_duration_seconds = Some(duration.try_into().unwrap_or(i32::MAX));
    let notes = [
        (RECORD.into(), record.text()),
        (STAMP.into(), stamp(lease).unwrap_or_default()),
    ];
    lease.annotations_mut().extend(notes);
}

fn interpret(lease: &Lease) -> Reading {
    let notes = lease.annotations();
    let record = Record::parse(notes.get(RECORD).map_or(&[], String::as_bytes));
    let current = stamp(lease).is_some_and(|stamp| notes.get(STAMP) == Some(&stamp));
    let stated = (lease.spec.as_ref()).and_then(|spec| spec.lease_duration_seconds);
    let stated = Duration::from_secs(stated.unwrap_or(0).max(0).unsigned_abs().into());
    let by = holder(lease).to_owned();
    let term = match current && (by.is_empty() || by == record.holder) {
        true => record.term(),
        false => record.term().max(stated),
    };
    let state = match by.is_empty() {
        false => State::Renewed { by },
        true if current && record.released => State::Released { by: record.holder },
        true => State::Vacant,
    };
    Reading {
        state,
        version: lease.resource_version().unwrap_or_default(),
        term,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Duration = Duration::from_secs(9);

    fn written(released: bool) -> Lease {
        let mut lease = Lease::default();
        inscribe(&mut lease, &Record::new("a", TERM, released));
        serde_json::from_slice(&serde_json::to_vec(&lease).unwrap()).unwrap()
    }

    #[test]
    fn a_release_counts_only_until_somebody_else_has_used_the_lease() {
        let mut lease = written(true);
        assert_eq!(interpret(&lease).state, State::Released { by: "a".into() });
        lease.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::UNIX_EPOCH));
        assert_eq!(interpret(&lease).state, State::Vacant);
    }

    #[test]
    fn an_overwritten_lease_still_tells_the_term_of_its_holder() {
        let mut lease = written(false);
        let spec = lease.spec.as_mut().unwrap();
        assert_eq!(spec.lease_duration_seconds, Some(10));
        (spec.holder_identity, spec.lease_duration_seconds) = (Some("x".into()), Some(1));
        assert_eq!(interpret(&lease).term, TERM);
    }
}
