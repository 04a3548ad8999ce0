//! Finding a program as `exec` would.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::exit_code::{NOT_EXECUTABLE, NOT_FOUND};

/// The places where `exec` would look for a program.
pub fn search(program: &OsStr) -> Vec<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        vec![program.into()]
    } else {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        (std::env::split_paths(&path).map(|dir| dir.join(program))).collect()
    }
}

pub fn is_runnable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// A standby must find a mistyped command now, not during a failover.
pub fn check_runnable(program: &OsStr) -> Result<(), (u8, String)> {
    let candidates = search(program);
    let shown = program.display();
    if candidates.iter().any(|path| is_runnable(path)) {
        Ok(())
    } else if candidates.iter().any(|path| path.exists()) {
        Err((NOT_EXECUTABLE, format!("{shown} is not executable")))
    } else {
        Err((NOT_FOUND, format!("{shown}: command not found")))
    }
}
