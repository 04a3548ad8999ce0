//! The names that members have had, kept across reboots. Silence proves a name dead only if it is
//! known, so that a mistyped one never is. After a power cut, nothing else would know the names of
//! a host that does not come back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use safetimer_protocol::{Cluster, Doubt, Incarnation, Instant, Key, Member, Name, Verdict};
use serde::{Deserialize, Serialize};

use crate::store;
use crate::threads::lock;

/// Past this many, the name that has gone longest without a member is forgotten.
const MAX_NAMES: usize = 8192;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Content {
    names: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    host: String,
    /// Any that the name has had on that host.
    incarnation: String,
    /// Tells the cluster, without giving its key away.
    key: u64,
    /// Greater for a name that has been seen later.
    seen: u64,
}

pub struct Names {
    path: PathBuf,
    /// With whether the disk is behind.
    state: Mutex<(Content, bool)>,
}

fn tag(key: &Key) -> u64 {
    key.tag(b"names")
}

impl Names {
    pub fn load(state_dir: &Path, cluster: &Cluster) -> Self {
        let path = state_dir.join("names.json");
        let mut content: Content = store::load_if_present(&path).unwrap_or_default();
        let mut behind = false;
        for entry in content.names.values_mut() {
            if cluster.second_key.as_ref().map(tag) == Some(entry.key) {
                (entry.key, behind) = (tag(&cluster.key), true);
            }
        }
        let state = Mutex::new((content, behind));
        Self { path, state }
    }

    /// An incarnation that has had the name, and whose death has yet to be proven.
    pub fn recall(&self, cluster: &Cluster, name: Name) -> Option<Member> {
        let entry = lock(&self.state).0.names.get(name.as_str()).cloned();
        let entry = entry.filter(|entry| entry.key == tag(&cluster.key))?;
        Some(Member {
            id: Incarnation::parse(&entry.incarnation)?,
            name,
            // Under `sent` its host may send from an address that is not the one in the file, and
            // only for a member of no known host do such packets count as possible losses.
            host: cluster.find(&entry.host).filter(|_| cluster.is_quorum()),
            verdict: Verdict::Suspect(Doubt::Unheard),
            heard: Instant::ZERO,
        })
    }

    /// It writes only for a new name or host, so a failover never waits behind it for the disk.
    pub fn note(&self, cluster: &Cluster, members: &[Member]) -> Result<()> {
        let mut state = lock(&self.state);
        let (Content { names }, behind) = &mut *state;
        let (key, latest) = (tag(&cluster.key), names.values().map(|it| it.seen).max());
        for member in members {
            let (Some(host), name) = (member.host, member.name.to_string()) else {
                continue;
            };
            let (host, known) = (cluster.name(host).to_string(), names.get(&name));
            if known.is_some() && member.verdict.is_dead() {
                continue;
            }
            *behind |= known.is_none_or(|it| it.host != host || it.key != key);
            let entry = Entry {
                host,
                incarnation: member.id.to_string(),
                key,
                seen: latest.unwrap_or(0) + 1,
            };
            names.insert(name, entry);
        }
        while names.len() > MAX_NAMES {
            let oldest = names.iter().min_by_key(|(_, it)| it.seen);
            let oldest = oldest.map(|(name, _)| name.clone()).unwrap_or_default();
            names.remove(&oldest);
        }
        if !*behind {
            return Ok(());
        }
        let content = state.0.clone();
        drop(state);
        store::save_durably(&self.path, &content)?;
        lock(&self.state).1 = false;
        Ok(())
    }
}
