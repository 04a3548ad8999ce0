//! The hosts' configuration, which the `change` fault edits.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::Deployment;

use crate::HOSTS;
use crate::faults::Edit;

pub struct Files<'a> {
    hosts: &'a Deployment,
    timeout: Duration,
    /// Those of the newest file.
    pub generation: u64,
    pub watchers: Vec<usize>,
}

impl<'a> Files<'a> {
    /// As `safetimer init` has written them.
    pub fn new(hosts: &'a Deployment, timeout: Duration) -> Self {
        Self {
            hosts,
            timeout,
            generation: 1,
            watchers: Vec::from_iter(0..HOSTS.len()),
        }
    }

    /// Gives every host the next generation.
    pub fn write(&mut self, edit: &Edit) -> Result<()> {
        (self.generation, self.watchers) = (self.generation + 1, edit.watchers.clone());
        let mut text = format!(
            "generation = {}\ntimeout = \"{}us\"\nwatchers = {:?}\n[hosts]\n",
            self.generation,
            self.timeout.mul_f64(edit.timeouts).as_micros(),
            Vec::from_iter(self.watchers.iter().map(|it| HOSTS[*it]))
        );
        for host in self.hosts.lab.hosts() {
            text += &format!("{} = \"{}\"\n", host.name(), host.address());
        }
        for host in self.hosts.lab.hosts() {
            // An agent that is starting must not read half of it.
            let aside = host.config_path().with_extension("new");
            fs::write(&aside, &text)?;
            fs::rename(aside, host.config_path())?;
        }
        Ok(())
    }
}
