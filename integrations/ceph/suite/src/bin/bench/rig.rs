//! A running cluster, and the faults that stall its client.

use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_ceph_suite::{Cluster, Options, Osd, PATIENCE, eventually};
use safetimer_lab::{Line, Process, Signal, now};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// SIGSTOP to the OSD.
    Freeze,
    /// The same, on a host from which nothing arrives any more.
    Silence,
}

pub struct Rig {
    pub osds: Vec<Osd>,
    bridge: Option<Process>,
    pub cluster: Cluster,
}

impl Rig {
    pub fn start(options: Options) -> Result<Self> {
        let cluster = Cluster::start(options)?;
        let gated = options.timeout.is_some();
        Ok(Self {
            osds: cluster.start_osds([gated; 3])?,
            bridge: gated.then(|| cluster.start_bridge("x")).transpose()?,
            cluster,
        })
    }

    pub fn stall(&self, fault: Fault) -> Result<Duration> {
        let began = now();
        let longest = self.cluster.admin.write_through(|| {
            if let Fault::Silence = fault {
                self.cluster.osd_host(0).isolate()?;
            }
            self.osds[0].signal(Signal::SIGSTOP)
        })?;
        // Or this would be the time of Ceph's own detection.
        if let Some(bridge) = &self.bridge {
            let reported = |it: &Line| it.time > began && it.text.contains("down and dead");
            (bridge.wait_for_line(reported, PATIENCE))
                .with_context(|| format!("the bridge reported nothing: {:#?}", bridge.lines()))?;
        }
        Ok(longest)
    }

    pub fn mend(&mut self, fault: Fault) -> Result<()> {
        let Self { cluster, osds, .. } = self;
        if let Fault::Silence = fault {
            cluster.osd_host(0).rejoin()?;
        }
        if self.bridge.is_some() {
            osds[0].process.wait(PATIENCE)?;
            eventually("a runs members again", || cluster.runs_members("a"))?;
        } else {
            osds[0].process.kill()?;
        }
        osds[0] = cluster.restart_osd(0, self.bridge.is_some())?;
        Ok(())
    }
}
