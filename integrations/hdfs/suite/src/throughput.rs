//! TestDFSIO on two clusters in turn, one stock and one under SafeTimer.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::cluster::Cluster;
use crate::{Build, median};

const RUNS: usize = 5;
const DIRECTIONS: [&str; 2] = ["-write", "-read"];

pub fn run(build: &Build) -> Result<()> {
    let mut sides = Vec::new();
    for (label, protected) in [("stock", false), ("SafeTimer", true)] {
        let mut cluster = Cluster::new(build, &format!("throughput-{label}"), protected, &[])?;
        cluster.light = false;
        let hdfs = cluster.start_hdfs()?;
        // The first run warms the daemons up.
        measure(&cluster)?;
        sides.push((label, Vec::new(), hdfs, cluster));
    }
    for run in 0..RUNS {
        for side in [run % 2, 1 - run % 2] {
            let (_, rates, _, cluster) = &mut sides[side];
            rates.push(measure(cluster)?);
        }
    }
    for (column, direction) in DIRECTIONS.iter().enumerate() {
        let mut medians = Vec::new();
        for (label, rates, ..) in &sides {
            let rates = Vec::from_iter(rates.iter().map(|rate| rate[column]));
            let typical = median(rates.clone());
            println!("  TestDFSIO {direction:6} {label:9} median {typical:.0} MB/s of {rates:.0?}");
            medians.push(typical);
        }
        println!("  SafeTimer / stock: {:.2}", medians[1] / medians[0]);
    }
    Ok(())
}

/// The megabytes a second that TestDFSIO reports for each direction.
fn measure(cluster: &Cluster) -> Result<[f64; 2]> {
    let [write, read] = DIRECTIONS.map(|direction| {
        let program = "org.apache.hadoop.fs.TestDFSIO";
        let arguments = [program, direction, "-nrFiles", "2", "-size", "128MB"];
        let job = cluster.java("client", cluster.client_mode(), &arguments)?;
        job.exits_with(0)?;
        let line = job.says("Throughput mb/sec:", Duration::ZERO)?.text;
        let rate = line.rsplit(' ').next().and_then(|it| it.parse().ok());
        rate.with_context(|| format!("no rate in {line:?}"))
    });
    Ok([write?, read?])
}
