//! The least that any gate of this design can cost: the three hooks of process scope, with programs
//! that read the clock where ours do, and pass every packet.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{SYS_bpf, syscall};
use nix::net::if_::if_nametoindex;
use safetimer_lab::Host;

/// These are from `linux/bpf.h`.
const LOAD: i32 = 5;
const ATTACH: i32 = 8;
const TC: u64 = 3;
const CGROUP: u64 = 8;
const CGROUP_EGRESS: u64 = 1;
const TCX_INGRESS: u64 = 46;
const TCX_EGRESS: u64 = 47;
const BESIDE_OTHERS: u64 = 2;
const READ_CLOCK: u64 = 125 << 32 | 0x85;
const EXIT: u64 = 0x95;

const fn result(value: i32) -> u64 {
    (value as u32 as u64) << 32 | 0xb7
}

/// They go with the host. It takes Linux 6.6.
pub fn attach(host: &Host) -> Result<()> {
    let cgroup = File::open(host.cgroup())?;
    let hook = (
        cgroup.as_raw_fd() as u32,
        CGROUP_EGRESS | BESIDE_OTHERS << 32,
    );
    load_and_attach(CGROUP, &[READ_CLOCK, result(1), EXIT], hook)?;
    host.enter(|| {
        let link = if_nametoindex("eth0")?;
        load_and_attach(TC, &[READ_CLOCK, result(-1), EXIT], (link, TCX_EGRESS))?;
        load_and_attach(TC, &[result(-1), EXIT], (link, TCX_INGRESS))
    })
}

#[allow(unsafe_code)]
fn load_and_attach(kind: u64, code: &[u64], (target, how): (u32, u64)) -> Result<()> {
    let bpf = |command: i32, words: &[u64]| {
        // SAFETY: the kernel only reads the words, and what those of a load point to.
        Errno::result(unsafe { syscall(SYS_bpf, command, words.as_ptr(), size_of_val(words)) })
    };
    let (count, license) = (code.len() as u64, c"GPL".as_ptr() as u64);
    let fd = bpf(LOAD, &[kind | count << 32, code.as_ptr() as u64, license])?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let program = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let pair = u64::from(target) | (program.as_raw_fd() as u64) << 32;
    bpf(ATTACH, &[pair, how]).map(drop).context("cannot attach")
}
