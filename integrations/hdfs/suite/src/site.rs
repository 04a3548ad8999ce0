//! Hadoop's configuration files.

use std::fs;

use anyhow::Result;
use safetimer_lab::{Host, Lab};

pub type Settings = [(&'static str, &'static str)];

/// For stock HDFS and ours alike. The stale settings let stock HDFS act on its own verdict.
const COMMON: &Settings = &[
    ("fs.defaultFS", "hdfs://nn1:8020"),
    ("dfs.heartbeat.interval", "1"),
    ("dfs.namenode.avoid.read.stale.datanode", "true"),
    ("dfs.namenode.avoid.write.stale.datanode", "true"),
    ("dfs.namenode.redundancy.considerLoad", "false"),
    ("dfs.namenode.safemode.extension", "0"),
    // With three DataNodes, a broken pipeline has no spare.
    (
        "dfs.client.block.write.replace-datanode-on-failure.best-effort",
        "true",
    ),
    ("dfs.namenode.plugins", "safetimer.hdfs.lab.InsideNameNode"),
    ("dfs.datanode.plugins", "safetimer.hdfs.lab.InsideDataNode"),
    (
        "net.topology.node.switch.mapping.impl",
        "safetimer.hdfs.lab.InsideNameNode$Racks",
    ),
    ("mapreduce.client.completion.pollinterval", "50"),
];

/// Stale after 3 s and dead after 11 s, so that a case can outwait HDFS's own verdicts.
pub const HASTY: &Settings = &[
    ("dfs.namenode.stale.datanode.interval", "3000"),
    ("dfs.namenode.heartbeat.recheck-interval", "500"),
];

const LOGGING: &str = "\
log4j.rootLogger=WARN,out
log4j.logger.safetimer=INFO
log4j.logger.org.apache.hadoop.ha=INFO
log4j.logger.org.apache.hadoop.fs.TestDFSIO=INFO
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%p %c{1}: %m%n
";

pub fn write(lab: &Lab, host: &Host, settings: &Settings) -> Result<()> {
    let conf = host.dir().join("conf");
    fs::create_dir(&conf)?;
    let own = host.dir().display().to_string();
    let edits = format!("{own}/edits");
    let places = [
        ("hadoop.tmp.dir", own.as_str()),
        ("dfs.journalnode.edits.dir", &edits),
        ("dfs.datanode.hostname", host.name()),
    ];
    let mut site = String::from("<configuration>\n");
    for (name, value) in COMMON.iter().chain(settings).chain(&places) {
        site += &format!("<property><name>{name}</name><value>{value}</value></property>\n");
    }
    site += "</configuration>\n";
    for file in ["core-site.xml", "hdfs-site.xml", "mapred-site.xml"] {
        fs::write(conf.join(file), &site)?;
    }
    fs::write(conf.join("log4j.properties"), LOGGING)?;

    let hosts = lab.hosts().iter();
    let mut names = String::from_iter(hosts.map(|it| format!("{} {}\n", it.address(), it.name())));
    let machine = fs::read_to_string("/proc/sys/kernel/hostname")?;
    names += &format!("127.0.0.1 localhost\n{} {machine}", host.address());
    Ok(fs::write(conf.join("hosts"), names)?)
}
