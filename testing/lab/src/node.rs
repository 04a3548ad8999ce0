//! A place to run things: a host or the switch.

use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use crate::clock::{PATIENCE, wait_until};
use crate::janitor::{Janitor, make_dir};
use crate::namespace::Namespace;
use crate::preflight::find_tool;
use crate::{Mac, Process};

/// Namespaces, a cgroup and a scratch directory. Each [`Host`](crate::Host) is one, as is the switch.
///
/// Inside, `/sys/class/net` lists the node's own interfaces. Mounts made inside, such as a bpffs,
/// last as long as the lab and are not visible outside.
#[derive(Debug)]
pub struct Node {
    name: String,
    address: IpAddr,
    mac: Mac,
    dir: PathBuf,
    cgroup: PathBuf,
    pub(crate) namespace: Namespace,
}

impl Node {
    pub(crate) fn new(janitor: &Janitor, name: &str, address: IpAddr, mac: Mac) -> Result<Self> {
        let (dir, cgroup) = (janitor.dir.join(name), janitor.cgroup.join(name));
        for path in [&cgroup, &dir, &dir.join("run"), &dir.join("state")] {
            make_dir(path)?;
        }
        let namespace = Namespace::new(&dir)?;
        Ok(Self {
            name: name.to_owned(),
            address,
            mac,
            dir,
            cgroup,
            namespace,
        })
    }

    /// The name given to the builder, or `switch`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address of a host's `eth0`, or of the switch on the main subnet.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// The MAC address that goes with [`address`](Self::address).
    pub fn mac(&self) -> Mac {
        self.mac
    }

    /// A scratch directory with a short path, which other users can traverse.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The cgroup v2 directory in which spawned processes start.
    pub fn cgroup(&self) -> &Path {
        &self.cgroup
    }

    /// Where [`safetimer`](Self::safetimer) commands look for their configuration.
    pub fn config_path(&self) -> PathBuf {
        self.dir.join("safetimer.toml")
    }

    /// A command for `binary` whose configuration, socket and state are in [`dir`](Self::dir).
    /// Run it with [`spawn`](Self::spawn) or [`output`](Self::output).
    pub fn safetimer(&self, binary: impl AsRef<Path>) -> Command {
        let mut command = Command::new(binary.as_ref());
        command
            .env("SAFETIMER_CONFIG", self.config_path())
            .env("SAFETIMER_RUN_DIR", self.dir.join("run"))
            .env("SAFETIMER_STATE_DIR", self.dir.join("state"));
        command
    }

    /// Runs `work` on a thread inside the node. Sockets that it makes stay in the node.
    ///
    /// The thread remains in the caller's cgroup, so a crash does not end it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.namespace.enter(work)
    }

    /// Starts a process inside the node, in its cgroup and in a process group of its own.
    ///
    /// Only the program, arguments, variables and directory are taken from `command`. A program
    /// that cannot be run exits with 126 or 127, as in a shell.
    pub fn spawn(&self, command: &Command) -> Result<Process> {
        let name = format!("{:?} on {}", command.get_program(), self.name);
        Ok(Process::new(name, self.start(command)?))
    }

    /// Like [`spawn`](Self::spawn), but gives no input and waits for the end.
    pub fn output(&self, command: &Command) -> Result<Output> {
        Ok(self.start(command)?.wait_with_output()?)
    }

    /// Kills every process in the node's cgroup and below it, and waits until they are gone.
    pub fn kill_all(&self) -> Result<()> {
        fs::write(self.cgroup.join("cgroup.kill"), "1")?;
        wait_until("killed processes to end", PATIENCE, || {
            Ok(fs::read_to_string(self.cgroup.join("cgroup.events"))?.contains("populated 0"))
        })
    }

    /// The processes in the node's cgroup and below it whose command line has this text, with a
    /// space after each argument. A cgroup may go at any moment, and then counts as empty.
    pub fn find(&self, text: &str) -> Vec<Pid> {
        let (mut groups, mut found) = (vec![self.cgroup.clone()], Vec::new());
        while let Some(group) = groups.pop() {
            let entries = fs::read_dir(&group).into_iter().flatten().flatten();
            groups.extend(entries.map(|it| it.path()).filter(|it| it.is_dir()));
            let ids = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
            found.extend(ids.lines().filter_map(|id| {
                let line = fs::read_to_string(format!("/proc/{id}/cmdline")).ok()?;
                let id = Pid::from_raw(id.parse().ok()?);
                line.replace('\0', " ").contains(text).then_some(id)
            }));
        }
        found
    }

    /// How many datagrams IP has failed to send from here, which is how a gate's drops show.
    pub fn discarded_packets(&self) -> Result<u64> {
        let read =
            |file| self.enter(|| Ok(fs::read_to_string(format!("/proc/thread-self/net/{file}"))?));
        let (v4, v6) = (read("snmp")?, read("snmp6")?);
        // The one has a line of names and a line of values, and the other a line for each pair.
        let mut rows = v4.lines().map(str::split_whitespace);
        let v4 = (rows.next().zip(rows.next()))
            .and_then(|(names, values)| names.zip(values).find(|(name, _)| *name == "OutDiscards"));
        let v6 = v6.lines().find_map(|it| it.strip_prefix("Ip6OutDiscards"));
        let ((_, v4), v6) = v4.zip(v6).context("the kernel counts no discards")?;
        Ok(v4.parse::<u64>()? + v6.trim().parse::<u64>()?)
    }

    fn start(&self, command: &Command) -> Result<Child> {
        // The shell waits to be moved into the cgroup. Should we die first, it reads EOF and exits.
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", r#"read -r _ && exec "$@""#, "safetimer-lab"])
            .arg(command.get_program())
            .args(command.get_args())
            .process_group(0);
        for (key, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(key, value),
                None => shell.env_remove(key),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            shell.current_dir(dir);
        }

        let mut child = self.fork(&mut shell)?;
        let admitted = fs::write(self.cgroup.join("cgroup.procs"), child.id().to_string())
            .and_then(|()| child.stdin.as_ref().expect("piped").write_all(b"\n"));
        if let Err(error) = admitted {
            child.wait()?;
            return Err(error).with_context(|| format!("cannot join {}", self.cgroup.display()));
        }
        Ok(child)
    }

    fn fork(&self, command: &mut Command) -> Result<Child> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        self.enter(|| Ok(command.spawn()?))
            .with_context(|| format!("cannot start a process on {}", self.name))
    }

    /// Runs one of the lab's own short commands, split at spaces, and returns what it printed.
    pub(crate) fn tool(&self, line: &str) -> Result<String> {
        self.tool_with_input(line, "")
    }

    /// These stay out of the cgroup, since each move into one waits out an RCU grace period.
    pub(crate) fn tool_with_input(&self, line: &str, input: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().and_then(find_tool);
        let program = program.with_context(|| format!("no program to run `{line}`"))?;
        let child = self.fork(Command::new(program).args(words))?;
        let written = child
            .stdin
            .as_ref()
            .expect("piped")
            .write_all(input.as_bytes());
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "`{line}` failed on {}: {}\n{input}",
            self.name,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        written?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Writes files under `/proc/sys/net` or `/sys/class/net`, in order.
    pub(crate) fn set(&self, dir: &str, settings: &[(&str, &str)]) -> Result<()> {
        self.enter(|| {
            settings.iter().try_for_each(|(name, value)| {
                fs::write(Path::new(dir).join(name), value)
                    .with_context(|| format!("cannot set {dir}/{name} on {}", self.name))
            })
        })
    }

    /// Waits until the kernel has acted on the carrier of `device`, which it does in the background.
    pub(crate) fn wait_until_up(&self, device: &str) -> Result<()> {
        wait_until(
            &format!("{device} on {} to come up", self.name),
            PATIENCE,
            || {
                Ok(self
                    .tool(&format!("ip link show dev {device}"))?
                    .contains("state UP"))
            },
        )
    }
}
