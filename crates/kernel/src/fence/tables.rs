//! The maps that say which record each address, and the host, obeys.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use libbpf_rs::{MapCore, MapHandle};

use super::endings::Endings;
use super::exemption::Exemption;
use super::holding::{Holding, Scoped};
use crate::address::{from_kernel, to_kernel};
use crate::bpf::{self, Maps, Plain};
use crate::gate::Gate;
use crate::skeleton::fence::{FenceMaps, OpenFenceMaps, types};

/// These match `bpf/gate/fence_maps.h`.
pub const MAX_ADDRESSES: usize = 256;
pub const MAX_EXEMPTIONS: usize = 32;
const PROGRAMS: [&str; 3] = ["safetimer_fence", "safetimer_twin", "safetimer_stop"];
const OWNER: &str = "safetimer_owner";

/// The maps' version. The kernel takes only records of one size, so that is part of it.
const LAYOUT: u64 = 1 << 32 | size_of::<types::gate>() as u64;
const ONLY_KEY: u32 = 0;

/// Tells one agent's gate from those of others in the same network namespace.
#[derive(Clone, Debug)]
pub struct Owner {
    pub run_dir: PathBuf,
    /// The agent must hold this port.
    pub socket: SocketAddr,
    /// All that it sends from, which a fenced host does not mute.
    pub addresses: Vec<IpAddr>,
}

pub struct Tables {
    owner: MapHandle,
    addresses: MapHandle,
    host: MapHandle,
    exemptions: MapHandle,
    records: MapHandle,
    /// An earlier release's gate lacks these four.
    endings: Option<Endings>,
    pub(super) segments: Option<MapHandle>,
    pub(super) direct: Option<MapHandle>,
    pub(super) inner: Option<MapHandle>,
}

impl Tables {
    pub(super) fn of(maps: &FenceMaps<'_>, owner: &Owner) -> Result<Self> {
        let tables = Self {
            owner: MapHandle::try_from(&maps.safetimer_owner)?,
            addresses: MapHandle::try_from(&maps.safetimer_addrs)?,
            host: MapHandle::try_from(&maps.safetimer_host)?,
            exemptions: MapHandle::try_from(&maps.safetimer_allow)?,
            records: MapHandle::try_from(&maps.safetimer_gates)?,
            endings: Some(Endings::new(MapHandle::try_from(&maps.safetimer_ends)?)),
            segments: Some(MapHandle::try_from(&maps.safetimer_conns)?),
            direct: Some(MapHandle::try_from(&maps.safetimer_dsr)?),
            inner: Some(MapHandle::try_from(&maps.safetimer_inner)?),
        };
        let owner = types::owner {
            layout: LAYOUT,
            run_dir: fingerprint(owner),
            address: to_kernel(owner.socket.ip()),
            port: owner.socket.port().into(),
        };
        write(&tables.owner, ONLY_KEY, owner)?;
        Ok(tables)
    }

    /// The maps of a program, if an earlier agent of this host left it.
    pub(super) fn left_for(new: &Owner, program: u32) -> Result<Option<Self>> {
        let mut maps = Maps::of(program, &PROGRAMS)?;
        let Some(owner) = maps.take(OWNER) else {
            return Ok(None);
        };
        let left: types::owner = read(&owner, ONLY_KEY)?;
        let socket = SocketAddr::new(from_kernel(left.address), left.port as u16);
        // The port may have been changed. But containers can have the same path and live together.
        let in_use =
            || UdpSocket::bind(socket).is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse);
        if socket != new.socket && (left.run_dir != fingerprint(new) || in_use()) {
            return Ok(None);
        }
        Self::assemble(owner, maps).map(Some)
    }

    /// The maps of a program, if it is some agent's gate.
    pub(super) fn of_program(program: u32) -> Result<Option<Self>> {
        let mut maps = Maps::of(program, &PROGRAMS)?;
        let owner = maps.take(OWNER);
        owner.map(|owner| Self::assemble(owner, maps)).transpose()
    }

    fn assemble(owner: MapHandle, mut maps: Maps) -> Result<Self> {
        ensure!(
            read::<types::owner>(&owner, ONLY_KEY)?.layout == LAYOUT,
            "another version of SafeTimer left a gate on this host's interfaces; start that \
             version's agent, run `safetimer unfence` and stop it, or reboot"
        );
        let mut take = |name| maps.take(name).context("the gate lacks a map");
        Ok(Self {
            owner,
            addresses: take("safetimer_addrs")?,
            host: take("safetimer_host")?,
            exemptions: take("safetimer_allow")?,
            records: take("safetimer_gates")?,
            endings: maps.take("safetimer_ends").map(Endings::new),
            segments: maps.take("safetimer_conns"),
            direct: maps.take("safetimer_dsr"),
            inner: maps.take("safetimer_inner"),
        })
    }

    pub(super) fn lend(&self, maps: &mut OpenFenceMaps<'_>) -> Result<()> {
        maps.safetimer_owner.reuse_fd(self.owner.as_fd())?;
        maps.safetimer_addrs.reuse_fd(self.addresses.as_fd())?;
        maps.safetimer_host.reuse_fd(self.host.as_fd())?;
        maps.safetimer_allow.reuse_fd(self.exemptions.as_fd())?;
        for (own, new) in [
            (&self.segments, &mut maps.safetimer_conns),
            (&self.direct, &mut maps.safetimer_dsr),
            (&self.inner, &mut maps.safetimer_inner),
        ] {
            own.iter().try_for_each(|it| new.reuse_fd(it.as_fd()))?;
        }
        if let Some(endings) = &self.endings {
            maps.safetimer_ends.reuse_fd(endings.map.as_fd())?;
        }
        Ok(maps.safetimer_gates.reuse_fd(self.records.as_fd())?)
    }

    /// Tells these maps from any others.
    pub fn id(&self) -> Result<u32> {
        Ok(self.owner.info()?.info.id)
    }

    /// The [`Tables::id`] of a program, if it is some agent's gate.
    pub(super) fn id_of(program: u32) -> Result<Option<u32>> {
        let owner = Maps::of(program, &PROGRAMS)?.take(OWNER);
        owner.map(|map| Ok(map.info()?.info.id)).transpose()
    }

    /// Lets addresses and the host be pointed at a member's record. It takes milliseconds.
    pub fn enrol(&self, gate: &Gate) -> Result<()> {
        gate.enter_in(&self.records, gate.token())
    }

    /// Whatever still points at the record stays muted. It takes milliseconds.
    pub fn dismiss(&self, token: u64) {
        bpf::remove(&self.records, token);
    }

    pub fn enrolled(&self) -> Result<Vec<Gate>> {
        let mut gates = Vec::new();
        for token in bpf::keys(&self.records) {
            gates.extend(Gate::find(read(&self.records, token)?, token)?);
        }
        Ok(gates)
    }

    /// Mutes what this host itself sends from the address.
    pub fn stand_by(&self, address: Scoped) -> Result<()> {
        self.set(address, types::service::default())
    }

    fn set(&self, address: Scoped, service: types::service) -> Result<()> {
        self.doubt(address)?;
        write(&self.addresses, address.key(), service)
    }

    fn doubt(&self, address: Scoped) -> Result<()> {
        (self.endings.iter()).try_for_each(|it| it.doubt(address.key()))
    }

    /// Lets the gate pass packets quickly again, after changes to the addresses. It must not run
    /// beside one.
    pub fn summarise(&self) -> Result<()> {
        let holder = |key| Ok((key, read::<types::service>(&self.addresses, key)?.holder));
        let holders = || bpf::keys(&self.addresses).into_iter().map(holder).collect();
        (self.endings.iter()).try_for_each(|it| it.update(holders))
    }

    /// Lets the address speak for as long as this gate is open, and mutes all of it afterwards.
    pub fn hold(&self, holding: Holding, gate: &Gate) -> Result<()> {
        let service = types::service {
            holder: gate.token(),
            link: holding.link,
            prefix: holding.cidr.prefix_len().into(),
        };
        self.set(holding.scoped(), service)?;
        self.forget_direct(holding.scoped());
        Ok(())
    }

    pub fn forget(&self, address: Scoped) {
        let _then_only_slower = self.doubt(address);
        bpf::remove(&self.addresses, address.key());
        self.forget_direct(address);
    }

    fn forget_direct(&self, address: Scoped) {
        self.direct
            .iter()
            .for_each(|it| bpf::remove(it, address.key()));
    }

    pub fn addresses(&self) -> Result<Vec<(Scoped, Option<Holding>)>> {
        let entry = |key: [u8; 16]| {
            let service: types::service = read(&self.addresses, key)?;
            let (address, link, prefix) =
                (Scoped::from_key(key), service.link, service.prefix as u8);
            let cidr = IpNet::new(address.ip, prefix)?;
            let holding = (service.holder != 0).then_some(Holding { cidr, link });
            Ok((address, holding))
        };
        bpf::keys(&self.addresses).into_iter().map(entry).collect()
    }

    /// The token of the record that an address obeys, or zero on a standby.
    pub(crate) fn holder(&self, address: Scoped) -> Result<u64> {
        Ok(read::<types::service>(&self.addresses, address.key())?.holder)
    }

    /// The token of the record that the whole host obeys.
    pub fn host(&self) -> Result<Option<u64>> {
        Ok(Some(read(&self.host, ONLY_KEY)?).filter(|token| *token != 0))
    }

    /// From this gate's first opening on, the host speaks only while it is open.
    pub fn engage_host(&self, gate: &Gate, exemptions: &[Exemption]) -> Result<()> {
        let mut all = types::exemptions::default();
        for (slot, exemption) in all.list.iter_mut().zip(exemptions) {
            *slot = exemption.to_kernel();
        }
        write(&self.exemptions, ONLY_KEY, all)?;
        write(&self.host, ONLY_KEY, gate.token())
    }

    pub fn free_host(&self) -> Result<()> {
        write(&self.host, ONLY_KEY, 0u64)
    }

    pub fn exemptions(&self) -> Result<Vec<Exemption>> {
        let all: types::exemptions = read(&self.exemptions, ONLY_KEY)?;
        Ok(all.list.iter().map_while(Exemption::from_kernel).collect())
    }
}

/// FNV-1a, which no later compiler or library can change.
fn fingerprint(owner: &Owner) -> u64 {
    let bytes = owner.run_dir.as_os_str().as_bytes().iter();
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn write(map: &MapHandle, key: impl Plain, value: impl Plain) -> Result<()> {
    bpf::write(map, key, value).context("cannot write to the gate's maps")
}

fn read<T: Plain>(map: &MapHandle, key: impl Plain) -> Result<T> {
    bpf::read(map, key)?.context("cannot read the gate's maps")
}
