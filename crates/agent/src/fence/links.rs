//! Asks the kernel about each link only once, however many addresses it has.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use safetimer_kernel::fence::Holding;
use safetimer_kernel::routing::{self, Link};

#[derive(Default)]
pub struct Links(BTreeMap<u32, Option<Link>>);

impl Links {
    pub fn of(&mut self, Holding { cidr, link }: Holding) -> Result<Link> {
        let found = self
            .0
            .entry(link)
            .or_insert_with(|| routing::link(link).ok());
        found
            .clone()
            .with_context(|| format!("the interface for {cidr} has gone"))
    }
}
