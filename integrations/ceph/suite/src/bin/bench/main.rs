//! `make bench-ceph`: the figures in docs/internals/integrations.md.
//! Arguments choose among the sections.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use safetimer_ceph_suite::{Cluster, Options, Osd, PATIENCE, eventually};
use safetimer_lab::{Process, Signal};

const SECTIONS: [&str; 5] = ["stock", "untuned", "tuned", "writes", "reads"];
const WRITE: &[&str] = &["write", "-b", "4096", "--no-cleanup"];

const STOCK: Options = Options {
    timeout: None,
    rule: "quorum",
    monitors: &["m"],
    store: "bluestore",
    tuned: false,
    settings: &[],
};
const GATED: Options = Options {
    timeout: Some(Duration::from_millis(200)),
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

    /// Operations a second, and microseconds of CPU that the OSDs' hosts spent on each.
    fn bench(&self, arguments: &[&str]) -> Result<[f64; 2]> {
        let before = self.cpu()?;
        let report = self.cluster.rados(&[&["bench", "2"], arguments].concat())?;
        let made = number_after(&report, " made:")?;
        let rate = number_after(&report, "Average IOPS:")?;
        Ok([rate, (self.cpu()? - before) / made])
    }

    fn cpu(&self) -> Result<f64> {
        let of_host = |id| {
            let stat = self.cluster.osd_host(id).cgroup().join("cpu.stat");
            number_after(&std::fs::read_to_string(stat)?, "usage_usec")
        };
        (0..self.osds.len()).map(of_host).sum()
    }
}

fn number_after(text: &str, label: &str) -> Result<f64> {
    let word = (text.split_once(label)).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word
        .with_context(|| format!("no {label:?} in {text}"))?
        .parse()?)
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
fn throughput(name: &str, arguments: &[&str]) -> Result<()> {
    let store = "memstore";
    let rigs = [STOCK, GATED].map(|options| Rig::start(Options { store, ..options }));
    let rigs = rigs.into_iter().collect::<Result<Vec<_>>>()?;
    for rig in &rigs {
        rig.bench(WRITE)?;
    }
    let mut runs = [vec![], vec![]];
    for round in 0..11 {
        for side in [round % 2, 1 - round % 2] {
            runs[side].push(rigs[side].bench(arguments)?);
        }
    }
    for (index, unit) in ["a second", "CPU in us"].into_iter().enumerate() {
        let [stock, gated] =
            (runs.each_ref()).map(|it| Vec::from_iter(it.iter().map(|it| it[index])));
        let ratios = gated.iter().zip(&stock).map(|(a, b)| a / b).collect();
        println!("{name}, {unit}, stock: {}", spread(stock, 0));
        println!("{name}, {unit}, SafeTimer: {}", spread(gated, 0));
        println!("{name}, {unit}, ratio in a round: {}", spread(ratios, 3));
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
            "writes" => throughput("4 KiB writes", WRITE)?,
            "reads" => throughput("4 KiB reads", &["rand"])?,
            _ => bail!("{section:?} is not one of {SECTIONS:?}"),
        }
    }
    Ok(())
}
