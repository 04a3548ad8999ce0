//! What a lab needs from the machine.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{AccessFlags, access};

const TOOLS: [(&str, &str); 4] = [
    ("ip", "iproute2"),
    ("tc", "iproute2"),
    ("ethtool", "ethtool"),
    ("find", "findutils"),
];

/// Checks that a lab can be built here. The error lists all that is missing.
pub fn preflight() -> Result<()> {
    let mut needs = Vec::new();

    let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS;
    if let Ok(Err(errno)) = thread::spawn(move || unshare(namespaces)).join() {
        needs.push(format!(
            "root, to make network and mount namespaces ({}): use sudo, or a privileged container",
            errno.desc()
        ));
    }
    match own_cgroup() {
        Ok(cgroup) if access(&cgroup, AccessFlags::W_OK).is_ok() => {}
        Ok(cgroup) => needs.push(format!("write access to the cgroup {}", cgroup.display())),
        Err(error) => needs.push(format!("cgroup v2 ({error:#})")),
    }
    for (name, package) in TOOLS {
        if find_tool(name).is_none() {
            needs.push(format!("the `{name}` program, from the {package} package"));
        }
    }

    ensure!(
        needs.is_empty(),
        "the lab needs:\n  - {}",
        needs.join("\n  - ")
    );
    Ok(())
}

/// Looks in the sbin directories too, which `su` and cron leave out of PATH.
pub(crate) fn find_tool(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

/// The directory of this process's cgroup v2.
pub(crate) fn own_cgroup() -> Result<PathBuf> {
    locate_cgroup(
        &fs::read_to_string("/proc/self/mountinfo")?,
        &fs::read_to_string("/proc/self/cgroup")?,
    )
    .context("no cgroup2 mount shows this process")
}

fn locate_cgroup(mountinfo: &str, membership: &str) -> Option<PathBuf> {
    let own = Path::new(
        membership
            .lines()
            .find_map(|line| line.strip_prefix("0::"))?,
    );
    mountinfo
        .lines()
        .filter(|line| line.contains(" - cgroup2 "))
        .find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let (root, mount_point) = (fields.next()?, fields.next()?);
            Some(Path::new(mount_point).join(own.strip_prefix(root).ok()?))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_cgroup_in_hybrid_and_container_layouts() {
        let v1 = "37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu\n";
        let hybrid = format!("{v1}46 36 0:42 / /cg/unified rw shared:9 - cgroup2 cgroup2 rw\n");
        let subtree = "46 36 0:42 /box /cg rw - cgroup2 cgroup2 rw\n";
        let membership = "1:cpu:/other\n0::/box/job\n";

        assert_eq!(
            locate_cgroup(&hybrid, membership),
            Some("/cg/unified/box/job".into())
        );
        assert_eq!(locate_cgroup(subtree, membership), Some("/cg/job".into()));
        assert_eq!(locate_cgroup(v1, membership), None);
    }
}
