//! A role in etcd is two keys. `holder` is attached to an etcd lease, and goes with it. `record`
//! stays, and tells a successor how long to wait. Renewals write nothing, so they need no compaction.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use etcd_client::{Client, Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse};

use super::connection::Endpoints;
use super::etcd_login::{Login, explain};
use super::record::{Record, Renewal};
use crate::term::Term;
use crate::vigil::{Reading, State};

pub struct Etcd {
    pub(super) endpoints: Endpoints<Client>,
    login: Login,
    holder_key: String,
    record_key: String,
    identity: String,
    own_term: Duration,
    /// When the record was last written, as of the latest reading. Zero if it was absent.
    record_revision: i64,
    claim: Option<Claim>,
}

#[derive(Clone)]
struct Claim {
    lease: i64,
    /// When the holder's key was written, which is the epoch.
    revision: i64,
    record: Record,
}

impl Etcd {
    pub(super) fn new(
        login: Login,
        endpoints: Vec<String>,
        directory: &str,
        identity: String,
        term: Term,
    ) -> Self {
        Self {
            endpoints: Endpoints::new(endpoints.iter().map(|it| login.url(it)).collect()),
            login,
            holder_key: format!("{directory}/holder"),
            record_key: format!("{directory}/record"),
            identity,
            own_term: term.whole(),
            record_revision: 0,
            claim: None,
        }
    }

    async fn client(&mut self) -> Result<&mut Client> {
        let client = match self.endpoints.client.take() {
            Some(client) => client,
            None => self.login.connect(self.endpoints.present()).await?,
        };
        Ok(self.endpoints.client.insert(client))
    }

    /// The holder's key and the record, at one revision that a majority confirms to be the latest.
    async fn both_keys(&mut self) -> Result<[Option<KeyValue>; 2]> {
        let gets = [&self.holder_key, &self.record_key].map(|key| TxnOp::get(key.as_str(), None));
        let request = Txn::new().and_then(gets);
        let answer = self.client().await?.txn(request).await.map_err(explain)?;
        match &answer.op_responses()[..] {
            [TxnOpResponse::Get(holder), TxnOpResponse::Get(record)] => {
                Ok([holder, record].map(|it| it.kvs().first().cloned()))
            }
            _ => bail!("its answer does not match the request"),
        }
    }

    /// Returns the revision of the writes, unless a condition failed.
    async fn write(&mut self, when: Vec<Compare>, then: Vec<TxnOp>) -> Result<Option<i64>> {
        let request = Txn::new().when(when).and_then(then);
        let answer = self.client().await?.txn(request).await.map_err(explain)?;
        let revision = answer.header().context("it gave no revision")?.revision();
        Ok(answer.succeeded().then_some(revision))
    }

    fn put_record(&self, record: &Record) -> TxnOp {
        TxnOp::put(self.record_key.as_str(), record.text(), None)
    }

    pub(super) async fn read(&mut self) -> Result<Reading> {
        let [holder, stored] = self.both_keys().await?;
        let revision = |key: &Option<KeyValue>| key.as_ref().map_or(0, KeyValue::mod_revision);
        self.record_revision = revision(&stored);
        let version = format!("{} {}", revision(&holder), self.record_revision);
        let record = stored.map_or_else(Record::default, |it| Record::parse(it.value()));
        let term = record.term();
        let state = match holder {
            Some(key) => State::Kept {
                by: String::from_utf8_lossy(key.value()).into(),
            },
            None if record.released => State::Released { by: record.holder },
            None => State::Vacant,
        };
        Ok(Reading {
            state,
            version,
            term,
        })
    }

    pub(super) async fn take(&mut self, term: Duration) -> Result<Option<u64>> {
        let ttl = self.own_term.as_secs() as i64;
        let granted = self.client().await?.lease_grant(ttl, None).await;
        let lease = granted.map_err(explain)?.id();
        let record = Record::new(&self.identity, term, false);
        let attached = Some(PutOptions::new().with_lease(lease));
        let when = vec![
            written_at(&self.holder_key, 0),
            written_at(&self.record_key, self.record_revision),
        ];
        let then = vec![
            TxnOp::put(self.holder_key.as_str(), self.identity.as_str(), attached),
            self.put_record(&record),
        ];
        let Some(revision) = self.write(when, then).await? else {
            self.client().await?.lease_revoke(lease).await.ok();
            return Ok(None);
        };
        self.claim = Some(Claim {
            lease,
            revision,
            record,
        });
        Ok(Some(revision.try_into()?))
    }

    /// The keep-alive only stops the key from expiring. It proves nothing: it succeeds when the key
    /// has been deleted, and a deposed leader answers it. The proof is the reading.
    pub(super) async fn renew(&mut self, term: Duration) -> Result<Renewal> {
        const OVERWRITTEN: Renewal = Renewal::Lost("was overwritten, or taken by another member");
        let mut claim = self.claim.clone().context("no lease was taken")?;
        let kept = self.client().await?.lease_keep_alive(claim.lease).await;
        let [holder, stored] = self.both_keys().await?;
        match holder {
            None => return Ok(Renewal::Lost("was revoked or deleted, or has expired")),
            Some(key) if key.mod_revision() != claim.revision => return Ok(OVERWRITTEN),
            Some(_) => drop(kept.map_err(explain)?),
        }
        claim.record = Record::new(&self.identity, term, false);
        if stored.is_none_or(|it| Record::parse(it.value()) != claim.record) {
            let when = vec![written_at(&self.holder_key, claim.revision)];
            let then = vec![self.put_record(&claim.record)];
            if self.write(when, then).await?.is_none() {
                return Ok(OVERWRITTEN);
            }
        }
        self.claim = Some(claim);
        Ok(Renewal::Owned)
    }

    pub(super) async fn release(&mut self, vouches: bool) -> Result<()> {
        let Claim { lease, record, .. } = self.claim.clone().context("no lease was taken")?;
        if vouches {
            let ours = Compare::value(self.record_key.as_str(), CompareOp::Equal, record.text());
            let then = vec![self.put_record(&Record::new(&self.identity, self.own_term, true))];
            self.write(vec![ours], then).await?;
        }
        let revoked = self.client().await?.lease_revoke(lease).await;
        revoked.map(drop).map_err(explain)
    }
}

/// An absent key counts as written at revision zero.
fn written_at(key: &str, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}
