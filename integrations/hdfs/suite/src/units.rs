//! The units that `make install-hdfs` installs, under a real systemd on the host `nn1`.

use std::fs;

use anyhow::{Result, ensure};
use safetimer_lab::Container;

use crate::cluster::{Cluster, DATANODE, NAMENODE};
use crate::site::Settings;
use crate::{Build, passed};

const HOST: &str = "nn1";
const AGENT_UNITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../packaging/systemd");
/// Twice as many as systemd allows in ten seconds, unless a unit says otherwise.
const MANY_STARTS: u32 = 10;

/// The lab's plugins take orders on standard input, which a unit does not have.
const NO_PLUGINS: &Settings = &[("dfs.namenode.plugins", ""), ("dfs.datanode.plugins", "")];

pub fn run(build: &Build) -> Result<()> {
    let cluster = Cluster::new(build, "units", true, NO_PLUGINS)?;
    cluster.stop_agent(HOST)?;
    let system = install(&cluster, build)?;
    let datanode = format!(
        "safetimer-hdfs-datanode@{}:9866.service",
        cluster.address(HOST)
    );
    let both = format!("{datanode} safetimer-hdfs-namenode@lab.nn1.service");
    // It would read a colon as the start of an alias.
    let complaints =
        system.sh("systemd-analyze verify safetimer-hdfs-{data,name}node@a.service")?;
    ensure!(complaints.is_empty(), "{complaints}");

    let keeps_trying = || {
        let restarts = format!("systemctl show --value -p NRestarts {datanode}");
        let enough = system.sh(&restarts)?.parse::<u32>()? + MANY_STARTS;
        system.until(&format!("test $({restarts}) -ge {enough}"))
    };
    // The NameNode's unit pauses before a start, and two JVMs then start on a busy machine.
    let registers = |times: u32| {
        system.until(&format!(
            "test $(journalctl | grep -c 'exec namenode') -ge {times}"
        ))?;
        let incarnations = "journalctl | grep -o 'has registered as datanode@.*' | sort -u";
        system.until(&format!("test $({incarnations} | wc -l) -ge {times}"))
    };

    system.sh(&format!("systemctl enable --now {both}"))?;
    keeps_trying()?;
    cluster.lab.partition(&[HOST])?;
    system.sh("systemctl start safetimer")?;
    keeps_trying()?;
    cluster.lab.heal()?;
    registers(1)?;
    passed("both daemons start once there is an agent and a majority, however late they come");

    system.sh("systemctl daemon-reload")?;
    let gated = system.sh(
        "cat /sys/fs/cgroup/system.slice/*hdfs*/*.service/safetimer-*/cgroup.procs |
         while read -r pid; do stat -c %U /proc/$pid; done",
    )?;
    ensure!(
        gated == "hdfs\nhdfs",
        "the gates hold processes of {gated:?}"
    );
    let delegated = system.sh(&format!("systemctl show --value -p Delegate {both}"))?;
    ensure!(delegated.split_whitespace().eq(["yes"; 2]), "{delegated}");
    passed("each runs as hdfs, in a gated cgroup that systemd leaves alone");

    cluster.lab.partition(&[HOST])?;
    let name = cluster.member_name(HOST);
    cluster.proven_dead("w1", &[&name])?;
    cluster.proven_dead("w1", &["namenode@lab.nn1"])?;
    cluster.lab.heal()?;
    registers(2)?;
    passed("both come back after they were cut off and declared dead");

    system.sh("systemctl restart safetimer")?;
    registers(3)?;
    passed("both come back after a restart of the agent");

    system.sh(&format!("systemctl stop {both}"))?;
    let states = system.sh(&format!("systemctl is-active {both} || true"))?;
    ensure!(states == "inactive\ninactive", "they are {states:?}");
    passed("both stop cleanly");
    Ok(())
}

/// Boots a host that has SafeTimer and a formatted Hadoop, and runs neither.
fn install(cluster: &Cluster, build: &Build) -> Result<Container> {
    let host = cluster.lab.host(HOST);
    let system = Container::boot(host, &build.dir)?;
    let own = host.dir().display();
    system.sh(&format!(
        "cp -r /packages/installed/usr /
         mkdir -p /etc/safetimer /etc/hadoop /opt/hadoop/bin {own}
         id hdfs || useradd --system hdfs
         chown hdfs {own}"
    ))?;
    fs::copy(&build.binary, system.path("/usr/bin/safetimer"))?;
    for file in ["safetimer.toml", "key"] {
        let to = system.path("/etc/safetimer").join(file);
        fs::copy(host.dir().join(file), to)?;
    }
    for (from, to) in [
        (AGENT_UNITS.into(), "/etc/systemd/system"),
        (host.dir().join("conf"), "/etc/hadoop"),
    ] {
        for file in fs::read_dir(from)? {
            let file = file?;
            fs::copy(file.path(), system.path(to).join(file.file_name()))?;
        }
    }
    fs::write(system.path("/opt/hadoop/bin/hdfs"), launcher())?;
    system.sh("chmod 755 /opt/hadoop/bin/hdfs; systemctl daemon-reload
         setpriv --reuid hdfs /opt/hadoop/bin/hdfs namenode -format -nonInteractive")?;
    Ok(system)
}

/// Maven has Hadoop's jars but not its scripts. Like `bin/hdfs`, this becomes the JVM.
fn launcher() -> String {
    format!(
        r#"#!/bin/sh
part=$1 jar=/usr/local/share/safetimer/hdfs/safetimer-hdfs.jar
shift
case $part in namenode) class={NAMENODE} ;; datanode) class={DATANODE} ;; esac
echo "exec $part"
exec java -javaagent:$jar=$part -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
    -Djava.net.preferIPv4Stack=true -Djdk.net.hosts.file=/etc/hadoop/hosts \
    -cp "/etc/hadoop:$jar:/packages/test-classes:/packages/hadoop/dependency/*" $class "$@"
"#
    )
}
