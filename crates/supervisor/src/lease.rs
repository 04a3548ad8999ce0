//! `--lease`: for each incarnation, a `safetimer-lease` process takes the agent's side of the
//! control protocol. It is a program of its own to keep its client libraries out of the agent.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use safetimer_kernel::clock;
use safetimer_kernel::process::{self, Process};
use serde::{Deserialize, Serialize};

use crate::program;

pub const PROGRAM: &str = "safetimer-lease";
/// Takes the descriptor on which a [`Brief`] comes, and then the control protocol.
pub const SERVE: &str = "serve";
/// Takes a run directory, and clears away what killed processes have left.
pub const SWEEP: &str = "sweep";
/// A long-running `safetimer run` starts whichever `safetimer-lease` is installed by then.
pub const VERSION: u32 = 1;

/// The time that the program gets to release the lease and clear up, before it is killed.
pub const PARTING: Duration = Duration::from_secs(2);
const ADMISSION: Duration = Duration::from_secs(10);

/// The `--lease` options, as they were given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub url: String,
    pub term: Duration,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub servers: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Brief {
    pub version: u32,
    pub run_dir: PathBuf,
    pub options: Options,
    /// The command runs, and so needs the network, while it stands by.
    pub warm: bool,
    /// The last incarnation held the role, so the other standbys go first.
    pub defers: bool,
}

/// How to start the next incarnation's keeper.
pub(crate) struct Keepers {
    program: PathBuf,
    brief: Brief,
}

impl Keepers {
    pub fn find(run_dir: &Path, options: &Options, warm: bool) -> Result<Self> {
        let beside = std::env::current_exe().map(|own| own.with_file_name(PROGRAM));
        let mut places = beside.into_iter().chain(program::search(PROGRAM.as_ref()));
        let program = places.find(|path| program::is_runnable(path));
        let program = program.with_context(|| {
            format!(
                "--lease needs the program {PROGRAM}, which is neither beside this one nor in \
                 PATH; in SafeTimer's source, run `make install`, or \
                 `cargo install --locked --path crates/lease`"
            )
        })?;
        let brief = Brief {
            version: VERSION,
            run_dir: run_dir.into(),
            options: options.clone(),
            warm,
            defers: false,
        };
        Ok(Self { program, brief })
    }

    pub fn set_deferring(&mut self, defers: bool) {
        self.brief.defers = defers;
    }

    pub fn start(&self) -> io::Result<(UnixStream, Keeper)> {
        let (theirs, mut ours) = UnixStream::pair()?;
        ours.set_read_timeout(Some(ADMISSION))?;
        serde_json::to_writer(&ours, &self.brief)?;
        ours.write_all(b"\n")?;
        let mut command = detached(&self.program);
        let fd = process::hand_down(&mut command, theirs.into());
        let keeper = Keeper {
            child: command.arg(SERVE).arg(fd.to_string()).spawn()?,
            program: self.program.clone(),
            run_dir: self.brief.run_dir.clone(),
        };
        Ok((ours, keeper))
    }
}

/// A running `safetimer-lease`. It ends by itself once its connection closes.
pub(crate) struct Keeper {
    child: Child,
    program: PathBuf,
    run_dir: PathBuf,
}

impl Keeper {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !ends_well(&mut self.child) {
            let mut sweep = detached(&self.program);
            if let Ok(mut sweeper) = sweep.arg(SWEEP).arg(&self.run_dir).spawn() {
                ends_well(&mut sweeper);
            }
        }
    }
}

/// Out of the terminal's reach: the lease must last while the command shuts down after a Ctrl-C.
fn detached(program: &Path) -> Command {
    let mut command = Command::new(program);
    (command.process_group(0).stdin(Stdio::null())).stdout(Stdio::null());
    command
}

fn ends_well(child: &mut Child) -> bool {
    let until = clock::now() + PARTING;
    if let Ok(process) = Process::open(Pid::from_raw(child.id() as i32)) {
        while clock::now() < until && !clock::wait([process.as_fd()], until)[0] {}
    }
    (child.kill().and_then(|()| child.wait())).is_ok_and(|status| status.success())
}
