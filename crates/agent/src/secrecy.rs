//! The board's notes quote what checks have written, so unlike the rest of a packet they are encrypted. The
//! packet's own tag covers the result.

use chacha20::XChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use safetimer_protocol::{Cluster, Key};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    /// Tells the two keys of a rotation apart.
    key: u64,
    nonce: [u8; 16],
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl Secret {
    pub fn new(cluster: &Cluster, text: String) -> Option<Self> {
        let mut this = Self {
            key: id_of(&cluster.key),
            nonce: [0; 16],
            bytes: text.into_bytes(),
        };
        getrandom::fill(&mut this.nonce).ok()?;
        this.apply(&cluster.key);
        Some(this)
    }

    pub fn reveal(mut self, cluster: &Cluster) -> Option<String> {
        self.apply(cluster.keys().find(|it| id_of(it) == self.key)?);
        String::from_utf8(self.bytes).ok()
    }

    fn apply(&mut self, key: &Key) {
        let words =
            [b"board 0", b"board 1", b"board 2", b"board 3"].map(|it| key.tag(it).to_le_bytes());
        let nonce = [&self.nonce[..], &[0; 8]].concat();
        XChaCha20::new(words.as_flattened().into(), nonce[..].into())
            .apply_keystream(&mut self.bytes);
    }
}

fn id_of(key: &Key) -> u64 {
    key.tag(b"board key")
}
