//! The second look at members' packets, once they have waited for ARP or neighbour discovery.
//!
//! One program on every link serves all the gated cgroups of a network namespace. Nothing holds it
//! but the links, so it outlives whoever attached it, and anyone finds it on loopback.

use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle, ProgramHandle};

use super::egress::for_each_link;
use super::hook::{Hook, LOOPBACK};
use super::{addresses, program};
use crate::clock;
use crate::gate::Gate;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/late.rs"));
}

/// What it means for a member if this module fails.
pub const CONSEQUENCE: &str =
    "if SafeTimer stalls here, a packet that waits for ARP can leave after its member has ended";

const PROGRAM: &str = "safetimer_late";
const RECORDS: &str = "safetimer_owned";
/// A lease that lapsed so long ago has nobody left to shut its gate.
const ABANDONED: Duration = Duration::from_secs(60);

/// Keeps this process's threads from attaching a program each. Between processes that can still
/// happen, and costs only a second program until it is empty.
static LINKS: Mutex<()> = Mutex::new(());

fn with_links<T>(work: impl FnOnce() -> T) -> T {
    let _turn = LINKS.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Call it before the gate first opens. It takes milliseconds.
pub fn enrol(cgroup_id: u64, gate: &Gate) -> Result<()> {
    let late = with_links(|| match Late::all()?.pop() {
        Some(late) => Ok(late),
        None => Late::load(),
    })?;
    let record = gate.open_record()?;
    let (key, value) = (cgroup_id.to_ne_bytes(), record.as_raw_fd().to_ne_bytes());
    late.records.update(&key, &value, MapFlags::ANY)?;
    with_links(|| late.cover())
}

/// Puts the program, if there is one, on the links that have appeared since.
pub fn cover() -> Result<()> {
    with_links(|| Late::all()?.iter().try_for_each(Late::cover))
}

/// Drops the packets that ended members have waiting, and forgets those members. The program goes
/// with the last.
pub fn sweep() -> Result<()> {
    let all = Late::all().unwrap_or_default();
    let ended = Vec::from_iter(all.iter().map(Late::ended));
    addresses::drop_unresolved().context("cannot drop the packets that wait for ARP")?;
    for (late, ended) in all.iter().zip(ended) {
        for key in ended {
            let _swept_by_another = late.records.delete(&key);
        }
        with_links(|| late.remove_if_empty())?;
    }
    Ok(())
}

struct Late {
    hook: Hook,
    program: ProgramHandle,
    records: MapHandle,
}

impl Late {
    fn all() -> Result<Vec<Self>> {
        let (hook, mut all) = (Hook::choose(), Vec::new());
        for attached in hook.list(LOOPBACK)? {
            let mut maps = program::maps_if_named(attached.program, &[PROGRAM])?;
            if let Some(records) = program::take(&mut maps, RECORDS)
                && let Ok(program) = ProgramHandle::from_prog_id(attached.program)
            {
                all.push(Self {
                    hook,
                    program,
                    records,
                });
            }
        }
        Ok(all)
    }

    fn load() -> Result<Self> {
        let mut object = MaybeUninit::uninit();
        let loaded = (skeleton::LateSkelBuilder::default().open(&mut object))
            .and_then(OpenSkel::load)
            .context("cannot load the program for the links")?;
        let late = Self {
            hook: Hook::choose(),
            program: ProgramHandle::try_from(&loaded.progs.safetimer_late)?,
            records: MapHandle::try_from(&loaded.maps.safetimer_owned)?,
        };
        (late.hook.attach_first(LOOPBACK, &late.program))
            .context("cannot attach to tc; the kernel needs tcx, or clsact and cls_bpf")?;
        Ok(late)
    }

    fn cover(&self) -> Result<()> {
        for_each_link("gate", |link| {
            let attached = self.hook.list(link)?;
            if attached.iter().all(|it| it.program != self.program.id()) {
                self.hook.attach_first(link, &self.program)?;
            }
            Ok(())
        })
    }

    /// The keys of the gates that will not open again.
    fn ended(&self) -> Vec<Vec<u8>> {
        let if_ended = |key: Vec<u8>| {
            let id = self.records.lookup(&key, MapFlags::ANY).ok()??;
            let gate = Gate::open(u32::from_ne_bytes(id.try_into().ok()?)).ok()??;
            let abandoned = gate.has_opened() && clock::now() > gate.valid_until() + ABANDONED;
            (gate.is_shut() || abandoned).then_some(key)
        };
        self.records.keys().filter_map(if_ended).collect()
    }

    fn remove_if_empty(&self) -> Result<()> {
        let is_empty = || self.records.keys().next().is_none();
        if !is_empty() {
            return Ok(());
        }
        let removed = for_each_link("ungate", |link| {
            let attached = self.hook.list(link)?.into_iter();
            let mut ours = attached.filter(|it| it.program == self.program.id());
            Ok(ours.try_for_each(|it| self.hook.detach(link, it))?)
        });
        // Another process may have entered a member meanwhile.
        if is_empty() { removed } else { self.cover() }
    }
}
