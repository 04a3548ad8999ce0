//! From which of its own addresses a host sends to each of another's.

use std::net::IpAddr;

use crate::hosts::Addresses;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub from: IpAddr,
    pub to: IpAddr,
    /// It is needed only until the file's generation is in force.
    pub former: bool,
}

/// One path to each address. Answers come back to its source, so that must be on the same network.
pub fn between(own: &Addresses, other: &Addresses) -> Vec<Path> {
    let mut paths = Vec::<Path>::new();
    let all = other.all();
    for (sources, targets) in [
        (&own.listed, &other.listed),
        (&own.listed, &all),
        (&own.former, &all),
    ] {
        let former = !paths.is_empty();
        for (place, &to) in targets.iter().enumerate() {
            let fit = |(its, from): &(usize, &IpAddr)| (shared_bits(**from, to), *its == place);
            if let Some((_, &from)) = sources.iter().enumerate().rev().max_by_key(fit)
                && paths.iter().all(|it| (it.from, it.to) != (from, to))
            {
                paths.push(Path { from, to, former });
            }
        }
    }
    paths
}

fn shared_bits(one: IpAddr, other: IpAddr) -> u32 {
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    (bits(one) ^ bits(other)).leading_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(own: [&str; 2], other: [&str; 2]) -> Vec<String> {
        let list = |text: &str| {
            text.split_whitespace()
                .map(|it| it.parse().unwrap())
                .collect()
        };
        let [own, other] = [own, other].map(|[listed, former]| Addresses {
            listed: list(listed),
            former: list(former),
        });
        let show = |it: Path| format!("{}>{}{}", it.from, it.to, if it.former { "?" } else { "" });
        between(&own, &other).into_iter().map(show).collect()
    }

    #[test]
    fn addresses_pair_by_network_and_then_by_order() {
        let crossed = paths(["10.1.0.1 10.2.0.1", ""], ["10.2.0.2 10.1.0.2", ""]);
        assert_eq!(crossed, ["10.2.0.1>10.2.0.2", "10.1.0.1>10.1.0.2"]);
        let routed = paths(["10.1.0.1 10.1.1.1", ""], ["10.2.0.1 10.2.1.1", ""]);
        assert_eq!(routed, ["10.1.0.1>10.2.0.1", "10.1.1.1>10.2.1.1"]);
    }

    #[test]
    fn a_host_that_moves_also_sends_from_its_old_address_for_a_while() {
        let moving = paths(["10.0.0.9", "10.0.0.3"], ["10.0.0.1", "10.0.0.1"]);
        assert_eq!(moving, ["10.0.0.9>10.0.0.1", "10.0.0.3>10.0.0.1?"]);
    }
}
