//! The gate again, at netfilter, for links that appear while no agent can attach it to them.
//!
//! Netfilter takes programs only through links, so this alone needs a mount to outlive the agent.

use std::ffi::CString;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{
    Link, NF_INET_POST_ROUTING, NFPROTO_IPV4, NFPROTO_IPV6, NetfilterOpts, Program, ProgramMut,
    libbpf_sys,
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use crate::bpf::{checked, must_do_without};

const FAMILIES: [(i32, &str); 2] = [(NFPROTO_IPV4, "ipv4"), (NFPROTO_IPV6, "ipv6")];
/// Late, so that it sees the source that NAT has chosen.
const PRIORITY: u32 = 1 << 30;

pub struct Backstop {
    dir: PathBuf,
    links: Vec<Link>,
    shortcoming: Option<String>,
}

pub fn is_supported() -> bool {
    let kind = libbpf_sys::BPF_PROG_TYPE_NETFILTER;
    // SAFETY: the options must be null.
    !must_do_without("netfilter")
        && unsafe { libbpf_sys::libbpf_probe_bpf_prog_type(kind, std::ptr::null()) } == 1
}

pub fn pinned_programs(run_dir: &Path) -> Vec<u32> {
    let pins = FAMILIES.iter().map(|(_, name)| dir(run_dir).join(name));
    let program = |pin| Some(Link::open(pin).ok()?.info().ok()?.prog_id);
    // libbpf would print an error for each that is missing.
    pins.filter(|pin| pin.exists())
        .filter_map(program)
        .collect()
}

fn dir(run_dir: &Path) -> PathBuf {
    run_dir.join("fence")
}

impl Backstop {
    pub fn attach(program: &ProgramMut<'_>, run_dir: &Path) -> Self {
        let mut backstop = Self {
            dir: dir(run_dir),
            links: Vec::new(),
            shortcoming: None,
        };
        let attached = backstop
            .link(program)
            .context("is frozen or dead is not gated");
        backstop.note(attached);
        backstop
    }

    /// Makes it outlive the agent, in place of any earlier agent's.
    pub fn settle(&mut self) {
        if self.shortcoming.is_none() {
            let pinned = self.pin().context("is dead is not gated");
            self.note(pinned);
        }
    }

    fn note(&mut self, outcome: Result<()>) {
        self.shortcoming = (outcome.err())
            .map(|error| format!("an interface that appears while the agent {error:#}"));
    }

    fn link(&mut self, program: &ProgramMut<'_>) -> Result<()> {
        ensure!(
            program.autoload(),
            "that takes eBPF at netfilter, from Linux 6.4"
        );
        // No two programs may share a priority, and an earlier agent's is still there.
        let priority = PRIORITY + Program::id_from_fd(program.as_fd())? % (PRIORITY / 2);
        for (protocol_family, _) in FAMILIES {
            let options = NetfilterOpts {
                protocol_family,
                hooknum: NF_INET_POST_ROUTING,
                priority: priority as i32,
                ..Default::default()
            };
            self.links
                .push(program.attach_netfilter_with_opts(options)?);
        }
        Ok(())
    }

    /// Each pin replaces an earlier agent's by a rename, so there is no moment without one.
    fn pin(&mut self) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        if statfs(&self.dir)?.filesystem_type() != BPF_FS_MAGIC {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(
                Some("bpf"),
                &self.dir,
                Some("bpf"),
                flags,
                Some("mode=0700"),
            )
            .with_context(|| format!("cannot mount a bpffs on {}", self.dir.display()))?;
        }
        let aside = self.dir.join("new");
        for (link, (_, name)) in self.links.iter().zip(FAMILIES) {
            let _none_left_over = fs::remove_file(&aside);
            // libbpf's own call refuses a link whose pin someone else has removed.
            let path = CString::new(aside.as_os_str().as_bytes())?;
            // SAFETY: `path` is a C string that outlives the call.
            checked(unsafe { libbpf_sys::bpf_obj_pin(link.as_fd().as_raw_fd(), path.as_ptr()) })?;
            fs::rename(&aside, self.dir.join(name))?;
        }
        Ok(())
    }

    pub fn shortcoming(&self) -> Option<&str> {
        self.shortcoming.as_deref()
    }

    pub fn remove(&mut self) {
        for (_, name) in FAMILIES {
            let _never_pinned = fs::remove_file(self.dir.join(name));
        }
        self.links.clear();
        let _never_mounted = umount2(&self.dir, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
        let _never_made = fs::remove_dir(&self.dir);
    }
}
