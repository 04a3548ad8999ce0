//! Which process has a socket or a file open. Without root, only one's own processes show.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Each process's id, a descriptor's link, and where that leads.
fn descriptors() -> impl Iterator<Item = (u32, PathBuf, PathBuf)> {
    let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let pids =
        entries("/proc".into()).filter_map(|it| it.file_name().to_str()?.parse::<u32>().ok());
    pids.flat_map(move |pid| {
        let links = entries(format!("/proc/{pid}/fd").into()).map(|it| it.path());
        links.filter_map(move |link| fs::read_link(&link).ok().map(|target| (pid, link, target)))
    })
}

pub fn is_being_written(path: &Path) -> bool {
    let writable = |link: &Path| {
        fs::symlink_metadata(link).is_ok_and(|it| it.permissions().mode() & 0o200 != 0)
    };
    let Ok(path) = path.canonicalize() else {
        return false;
    };
    descriptors().any(|(_, link, target)| target == path && writable(&link))
}

/// By a socket's inode. Only the latest question's answers are kept.
#[derive(Default)]
pub struct Owners(HashMap<u32, Option<String>>);

impl Owners {
    pub fn learn(&mut self, inodes: impl Iterator<Item = u32>) {
        let known = std::mem::take(&mut self.0);
        self.0
            .extend(inodes.map(|inode| (inode, known.get(&inode).cloned().flatten())));
        let mut unknown = self
            .0
            .keys()
            .filter(|it| **it != 0 && !known.contains_key(it))
            .count();
        let inode = |target: &Path| {
            target
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        };
        let mut descriptors = descriptors();
        while unknown > 0
            && let Some((pid, _, target)) = descriptors.next()
        {
            if let Some(owner @ None) = inode(&target).and_then(|it: u32| self.0.get_mut(&it)) {
                let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                *owner = Some(format!("{} (pid {pid})", name.trim_end()));
                unknown -= 1;
            }
        }
    }

    pub fn of(&self, inode: u32) -> Option<String> {
        self.0.get(&inode)?.clone()
    }
}
