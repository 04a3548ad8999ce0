//! Holds up or fails one thread's system calls, with strace.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::libc::{SYS_recvfrom, SYS_sendto, c_long};
use safetimer_lab::{Host, Process};

use super::tools::prints;

pub struct Call(&'static str, c_long);

pub const SEND: Call = Call("sendto", SYS_sendto);
pub const RECEIVE: Call = Call("recvfrom", SYS_recvfrom);

/// Dropping it kills strace, which lets the thread go on.
pub struct Tracer {
    strace: Process,
    task: PathBuf,
    call: Call,
}

impl Tracer {
    pub fn delay(host: &Host, process: &Process, thread: Option<&str>, call: Call) -> Result<Self> {
        Self::attach(host, task(process, thread)?, call, "delay_enter=60s")
    }

    /// Returns once a call has failed.
    pub fn fail(host: &Host, process: &Process, thread: Option<&str>, call: Call) -> Result<Self> {
        let tracer = Self::attach(host, task(process, thread)?, call, "error=ENOBUFS")?;
        prints(&tracer.strace, "(INJECTED)")?;
        Ok(tracer)
    }

    fn attach(host: &Host, task: PathBuf, call: Call, fault: &str) -> Result<Self> {
        let mut command = Command::new("strace");
        command.arg(format!("--trace={}", call.0));
        command.arg(format!("--inject={}:{fault}", call.0));
        command.arg("-p").arg(task.file_name().context("no id")?);
        let strace = host.spawn(&command)?;
        prints(&strace, "attached")?;
        Ok(Self { strace, task, call })
    }

    /// Whether the thread is stopped at the door of the call.
    pub fn is_holding(&self) -> Result<bool> {
        let read = |name| fs::read_to_string(self.task.join(name));
        let in_call = read("syscall")?.starts_with(&format!("{} ", self.call.1));
        Ok(in_call && read("status")?.contains("tracing stop"))
    }

    pub fn is_attached(&self) -> Result<bool> {
        Ok(self.strace.status()?.is_none())
    }
}

/// The thread of that name, or else the main one.
fn task(process: &Process, thread: Option<&str>) -> Result<PathBuf> {
    let tasks = PathBuf::from(format!("/proc/{}/task", process.pid()));
    let Some(name) = thread else {
        return Ok(tasks.join(process.pid().to_string()));
    };
    (fs::read_dir(tasks)?.flatten().map(|entry| entry.path()))
        .find(|task| fs::read_to_string(task.join("comm")).is_ok_and(|it| it.trim() == name))
        .with_context(|| format!("no thread is called {name}"))
}
