//! The hosts that an agent deals with: those of its file, and during a change also the watchers of
//! the generations that its ledger names.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use safetimer_protocol::{Generation, HostIndex, MAX_WATCHERS, Name, Position, Watchers};
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// What an earlier agent of this host knew of the generations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remembered {
    pub host: Name,
    pub position: Position,
    /// Those that the position names.
    pub generations: Vec<Generation>,
}

/// A host's addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Addresses {
    /// In the file.
    pub listed: Vec<IpAddr>,
    /// In the other generations. Hosts that have yet to reload know it by these.
    pub former: Vec<IpAddr>,
}

impl Addresses {
    pub fn all(&self) -> Vec<IpAddr> {
        let only_former = self.former.iter().filter(|it| !self.listed.contains(it));
        self.listed.iter().chain(only_former).copied().collect()
    }
}

pub struct Hosts {
    /// In the order of the cluster's hosts.
    pub each: Vec<(Name, Addresses)>,
    pub me: HostIndex,
    pub unlisted: Watchers,
    /// Unless that was another host's.
    pub remembered: Option<Remembered>,
}

impl Hosts {
    /// `local` are this machine's addresses.
    pub fn new(config: &Config, remembered: Option<Remembered>, local: &[IpAddr]) -> Result<Self> {
        // A watcher that the file drops takes part in the change that removes it.
        let is_leaving = |it: &&Remembered| {
            let is_listed = config
                .addresses()
                .concat()
                .iter()
                .any(|it| local.contains(it));
            !is_listed && it.generations.iter().any(|its| its.seats(it.host, local))
        };
        let leaving = remembered.as_ref().filter(is_leaving).map(|it| it.host);
        let name = match leaving {
            Some(name) => name,
            None => config.hosts[config.find_among(local)?.0].0,
        };
        let remembered = remembered.filter(|it| it.host == name);
        let listed = |(name, listed): &(Name, Vec<IpAddr>)| {
            let (listed, former) = (listed.clone(), Vec::new());
            (*name, Addresses { listed, former })
        };
        let mut each = Vec::from_iter(config.hosts.iter().map(listed));
        let mut watchers = config.watchers;
        let generations = remembered.iter().flat_map(|it| &it.generations);
        for (watcher, addresses) in generations.flat_map(|it| &it.watchers) {
            let found = each.iter().position(|(name, _)| name == watcher);
            let mut place = found.unwrap_or_else(|| {
                each.push((*watcher, Addresses::default()));
                each.len() - 1
            });
            if place >= watchers {
                each[watchers..=place].rotate_right(1);
                (place, watchers) = (watchers, watchers + 1);
            }
            for address in addresses {
                let is_anothers = |(other, its): &(Name, Addresses)| {
                    other != watcher && its.all().contains(address)
                };
                let is_usable = !each.iter().any(is_anothers)
                    && address.is_ipv4() == config.hosts[0].1[0].is_ipv4()
                    && (*watcher != name || local.contains(address));
                let former = &mut each[place].1.former;
                if is_usable && !former.contains(address) {
                    former.push(*address);
                }
            }
        }
        ensure!(
            watchers <= MAX_WATCHERS,
            "the old and the new `watchers` name {watchers} hosts together, and the most is \
             {MAX_WATCHERS}; remove some in one generation, and add the others in the next"
        );
        let unlisted = (0..watchers).filter(|it| each[*it].1.listed.is_empty());
        let unlisted = unlisted.map(HostIndex).collect();
        let me = each.iter().position(|(it, _)| *it == name);
        let me = HostIndex(me.expect("it is in the file, or in a generation"));
        if leaving.is_some() {
            each[me.0].1.listed.clear();
            ensure!(
                !each[me.0].1.former.is_empty(),
                config.find_among(local).unwrap_err()
            );
        }
        Ok(Self {
            each,
            me,
            unlisted,
            remembered,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(last: u8) -> IpAddr {
        [192, 0, 2, last].into()
    }

    /// The watchers were a, b and c, at 1, 2 and 3.
    fn after_edit(watchers: &str, hosts: &str, (host, local): (&str, u8)) -> Result<Hosts> {
        let file = |watchers: &str, hosts: &str| {
            let hosts = hosts.replace('=', "=\"192.0.2.").replace(' ', "\"\n");
            Config::parse(&format!("watchers = {watchers}\n[hosts]\n{hosts}\"")).unwrap()
        };
        let remembered = Remembered {
            host: host.parse()?,
            position: Position::default(),
            generations: vec![file("['a', 'b', 'c']", "a=1 b=2 c=3").generation()],
        };
        Hosts::new(&file(watchers, hosts), Some(remembered), &[ip(local)])
    }

    fn names(hosts: &Hosts) -> String {
        hosts.each.iter().map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn a_watcher_that_the_file_drops_follows_the_files_own_and_still_finds_itself() -> Result<()> {
        let hosts = after_edit("['a', 'b', 'e']", "a=1 b=2 d=4 e=5", ("c", 3))?;
        assert_eq!((names(&hosts), hosts.me), ("abecd".into(), HostIndex(3)));
        assert_eq!(Vec::from_iter(hosts.unlisted.iter()), [HostIndex(3)]);
        Ok(())
    }

    #[test]
    fn a_watcher_that_moves_has_both_addresses_except_to_itself() -> Result<()> {
        let seen_by = |host| after_edit("['a', 'b', 'c']", "a=1 b=2 c=9", host);
        assert_eq!(seen_by(("a", 1))?.each[2].1.all(), [ip(9), ip(3)]);
        assert_eq!(seen_by(("c", 3))?.each[2].1.all(), [ip(3)]);
        assert_eq!(seen_by(("c", 9))?.each[2].1.all(), [ip(9)]);
        Ok(())
    }

    #[test]
    fn an_address_that_passes_to_another_name_brings_no_votes_with_it() -> Result<()> {
        let hosts = after_edit("['a', 'b', 'd']", "a=1 b=2 d=3", ("c", 3))?;
        assert!(hosts.remembered.is_none());
        let hosts = after_edit("['a', 'b', 'd']", "a=1 b=2 d=3", ("a", 1))?;
        assert_eq!(
            (names(&hosts), hosts.each[3].1.all()),
            ("abdc".into(), vec![])
        );
        Ok(())
    }
}
