//! The life of each service address on this host: declared, held, drained, lingering.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::fence::addresses::{self, Configured};
use safetimer_kernel::fence::{Announcer, Holding, MAX_ADDRESSES, Tables};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, sockets};
use safetimer_protocol::Instant;

use super::held::Held;

/// How long an address stays muted for a member that may come back.
const LINGER: Duration = Duration::from_secs(30);
/// The same while its supervisor lives, which may run a hook and then back off.
const LINGER_SUPERVISED: Duration = Duration::from_secs(120);

struct Linger {
    until: Instant,
    /// Its exit ends the wait.
    supervisor: Option<Arc<Process>>,
}

#[derive(Default)]
struct Service {
    held: Option<Held>,
    /// Its last holder has ended, but the address or its sockets may remain. It is muted until they are gone.
    stale: Option<Holding>,
    linger: Option<Linger>,
    /// Whether only a socket keeps it muted.
    still_bound: bool,
}

pub struct Services {
    all: BTreeMap<IpAddr, Service>,
    announcer: Announcer,
}

impl Services {
    pub fn new() -> Result<Self> {
        Ok(Self {
            all: BTreeMap::new(),
            announcer: Announcer::open()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn held(&self) -> impl Iterator<Item = Holding> {
        self.all_held().map(|held| held.holding)
    }

    fn all_held(&self) -> impl Iterator<Item = &Held> {
        self.all.values().filter_map(|it| it.held.as_ref())
    }

    /// The host's addresses, without those that this agent has to remove.
    pub fn others(&self) -> Result<Vec<Configured>> {
        let all = addresses::configured().context("cannot list this host's addresses")?;
        Ok(self.without_ours(all))
    }

    fn without_ours(&self, mut all: Vec<Configured>) -> Vec<Configured> {
        let ours = |it: &Service| it.held.is_some() || it.stale.is_some();
        all.retain(|it| !self.all.get(&it.cidr.addr()).is_some_and(ours));
        all
    }

    /// Takes over what an earlier agent declared or held.
    pub fn adopt(&mut self, tables: &Tables) -> Result<()> {
        for (address, stale) in tables.addresses()? {
            self.all.entry(address).or_default().stale = stale;
            self.linger(address, None);
        }
        Ok(())
    }

    /// After [`adopt`](Self::adopt): the holder of this address lives on.
    pub fn resume(&mut self, holder: u64, holding: Holding) -> Result<()> {
        let held = Some(Held::new(holder, holding)?);
        (self.all).insert(
            holding.cidr.addr(),
            Service {
                held,
                ..Service::default()
            },
        );
        Ok(())
    }

    pub fn declare(&mut self, tables: &Tables, address: IpAddr) -> Result<()> {
        if !self.all.contains_key(&address) {
            ensure!(
                self.all.len() < MAX_ADDRESSES,
                "a host has at most {MAX_ADDRESSES} service addresses"
            );
            tables.stand_by(address)?;
            self.all.insert(address, Service::default());
        }
        Ok(())
    }

    /// Each address obeys the gate before it exists, and exists before it is announced.
    pub fn take(&mut self, tables: &Tables, holdings: &[Holding], gate: &Gate) -> Result<()> {
        // A grant can be so late that the next holder has the addresses already.
        ensure!(
            !gate.is_shut(),
            "the role was lost before it could be taken up"
        );
        let wanted = |address| holdings.iter().any(|it| it.cidr.addr() == address);
        // The last holder may be on this host too, and its session late.
        self.end(|held| wanted(held.holding.cidr.addr()));
        if (self.all.iter()).any(|(address, it)| it.stale.is_some() && wanted(*address)) {
            self.drain(tables)?;
        }
        let others = self.others()?;
        for holding in holdings {
            let held = Held::new(gate.token(), *holding)?;
            tables.hold(*holding, gate)?;
            let service = self.all.entry(holding.cidr.addr()).or_default();
            let held = service.held.insert(held);
            held.add(&others)?;
            held.announce(&self.announcer);
        }
        Ok(())
    }

    /// Puts back what has been undone of a holder's addresses.
    pub fn keep(&mut self, holder: u64) -> Result<()> {
        if self.all_held().all(|it| it.holder != holder) {
            return Ok(());
        }
        let configured = addresses::configured()?;
        let others = self.without_ours(configured.clone());
        let all = self.all.values_mut().filter_map(|it| it.held.as_mut());
        for held in all.filter(|it| it.holder == holder) {
            held.keep(&configured, &others)?;
        }
        Ok(())
    }

    /// Returns when the next announcement is due.
    pub fn announce(&mut self) -> Instant {
        let mut next = Instant::NEVER;
        for held in self.all.values_mut().filter_map(|it| it.held.as_mut()) {
            if held.due <= clock::now() {
                held.announce(&self.announcer);
            }
            next = next.min(held.due);
        }
        next
    }

    pub fn announce_again(&mut self, holder: u64) {
        let all = self.all.values_mut().filter_map(|it| it.held.as_mut());
        all.filter(|it| it.holder == holder)
            .for_each(Held::begin_anew);
    }

    pub fn give_up(&mut self, holder: u64) {
        self.end(|held| held.holder == holder);
    }

    fn end(&mut self, is_over: impl Fn(&Held) -> bool) {
        for service in self.all.values_mut() {
            if let Some(held) = service.held.take_if(|it| is_over(it)) {
                service.stale = Some(held.holding);
            }
        }
    }

    /// Clears away all that ended holders could still send. The address goes first, so that no new
    /// connection can come; the closed record goes last.
    pub fn drain(&mut self, tables: &Tables) -> Result<()> {
        let stale: Vec<Holding> = self.all.values().filter_map(|it| it.stale).collect();
        if stale.is_empty() {
            return Ok(());
        }
        for holding in &stale {
            (addresses::remove(*holding))
                .with_context(|| format!("cannot remove {}", holding.cidr))?;
        }
        sockets::destroy_connections(|it| stale.iter().any(|old| old.cidr.addr() == it.local.ip()))
            .context(
                "cannot destroy an address's old connections, which takes CONFIG_INET_DIAG_DESTROY",
            )?;
        addresses::drop_unresolved().context("cannot drop the packets that wait for ARP")?;
        for Holding { cidr, .. } in stale {
            tables.stand_by(cidr.addr())?;
            self.all.entry(cidr.addr()).or_default().stale = None;
            log::info!("removed the address {cidr}");
        }
        Ok(())
    }

    pub fn linger(&mut self, address: IpAddr, supervisor: Option<Arc<Process>>) {
        if let Some(service) = self.all.get_mut(&address) {
            let until = clock::now() + supervisor.as_ref().map_or(LINGER, |_| LINGER_SUPERVISED);
            service.linger = Some(Linger { until, supervisor });
        }
    }

    pub fn stop_lingering(&mut self, affected: impl Fn(IpAddr) -> bool) {
        for (_, service) in self.all.iter_mut().filter(|(it, _)| affected(**it)) {
            service.linger = None;
        }
    }

    /// Lets go of the addresses that nothing needs muted any longer.
    pub fn prune(&mut self, tables: &Tables, is_declared: impl Fn(IpAddr) -> bool) {
        self.all.retain(|address, service| {
            service.linger.take_if(|linger| {
                let left = linger
                    .supervisor
                    .as_deref()
                    .is_some_and(Process::has_exited);
                left || clock::now() >= linger.until
            });
            let in_use = service.held.is_some() || service.stale.is_some();
            let needed = in_use || service.linger.is_some() || is_declared(*address);
            let still_bound = !needed && is_still_bound(*address);
            if still_bound && !service.still_bound {
                log::info!(
                    "{address} stays muted here, because a UDP socket is still bound to it; an agent \
                     frees it once that is closed"
                );
            }
            service.still_bound = still_bound;
            if !needed && !still_bound {
                tables.forget(*address);
            }
            needed || still_bound
        });
    }
}

/// IPv6, unlike IPv4, lets a socket go on sending from an address that has been removed. Whoever
/// configures the address again means it to speak.
fn is_still_bound(address: IpAddr) -> bool {
    let bound = |all: Vec<sockets::Socket>| all.iter().any(|it| it.local.ip() == address);
    let present = |all: Vec<Configured>| all.iter().any(|it| it.cidr.addr() == address);
    address.is_ipv6()
        && sockets::udp_sockets().is_ok_and(bound)
        && !addresses::configured().is_ok_and(present)
}
