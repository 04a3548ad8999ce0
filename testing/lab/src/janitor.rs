//! Owns what the kernel would not remove by itself: a lab's cgroups, processes and files.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::preflight::own_cgroup;

/// `read` returns when the owner asks or dies, so that both cases take the same path.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
read -r _
tries=0
while [ -d "$1" ] && [ $((tries += 1)) -le 1000 ]; do
    echo 1 > "$1/cgroup.kill"
    find "$1" -depth -type d -exec rmdir {} + || sleep 0.01
done
rm -rf "$2"
[ ! -e "$1" ] && [ ! -e "$2" ]
"#;

#[derive(Debug)]
pub(crate) struct Janitor {
    child: Child,
    pub cgroup: PathBuf,
    pub dir: PathBuf,
}

impl Janitor {
    /// Starts the janitor first and makes the directories after, so that they are never unguarded.
    pub fn start() -> Result<Self> {
        let name = format!("stlab-{:012x}", fastrand::u64(..1 << 48));
        let cgroup = own_cgroup()?.join(&name);
        // Not TMPDIR: it may be private to one user, or too long for a socket's path.
        let dir = Path::new("/tmp").join(&name);
        let child = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "safetimer-lab-janitor"])
            .args([&cgroup, &dir])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start the lab's janitor")?;

        let janitor = Self { child, cgroup, dir };
        make_dir(&janitor.cgroup)?;
        make_dir(&janitor.dir)?;
        ensure!(
            janitor.cgroup.join("cgroup.kill").exists(),
            "the lab needs Linux 5.14 or later, for cgroup.kill"
        );
        Ok(janitor)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.child.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        if !self.child.wait().is_ok_and(|status| status.success()) {
            eprintln!(
                "could not remove {} and {}",
                self.cgroup.display(),
                self.dir.display()
            );
        }
    }
}

/// Makes a directory that other users can traverse, whatever the umask.
pub(crate) fn make_dir(path: &Path) -> Result<()> {
    fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot make {}", path.display()))
}
