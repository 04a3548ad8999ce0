//! The gates of service addresses and of the whole host: one program on every link's egress.
//!
//! Like a member's gate, it is attached with no link, so it outlives the agent and needs no mount.
//! The next agent finds it on the links, and takes over its maps.

pub mod addresses;
mod announce;
mod backstop;
mod cidr;
mod egress;
mod exemption;
mod hook;
pub mod late;
mod program;
mod tables;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use libbpf_rs::ProgramHandle;

pub use announce::Announcer;
use backstop::Backstop;
pub use cidr::parse_cidr;
use egress::Egress;
pub use exemption::Exemption;
use hook::Hook;
pub use tables::{Holding, MAX_ADDRESSES, MAX_EXEMPTIONS, Tables};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/fence.rs"));
}

/// Tells one agent's gate from those of others in the same network namespace.
#[derive(Clone, Debug)]
pub struct Owner {
    pub run_dir: PathBuf,
    /// The agent must hold this port.
    pub socket: SocketAddr,
}

/// Dropping it leaves the gate in place.
pub struct Fence {
    pub tables: Arc<Tables>,
    egress: Egress,
    backstop: Backstop,
}

impl Fence {
    /// A gate that mutes nothing, and is on no link until [`Fence::cover`].
    pub fn create(owner: &Owner) -> Result<Self> {
        let mut fence = Self::load(owner, None)?;
        fence.settle();
        Ok(fence)
    }

    /// Takes over the gate that an earlier agent left, if it left one.
    pub fn adopt(owner: &Owner) -> Result<Option<Self>> {
        let mut fence = Self::share(owner)?;
        fence.iter_mut().for_each(Self::settle);
        Ok(fence)
    }

    /// Like [`Fence::adopt`], but it disturbs no agent that still runs, until [`Fence::settle`].
    pub fn share(owner: &Owner) -> Result<Option<Self>> {
        let mut programs = egress::programs(Hook::choose())?;
        programs.extend(backstop::pinned_programs(&owner.run_dir));
        for program in programs {
            if let Some(tables) = Tables::left_for(owner, program)? {
                return Self::load(owner, Some(&tables)).map(Some);
            }
        }
        Ok(None)
    }

    fn load(owner: &Owner, earlier: Option<&Tables>) -> Result<Self> {
        let (mut first, mut second) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let loaded =
            match backstop::is_supported().then(|| program::load(&mut first, earlier, true)) {
                Some(Ok(loaded)) => loaded,
                _ => program::load(&mut second, earlier, false)
                    .context("cannot load the gate for addresses and host scope")?,
            };
        let tables = Tables::of(&loaded.maps, owner)?;
        let twins = [
            ProgramHandle::try_from(&loaded.progs.safetimer_fence)?,
            ProgramHandle::try_from(&loaded.progs.safetimer_twin)?,
        ];
        Ok(Self {
            egress: Egress::new(Hook::choose(), twins, tables.id()?),
            backstop: Backstop::attach(&loaded.progs.safetimer_stop, &owner.run_dir),
            tables: Arc::new(tables),
        })
    }

    pub fn settle(&mut self) {
        self.backstop.settle();
    }

    /// Puts the gate first on every link where it is not. A failure on one does not skip the rest.
    pub fn cover(&self) -> Result<()> {
        self.egress.cover()
    }

    /// What is lacking for links that appear while no agent can gate them.
    pub fn shortcoming(&self) -> Option<&str> {
        self.backstop.shortcoming()
    }

    pub fn remove(mut self) -> Result<()> {
        self.backstop.remove();
        self.egress.uncover()
    }
}

/// The maps of every agent's gate on this namespace's links, whether or not that agent lives.
pub(crate) fn installed() -> Result<Vec<Tables>> {
    let programs = egress::programs(Hook::choose())?.into_iter();
    programs
        .filter_map(|it| Tables::of_program(it).transpose())
        .collect()
}

/// Lets a test take an older kernel's path in a debug build, as with `SAFETIMER_WITHOUT=tcx,netfilter`.
pub(crate) fn must_do_without(feature: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var("SAFETIMER_WITHOUT")
            .is_ok_and(|list| list.split(',').any(|it| it == feature))
}

/// libbpf returns the negated error, not -1.
fn checked(status: i32) -> std::io::Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(std::io::Error::from_raw_os_error(-status)),
    }
}
