//! What `make test-hdfs` runs: stock HDFS daemons on lab hosts, with and without the jar.

mod blackout;
mod cluster;
mod datanode;
mod failover;
mod jvm;
mod namenode;
mod site;
mod stalls;
mod throughput;
mod units;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use stalls::Fault;

const USAGE: &str = "usage: safetimer-hdfs-suite SAFETIMER_BINARY HDFS_BUILD_DIR [CASE...]";

type Case = (&'static str, fn(&Build) -> Result<()>);

const CASES: [Case; 13] = [
    ("datanode", datanode::run),
    ("verdicts", namenode::verdicts),
    ("pauses", namenode::pauses),
    ("failover", failover::by_hand),
    ("failback", failover::back),
    ("zkfc", failover::automatic),
    ("blackout", blackout::run),
    ("units", units::run),
    ("kill", |build| stalls::run(build, Fault::Kill)),
    ("freeze", |build| stalls::run(build, Fault::Freeze)),
    ("cut", |build| stalls::run(build, Fault::Cut)),
    ("stuck", |build| stalls::run(build, Fault::Stuck)),
    ("throughput", throughput::run),
];

/// What is under test.
#[derive(Clone)]
pub struct Build {
    pub binary: PathBuf,
    /// Holds the jar, Hadoop's jars, the lab's classes and an installed copy, and receives the logs.
    pub dir: PathBuf,
}

pub fn passed(what: &str) {
    println!("  ok: {what}");
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let mut path = || {
        let path = arguments.next().context(USAGE)?;
        std::fs::canonicalize(&path).with_context(|| format!("cannot find {path}"))
    };
    let (binary, dir) = (path()?, path()?);
    let build = Build { binary, dir };
    let wanted = Vec::from_iter(arguments);
    let names = CASES.map(|(name, _)| name);
    if let Some(stranger) = wanted.iter().find(|it| !names.contains(&it.as_str())) {
        bail!(
            "no case is named {stranger:?}; there are {}",
            names.join(", ")
        );
    }

    let mut code = ExitCode::SUCCESS;
    for (name, case) in CASES {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            println!("{name}");
            if let Err(error) = case(&build) {
                let logs = build.dir.join("logs");
                println!("  FAILED: {error:#}\n  see {}", logs.display());
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
