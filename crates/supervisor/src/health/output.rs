//! The end of what a check has written. The runner keeps it in a file in memory, which never
//! blocks, and which the supervisor can read even while the check hangs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};

const MAX_BYTES: usize = 512;
const MAX_LINES: usize = 5;

pub fn create() -> io::Result<File> {
    Ok(memfd_create("check", MFdFlags::MFD_CLOEXEC)?.into())
}

pub struct Tail {
    file: File,
    bytes: Vec<u8>,
}

impl Tail {
    pub fn new(file: File) -> Self {
        let bytes = Vec::new();
        Self { file, bytes }
    }

    pub fn add(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
        self.bytes
            .drain(..self.bytes.len().saturating_sub(MAX_BYTES));
        let _only_an_explanation = self.file.write_all_at(&self.bytes, 0);
    }
}

/// The last lines, in quotes and escaped, so that they cannot forge a line or steer a terminal.
pub fn quote(file: &File) -> Option<String> {
    let mut bytes = [0; MAX_BYTES];
    let length = file.read_at(&mut bytes, 0).ok()?;
    let text = String::from_utf8_lossy(&bytes[..length]);
    let lines = Vec::from_iter(text.lines().map(str::trim_end).filter(|it| !it.is_empty()));
    let last = lines[lines.len().saturating_sub(MAX_LINES)..].join("\n");
    (!last.is_empty()).then(|| format!("{last:?}"))
}
