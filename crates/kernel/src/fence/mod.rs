//! The gates of service addresses and of the whole host: one program on every link's egress.
//!
//! Like a member's gate, it is attached with no link, so it outlives the agent and needs no mount.
//! The next agent finds it on the links, and adopts its maps.

pub mod addresses;
mod announce;
mod backstop;
mod cidr;
mod egress;
mod endings;
mod exemption;
mod holding;
pub mod late;
mod segments;
mod standby;
pub mod subnet;
mod tables;

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{OpenObject, ProgramHandle};

pub use announce::Announcer;
use backstop::Backstop;
pub use cidr::ServiceAddress;
pub use egress::Egress;
pub use exemption::Exemption;
pub use holding::{Configured, Holding, Scoped};
pub use segments::{Segment, Segments, Step};
pub use standby::Standby;
pub use tables::{MAX_ADDRESSES, MAX_EXEMPTIONS, Owner, Tables};

use crate::skeleton::fence::{FenceSkel, FenceSkelBuilder};

/// Dropping it leaves the gate in place.
pub struct Fence {
    pub tables: Arc<Tables>,
    pub egress: Arc<Egress>,
    pub standby: Arc<Mutex<Standby>>,
    backstop: Backstop,
}

impl Fence {
    /// A gate that mutes nothing, and is on no link until [`Egress::cover`].
    pub fn create(owner: &Owner) -> Result<Self> {
        let mut fence = Self::load(owner, None)?;
        fence.settle();
        Ok(fence)
    }

    /// Adopts the gate that an earlier agent left, if it left one.
    pub fn adopt(owner: &Owner) -> Result<Option<Self>> {
        let mut fence = Self::share(owner)?;
        fence.iter_mut().for_each(Self::settle);
        Ok(fence)
    }

    /// Like [`Fence::adopt`], but it disturbs no agent that still runs, until [`Fence::settle`].
    pub fn share(owner: &Owner) -> Result<Option<Self>> {
        let mut programs = egress::programs()?;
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
        let loaded = match backstop::is_supported()
            .then(|| load_programs(&mut first, owner, earlier, true))
        {
            Some(Ok(loaded)) => loaded,
            _ => load_programs(&mut second, owner, earlier, false)
                .context("cannot load the gate for addresses and host scope")?,
        };
        let tables = Arc::new(Tables::of(&loaded.maps, owner)?);
        let ingress = ProgramHandle::try_from(&loaded.progs.safetimer_peer)?;
        let twins = [
            ProgramHandle::try_from(&loaded.progs.safetimer_fence)?,
            ProgramHandle::try_from(&loaded.progs.safetimer_twin)?,
        ];
        Ok(Self {
            egress: Arc::new(Egress::new(twins, tables.id()?)),
            standby: Arc::new(Mutex::new(Standby::new(Arc::clone(&tables), ingress))),
            backstop: Backstop::attach(&loaded.progs.safetimer_stop, &owner.run_dir),
            tables,
        })
    }

    pub fn settle(&mut self) {
        self.backstop.settle();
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

/// With `earlier`, the new programs share its maps, so old and new judge every packet alike.
fn load_programs<'a>(
    object: &'a mut MaybeUninit<OpenObject>,
    owner: &Owner,
    earlier: Option<&Tables>,
    netfilter: bool,
) -> Result<FenceSkel<'a>> {
    let mut open = FenceSkelBuilder::default().open(object)?;
    open.progs.safetimer_stop.set_autoload(netfilter);
    let constants = open.maps.rodata_data.as_mut().expect("it has constants");
    for (place, address) in constants.agent_addresses.iter_mut().zip(&owner.addresses) {
        *place = crate::address::to_kernel(*address);
    }
    if let Some(tables) = earlier {
        tables.lend(&mut open.maps)?;
    }
    Ok(open.load()?)
}

/// The maps of every agent's gate on this namespace's links, whether or not that agent lives.
pub(crate) fn installed() -> Result<Vec<Tables>> {
    let programs = egress::programs()?.into_iter();
    programs
        .filter_map(|it| Tables::of_program(it).transpose())
        .collect()
}

/// The addresses whose last holder here has not been cleared away.
pub fn uncleared() -> Result<Vec<IpAddr>> {
    let mut found = Vec::new();
    for tables in installed()? {
        found.extend((tables.addresses()?.into_iter()).filter_map(|(_, it)| Some(it?.cidr.addr())));
    }
    Ok(found)
}
