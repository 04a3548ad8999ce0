//! Names, identifiers and the cluster's key.

use std::fmt;
use std::str::FromStr;

use siphasher::sip::SipHasher24;

pub const MAX_WATCHERS: usize = 16;
/// The most members that one host runs at a time.
pub const MAX_MEMBERS: usize = 256;
/// The longest name, in bytes.
pub const MAX_NAME: usize = 63;

/// A host's place in the cluster's list, where the watchers come first. It is local to one agent,
/// and never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostIndex(pub usize);

/// The name of a host, member or role. It is stored inline, so copying one never allocates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    bytes: [u8; MAX_NAME],
    len: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a name is 1 to {MAX_NAME} ASCII letters, digits or any of . _ - @ : \
     and starts with a letter or digit"
)]
pub struct NameError;

impl Name {
    pub fn from_bytes(text: &[u8]) -> Result<Self, NameError> {
        let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-@:".contains(byte);
        let starts_well = text.first().is_some_and(u8::is_ascii_alphanumeric);
        if !starts_well || text.len() > MAX_NAME || !text.iter().all(allowed) {
            return Err(NameError);
        }
        let mut bytes = [0; MAX_NAME];
        bytes[..text.len()].copy_from_slice(text);
        let len = text.len() as u8;
        Ok(Self { bytes, len })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(self.as_bytes()).expect("names are ASCII")
    }

    /// How packets name a host. It does not depend on the other hosts, which come and go.
    pub fn fingerprint(&self) -> u64 {
        SipHasher24::new().hash(self.as_bytes())
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Self::from_bytes(text.as_bytes())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The secret that all hosts of a cluster share.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// SipHash-2-4 of `bytes`.
    pub fn tag(&self, bytes: &[u8]) -> u64 {
        SipHasher24::new_with_key(&self.0).hash(bytes)
    }

    pub fn verify(&self, bytes: &[u8], tag: u64) -> Option<Authentic> {
        (self.tag(bytes) == tag).then_some(Authentic(()))
    }
}

/// Shows that a host of the cluster wrote a packet.
#[derive(Clone, Copy, Debug)]
pub struct Authentic(());

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// One life of a member: 48 bits that tell it from others, and 16 bits that tie it to a name and a cluster.
///
/// A watcher that has never heard an id proves it dead by silence. The check bits keep a mistyped
/// id, or another cluster's, from earning that verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

impl Incarnation {
    pub fn mint(key: &Key, name: Name, serial: u64) -> Self {
        let high = serial << 16;
        let text = [b"incarnation", &high.to_le_bytes()[..], name.as_bytes()].concat();
        Self(high | (key.tag(&text) & 0xffff))
    }

    pub fn belongs_to(self, key: &Key, name: Name) -> bool {
        self == Self::mint(key, name, self.0 >> 16)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let hex = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(text, 16).ok().filter(|_| hex).map(Self)
    }
}

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One attempt to take a role. Evidence gathered for one claim never serves another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(pub u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_in_paths_shells_and_terminals() {
        for good in ["a", "osd.0", "db-1@site:2", &"x".repeat(MAX_NAME)] {
            assert_eq!(good.parse::<Name>().unwrap().as_str(), good);
        }
        for bad in ["", "-x", "..", "a/b", "a b", "a\x1b", "é", &"x".repeat(64)] {
            assert_eq!(bad.parse::<Name>(), Err(NameError), "{bad:?}");
        }
    }

    #[test]
    fn an_id_belongs_to_one_name_of_one_cluster() {
        let (key, db) = (Key([1; 16]), "db".parse().unwrap());
        let id = Incarnation::mint(&key, db, 7);
        assert_eq!(Incarnation::parse(&id.to_string()), Some(id));
        assert!(id.belongs_to(&key, db));
        assert!(!id.belongs_to(&key, "web".parse().unwrap()));
        assert!(!id.belongs_to(&Key([2; 16]), db));
        assert!(!Incarnation(id.0 ^ 1 << 40).belongs_to(&key, db));
    }
}
