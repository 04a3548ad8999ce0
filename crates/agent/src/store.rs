//! What an agent leaves in the run directory for the next one: where its gates are, and which
//! members it knew. The promise holds without either; they make a restart quicker and tidier.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::gate::Gate;
use safetimer_protocol::{Cause, Cluster, Doubt, Incarnation, Instant, Member, Name, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log;
use crate::mailbox::lock;

const FORMAT: u32 = 1;
const MAINTENANCE: &str = "maintenance";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateRecord {
    pub token: u64,
    pub member: String,
    pub map_id: u32,
    pub cgroup: PathBuf,
    pub cgroup_id: u64,
}

impl GateRecord {
    pub fn of(member: Name, gate: &Gate, cgroup: &Cgroup) -> Self {
        Self {
            token: gate.token(),
            member: member.to_string(),
            map_id: gate.map_id(),
            cgroup: cgroup.path().into(),
            cgroup_id: cgroup.id(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Known {
    /// The configuration's digest. Silence under one says nothing about a lease under another.
    digest: u64,
    members: Vec<KnownMember>,
}

#[derive(Serialize, Deserialize)]
struct KnownMember {
    member: String,
    host: Option<String>,
    /// The host's. One that has moved since may still send from here, unheard.
    address: Option<IpAddr>,
    incarnation: String,
    /// The cause, if it is dead.
    dead: Option<String>,
}

pub struct Store {
    gates: PathBuf,
    members: PathBuf,
    /// What should be in `gates`, in case someone deletes it.
    records: Mutex<BTreeMap<u64, GateRecord>>,
}

impl Store {
    pub fn open(run_dir: &Path) -> Result<Self> {
        let store = Self {
            gates: run_dir.join("gates"),
            members: run_dir.join("members.json"),
            records: Mutex::default(),
        };
        store.restore()?;
        Ok(store)
    }

    pub fn is_whole(&self) -> bool {
        self.gates.exists()
    }

    /// Makes the gates' directory, and writes each record that this agent knows.
    pub fn restore(&self) -> Result<()> {
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.gates);
        created.with_context(|| format!("cannot create {}", self.gates.display()))?;
        (lock(&self.records).values()).try_for_each(|it| save(&self.gate_path(it.token), it))
    }

    pub fn save_gate(&self, record: &GateRecord) -> Result<()> {
        let mut records = lock(&self.records);
        save(&self.gate_path(record.token), record)?;
        records.insert(record.token, record.clone());
        Ok(())
    }

    pub fn remove_gate(&self, token: u64) -> io::Result<()> {
        lock(&self.records).remove(&token);
        fs::remove_file(self.gate_path(token))
    }

    fn gate_path(&self, token: u64) -> PathBuf {
        self.gates.join(format!("{token:016x}.json"))
    }

    /// A record that cannot be read is left where it is. Its gate has closed by itself.
    pub fn gates(&self) -> Result<Vec<GateRecord>> {
        let paths = fs::read_dir(&self.gates)?.filter_map(|entry| Some(entry.ok()?.path()));
        let records = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
        let records: Vec<GateRecord> = records.filter_map(|path| load_or_warn(&path)).collect();
        lock(&self.records).extend(records.iter().map(|it| (it.token, it.clone())));
        Ok(records)
    }

    pub fn save_members(
        &self,
        cluster: &Cluster,
        addresses: &[IpAddr],
        members: &[Member],
    ) -> Result<()> {
        let known = |member: &Member| KnownMember {
            member: member.name.to_string(),
            host: member.host.map(|host| cluster.name(host).to_string()),
            address: member.host.map(|host| addresses[host.0]),
            incarnation: member.id.to_string(),
            dead: match member.verdict {
                Verdict::Dead(cause) => Some(cause.key().into()),
                _ => None,
            },
        };
        let (digest, members) = (cluster.digest(), members.iter().map(known).collect());
        save(&self.members, &Known { digest, members })
    }

    pub fn members(&self, cluster: &Cluster, addresses: &[IpAddr]) -> Vec<Member> {
        let Some(Known { digest, members }) = load_if_present(&self.members) else {
            return Vec::new();
        };
        let restore = |known: KnownMember| {
            let name = known.member.parse().ok()?;
            let id = Incarnation::parse(&known.incarnation)?;
            let verdict = match known.dead {
                Some(cause) => Verdict::Dead(Cause::from_key(&cause)),
                None if digest == cluster.digest() => Verdict::Suspect(Doubt::Unheard),
                None => return None,
            };
            cluster.could_mint(id, name).then_some(Member {
                id,
                name,
                host: (known.host.and_then(|host| cluster.find(&host)))
                    .filter(|host| known.address.is_none_or(|it| it == addresses[host.0])),
                verdict,
                heard: Instant::ZERO,
            })
        };
        members.into_iter().filter_map(restore).collect()
    }
}

/// The mark is in the state directory, since maintenance often includes a reboot.
pub fn in_maintenance(state_dir: &Path) -> bool {
    state_dir.join(MAINTENANCE).exists()
}

pub fn set_maintenance(state_dir: &Path, on: bool) -> Result<()> {
    let path = state_dir.join(MAINTENANCE);
    let changed = match (on, in_maintenance(state_dir)) {
        (true, false) => fs::create_dir_all(state_dir).and_then(|()| fs::write(&path, "")),
        (false, true) => fs::remove_file(&path),
        _ => return Ok(()),
    };
    let synced = changed.and_then(|()| fs::File::open(state_dir)?.sync_all());
    synced.with_context(|| format!("cannot change {}", path.display()))
}

/// Written aside and published by a rename, so that a crash leaves the old file or the new.
fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    publish(path, content, |_| Ok(()))
}

/// Like [`save`], and a power cut leaves one of the two as well.
pub fn save_durably(path: &Path, content: &impl Serialize) -> Result<()> {
    let dir = path.with_file_name(".");
    fs::create_dir_all(path.with_file_name(""))
        .with_context(|| format!("cannot write {}", path.display()))?;
    publish(path, content, fs::File::sync_all)?;
    Ok(fs::File::open(dir)?.sync_all()?)
}

fn publish(
    path: &Path,
    content: &impl Serialize,
    sync: fn(&fs::File) -> io::Result<()>,
) -> Result<()> {
    let (aside, version) = (path.with_extension("new"), FORMAT);
    let bytes = serde_json::to_vec(&Versioned { version, content })?;
    let write = || {
        let mut file = fs::File::create(&aside)?;
        file.write_all(&bytes)?;
        sync(&file)?;
        fs::rename(&aside, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn load_if_present<T: DeserializeOwned>(path: &Path) -> Option<T> {
    path.exists().then(|| load_or_warn(path))?
}

fn load_or_warn<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let load = || -> Result<T> {
        let Versioned { version, content } = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(version == FORMAT, "it is of version {version}");
        Ok(content)
    };
    let warn = |error: &anyhow::Error| log!("warning: ignoring {}: {error:#}", path.display());
    load().inspect_err(warn).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_of_a_host_that_has_moved_is_of_no_known_host() {
        use safetimer_protocol::{HostIndex, Key, Rule, Timing};
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let cluster = Cluster {
            timing: Timing::with_defaults(Rule::Sent, crate::config::DEFAULT_TIMEOUT),
            generation: 1,
            key: Key([1; 16]),
            second_key: None,
            hosts: ["a", "b"].map(|it| it.parse().unwrap()).into(),
            watchers: 1,
            me: HostIndex(0),
        };
        let (name, host) = (cluster.hosts[1], Some(HostIndex(1)));
        let member = Member {
            id: Incarnation::mint(&cluster.key, name, 1),
            name,
            host,
            verdict: Verdict::Alive,
            heard: Instant::ZERO,
        };
        let with_b_at = |last| [1, last].map(|it| IpAddr::from([192, 0, 2, it]));
        store
            .save_members(&cluster, &with_b_at(2), &[member])
            .unwrap();
        assert_eq!(store.members(&cluster, &with_b_at(2))[0].host, host);
        assert_eq!(store.members(&cluster, &with_b_at(3))[0].host, None);
    }

    #[test]
    fn version_1_gate_records_are_read_and_damaged_ones_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let record = r#"{"version":1,"token":18446744073709551615,"member":"db","map_id":4,
                         "cgroup":"/x/safetimer-db","cgroup_id":9}"#;
        fs::write(store.gate_path(u64::MAX), record).unwrap();
        fs::write(store.gate_path(2), "{").unwrap();
        let expected = GateRecord {
            token: u64::MAX,
            member: "db".into(),
            map_id: 4,
            cgroup: "/x/safetimer-db".into(),
            cgroup_id: 9,
        };
        assert_eq!(store.gates().unwrap(), [expected]);
        assert!(store.gate_path(2).exists());
    }
}
