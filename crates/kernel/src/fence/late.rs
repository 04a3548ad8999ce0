//! The second look at members' packets, once they have waited for ARP or neighbour discovery.
//!
//! One program on every link serves all the gated cgroups of a network namespace. Nothing holds it
//! but the links, so it outlives whoever attached it, and anyone finds it on loopback.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, ProgramHandle};

use super::addresses;
use crate::bpf::{self, Maps};
use crate::clock;
use crate::gate::Gate;
use crate::skeleton::late::LateSkelBuilder;
use crate::tc::{self, LOOPBACK, for_each_egress};

/// What it means for a member if this module fails.
pub const CONSEQUENCE: &str =
    "if SafeTimer stalls here, a packet that waits for ARP can leave after its member has ended";

const PROGRAM: &str = "safetimer_late";
const RECORDS: &str = "safetimer_owned";
const SEEN: &str = "safetimer_seen";
const ERA: u32 = 0;
/// A lease that lapsed so long ago may have nobody left to shut its gate. A member that resumes
/// after it is enrolled again.
pub const ABANDONED: Duration = Duration::from_secs(60);

/// Keeps this process's threads from attaching a program each. Between processes that can still
/// happen, and costs only a second program until it is empty.
static LINKS: Mutex<()> = Mutex::new(());
/// How many of them wait to enrol a member.
static WAITING: AtomicUsize = AtomicUsize::new(0);

fn with_links<T>(work: impl FnOnce() -> T) -> T {
    let _turn = LINKS.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Call it before the gate first opens. It takes milliseconds.
pub fn enrol(cgroup_id: u64, gate: &Gate) -> Result<()> {
    WAITING.fetch_add(1, SeqCst);
    let late = with_links(|| {
        WAITING.fetch_sub(1, SeqCst);
        Late::all()?.pop().map_or_else(Late::load, Ok)
    })?;
    gate.enter_in(&late.records, cgroup_id)?;
    // The program may remember a cgroup as having no record above it.
    bpf::write(&late.seen, ERA, gate.token() ^ clock::now().as_nanos())?;
    with_links(|| late.cover())
}

pub(super) fn is_program(id: u32) -> bool {
    ProgramHandle::from_prog_id(id).is_ok_and(|it| it.name() == PROGRAM)
}

/// Puts the program, if there is one, on the links that have appeared since.
pub fn cover() -> Result<()> {
    with_links(|| Late::all()?.iter().try_for_each(Late::cover))
}

/// [Forgets the members that have ended](forget_ended). The program goes with the last.
pub fn sweep() -> Result<()> {
    forget_ended()?;
    with_links(|| {
        Late::all()
            .unwrap_or_default()
            .iter()
            .try_for_each(Late::remove_if_empty)
    })
}

/// About how long it keeps the network lock to take a program off every link.
pub fn cost_of_removal() -> Duration {
    const GRACE_PERIOD: Duration = Duration::from_millis(20);
    GRACE_PERIOD * nix::net::if_::if_nameindex().map_or(0, |it| it.iter().count() as u32)
}

/// Drops the packets that ended members have waiting, and forgets those members.
pub fn forget_ended() -> Result<()> {
    let all = Late::all().unwrap_or_default();
    let ended = Vec::from_iter(all.iter().map(Late::ended));
    addresses::drop_unresolved().context("cannot drop the packets that wait for ARP")?;
    for (late, ended) in all.iter().zip(ended) {
        for key in ended {
            bpf::remove(&late.records, key);
        }
    }
    Ok(())
}

struct Late {
    program: ProgramHandle,
    records: MapHandle,
    seen: MapHandle,
}

impl Late {
    fn all() -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for attached in LOOPBACK.list()? {
            let mut maps = Maps::of(attached.program, &[PROGRAM])?;
            if let Some((records, seen)) = maps.take(RECORDS).zip(maps.take(SEEN))
                && let Ok(program) = ProgramHandle::from_prog_id(attached.program)
            {
                all.push(Self {
                    program,
                    records,
                    seen,
                });
            }
        }
        Ok(all)
    }

    fn load() -> Result<Self> {
        let mut object = MaybeUninit::uninit();
        let loaded = (LateSkelBuilder::default().open(&mut object))
            .and_then(OpenSkel::load)
            .context("cannot load the program for the links")?;
        let late = Self {
            program: ProgramHandle::try_from(&loaded.progs.safetimer_late)?,
            records: MapHandle::try_from(&loaded.maps.safetimer_owned)?,
            seen: MapHandle::try_from(&loaded.maps.safetimer_seen)?,
        };
        LOOPBACK.attach(&late.program).context(tc::UNSUPPORTED)?;
        Ok(late)
    }

    fn cover(&self) -> Result<()> {
        for_each_egress("gate", |hook| {
            let attached = hook.list()?;
            if attached.iter().all(|it| it.program != self.program.id()) {
                hook.attach(&self.program)?;
            }
            Ok(())
        })
    }

    /// The keys of the gates that will not open again.
    fn ended(&self) -> Vec<u64> {
        let if_ended = |key: u64| {
            let gate = Gate::open(bpf::read(&self.records, key).ok()??).ok()??;
            let abandoned = gate.has_opened() && clock::now() > gate.valid_until() + ABANDONED;
            (gate.is_shut() || abandoned).then_some(key)
        };
        bpf::keys(&self.records)
            .into_iter()
            .filter_map(if_ended)
            .collect()
    }

    fn remove_if_empty(&self) -> Result<()> {
        let is_empty = || bpf::keys::<u64>(&self.records).is_empty();
        if !is_empty() {
            return Ok(());
        }
        let is_wanted = || WAITING.load(SeqCst) > 0 || !is_empty();
        let removed = for_each_egress("ungate", |hook| {
            if is_wanted() {
                return Ok(());
            }
            let attached = hook.list()?.into_iter();
            let mut ours = attached.filter(|it| it.program == self.program.id());
            Ok(ours.try_for_each(|it| hook.detach(it))?)
        });
        // A member may have come meanwhile, also from another process.
        if is_wanted() { self.cover() } else { removed }
    }
}
