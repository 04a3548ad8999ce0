//! The keys of slots, and the service addresses that a claim covers besides its role.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;

use siphasher::sip::SipHasher24;

use crate::Name;

/// Names one slot of every watcher. Two names that collided would only exclude each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotKey(pub u64);

pub type ShortKey = [u8; 5];

impl SlotKey {
    /// Its occupant is an incarnation.
    pub fn member(name: Name) -> Self {
        Self::of(1, name.as_bytes())
    }

    /// Its occupant is a claim.
    pub fn role(name: Name) -> Self {
        Self::of(2, name.as_bytes())
    }

    /// Its occupant is always the same, so it shows only when the host was last heard.
    pub fn host(name: Name) -> Self {
        Self::of(3, name.as_bytes())
    }

    /// Its occupant is a claim, to whichever role.
    pub fn address(address: IpAddr) -> Self {
        Self::address_in(address, "")
    }

    /// A link-local address is another one in each zone, which is the name of its interface.
    pub fn address_in(address: IpAddr, zone: &str) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self::of(4, &[&address.octets(), zone.as_bytes()].concat())
    }

    /// Under `sent` a claim must fit in one packet with all of its addresses, so it has only this much of each.
    pub fn short(self) -> ShortKey {
        let [key @ .., _, _, _] = self.0.to_le_bytes();
        key
    }

    pub(crate) fn from_short([a, b, c, d, e]: ShortKey) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]))
    }

    fn of(space: u64, bytes: &[u8]) -> Self {
        Self(SipHasher24::new_with_keys(space, 0).hash(bytes))
    }
}

/// The most service addresses of one member.
pub const MAX_ADDRESSES: usize = 128;

/// The slot of each address, in the member's own order. Copying it never allocates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Addresses {
    keys: [SlotKey; MAX_ADDRESSES],
    len: usize,
}

impl Addresses {
    /// It is the same in any order.
    pub fn digest(&self) -> u16 {
        let keys = self.iter().map(|it| it.short());
        keys.fold(1, |sum, [low, high, ..]| {
            sum.wrapping_add(u16::from_le_bytes([low, high]))
        })
    }

    pub const NONE: Self = Self {
        keys: [SlotKey(0); MAX_ADDRESSES],
        len: 0,
    };

    /// `None` if there are too many.
    pub fn new(addresses: impl IntoIterator<Item = IpAddr>) -> Option<Self> {
        Self::of(addresses.into_iter().map(SlotKey::address))
    }

    /// As [`new`](Self::new).
    pub fn of(keys: impl IntoIterator<Item = SlotKey>) -> Option<Self> {
        let mut all = Self::NONE;
        keys.into_iter().all(|key| all.push(key)).then_some(all)
    }

    /// Returns whether there was room.
    #[must_use]
    pub(crate) fn push(&mut self, key: SlotKey) -> bool {
        let Some(place) = self.keys.get_mut(self.len) else {
            return false;
        };
        (*place, self.len) = (key, self.len + 1);
        true
    }

    /// The place of the first address that `other` has too.
    pub fn shared_with(&self, other: &Self) -> Option<usize> {
        (self.iter()).position(|key| other.iter().any(|it| it.short() == key.short()))
    }
}

impl Default for Addresses {
    fn default() -> Self {
        Self::NONE
    }
}

impl Deref for Addresses {
    type Target = [SlotKey];

    fn deref(&self) -> &[SlotKey] {
        &self.keys[..self.len]
    }
}

impl fmt::Debug for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} addresses", self.len)
    }
}
