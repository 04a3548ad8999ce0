//! A summary of the service addresses by their last byte, on which the gate passes most packets.
//!
//! The caller makes one change at a time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use libbpf_rs::MapHandle;

use crate::bpf;

/// These match `bpf/gate/fence_maps.h`. A standby's address has the token zero, and so is unsure.
const UNSURE: u64 = 0;
const UNUSED: u64 = 1;

type Key = [u8; 16];

pub(super) struct Endings {
    pub map: MapHandle,
    is_outdated: AtomicBool,
}

impl Endings {
    pub fn new(map: MapHandle) -> Self {
        let is_outdated = AtomicBool::new(true);
        Self { map, is_outdated }
    }

    /// Comes before any change to the address.
    pub fn doubt(&self, [.., ending]: Key) -> Result<()> {
        self.is_outdated.store(true, SeqCst);
        bpf::write(&self.map, u32::from(ending), UNSURE)
    }

    /// `holders` gives every service address, with the token of the record that it obeys.
    pub fn update(&self, holders: impl FnOnce() -> Result<Vec<(Key, u64)>>) -> Result<()> {
        if !self.is_outdated.load(SeqCst) {
            return Ok(());
        }
        let mut words = [None; 256];
        for ([.., ending], holder) in holders()? {
            let word = &mut words[usize::from(ending)];
            let is_alone = holder != UNUSED && word.is_none_or(|it| it == holder);
            *word = Some(if is_alone { holder } else { UNSURE });
        }
        for (ending, word) in (0u32..).zip(words) {
            bpf::write(&self.map, ending, word.unwrap_or(UNUSED))?;
        }
        self.is_outdated.store(false, SeqCst);
        Ok(())
    }
}
