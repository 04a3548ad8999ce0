//! The file of epochs, and of the generation in force. It has a fixed size and is overwritten in place, so that a full disk stops
//! nothing, and holds two copies, so that a crash during a write leaves one whole.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use safetimer_kernel::clock;
use safetimer_protocol::{Cluster, Epoch, Generation, Incarnation, Instant, Key, Ledger, Position};
use serde::{Deserialize, Serialize};

use crate::hosts::Remembered;

const MAGIC: &str = "safetimer-epochs";
const FORMAT: u32 = 1;
/// Room for the most roles with the longest names.
const COPY: usize = 160 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    serial: u64,
    /// A majority of other watchers, or another host's word, says nothing about this one's votes.
    host: String,
    watchers: Vec<String>,
    /// The watchers may have been others for a while, and then these again.
    generation: u32,
    /// For how long this watcher may have promised a slot.
    hold_micros: u64,
    whole: bool,
    floor: u64,
    roles: BTreeMap<String, (u64, String)>,
    #[serde(default)]
    position: Position,
    /// Those that the position names. A file that has none was kept under `watchers` and `generation`.
    #[serde(default)]
    generations: Vec<Generation>,
    /// Tells the cluster from a later one on the same machines, without giving its key away.
    #[serde(default)]
    key: u64,
}

fn tag(key: &Key) -> u64 {
    key.tag(b"epochs")
}

fn sorted_names(generation: &Generation) -> Vec<String> {
    let mut names = Vec::from_iter(generation.watchers.iter().map(|(it, _)| it.to_string()));
    names.sort();
    names
}

/// It changes nothing, so it needs no lock. What it cannot read, [`LedgerFile::open`] deals with.
pub fn remembered(state_dir: &Path, keys: &[Key]) -> Option<Remembered> {
    let bytes = fs::read(state_dir.join("epochs")).ok()?;
    let copies = bytes.chunks(COPY).filter_map(|it| parse(it).ok()?);
    let content = copies.max_by_key(|it| it.serial)?;
    keys.iter().find(|it| tag(it) == content.key)?;
    Some(Remembered {
        host: content.host.parse().ok()?,
        position: content.position,
        generations: content.generations,
    })
}

pub struct LedgerFile {
    path: PathBuf,
    cluster: Cluster,
    content: Content,
    hold: Duration,
    /// An earlier agent's longer hold, and when it stops mattering.
    earlier_hold: (Duration, Instant),
    /// The copy to write first, which is never the only good one.
    first: usize,
}

impl LedgerFile {
    /// A ledger that cannot be trusted comes back blank.
    pub fn open(state_dir: &Path, cluster: &Cluster) -> Result<(Self, Ledger)> {
        let path = state_dir.join("epochs");
        let (host, found) = (cluster.name(cluster.me).to_string(), read(&path)?);
        let (mut ledger, mut earlier) = (Ledger::default(), Duration::ZERO);
        if let Some((_, old)) = &found {
            ledger = old.ledger();
            let file = cluster.file();
            let is_ours = old.host == host
                && match old.position.base {
                    Some(_) => cluster.has_all_of(&old.position),
                    None => (&old.watchers, old.generation) == (&sorted_names(file), file.number),
                };
            if !is_ours {
                // It still must not form a majority beside a survivor's.
                let force = old.position.force;
                let keeps = force.is_on() && old.host == host && old.key == tag(&cluster.key);
                (ledger.whole, ledger.position) = (false, Position::default());
                ledger.position.force = if keeps { force } else { Default::default() };
            } else if ledger.whole {
                ledger.position.base.get_or_insert(file.id());
            }
            earlier = Duration::from_micros(old.hold_micros);
        }
        let hold = cluster.base_at(&ledger.position).timing.hold();
        let mut file = Self {
            path,
            cluster: cluster.clone(),
            content: Content {
                serial: found.as_ref().map_or(0, |(_, old)| old.serial),
                host,
                whole: ledger.whole,
                key: tag(&cluster.key),
                ..Content::default()
            },
            hold,
            earlier_hold: (earlier, clock::now() + earlier),
            first: found.map_or(0, |(newest, _)| 1 - newest),
        };
        if file.is_a_watchers()
            && let Err(error) = file.save(&ledger)
        {
            // A later agent would wait out only the shorter hold that the file still shows.
            ensure!(
                earlier.is_zero() || hold <= earlier,
                "{error:#}; a longer timeout must be recorded before it is used"
            );
            log::warn!("{error:#}");
        }
        Ok((file, ledger))
    }

    /// Whether this machine is a watcher in any generation that its agent has.
    pub fn is_a_watchers(&self) -> bool {
        let mut generations = self.cluster.generations();
        self.content.whole || generations.any(|it| self.cluster.is_seated(it))
    }

    /// How much longer than this agent the last one may have promised a slot for.
    pub fn longer_hold(&self) -> Duration {
        (self.earlier_hold.0).saturating_sub(self.hold + Duration::from_micros(1))
    }

    /// Returns once both copies are on the disk.
    pub fn save(&mut self, ledger: &Ledger) -> Result<()> {
        let (earlier, until) = self.earlier_hold;
        let base = self.cluster.base_at(&ledger.position);
        let hold = (base.timing.hold()).max(earlier * u32::from(clock::now() < until));
        let entry = |(role, epoch): (&_, &Epoch)| {
            (format!("{role}"), (epoch.number, epoch.owner.to_string()))
        };
        let content = &mut self.content;
        content.serial += 1;
        content.hold_micros = hold.as_nanos().div_ceil(1000) as u64;
        (content.whole, content.floor) = (ledger.whole, ledger.floor);
        (content.watchers, content.generation) = (sorted_names(base), base.number);
        content.position = ledger.position;
        content.generations = self.cluster.named_by(&ledger.position);
        content.roles = ledger.roles.iter().map(entry).collect();
        let json = serde_json::to_string(content)?;
        let text = format!("{MAGIC} {FORMAT} {}\n{json}\n", checksum(&json));
        ensure!(text.len() <= COPY, "there are too many epochs to store");
        (self.write(text.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn write(&mut self, copy: &[u8]) -> io::Result<()> {
        let file = match OpenOptions::new().write(true).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return self.create(copy),
            file => file?,
        };
        for _ in 0..2 {
            file.write_all_at(copy, (self.first * COPY) as u64)?;
            file.sync_data()?;
            self.first = 1 - self.first;
        }
        Ok(())
    }

    fn create(&self, copy: &[u8]) -> io::Result<()> {
        let mut bytes = copy.to_vec();
        bytes.resize(COPY, b'\n');
        let aside = self.path.with_extension("new");
        fs::create_dir_all(self.path.with_file_name(""))?;
        fs::write(&aside, bytes.repeat(2))?;
        File::open(&aside)?.sync_all()?;
        fs::rename(&aside, &self.path)?;
        sync_folder(&self.path)
    }
}

fn sync_folder(of: &Path) -> io::Result<()> {
    File::open(of.with_file_name("."))?.sync_all()
}

impl Content {
    fn ledger(&self) -> Ledger {
        let mut ledger = Ledger {
            whole: self.whole,
            floor: self.floor,
            position: self.position,
            ..Ledger::default()
        };
        for (role, (number, owner)) in &self.roles {
            let (number, owner) = (*number, Incarnation::parse(owner).unwrap_or(Incarnation(0)));
            match role.parse() {
                Ok(role) => ledger.roles.extend([(role, Epoch { number, owner })]),
                Err(_) => ledger.floor = ledger.floor.max(number),
            }
        }
        ledger
    }
}

/// The newest good copy, and which of the two it is.
fn read(path: &Path) -> Result<Option<(usize, Content)>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| {
        // An agent that was killed may have left a copy that is not on the disk yet.
        file.sync_data()?;
        sync_folder(path)?;
        file.take(2 * COPY as u64).read_to_end(&mut bytes)
    });
    match read {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => log::warn!("cannot read {}: {error}", path.display()),
        Ok(_) => {}
    }
    let mut copies = Vec::new();
    for (place, copy) in bytes.chunks(COPY).enumerate() {
        let parsed = parse(copy).with_context(|| path.display().to_string())?;
        copies.extend(parsed.map(|content| (place, content)));
    }
    if copies.is_empty() {
        let kept = path.with_extension("damaged");
        let _nothing_to_keep = fs::rename(path, &kept);
        log::warn!(
            "the epochs are damaged; they are kept in {}, and recovered from the other watchers",
            kept.display()
        );
    }
    Ok(copies.into_iter().max_by_key(|(_, content)| content.serial))
}

fn parse(copy: &[u8]) -> Result<Option<Content>> {
    let text = String::from_utf8_lossy(copy);
    let mut lines = text.lines();
    let (head, json) = (
        lines.next().unwrap_or_default(),
        lines.next().unwrap_or_default(),
    );
    match head.split(' ').collect::<Vec<_>>()[..] {
        [MAGIC, format, ..] if format.parse().is_ok_and(|format: u32| format > FORMAT) => {
            bail!("it is of version {format}, and this agent reads only {FORMAT}; upgrade it")
        }
        [MAGIC, _, sum] if sum == checksum(json) => Ok(serde_json::from_str(json).ok()),
        _ => Ok(None),
    }
}

fn checksum(json: &str) -> String {
    format!("{:016x}", Key([0; 16]).tag(json.as_bytes()))
}

#[cfg(test)]
mod tests;
