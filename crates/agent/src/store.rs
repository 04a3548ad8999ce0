//! What an agent leaves in the run directory for the next one: which members it knew. The promise
//! holds without that; it makes a restart quicker and tidier.

use std::fs;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use safetimer_protocol::{Cause, Cluster, Doubt, Incarnation, Instant, Member, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MAINTENANCE: &str = "maintenance";

type Step = fn(&fs::File) -> io::Result<()>;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Known {
    /// The configuration's digest. Under `sent`, silence under one says nothing about a lease under
    /// another.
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
    members: PathBuf,
}

impl Store {
    pub fn new(run_dir: &Path) -> Self {
        let members = run_dir.join("members.json");
        Self { members }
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
                None if digest == cluster.digest() || cluster.is_quorum() => {
                    Verdict::Suspect(Doubt::Unheard)
                }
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
    publish(path, content, |_| Ok(()), |_| Ok(()))
}

/// Like [`save`], and a power cut leaves one of the two as well.
pub fn save_durably(path: &Path, content: &impl Serialize) -> Result<()> {
    publish_durably(path, content, |_| Ok(()))
}

/// The same, for what only this user may read.
pub fn save_privately(path: &Path, content: &impl Serialize) -> Result<()> {
    publish_durably(path, content, |it| {
        it.set_permissions(PermissionsExt::from_mode(0o600))
    })
}

fn publish_durably(path: &Path, content: &impl Serialize, prepare: Step) -> Result<()> {
    let dir = path.with_file_name(".");
    fs::create_dir_all(path.with_file_name(""))
        .with_context(|| format!("cannot write {}", path.display()))?;
    publish(path, content, prepare, fs::File::sync_all)?;
    Ok(fs::File::open(dir)?.sync_all()?)
}

fn publish(path: &Path, content: &impl Serialize, prepare: Step, sync: Step) -> Result<()> {
    let (aside, version) = (path.with_extension("new"), FORMAT);
    let bytes = serde_json::to_vec(&Versioned { version, content })?;
    let write = || {
        let mut file = fs::File::create(&aside)?;
        prepare(&file)?;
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
    let warn = |error: &anyhow::Error| log::warn!("ignoring {}: {error:#}", path.display());
    load().inspect_err(warn).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_of_a_host_that_has_moved_is_of_no_known_host() {
        use safetimer_protocol::{HostIndex, Key, Rule, Timing};
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path());
        let timing = Timing::with_defaults(Rule::Sent, crate::config::DEFAULT_TIMEOUT);
        let hosts = ["a", "b"].map(|it| it.parse().unwrap());
        let cluster = Cluster::plain(timing, Key([1; 16]), hosts.into(), 1, 0);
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
}
