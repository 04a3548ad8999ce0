//! `make bench-ceph`: the figures in docs/ceph.md. Arguments choose among the sections.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use safetimer_ceph_suite::{Cluster, Options, Osd, PATIENCE, eventually};
use safetimer_lab::{Process, Signal};

const SECTIONS: [&str; 4] = ["stock", "untuned", "tuned", "throughput"];

const STOCK: Options = Options {
    timeout: None,
    monitors: &["m"],
    store: "bluestore",
    tuned: false,
    settings: &[],
};
const GATED: Options = Options {
    timeout: Some("200ms"),
    tuned: true,
    ..STOCK
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// SIGSTOP to the OSD.
    Freeze,
    /// The same, on a host from which nothing arrives any more.
    Silence,
}

struct Rig {
    osds: Vec<Osd>,
    bridge: Option<Process>,
    cluster: Cluster,
}

impl Rig {
    fn start(options: Options) -> Result<Self> {
        let cluster = Cluster::start(options)?;
        let gated = options.timeout.is_some();
        Ok(Self {
            osds: cluster.start_osds([gated; 3])?,
            bridge: gated.then(|| cluster.start_bridge("x")).transpose()?,
            cluster,
        })
    }

    fn stall(&self, fault: Fault) -> Result<Duration> {
        self.cluster.admin.write_through(|| {
            if let Fault::Silence = fault {
                self.cluster.osd_host(0).isolate()?;
            }
            self.osds[0].signal(Signal::SIGSTOP)
        })
    }

    fn mend(&mut self, fault: Fault) -> Result<()> {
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

    /// Operations a second.
    fn bench(&self, arguments: &[&str]) -> Result<f64> {
        let report = self.cluster.rados(&[&["bench", "3"], arguments].concat())?;
        let rate = report
            .lines()
            .find_map(|it| it.strip_prefix("Average IOPS:"));
        Ok(rate.context("no rate in the report")?.trim().parse()?)
    }
}

fn spread(mut values: Vec<f64>, digits: usize) -> String {
    values.sort_by(f64::total_cmp);
    let (low, middle, high) = (
        values[0],
        values[values.len() / 2],
        values[values.len() - 1],
    );
    let count = values.len();
    format!("{middle:.digits$} ({low:.digits$} to {high:.digits$}, of {count})")
}

fn stalls(name: &str, options: Options, faults: &[Fault], trials: usize) -> Result<()> {
    let mut rig = Rig::start(options)?;
    for &fault in faults {
        let mut seconds = Vec::new();
        for _ in 0..trials {
            seconds.push(rig.stall(fault)?.as_secs_f64());
            rig.mend(fault)?;
        }
        println!(
            "longest write in s, {name}, {fault:?}: {}",
            spread(seconds, 2)
        );
    }
    Ok(())
}

/// In memory, so that no disk hides what the gates and probes cost.
fn throughput() -> Result<()> {
    let store = "memstore";
    let rigs = [STOCK, GATED].map(|options| Rig::start(Options { store, ..options }));
    let rigs = rigs.into_iter().collect::<Result<Vec<_>>>()?;
    let write = ["write", "-b", "4096", "--no-cleanup"];
    let mut rates = [[vec![], vec![]], [vec![], vec![]]];
    for round in 0..7 {
        for side in [round % 2, 1 - round % 2] {
            rates[0][side].push(rigs[side].bench(&write)?);
            rates[1][side].push(rigs[side].bench(&["rand"])?);
        }
    }
    for (name, [stock, gated]) in ["writes", "reads"].into_iter().zip(rates) {
        let ratios = gated.iter().zip(&stock).map(|(a, b)| a / b).collect();
        println!("4 KiB {name} a second, stock: {}", spread(stock, 0));
        println!("4 KiB {name} a second, SafeTimer: {}", spread(gated, 0));
        println!("4 KiB {name}, ratio in a round: {}", spread(ratios, 3));
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut sections = Vec::from_iter(std::env::args().skip(1));
    if sections.is_empty() {
        sections = SECTIONS.map(String::from).into();
    }
    let both = [Fault::Freeze, Fault::Silence];
    let tuned = false;
    for section in sections {
        match section.as_str() {
            "stock" => stalls("stock", STOCK, &both[..1], 3)?,
            "untuned" => stalls("untuned", Options { tuned, ..GATED }, &both, 3)?,
            "tuned" => stalls("tuned", GATED, &both, 5)?,
            "throughput" => throughput()?,
            _ => bail!("{section:?} is not one of {SECTIONS:?}"),
        }
    }
    Ok(())
}
