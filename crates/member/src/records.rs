//! The files through which another process finds a gated cgroup whose owner has died. The promise
//! holds without them, since a gate closes by itself.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use safetimer_kernel::cgroup::Cgroup;
use safetimer_kernel::gate::Gate;
use safetimer_protocol::Name;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateRecord {
    pub token: u64,
    /// A lease's record may lack it.
    #[serde(default)]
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
struct Stored {
    version: u32,
    #[serde(flatten)]
    record: GateRecord,
}

/// One directory of records.
pub struct GateRecords {
    directory: PathBuf,
    /// What should be in it, in case someone deletes it.
    known: Mutex<BTreeMap<u64, GateRecord>>,
}

impl GateRecords {
    /// They belong to whoever holds the run directory's lock.
    pub fn of_agent(run_dir: &Path) -> Self {
        Self::new(run_dir.join("gates"))
    }

    /// Each belongs to the process that has it locked.
    pub fn of_leases(run_dir: &Path) -> Self {
        Self::new(run_dir.join("leases"))
    }

    fn new(directory: PathBuf) -> Self {
        let known = Mutex::default();
        Self { directory, known }
    }

    pub fn is_whole(&self) -> bool {
        self.directory.exists()
    }

    /// Makes the directory, and writes each record that this process knows.
    pub fn restore(&self) -> Result<()> {
        // Every user must be able to reach the agent's socket in the run directory.
        let created = fs::create_dir_all(self.directory.with_file_name(""))
            .and_then(|()| (DirBuilder::new().recursive(true).mode(0o700)).create(&self.directory));
        created.with_context(|| format!("cannot create {}", self.directory.display()))?;
        (self.known().values()).try_for_each(|record| self.write(record).map(drop))
    }

    /// A record that cannot be read is given to `warn`, and left where it is.
    pub fn list(&self, warn: impl Fn(anyhow::Error)) -> Result<Vec<GateRecord>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("cannot list {}", self.directory.display()))?,
        };
        let paths = entries.flatten().map(|entry| entry.path());
        let mut records = Vec::new();
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "json")) {
            match read(&path) {
                Ok(record) => records.push(record),
                Err(error) => warn(error.context(format!("ignoring {}", path.display()))),
            }
        }
        (self.known()).extend(records.iter().map(|it| (it.token, it.clone())));
        Ok(records)
    }

    pub fn path(&self, record: &GateRecord) -> PathBuf {
        self.directory.join(format!("{:016x}.json", record.token))
    }

    /// Takes the record's lock, unless its owner lives or it has been removed.
    pub fn lock(&self, record: &GateRecord) -> Option<File> {
        let file = File::open(self.path(record)).ok()?;
        file.try_lock().is_ok().then_some(file)
    }

    /// Returns the record's lock.
    pub(crate) fn save(&self, record: &GateRecord) -> Result<File> {
        let mut known = self.known();
        let lock = self.write(record)?;
        known.insert(record.token, record.clone());
        Ok(lock)
    }

    pub(crate) fn remove(&self, record: &GateRecord) -> io::Result<()> {
        self.known().remove(&record.token);
        match fs::remove_file(self.path(record)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// The file is whole and locked before it has the name that others look for.
    fn write(&self, record: &GateRecord) -> Result<File> {
        let path = self.path(record);
        let (draft, version, record) = (path.with_extension("new"), VERSION, record.clone());
        let bytes = serde_json::to_vec(&Stored { version, record })?;
        let publish = || {
            let mut file = File::create(&draft)?;
            file.lock()?;
            file.write_all(&bytes)?;
            fs::rename(&draft, &path).map(|()| file)
        };
        publish().with_context(|| format!("cannot write {}", path.display()))
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<u64, GateRecord>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read(path: &Path) -> Result<GateRecord> {
    let Stored { version, record } = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(version == VERSION, "it is of version {version}");
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_records_of_both_kinds_are_read_and_damaged_ones_are_kept() {
        let run_dir = tempfile::tempdir().unwrap();
        let agent = GateRecords::of_agent(run_dir.path());
        let leases = GateRecords::of_leases(run_dir.path());
        for (records, directory, field, member) in [
            (agent, "gates", r#""member":"db","#, "db"),
            (leases, "leases", "", ""),
        ] {
            records.restore().unwrap();
            let file = |name| run_dir.path().join(directory).join(name);
            let text = format!(
                r#"{{"version":1,"token":18446744073709551615,{field}"map_id":4,
                    "cgroup":"/x/safetimer-db","cgroup_id":9}}"#
            );
            fs::write(file("ffffffffffffffff.json"), text).unwrap();
            fs::write(file("0000000000000002.json"), "{").unwrap();
            let expected = GateRecord {
                token: u64::MAX,
                member: member.into(),
                map_id: 4,
                cgroup: "/x/safetimer-db".into(),
                cgroup_id: 9,
            };
            assert!(records.lock(&expected).is_some());
            assert_eq!(records.list(drop).unwrap(), [expected]);
            assert!(file("0000000000000002.json").exists());
        }
    }
}
