//! What an agent leaves in the run directory for the next one: where its gates are, and which
//! members it knew. The promise holds without either; they make a restart quicker and tidier.

use std::fs::{self, DirBuilder};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::gate::Gate;
use safetimer_protocol::{Cause, Cluster, Doubt, Incarnation, Instant, Member, Name, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log;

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
}

impl Store {
    pub fn open(run_dir: &Path) -> Result<Self> {
        let gates = run_dir.join("gates");
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&gates);
        created.with_context(|| format!("cannot create {}", gates.display()))?;
        let members = run_dir.join("members.json");
        Ok(Self { gates, members })
    }

    pub fn save_gate(&self, record: &GateRecord) -> Result<()> {
        save(&self.gate_path(record.token), record)
    }

    pub fn remove_gate(&self, token: u64) -> io::Result<()> {
        fs::remove_file(self.gate_path(token))
    }

    fn gate_path(&self, token: u64) -> PathBuf {
        self.gates.join(format!("{token:016x}.json"))
    }

    /// A record that cannot be read is left where it is. Its gate has closed by itself.
    pub fn gates(&self) -> Result<Vec<GateRecord>> {
        let paths = fs::read_dir(&self.gates)?.filter_map(|entry| Some(entry.ok()?.path()));
        let records = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
        Ok(records.filter_map(|path| load_or_warn(&path)).collect())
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
        let known = self.members.exists().then(|| load_or_warn(&self.members));
        let Some(Known { digest, members }) = known.flatten() else {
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
    let (aside, version) = (path.with_extension("new"), FORMAT);
    fs::write(&aside, serde_json::to_vec(&Versioned { version, content })?)
        .and_then(|()| fs::rename(&aside, path))
        .with_context(|| format!("cannot write {}", path.display()))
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
