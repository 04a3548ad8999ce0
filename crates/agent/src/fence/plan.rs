//! What a member asks for, checked first by itself and then against the host's interfaces.

use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use safetimer_client::{Refusal, Terms};
use safetimer_kernel::fence::addresses::Configured;
use safetimer_kernel::fence::{Exemption, Holding, MAX_EXEMPTIONS, parse_cidr};
use safetimer_kernel::routing::{self, Link};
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
    pub(super) addresses: Vec<IpNet>,
    interface: Option<String>,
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
        let mut addresses: Vec<IpNet> = Vec::new();
        for text in &terms.addresses {
            let cidr = service_address(setup, text);
            let cidr = cidr.with_context(|| format!("cannot use the address {text:?}"))?;
            ensure!(
                addresses.iter().all(|it| it.addr() != cidr.addr()),
                "the address {} is given twice",
                cidr.addr()
            );
            addresses.push(cidr);
        }
        ensure!(
            addresses.is_empty() || role.is_some(),
            "an address needs a --role, which decides the one host that has it"
        );
        Ok(Some(Self {
            name,
            role,
            addresses,
            resumable_lease: (!join.patience(&setup.cluster).is_zero())
                .then(|| setup.cluster.timing.lease()),
            interface: terms.interface.clone(),
            host_scope: terms.host_scope.as_deref().map(exemptions).transpose()?,
        }))
    }

    /// Finds each address its link. `others` are the host's addresses that belong to no service.
    pub(super) fn place(&self, others: &[Configured], agent: IpAddr) -> Result<Vec<Holding>> {
        let place = |cidr: &IpNet| {
            let link = match &self.interface {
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
            let (cidr, link) = (*cidr, link.index);
            Ok(Holding { cidr, link })
        };
        self.addresses.iter().map(place).collect()
    }
}

/// What a claim on these terms covers besides its role.
pub fn claimed_addresses(terms: &Terms) -> Result<Addresses> {
    let addresses = terms
        .addresses
        .iter()
        .map(|text| Ok(parse_cidr(text)?.addr()));
    Addresses::new(addresses.collect::<Result<Vec<_>>>()?).context("there are too many addresses")
}

fn service_address(setup: &Setup, text: &str) -> Result<IpNet> {
    let cidr = parse_cidr(text)?;
    let address = cidr.addr();
    ensure!(cidr.prefix_len() > 0, "its prefix length must not be 0");
    ensure!(
        !(address.is_unspecified() || address.is_loopback() || address.is_multicast()),
        "it is not one that a host can have on a network"
    );
    if let (IpNet::V4(subnet), IpAddr::V4(ipv4)) = (cidr, address) {
        let ends = [subnet.network(), subnet.broadcast()];
        let at_an_end = subnet.prefix_len() < 31 && ends.contains(&ipv4);
        ensure!(
            !at_an_end && !ipv4.is_broadcast(),
            "it is its subnet's network or broadcast address"
        );
    }
    if let Some(host) = setup.addresses.iter().position(|it| *it == address) {
        let host = setup.cluster.name(HostIndex(host));
        bail!("[hosts] gives it to {host}; a service needs an address of its own");
    }
    Ok(cidr)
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

fn link_for(address: IpAddr, others: &[Configured], agent: IpAddr) -> Result<Link> {
    let around = others.iter().filter(|it| it.cidr.contains(&address));
    let rank = |it: &Configured| (it.cidr.prefix_len(), it.cidr.addr() == agent);
    let best = around.clone().max_by_key(|it| rank(it)).with_context(|| {
        format!("no interface is on the subnet of {address}; name one with --interface")
    })?;
    ensure!(
        around
            .clone()
            .all(|it| it.link == best.link || rank(it) < rank(best)),
        "several interfaces are on the subnet of {address}; choose one with --interface"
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
