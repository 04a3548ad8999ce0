//! A database host: its files, and the commands that an operator would run on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use safetimer_lab::Host;

use crate::{repository, version};

pub const ROWS_PER_MEGABYTE: u32 = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// From `pg_createcluster`, with the configuration outside the data directory.
    Debian,
    /// From `initdb`. The second host starts with no cluster.
    Plain,
}

#[derive(Clone, Copy)]
pub struct Database<'a> {
    pub host: &'a Host,
    pub layout: Layout,
}

impl Database<'_> {
    /// Every host has its own directory mounted here, so that all can have the same settings.
    pub const HOME: &'static str = "/mnt";

    /// How this process reaches a file under [`Self::HOME`].
    pub fn path(&self, name: &str) -> PathBuf {
        self.host.dir().join("home").join(name)
    }

    pub fn config_dir(&self) -> String {
        match self.layout {
            Layout::Debian => format!("etc/{}/main", version::major()),
            Layout::Plain => "data".into(),
        }
    }

    /// A host's mounts are its own. The program is copied to where the user `postgres` can read it.
    pub fn prepare(&self, binary: &Path) -> Result<()> {
        fs::create_dir(self.path(""))?;
        let program = repository("target/postgres/safetimer-postgres");
        fs::copy(program, self.path("safetimer-postgres"))
            .context("THE POSTGRESQL SUITE CANNOT RUN: start it with `make test-postgres`")?;
        fs::copy(binary, self.path("safetimer"))?;
        let (home, at) = (self.path(""), Self::HOME);
        let mount = format!("mount --bind {} {at}", home.display());
        self.shell(&format!("{mount} && chown postgres: {at}"))?;
        self.shell(&version::provide())?;
        Ok(())
    }

    pub fn create(&self) -> Result<()> {
        let options = "--no-sync --auth-local=peer --locale=C";
        let (major, config) = (version::major(), self.config_dir());
        self.shell(&match self.layout {
            Layout::Debian => format!(
                "PG_CLUSTER_CONF_ROOT=/mnt/etc runuser -u postgres -- pg_createcluster {major} main \
                 -d /mnt/data -l /mnt/log -p 5432 --start-conf manual \
                 -- {options} && sed -i /^external_pid_file/d /mnt/{config}/postgresql.conf"
            ),
            Layout::Plain => format!("runuser -u postgres -- initdb /mnt/data {options}"),
        })?;
        let settings = "unix_socket_directories = '/mnt'\nshared_buffers = 16MB\n\
                        dynamic_shared_memory_type = mmap\n";
        self.append("postgresql.conf", settings)?;
        self.append("pg_hba.conf", "host postgres postgres samenet trust\n")
    }

    pub fn append(&self, file: &str, text: &str) -> Result<()> {
        let path = self.path(&self.config_dir()).join(file);
        Ok(fs::write(&path, fs::read_to_string(&path)? + text)?)
    }

    /// Killed servers leave shared memory behind, which goes with its IPC namespace.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.host.safetimer("unshare");
        command
            .args(["--ipc", "sh", "-c", script])
            .env(
                "PATH",
                format!("/mnt:{}:/usr/sbin:/usr/bin:/sbin:/bin", version::bin()),
            )
            .env("LC_ALL", "C.UTF-8")
            .current_dir("/");
        command
    }

    pub fn attempt(&self, script: &str) -> Result<Output> {
        self.host.output(&self.command(script))
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        let output = self.attempt(script)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{script}` failed: {complaint}");
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    /// Runs `pg_ctl` on the cluster, as an operator would by hand.
    pub fn pg_ctl(&self, arguments: &str) -> Result<String> {
        let config = self.config_dir();
        let command = format!("pg_ctl -D /mnt/{config} -l /mnt/log {arguments}");
        self.as_owner(&format!("{command} || {{ tail /mnt/log >&2; false; }}"))
    }

    pub fn as_owner(&self, command: &str) -> Result<String> {
        self.shell(&format!("runuser -u postgres -- {command}"))
    }

    /// Fills a new table, which writes about that much WAL. The commit waits for no standby.
    pub fn write_wal(&self, table: &str, megabytes: u32) -> Result<()> {
        let rows = megabytes * ROWS_PER_MEGABYTE;
        self.sql(&format!(
            "set synchronous_commit = local; create table {table} as \
             select n, repeat('x', 140) from generate_series(1, {rows}) n"
        ))
        .map(drop)
    }

    pub fn order(&self, arguments: &str) -> Result<String> {
        self.shell(&recipe(arguments))
    }

    pub fn refuses(&self, arguments: &str, reason: &str) -> Result<()> {
        let output = self.attempt(&recipe(arguments))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let refused = output.status.code() == Some(2) && complaint.contains(reason);
        ensure!(refused, "`{arguments}` gave {}: {complaint}", output.status);
        Ok(())
    }

    pub fn sql(&self, statement: &str) -> Result<String> {
        self.shell(&psql(statement))
    }

    pub fn signal(&self, text: &str, signal: Signal) -> Result<()> {
        let found = self.host.find(text).into_iter();
        let reached = found.filter(|id| kill(*id, signal).is_ok()).count();
        ensure!(reached > 0, "no process has {text:?} in its command line");
        Ok(())
    }

    /// The name and the hash of every file in that directory.
    pub fn fingerprint(&self, directory: &str) -> Result<String> {
        self.shell(&format!(
            "find /mnt/{directory} -type f -exec cksum {{}} + | sort"
        ))
    }

    pub fn kept_directories(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.path(""))?.flatten().map(|it| it.path());
        let kept = entries.filter(|it| it.to_string_lossy().contains("data.kept-"));
        Ok(kept.collect())
    }
}

pub fn recipe(arguments: &str) -> String {
    format!("exec safetimer-postgres --settings /mnt/postgres.toml {arguments}")
}

pub fn psql(statement: &str) -> String {
    format!("exec runuser -u postgres -- psql -XAtq -h /mnt -c \"{statement}\"")
}
