//! What a member asks for, checked first by itself and then against the host's interfaces.

use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use safetimer_client::{Refusal, Terms};
use safetimer_kernel::fence::{
    Configured, Exemption, Holding, MAX_EXEMPTIONS, Scoped, ServiceAddress, addresses, subnet,
};
use safetimer_kernel::routing::{self, Link};
use safetimer_protocol::wire::SlotKey;
use safetimer_protocol::{Addresses, HostIndex, MAX_ADDRESSES, Name};

use crate::member::Join;
use crate::setup::Setup;

const RETRY_MS: u64 = 1000;

/// A refusal whose reason may pass by itself.
#[derive(Debug)]
pub struct Temporary(pub String);

impl Temporary {
    pub fn refusal(&self) -> Refusal {
        Refusal {
            message: self.0.clone(),
            retry_ms: Some(RETRY_MS),
            lasting: true,
        }
    }
}

impl fmt::Display for Temporary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Temporary {}

#[derive(Clone)]
pub struct Plan {
    pub(super) name: Name,
    pub(super) role: Option<Name>,
    pub(super) addresses: Vec<ServiceAddress>,
    /// Whether it lists its connections for a successor, and resets those of earlier holders.
    pub(super) resets: bool,
    pub(super) host_scope: Option<Vec<Exemption>>,
    /// The length of its lease, if it can resume after a lapse.
    pub(super) resumable_lease: Option<Duration>,
}

impl Plan {
    /// `None` if the member needs only its process gate.
    pub fn read(setup: &Setup, join: &Join) -> Result<Option<Self>> {
        if !join.needs_fence() {
            return Ok(None);
        }
        let (name, role, terms) = (join.name, join.role, &join.terms);
        ensure!(join.uid == 0, "only root may use --address or --scope host");
        ensure!(
            terms.addresses.len() <= MAX_ADDRESSES,
            "a member has at most {MAX_ADDRESSES} addresses"
        );
        let read = |text: &String| {
            let address =
                read_address(terms, text).and_then(|it| check(setup, it.cidr).map(|()| it));
            address.with_context(|| format!("cannot use the address {text:?}"))
        };
        let addresses = terms
            .addresses
            .iter()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            addresses.is_empty() || role.is_some(),
            "an address needs a --role, which decides the one host that has it"
        );
        Ok(Some(Self {
            name,
            role,
            addresses,
            resumable_lease: (!join.patience(&setup.cluster).is_zero())
                .then(|| setup.timing().lease()),
            resets: !terms.no_reset,
            host_scope: terms.host_scope.as_deref().map(exemptions).transpose()?,
        }))
    }

    /// Finds each address its link. `others` are the host's addresses that belong to no service.
    pub(super) fn place(&self, others: &[Configured], agent: &[IpAddr]) -> Result<Vec<Holding>> {
        let mut holdings = Vec::<Holding>::new();
        for ServiceAddress { cidr, interface } in &self.addresses {
            let link = match interface {
                Some(name) => link_named(name)?,
                None => link_for(cidr.addr(), others, agent)?,
            };
            if !link.running {
                bail!(Temporary(format!(
                    "{}, the interface for {cidr}, is down",
                    link.name
                )));
            }
            ensure!(
                cidr.addr().is_ipv4() || has_ipv6(&link),
                "{}, the interface for {cidr}, has IPv6 disabled",
                link.name
            );
            let holding = Holding {
                cidr: *cidr,
                link: link.index,
            };
            ensure!(
                holdings.iter().all(|it| it.scoped() != holding.scoped()),
                "the address {} is given twice",
                cidr.addr()
            );
            check_against_link(holding, &link, others)
                .with_context(|| format!("cannot use the address {cidr}"))?;
            let is_in_the_way = |it: &&Configured| {
                it.scoped() == holding.scoped()
                    && (it.link == holding.link || !addresses::is_on_dead_end(it))
            };
            if let Some(found) = others.iter().find(is_in_the_way) {
                bail!(
                    "the address {} is already configured on {}; remove it, and stop whatever added it",
                    cidr.addr(),
                    routing::link(found.link)?.name
                );
            }
            holdings.push(holding);
        }
        Ok(holdings)
    }
}

/// What a claim on these terms covers besides its role.
pub fn claimed_addresses(terms: &Terms) -> Result<Addresses> {
    let key = |text: &String| {
        let ServiceAddress { cidr, interface } = text.parse()?;
        let zone = interface.filter(|_| Scoped::has_zone(cidr.addr()));
        Ok(SlotKey::address_in(cidr.addr(), &zone.unwrap_or_default()))
    };
    let keys = terms
        .addresses
        .iter()
        .map(key)
        .collect::<Result<Vec<_>>>()?;
    Addresses::of(keys).context("there are too many addresses")
}

/// Writes out the interface of each link-local address, so that its slot is the same however that was chosen.
pub fn name_zones(terms: &mut Terms, holdings: &[Holding]) -> Result<()> {
    for (text, Holding { cidr, link }) in terms.addresses.iter_mut().zip(holdings) {
        if Scoped::has_zone(cidr.addr()) {
            *text = format!("{cidr}%{}", routing::link(*link)?.name);
        }
    }
    Ok(())
}

fn read_address(terms: &Terms, text: &str) -> Result<ServiceAddress> {
    let ServiceAddress { cidr, interface } = text.parse()?;
    let interface = interface.or_else(|| terms.interface.clone());
    Ok(ServiceAddress { cidr, interface })
}

fn check(setup: &Setup, cidr: IpNet) -> Result<()> {
    let address = cidr.addr();
    ensure!(cidr.prefix_len() > 0, "its prefix length must not be 0");
    ensure!(
        !(address.is_unspecified() || address.is_loopback() || address.is_multicast()),
        "it is not one that a host can have on a network"
    );
    if let Some(host) = setup.listed.iter().position(|it| it.contains(&address)) {
        let host = setup.cluster.name(HostIndex(host));
        bail!("[hosts] gives it to {host}; a service needs an address of its own");
    }
    Ok(())
}

/// Refuses slips that would take the host's or the link's other traffic.
fn check_against_link(holding: Holding, link: &Link, others: &[Configured]) -> Result<()> {
    let (cidr, address) = (subnet::widened(holding, others).cidr, holding.cidr.addr());
    if let (IpNet::V4(subnet), IpAddr::V4(ipv4)) = (cidr, address) {
        let ends = [subnet.network(), subnet.broadcast()];
        let at_an_end = subnet.prefix_len() < 31 && ends.contains(&ipv4);
        ensure!(
            !at_an_end && !ipv4.is_broadcast(),
            "it is its subnet's network or broadcast address"
        );
    }
    ensure!(
        cidr.prefix_len() >= cidr.max_prefix_len() / 4
            || others.iter().any(|it| it.cidr.trunc() == cidr.trunc()),
        "all of {} would be routed to {}; check its prefix length",
        cidr.trunc(),
        link.name
    );
    ensure!(
        routing::default_gateway(address, link.index) != Some(address),
        "it is this host's gateway on {}",
        link.name
    );
    Ok(())
}

fn exemptions(texts: &[String]) -> Result<Vec<Exemption>> {
    ensure!(
        texts.len() <= MAX_EXEMPTIONS,
        "host scope takes at most {MAX_EXEMPTIONS} exemptions"
    );
    let parse = |text: &String| (text.parse()).with_context(|| format!("cannot exempt {text:?}"));
    texts.iter().map(parse).collect()
}

fn link_named(name: &str) -> Result<Link> {
    let index = nix::net::if_::if_nametoindex(name).ok();
    let link = index.and_then(|index| routing::link(index).ok());
    link.with_context(|| format!("this host has no interface named {name:?}"))
}

fn link_for(address: IpAddr, others: &[Configured], agent: &[IpAddr]) -> Result<Link> {
    let is_for_direct_routing =
        |it: &Configured| it.cidr.addr() == address && addresses::is_on_dead_end(it);
    let around =
        (others.iter()).filter(|it| it.cidr.contains(&address) && !is_for_direct_routing(it));
    let rank = |it: &Configured| (it.cidr.prefix_len(), agent.contains(&it.cidr.addr()));
    let best = around.clone().max_by_key(|it| rank(it)).with_context(|| {
        format!("no interface is on the subnet of {address}; name one with --interface, or as in {address}%eth1")
    })?;
    ensure!(
        around
            .clone()
            .all(|it| it.link == best.link || rank(it) < rank(best)),
        "several interfaces are on the subnet of {address}; choose one with --interface, or as in {address}%eth1"
    );
    routing::link(best.link).with_context(|| format!("the interface for {address} has gone"))
}

fn has_ipv6(link: &Link) -> bool {
    let setting = fs::read(format!(
        "/proc/sys/net/ipv6/conf/{}/disable_ipv6",
        link.name
    ));
    setting.is_ok_and(|value| value.starts_with(b"0"))
}
