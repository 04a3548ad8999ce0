//! A FUSE filesystem of one file, whose writes can be blocked.
//!
//! Unlike a frozen filesystem, it needs no thawing: when this process ends, however that happens,
//! the kernel fails every request. The mount goes with the host's namespace.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::Result;
use nix::libc::{ENOSYS, S_IFREG};
use nix::mount::{MsFlags, mount};
use safetimer_lab::Host;

use super::pump::{Pump, open_device};

const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const WRITE: u32 = 16;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
/// Keeps the page cache from absorbing a write.
const DIRECT_IO: u32 = 1;

pub struct Disk {
    pub file: PathBuf,
    pub server: Pump,
}

impl Disk {
    pub fn mount(host: &Host) -> Result<Self> {
        let file = host.dir().join("log");
        File::create(&file)?;
        let device = open_device("/dev/fuse")?;
        let fd = device.as_raw_fd();
        let options = format!("fd={fd},rootmode={S_IFREG:o},user_id=0,group_id=0");
        let (fuse, flags) = (Some("fuse"), MsFlags::empty());
        host.enter(|| Ok(mount(fuse, &file, fuse, flags, Some(&*options))?))?;
        let mut replies = device.try_clone()?;
        let server = Pump::start(device, move |request| {
            let _its_caller_was_killed = answer(request).map(|reply| replies.write(&reply));
        });
        Ok(Self { file, server })
    }
}

/// The layouts are those of `linux/fuse.h`, version 7.31, in 32-bit words.
fn answer(request: &[u8]) -> Option<Vec<u8>> {
    let (words, _) = request.as_chunks();
    let word = |place: usize| words.get(place).copied().map(u32::from_ne_bytes);
    let reply = |error: i32, size: usize, fields: &[(usize, u32)]| {
        let mut body = vec![0; size];
        for &(place, value) in fields {
            body[place] = value;
        }
        let length = 4 * (4 + size as u32);
        let header = [length, (-error).cast_unsigned(), word(2)?, word(3)?];
        let all = header.into_iter().chain(body);
        Some(all.flat_map(u32::to_ne_bytes).collect())
    };
    match word(1)? {
        INIT => reply(0, 16, &[(0, 7), (1, 31), (5, 4096)]),
        GETATTR => reply(0, 26, &[(19, S_IFREG | 0o600), (20, 1)]),
        OPEN => reply(0, 4, &[(2, DIRECT_IO)]),
        WRITE => reply(0, 2, &[(0, word(14)?)]),
        FORGET | BATCH_FORGET | INTERRUPT => None,
        _ => reply(ENOSYS, 0, &[]),
    }
}
