//! The life of each service address on this host: declared, held, drained, lingering.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use safetimer_kernel::fence::{
    Announcer, Configured, Holding, MAX_ADDRESSES, Scoped, Tables, addresses,
};
use safetimer_kernel::gate::Gate;
use safetimer_kernel::process::Process;
use safetimer_kernel::{clock, sockets};
use safetimer_protocol::{Instant, Name};

use super::announcements::{Budget, Schedule};
use super::held::Held;
use super::links::Links;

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
    /// The role and the link of the last member that declared it.
    declared: Option<(Name, Holding)>,
    held: Option<Held>,
    /// Its last holder has ended, but the address or its sockets may remain. It is muted until they are gone.
    stale: Option<Holding>,
    linger: Option<Linger>,
    /// Whether only a socket keeps it muted.
    still_bound: bool,
}

pub struct Services {
    all: BTreeMap<Scoped, Service>,
    announcer: Announcer,
    /// Kept fresh, so that a failover need not list the host's addresses.
    listing: addresses::Listing,
    /// By link.
    budgets: BTreeMap<u32, Budget>,
}

impl Services {
    pub fn new() -> Result<Self> {
        Ok(Self {
            all: BTreeMap::new(),
            announcer: Announcer::open()?,
            listing: addresses::Listing::new()?,
            budgets: BTreeMap::new(),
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

    /// Those that this host neither holds nor has to clear away.
    pub fn standing_by(&self) -> impl Iterator<Item = (Name, Holding)> {
        let idle = self
            .all
            .values()
            .filter(|it| it.held.is_none() && it.stale.is_none());
        idle.filter_map(|it| it.declared)
    }

    /// The links of all, held or not.
    pub fn links(&self) -> Vec<u32> {
        (self.all.values().filter_map(|it| Some(it.declared?.1.link))).collect()
    }

    /// The host's addresses, without those that this agent has to remove.
    pub fn others(&mut self) -> Result<Vec<Configured>> {
        let all = self
            .listing
            .read()
            .context("cannot list this host's addresses")?;
        Ok(self.without_ours(all))
    }

    fn without_ours(&self, mut all: Vec<Configured>) -> Vec<Configured> {
        let ours = |it: &Service| it.held.is_some() || it.stale.is_some();
        all.retain(|it| !self.all.get(&it.scoped()).is_some_and(ours));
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
        let held = Some(Held::new(holder, holding, Links::default().of(holding)?)?);
        let service = self.all.entry(holding.scoped()).or_default();
        (service.held, service.stale, service.linger) = (held, None, None);
        Ok(())
    }

    pub fn declare(&mut self, tables: &Tables, role: Name, holding: Holding) -> Result<()> {
        let address = holding.scoped();
        if !self.all.contains_key(&address) {
            ensure!(
                self.all.len() < MAX_ADDRESSES,
                "a host has at most {MAX_ADDRESSES} service addresses"
            );
            tables.stand_by(address)?;
        }
        self.all.entry(address).or_default().declared = Some((role, holding));
        Ok(())
    }

    /// Each address obeys the gate before it exists, and exists before it is announced.
    pub fn take(&mut self, tables: &Tables, holdings: &[Holding], gate: &Gate) -> Result<()> {
        // A grant can be so late that the next holder has the addresses already.
        ensure!(
            !gate.is_shut(),
            "the role was lost before it could be taken up"
        );
        let wanted = |address: Scoped| holdings.iter().any(|it| it.scoped().meets(address));
        // The last holder may be on this host too, and its session late.
        self.end(|held| wanted(held.holding.scoped()));
        if (self.all.iter()).any(|(address, it)| it.stale.is_some() && wanted(*address)) {
            self.drain(tables)?;
        }
        let (others, mut links) = (self.others()?, Links::default());
        for holding in holdings {
            let held = Held::new(gate.token(), *holding, links.of(*holding)?)?;
            tables.hold(*holding, gate)?;
            let held = self
                .all
                .entry(holding.scoped())
                .or_default()
                .held
                .insert(held);
            held.add(&others)?;
            announce(&self.announcer, held, &mut self.budgets);
        }
        Ok(())
    }

    /// Puts back what has been undone of a holder's addresses, and of their routes if those `may_have_changed`.
    pub fn keep(&mut self, holder: u64, links: &mut Links, may_have_changed: bool) -> Result<()> {
        if self.all_held().all(|it| it.holder != holder) {
            return Ok(());
        }
        let mut attempt = || {
            let configured = addresses::configured()?;
            let others = self.without_ours(configured.clone());
            let all = self.all.values_mut().filter_map(|it| it.held.as_mut());
            all.filter(|it| it.holder == holder).try_for_each(|held| {
                held.keep(
                    links.of(held.holding)?,
                    (&configured, &others),
                    may_have_changed,
                )
            })
        };
        // Whatever has changed the host's addresses may still be at it.
        attempt().or_else(|_| attempt()).or_else(|_| attempt())
    }

    /// Returns when the next announcement is due.
    pub fn announce(&mut self) -> Instant {
        let mut all = Vec::from_iter(self.all.values_mut().filter_map(|it| it.held.as_mut()));
        self.budgets
            .retain(|link, _| all.iter().any(|it| it.holding.link == *link));
        all.sort_by_key(|it| it.schedule.rank());
        let due = |held: &Held, budgets: &BTreeMap<_, Budget>| {
            held.schedule
                .due(budgets.get(&held.holding.link).copied().unwrap_or_default())
        };
        let now = clock::now();
        for held in &mut all {
            if due(held, &self.budgets) <= now {
                announce(&self.announcer, held, &mut self.budgets);
            }
        }
        (all.iter().map(|it| due(it, &self.budgets))).fold(Instant::NEVER, Instant::min)
    }

    pub fn announce_again(&mut self, holder: u64) {
        let all = self.all.values_mut().filter_map(|it| it.held.as_mut());
        all.filter(|it| it.holder == holder)
            .for_each(|it| it.schedule = Schedule::default());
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
        let stale = Vec::from_iter(
            self.all
                .iter()
                .filter_map(|(key, it)| Some((*key, it.stale?))),
        );
        if stale.is_empty() {
            return Ok(());
        }
        let configured = addresses::configured().context("cannot list this host's addresses")?;
        for (_, holding) in &stale {
            (addresses::remove(*holding, &configured))
                .with_context(|| format!("cannot remove {}", holding.cidr))?;
        }
        destroy_connections(stale.iter().map(|(_, it)| it))?;
        addresses::drop_unresolved().context("cannot drop the packets that wait for ARP")?;
        for (address, Holding { cidr, .. }) in stale {
            tables.stand_by(address)?;
            self.all.entry(address).or_default().stale = None;
            log::info!("removed the address {cidr}");
        }
        Ok(())
    }

    pub fn linger(&mut self, address: Scoped, supervisor: Option<Arc<Process>>) {
        if let Some(service) = self.all.get_mut(&address) {
            let until = clock::now() + supervisor.as_ref().map_or(LINGER, |_| LINGER_SUPERVISED);
            service.linger = Some(Linger { until, supervisor });
        }
    }

    pub fn stop_lingering(&mut self, affected: impl Fn(Scoped) -> bool) {
        for (_, service) in self.all.iter_mut().filter(|(it, _)| affected(**it)) {
            service.linger = None;
        }
    }

    /// Lets go of the addresses that nothing needs muted any longer.
    pub fn prune(&mut self, tables: &Tables, is_declared: impl Fn(Scoped) -> bool) {
        let _read_when_needed = self.listing.read();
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

fn announce(announcer: &Announcer, held: &mut Held, budgets: &mut BTreeMap<u32, Budget>) {
    let _repeated_soon = announcer.announce(held.holding.cidr.addr(), &held.link);
    (held.schedule).note_sent(clock::now(), budgets.entry(held.holding.link).or_default());
}

pub fn destroy_connections<'a>(of: impl Iterator<Item = &'a Holding> + Clone) -> Result<()> {
    let is_doomed =
        |socket: &sockets::Socket| of.clone().any(|it| it.scoped().meets(local_end(socket)));
    sockets::destroy_connections(is_doomed).map(drop).context(
        "cannot destroy an address's old connections, which takes CONFIG_INET_DIAG_DESTROY",
    )
}

fn local_end(socket: &sockets::Socket) -> Scoped {
    Scoped::new(socket.local.ip(), socket.id.link())
}

/// IPv6, unlike IPv4, lets a socket go on sending from an address that has been removed. Whoever
/// configures the address again means it to speak.
fn is_still_bound(address: Scoped) -> bool {
    let bound = |all: Vec<sockets::Socket>| all.iter().any(|it| address.meets(local_end(it)));
    let present = |all: Vec<Configured>| all.iter().any(|it| address.meets(it.scoped()));
    address.ip.is_ipv6()
        && sockets::udp_sockets().is_ok_and(bound)
        && !addresses::configured().is_ok_and(present)
}
