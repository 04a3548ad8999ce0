//! Every host is cut off from every other, under a pair of NameNodes and a busy client.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use crate::cluster::DATANODES;
use crate::failover::{admin, formatted_pair, has_role, namenode};
use crate::namenode::verify;
use crate::site::{HASTY, Settings};
use crate::{Build, passed};

/// The last is longer than a DataNode's stall timeout, and than HDFS takes to call one stale.
const LENGTHS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(5)];
/// What an operation may take beyond that. The client is not muted, so its TCP backs off.
const PROMPT: Duration = Duration::from_secs(10);

/// Hadoop's own, which the other cases of a pair shorten. A NameNode exits if a call to its
/// JournalNodes times out.
const USUAL_TIMEOUTS: &Settings = &[
    ("ipc.client.connect.timeout", "20000"),
    ("ipc.client.rpc-timeout.ms", "120000"),
];

pub fn run(build: &Build) -> Result<()> {
    let (cluster, _journal) = formatted_pair(build, "blackout", &[HASTY, USUAL_TIMEOUTS].concat())?;
    let (active, standby) = (namenode(&cluster, "nn1")?, namenode(&cluster, "nn2")?);
    let datanodes = cluster.datanodes()?;
    cluster.all_live(&active)?;
    cluster.all_live(&standby)?;
    admin(&cluster, &["-transitionToActive", "nn1"])?.exits_with(0)?;
    let client = cluster.client(cluster.client_mode())?;
    // Nothing starts one again, so a `run` that still runs has its first JVM and incarnation.
    let members = Vec::from_iter(datanodes.iter().chain([&active, &standby]));

    for length in LENGTHS {
        client.ask(&format!("start {}", cluster.address("dn1")))?;
        let since = now();
        cluster.lab.blackout()?;
        for member in &members {
            member.says("muted and frozen", since)?;
        }
        sleep(length);
        cluster.lab.heal()?;
        for member in &members {
            member.says("resumed after", since)?;
        }
        let longest = client.ask("stop")?;
        for millis in longest.split(' ') {
            let took = Duration::from_millis(millis.parse()?);
            ensure!(took < length + PROMPT, "an operation took {took:?}");
        }
        verify(&client)?;

        members.iter().try_for_each(|member| member.runs())?;
        has_role(&active, "active")?;
        has_role(&standby, "standby")?;
        for namenode in [&active, &standby] {
            cluster.never_condemned(namenode, &DATANODES, since)?;
        }
        let stuck = datanodes.iter().any(|it| it.has_said("loop is stuck"));
        ensure!(!stuck, "a DataNode took the freeze for a stall");
        passed(&format!(
            "every daemon resumes after {length:?}; the longest read, write and creation took {} ms",
            longest.replace(' ', ", ")
        ));
    }
    Ok(())
}
