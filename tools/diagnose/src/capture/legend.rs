//! How a capture's ends and times are to be shown. tcpdump's text has names where packets have
//! addresses, and often no date.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use super::Time;
use crate::Endpoint;
use crate::endpoint::{Host, Port};

/// 100::/64 is reserved for discarding, so no connection has such an address.
const STAND_IN: u128 = 0x100 << 112;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dial {
    #[default]
    Utc,
    /// In a zone that the text does not name.
    TimeOfDay,
    SinceFirstPacket,
}

#[derive(Default)]
pub struct Legend {
    pub dial: Dial,
    named: Vec<Endpoint>,
    places: foldhash::HashMap<Endpoint, usize>,
}

impl Legend {
    /// Its address, or one that stands in for its name.
    pub fn address(&mut self, end: &Endpoint) -> SocketAddr {
        let port = match end.port {
            Port::Number(number) => number,
            _ => 0,
        };
        if let (Host::Address(address), Port::Number(_) | Port::Any) = (&end.host, &end.port) {
            return (*address, port).into();
        }
        let place = self.places.get(end).copied().unwrap_or_else(|| {
            self.places.insert(end.clone(), self.named.len());
            self.named.push(end.clone());
            self.named.len() - 1
        });
        (Ipv6Addr::from_bits(STAND_IN + place as u128), port).into()
    }

    pub fn end(&self, address: SocketAddr) -> Endpoint {
        let place = match address.ip() {
            IpAddr::V6(ip) => usize::try_from(ip.to_bits().wrapping_sub(STAND_IN)).ok(),
            IpAddr::V4(_) => None,
        };
        let named = place.and_then(|it| self.named.get(it));
        named.cloned().unwrap_or_else(|| address.into())
    }

    pub fn moment(&self, time: Time) -> String {
        let clock = UNIX_EPOCH + Duration::from_micros(time.clamp(0, 1 << 53) as u64);
        let full = humantime::format_rfc3339_millis(clock).to_string();
        match self.dial {
            Dial::Utc => full,
            Dial::TimeOfDay => full[11..23].into(),
            Dial::SinceFirstPacket => format!("{:.3} s into the text", super::seconds(time)),
        }
    }
}
