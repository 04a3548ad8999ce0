//! Reads and checks the configuration.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetimer_kernel::routing;
use safetimer_protocol::{
    Cluster, Generation, HostIndex, Key, MAX_HOSTS, MAX_WATCHERS, Name, Rule, Timing,
};
use serde::Deserialize;

use super::allow::Allow;
use super::text;

pub const FORMAT: u32 = 1;
pub const DEFAULT_PORT: u16 = 7468;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(200);

/// The most addresses of one host.
const MAX_PATHS: usize = 4;

/// A host's name, and its address on each network.
pub type Host = (Name, Vec<IpAddr>);

const SETTINGS: [&str; 13] = [
    "version",
    "rule",
    "timeout",
    "drift",
    "network_delay",
    "max_lost",
    "port",
    "generation",
    "key_file",
    "second_key_file",
    "allow",
    "watchers",
    "hosts",
];

#[derive(Deserialize)]
struct File {
    rule: Option<String>,
    timeout: Option<toml::Value>,
    drift: Option<toml::Value>,
    network_delay: Option<toml::Value>,
    max_lost: Option<u8>,
    port: Option<u16>,
    generation: Option<u32>,
    key_file: Option<PathBuf>,
    second_key_file: Option<PathBuf>,
    allow: Option<toml::Value>,
    watchers: Option<Vec<String>>,
    hosts: Option<BTreeMap<String, toml::Value>>,
}

/// A configuration that has passed every check that needs nothing but the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub timing: Timing,
    pub generation: u32,
    pub port: u16,
    pub key_file: PathBuf,
    pub second_key_file: Option<PathBuf>,
    pub allow: Allow,
    /// The watchers come first, in their order.
    pub hosts: Vec<Host>,
    pub watchers: usize,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = text::read(path, "the configuration")?;
        let mut config = Self::parse(&text).with_context(|| path.display().to_string())?;
        let folder = path.with_file_name("");
        config.key_file = folder.join(config.key_file);
        config.second_key_file = config.second_key_file.map(|file| folder.join(file));
        Ok(config)
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        check_keys(&toml::from_str(text)?)?;
        let file: File = toml::from_str(text)?;
        let rule = file.rule.as_deref().map_or(Ok(Rule::Quorum), parse_rule)?;
        let timeout = duration("timeout", file.timeout)?.unwrap_or(DEFAULT_TIMEOUT);
        let usual = Timing::with_defaults(rule, timeout);
        let timing = Timing {
            drift: duration("drift", file.drift)?.unwrap_or(usual.drift),
            network_delay: duration("network_delay", file.network_delay)?
                .unwrap_or(usual.network_delay),
            max_lost: file.max_lost.unwrap_or(usual.max_lost),
            ..usual
        };
        timing.validate()?;
        let port = file.port.unwrap_or(DEFAULT_PORT);
        ensure!(port != 0, "port must be between 1 and 65535");

        let listed = file.hosts.context("the [hosts] table is missing")?;
        let hosts = listed
            .iter()
            .map(|(name, value)| parse_host(name, &address_texts(name, value)?));
        let mut hosts = hosts.collect::<Result<Vec<_>>>()?;
        check_hosts(&hosts, rule)?;
        let watchers = file.watchers.context("`watchers` is missing")?;
        ensure!(
            (1..=MAX_WATCHERS).contains(&watchers.len()),
            "`watchers` must name 1 to {MAX_WATCHERS} hosts"
        );
        ensure!(
            rule == Rule::Sent || watchers.len() >= 3,
            "the `quorum` rule needs at least three watchers, or losing one would stop every \
             member; a watcher need only run the agent"
        );
        for (place, watcher) in watchers.iter().enumerate() {
            match hosts.iter().position(|(name, _)| name.as_str() == watcher) {
                None => bail!("the watcher {watcher:?} is not in [hosts]"),
                Some(found) if found < place => bail!("`watchers` names {watcher:?} twice"),
                Some(found) => hosts[place..=found].rotate_right(1),
            }
        }
        Ok(Self {
            timing,
            generation: file.generation.unwrap_or(1),
            port,
            key_file: file.key_file.unwrap_or_else(|| "key".into()),
            second_key_file: file.second_key_file,
            allow: Allow::parse(file.allow)?,
            hosts,
            watchers: watchers.len(),
        })
    }

    pub fn read_key(&self) -> Result<Key> {
        read_key(&self.key_file)
    }

    pub fn read_second_key(&self) -> Result<Option<Key>> {
        self.second_key_file.as_deref().map(read_key).transpose()
    }

    /// The one host in `[hosts]` of which this machine has an address.
    pub fn find_me(&self) -> Result<HostIndex> {
        let local = routing::addresses().context("cannot list this host's addresses")?;
        self.find_among(&Vec::from_iter(
            local.into_iter().map(|(address, _)| address),
        ))
    }

    pub(crate) fn find_among(&self, local: &[IpAddr]) -> Result<HostIndex> {
        let is_local = |index: &usize| local.iter().any(|own| self.hosts[*index].1.contains(own));
        match (0..self.hosts.len()).filter(is_local).collect::<Vec<_>>()[..] {
            [me] => Ok(HostIndex(me)),
            [] => bail!(
                "this machine has none of the addresses in [hosts]; add it there, or bring its \
                 address up before the agent starts"
            ),
            [first, second, ..] => bail!(
                "this machine has the addresses of both {} and {}; an agent must be exactly one host",
                self.hosts[first].0,
                self.hosts[second].0
            ),
        }
    }

    pub fn is_quorum(&self) -> bool {
        self.timing.rule == Rule::Quorum
    }

    pub fn generation(&self) -> Generation {
        Generation {
            number: self.generation,
            timing: self.timing,
            watchers: self.hosts[..self.watchers].into(),
        }
    }

    /// As a host with no state has it.
    pub fn cluster(&self, key: Key, me: HostIndex) -> Cluster {
        let names = self.hosts.iter().map(|(name, _)| *name);
        Cluster::new(self.generation(), key, names.collect(), me)
    }

    pub fn addresses(&self) -> Vec<Vec<IpAddr>> {
        self.hosts.iter().map(|(_, all)| all.clone()).collect()
    }
}

fn read_key(path: &Path) -> Result<Key> {
    let text = text::read(path, "the key")?;
    let hex = text.trim();
    let well_formed = hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(
        well_formed,
        "{} is not a key: it must hold 32 hexadecimal digits, as `safetimer init` writes",
        path.display()
    );
    Ok(Key(u128::from_str_radix(hex, 16)?.to_be_bytes()))
}

/// A setting that is silently ignored could leave two hosts with different promises.
fn check_keys(table: &toml::Table) -> Result<()> {
    if let Some(version) = table.get("version") {
        ensure!(
            version.is_integer(),
            "version is a number with no quotes, as in `version = {FORMAT}`"
        );
        ensure!(
            version.as_integer() == Some(FORMAT.into()),
            "this agent reads only `version = {FORMAT}`; upgrade it to read a newer file"
        );
    }
    if let Some(unknown) = table.keys().find(|key| !SETTINGS.contains(&key.as_str())) {
        let likeness = |known: &&str| strsim::jaro_winkler(&unknown.to_lowercase(), known);
        let closest = SETTINGS
            .iter()
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        match closest.filter(|known| likeness(known) > 0.8) {
            Some(known) => bail!("unknown setting {unknown:?}; did you mean `{known}`?"),
            None => bail!(
                "unknown setting {unknown:?}; the settings are {}",
                SETTINGS.join(", ")
            ),
        }
    }
    let hosts = table.get("hosts").and_then(toml::Value::as_table);
    for (name, value) in hosts.into_iter().flatten() {
        let first = value.as_array().and_then(|it| it.first()).unwrap_or(value);
        let address = first
            .as_str()
            .is_some_and(|it| it.parse::<IpAddr>().is_ok());
        ensure!(
            address || !SETTINGS.contains(&name.as_str()),
            "`{name}` is below [hosts], where it would be a host's name; move it above"
        );
    }
    Ok(())
}

pub fn parse_rule(text: &str) -> Result<Rule> {
    match text.trim().to_ascii_lowercase().as_str() {
        "sent" => Ok(Rule::Sent),
        "quorum" => Ok(Rule::Quorum),
        _ => bail!("the rule is \"quorum\" or \"sent\", not {text:?}"),
    }
}

/// Reads a span such as `200ms`, `1.5 s` or `2S`. A lone `M` would be months, so case is ignored.
pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| anyhow!("{text:?} is not a time with a unit, such as \"200ms\" or \"1.5s\""))
}

fn duration(setting: &str, value: Option<toml::Value>) -> Result<Option<Duration>> {
    let Some(value) = value else { return Ok(None) };
    let text = (value.as_str())
        .with_context(|| format!("{setting} needs quotes and a unit, as in \"200ms\""))?;
    parse_duration(text).map(Some).context(setting.to_owned())
}

fn address_texts<'a>(name: &str, value: &'a toml::Value) -> Result<Vec<&'a str>> {
    let each = value
        .as_array()
        .map_or(std::slice::from_ref(value), |it| it);
    let texts = Option::from_iter(each.iter().map(toml::Value::as_str));
    texts.with_context(|| {
        format!("the host {name} needs an address in quotes, or a list of them in brackets")
    })
}

pub fn parse_host(name: &str, addresses: &[&str]) -> Result<Host> {
    let name: Name = name.parse().with_context(|| format!("the host {name:?}"))?;
    ensure!(
        (1..=MAX_PATHS).contains(&addresses.len()),
        "the host {name} has {} addresses; give it 1 to {MAX_PATHS}",
        addresses.len()
    );
    let parsed = addresses.iter().map(|it| parse_address(name, it));
    Ok((name, parsed.collect::<Result<_>>()?))
}

fn parse_address(name: Name, address: &str) -> Result<IpAddr> {
    let parsed = address.trim().parse::<IpAddr>().map_err(|_| {
        anyhow!(
            "the host {name}: {address:?} is not an IPv4 or IPv6 address; give one with no port, \
             prefix or host name"
        )
    })?;
    let address = parsed.to_canonical();
    let unfit = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    ensure!(
        !(unfit || address.is_unspecified() || address.is_multicast()),
        "the host {name}: {address} is not a routable unicast address"
    );
    Ok(address)
}

pub fn check_hosts(hosts: &[Host], rule: Rule) -> Result<()> {
    ensure!(
        (2..=MAX_HOSTS).contains(&hosts.len()),
        "a cluster has 2 to {MAX_HOSTS} hosts, not {}",
        hosts.len()
    );
    let (mut owners, (first, family)) = (BTreeMap::new(), &hosts[0]);
    for (place, (name, addresses)) in hosts.iter().enumerate() {
        let is_new = hosts[..place].iter().all(|(other, _)| other != name);
        ensure!(is_new, "the host {name} is listed twice");
        ensure!(
            rule == Rule::Quorum || addresses.len() == 1,
            "the host {name} has several addresses, which needs the `quorum` rule. Under `sent`, a \
             heartbeat that has left on a dead network would prove a lease that no watcher has heard"
        );
        for address in addresses {
            match owners.insert(address, name) {
                Some(other) if other == name => bail!("the host {name} lists {address} twice"),
                Some(other) => bail!("{other} and {name} have the same address, {address}"),
                None => {}
            }
            ensure!(
                family[0].is_ipv4() == address.is_ipv4(),
                "{first} and {name} could not hear each other at {} and {address}: make every \
                 address IPv4, or every address IPv6",
                family[0]
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
