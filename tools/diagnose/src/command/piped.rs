//! Whether standard input holds evidence, when no file is named. `ssh` and CI systems leave an idle
//! pipe there, and a shell may be reading its script from it: both mean a live diagnosis.

use std::fs::{self, File};
use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// For a writer that is not known to be part of the same pipeline.
const PATIENCE_MS: u16 = 100;

fn descriptor(pid: &str, fd: u8) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()
}

fn parent(pid: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("PPid:"))?;
    Some(line.trim().into())
}

fn is_shell_without_script(pid: &str) -> bool {
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let mut words = command.split_terminator('\0');
    words.next().is_some_and(|it| it.ends_with("sh")) && words.all(|it| it.starts_with('-'))
}

pub fn has_evidence() -> io::Result<bool> {
    let stdin = io::stdin();
    let metadata = File::from(stdin.as_fd().try_clone_to_owned()?).metadata()?;
    let input = descriptor("self", 0);
    let ancestors = || std::iter::successors(parent("self"), |pid| parent(pid));
    let mut sharing = ancestors().take_while(|pid| descriptor(pid, 0) == input);
    if sharing.any(|pid| is_shell_without_script(&pid)) {
        return Ok(false);
    }
    if !metadata.file_type().is_fifo() && !metadata.file_type().is_socket() {
        return Ok(metadata.is_file() && metadata.len() > 0);
    }
    let runs_the_writer = |pid: String| {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        (children.unwrap_or_default().split_whitespace()).any(|it| descriptor(it, 1) == input)
    };
    // Three steps up is past `sudo`.
    let patience = match input.is_some() && ancestors().take(3).any(runs_the_writer) {
        true => PollTimeout::NONE,
        false => PATIENCE_MS.into(),
    };
    let ready = poll(
        &mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)],
        patience,
    )?;
    Ok(ready > 0 && !stdin.lock().fill_buf()?.is_empty())
}
