//! `make bench-ceph`: the figures in docs/internals/integrations.md.
//! Arguments choose among the sections.

mod rig;
mod throughput;

use std::time::Duration;

use anyhow::{Result, bail};
use safetimer_ceph_suite::Options;

use rig::{Fault, Rig};

const SECTIONS: [&str; 4] = ["stock", "untuned", "tuned", "throughput"];

const STOCK: Options = Options {
    timeout: None,
    rule: "quorum",
    monitors: &["m"],
    store: "bluestore",
    tuned: false,
    settings: &[],
};
const UNTUNED: Options = Options {
    timeout: Some(Duration::from_millis(200)),
    ..STOCK
};
const TUNED: Options = Options {
    tuned: true,
    ..UNTUNED
};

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

fn stalls(name: &str, options: Options, trials: usize) -> Result<()> {
    let mut rig = Rig::start(options)?;
    for fault in [Fault::Freeze, Fault::Silence] {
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

fn main() -> Result<()> {
    let mut sections = Vec::from_iter(std::env::args().skip(1));
    if sections.is_empty() {
        sections = SECTIONS.map(String::from).into();
    }
    for section in sections {
        match section.as_str() {
            "stock" => stalls("stock", STOCK, 3)?,
            "untuned" => stalls("untuned", UNTUNED, 3)?,
            "tuned" => stalls("tuned", TUNED, 5)?,
            "throughput" => throughput::measure([STOCK, UNTUNED])?,
            _ => bail!("{section:?} is not one of {SECTIONS:?}"),
        }
    }
    Ok(())
}
