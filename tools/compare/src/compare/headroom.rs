//! Will the patched system still have CPU to spare? CPU use is taken to be load times cost.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Kind, Metric};
use crate::data::Notes;
use crate::stats::{ALPHA, Difference};
use crate::units::{Better, Dimension};
use crate::words;

/// Above this use, a CPU hides how much more was asked of it.
const PEGGED: f64 = 0.95;

/// All use is a fraction of the whole machine or cluster.
#[derive(Clone, Debug)]
pub struct Load {
    /// CPU use in the test, before and after. Without it, a metric of CPU use is looked for.
    pub cpu: Option<[f64; 2]>,
    /// CPU use before the patch where it is to be applied. By default it is that of the test.
    pub production: Option<f64>,
    /// The most use that still leaves enough headroom.
    pub ceiling: f64,
    pub cores: Option<u32>,
    pub nodes: Option<u32>,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            cpu: None,
            production: None,
            ceiling: 0.8,
            cores: None,
            nodes: None,
        }
    }
}

impl Load {
    pub(super) fn is_asked(&self) -> bool {
        self.cpu.is_some() || self.production.is_some() || self.nodes.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outlook {
    Fits,
    Tight,
    Saturated,
}

#[derive(Debug, Serialize)]
pub struct Headroom {
    pub name: String,
    pub cpu: [f64; 2],
    /// CPU seconds an operation, if the rate and the cores are known.
    pub cost: Option<[f64; 2]>,
    pub cost_change: f64,
    pub cost_interval: Option<(f64, f64)>,
    pub load: f64,
    /// The CPU that the same load will ask for. It can exceed 1.
    pub predicted: f64,
    pub ceiling: f64,
    pub outlook: Outlook,
    /// The highest use before the patch that does not saturate after it.
    pub saturates_above: f64,
    /// What to add, as a fraction, to stay under the ceiling.
    pub add_capacity: f64,
    pub add_nodes: Option<u32>,
    #[serde(skip)]
    pub nodes: Option<u32>,
}

fn is_cpu_use(metric: &Metric) -> bool {
    let outline = &metric.pair.outline;
    let words = words::split(&outline.measure);
    let plain = "cpu util utilization utilisation usage use used busy total avg average mean pct \
                 percent server system";
    metric.kind == Kind::Total
        && matches!(
            outline.unit.dimension,
            Dimension::Percent | Dimension::Unknown
        )
        && words.iter().any(|it| it == "cpu" || it.starts_with("util"))
        && words
            .iter()
            .all(|word| plain.split(' ').any(|it| it == word))
}

/// Operations a second in each run.
fn rates<'a>(mut metrics: impl Iterator<Item = &'a Metric>) -> Option<[Vec<f64>; 2]> {
    let rate = metrics.find(|it| {
        let outline = &it.pair.outline;
        let named = !outline.unit.is_stated()
            && (words::split(&outline.measure).iter()).any(|it| it == "throughput" || it == "ops");
        let positive = it.pair.runs.iter().flatten().all(|it| *it > 0.0);
        (outline.unit.dimension == Dimension::Rate || named)
            && it.better == Some(Better::Higher)
            && positive
    })?;
    Some(scaled(&rate.pair.runs, |it| it * rate.measure().scale))
}

fn scaled(runs: &[Vec<f64>; 2], scale: impl Fn(f64) -> f64) -> [Vec<f64>; 2] {
    runs.each_ref()
        .map(|it| it.iter().copied().map(&scale).collect())
}

fn project(
    name: &str,
    cpu: [Vec<f64>; 2],
    rates: Option<[Vec<f64>; 2]>,
    load: &Load,
    notes: &mut Notes,
) -> Headroom {
    let middle = |values: &[f64]| crate::stats::median(values.iter().copied());
    let costs = [0, 1].map(|side| match rates.as_ref().map(|it| &it[side]) {
        Some(rates) if rates.len() == cpu[side].len() => {
            cpu[side].iter().zip(rates).map(|it| it.0 / it.1).collect()
        }
        Some(rates) => vec![middle(&cpu[side]) / middle(rates)],
        None => cpu[side].clone(),
    });
    let cost = Difference::of(&costs[0], &costs[1], ALPHA);
    let cpu = cpu.map(|it| middle(&it));
    if rates.is_none() {
        notes.say("No throughput is known, so both sides are taken to serve the same load.".into());
        if cpu[1] >= PEGGED {
            notes.warn("The CPU was full after the patch, so the true cost may be higher.".into());
        }
    }
    let now = load.production.unwrap_or(cpu[0]);
    let predicted = now * (1.0 + cost.change);
    let add_capacity = (predicted / load.ceiling - 1.0).max(0.0);
    let cores = load.cores.filter(|_| rates.is_some());
    let cores = cores.map(|it| f64::from(it) * f64::from(load.nodes.unwrap_or(1)));
    Headroom {
        name: name.into(),
        cpu,
        cost: cores.map(|it| [cost.before * it, cost.after * it]),
        cost_change: cost.change,
        cost_interval: cost.interval,
        load: now,
        predicted,
        ceiling: load.ceiling,
        outlook: match predicted {
            PEGGED.. => Outlook::Saturated,
            _ if add_capacity > 1e-9 => Outlook::Tight,
            _ => Outlook::Fits,
        },
        saturates_above: (PEGGED / (1.0 + cost.change)).min(1.0),
        add_capacity,
        add_nodes: (load.nodes).map(|it| (f64::from(it) * add_capacity - 1e-9).ceil() as u32),
        nodes: load.nodes,
    }
}

pub fn forecast(
    metrics: &[Metric],
    machine: [Vec<f64>; 2],
    load: &Load,
    notes: &mut Notes,
) -> Result<Vec<Headroom>> {
    if let Some(cpu) = load.cpu {
        let rates = rates(metrics.iter());
        return Ok(vec![project(
            "",
            cpu.map(|it| vec![it]),
            rates,
            load,
            notes,
        )]);
    }
    let mut found = Vec::new();
    for metric in metrics.iter().filter(|it| is_cpu_use(it)).take(100) {
        let most = metric.before.max(metric.after);
        let full = match load.cores {
            _ if most <= 1.0 && !metric.measure().is_stated() => 1.0,
            _ if most <= 100.0 => 100.0,
            // As `top` shows it, with 100 for each core.
            Some(cores) => 100.0 * f64::from(cores),
            None => {
                notes.say(format!(
                    "{} exceeds 100%, so a forecast needs --cores.",
                    metric.name
                ));
                continue;
            }
        };
        if metric.before > 0.0 && metric.after > 0.0 {
            let labels = &metric.pair.outline.labels;
            let rates = rates(
                metrics
                    .iter()
                    .filter(|it| it.pair.outline.labels == *labels),
            );
            let cpu = scaled(&metric.pair.runs, |it| it / full);
            found.push(project(&metric.name, cpu, rates, load, notes));
        }
    }
    let busy = |it: &Vec<f64>| crate::stats::median(it.iter().copied()) > 0.0;
    if found.is_empty() && load.is_asked() && machine.iter().all(busy) {
        // Each run does the same work, so its rate is the inverse of its time.
        let wall = metrics
            .iter()
            .find(|it| it.pair.outline.measure == crate::read::runs::WALL);
        let by_time = || wall.map(|it| scaled(&it.pair.runs, f64::recip));
        let rates = rates(metrics.iter()).or_else(by_time);
        found.push(project("the whole machine", machine, rates, load, notes));
    }
    ensure!(
        !found.is_empty() || !load.is_asked(),
        "a forecast needs CPU use: give --cpu-before and --cpu-after, or a column such as `cpu %`"
    );
    Ok(found)
}
