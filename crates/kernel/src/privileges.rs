//! What the agent needs of the kernel, checked up front so that the error can name it, and what a
//! member does without.

use anyhow::{Context, Result, ensure};
use caps::CapSet;
use caps::Capability::{self, CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN};
use nix::sys::prctl::set_no_new_privs;

/// `CAP_SYS_ADMIN` covers loading eBPF, and is the only way to reopen an earlier agent's gates.
const NEEDED: [(Capability, &str); 3] = [
    (CAP_SYS_ADMIN, "CAP_SYS_ADMIN (to load and find gates)"),
    (CAP_NET_ADMIN, "CAP_NET_ADMIN (to attach gates)"),
    (CAP_NET_RAW, "CAP_NET_RAW (to send heartbeats and barriers)"),
];

pub fn check_capabilities() -> Result<()> {
    let held = caps::read(None, CapSet::Effective).context("cannot read capabilities")?;
    let missing = NEEDED.iter().filter(|(it, _)| !held.contains(it));
    let missing: Vec<&str> = missing.map(|(_, what)| *what).collect();
    ensure!(
        missing.is_empty(),
        "missing privileges: run the agent as root, or grant {}",
        missing.join(", ")
    );
    Ok(())
}

/// No program that the calling thread goes on to run can have `CAP_NET_ADMIN`.
pub fn give_up_net_admin() -> Result<()> {
    // Only root can change its bounds. For anyone else, gaining no privilege does as well.
    if caps::drop(None, CapSet::Bounding, CAP_NET_ADMIN).is_err() {
        set_no_new_privs()?;
    }
    let mut sets = [CapSet::Inheritable, CapSet::Effective, CapSet::Permitted].into_iter();
    (sets.try_for_each(|it| caps::drop(None, it, CAP_NET_ADMIN)))
        .context("cannot give up CAP_NET_ADMIN")
}

pub fn check_btf() -> Result<()> {
    ensure!(
        std::path::Path::new("/sys/kernel/btf/vmlinux").exists(),
        "the kernel describes no types in /sys/kernel/btf/vmlinux; use one built with \
         CONFIG_DEBUG_INFO_BTF, as the distributions' are"
    );
    Ok(())
}
