//! Epochs never repeat, whatever happens to the disks.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use safetimer_lab::{Process, Signal, now};

use super::*;

/// Takes the role once, and returns the epoch that the command was given.
fn next_epoch(cluster: &Cluster, host: &str) -> Result<u64> {
    epoch_of(&claim(cluster, host)?)
}

fn claim(cluster: &Cluster, host: &str) -> Result<Process> {
    let script = "echo epoch $SAFETIMER_EPOCH; exec sleep 60";
    cluster.spawn(host, &["run", "--role", "db", "sh", "-c", script])
}

fn epoch_of(run: &Process) -> Result<u64> {
    let line = run.wait_for_line(|line| line.text.starts_with("epoch "), PATIENCE)?;
    run.signal(Signal::SIGTERM)?;
    run.wait(PATIENCE)?;
    Ok(line.text["epoch ".len()..].parse()?)
}

fn state(cluster: &Cluster, host: &str) -> PathBuf {
    cluster.host(host).dir().join("state")
}

fn restart_all(cluster: &Cluster) -> Result<()> {
    let agents = THREE.map(|host| cluster.spawn_agent(host).unwrap());
    agents
        .iter()
        .try_for_each(|agent| says(agent, "ready").map(drop))
}

#[test]
fn they_grow_by_one_across_a_restart_of_every_host() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let first = next_epoch(&cluster, "a")?;
    assert_eq!(next_epoch(&cluster, "b")?, first + 1);
    for host in THREE {
        cluster.host(host).kill_all()?;
        fs::remove_dir_all(cluster.run_dir(host))?;
    }
    restart_all(&cluster)?;
    let watch = cluster.watch("a")?;
    assert_eq!(next_epoch(&cluster, "c")?, first + 2);
    watch.wait_for(|it| it["event"] == "role" && it["epoch"] == first + 2)?;

    // The wall clock takes over when every disk is lost.
    for host in THREE {
        cluster.host(host).kill_all()?;
        fs::remove_dir_all(state(&cluster, host))?;
    }
    restart_all(&cluster)?;
    assert!(next_epoch(&cluster, "a")? > first + 2);
    Ok(())
}

/// The last epoch is on a and b only, so b and c together would repeat it if b forgot.
#[test]
fn a_watcher_that_lost_its_state_folder_causes_no_repeat() -> Result<()> {
    let cluster = Cluster::quorum()?;
    next_epoch(&cluster, "a")?;
    eventually("c has its ledger", || {
        Ok(fs::read_to_string(state(&cluster, "c").join("epochs"))?.contains(r#""whole":true"#))
    })?;
    cluster.lab.partition(&["c"])?;
    let last = next_epoch(&cluster, "a")?;
    cluster.agent("b").kill()?;
    fs::remove_dir_all(state(&cluster, "b"))?;
    cluster.lab.partition(&["a"])?;
    cluster.start_agent("b")?;

    let run = claim(&cluster, "c")?;
    says(&run, "no majority")?;
    says(&cluster.agent("b"), "no epochs yet")?;
    assert!(
        run.lines()
            .iter()
            .all(|line| !line.text.starts_with("epoch"))
    );
    cluster.lab.heal()?;
    let next = epoch_of(&run)?;
    assert!(next > last);

    // It has recovered, so it can stand in for a.
    eventually("b has its ledger", || {
        Ok(fs::read_to_string(state(&cluster, "b").join("epochs"))?.contains(r#""whole":true"#))
    })?;
    cluster.lab.partition(&["a"])?;
    assert!(next_epoch(&cluster, "b")? > next);
    Ok(())
}

/// strace kills each agent as it enters a chosen write or sync of its ledger.
#[test]
fn they_grow_when_every_agent_is_killed_during_the_write() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let mut last = next_epoch(&cluster, "a")?;
    for step in ["fdatasync:when=1", "pwrite64:when=2", "fdatasync:when=2"] {
        let _tracers =
            THREE.map(|host| meddle(&cluster, host, &format!("{step}:signal=KILL")).unwrap());
        let run = claim(&cluster, "b")?;
        for host in THREE {
            assert_eq!(cluster.agent(host).wait(PATIENCE)?.code(), None);
        }
        restart_all(&cluster)?;
        let next = epoch_of(&run)?;
        assert!(next > last, "{step}");
        last = next;
    }
    Ok(())
}

/// Has strace tamper with the system calls of the thread that writes the host's ledger.
fn meddle(cluster: &Cluster, host: &str, injection: &str) -> Result<Process> {
    let threads = fs::read_dir(format!("/proc/{}/task", cluster.agent(host).pid()))?;
    let named =
        |it: &fs::DirEntry| fs::read(it.path().join("comm")).is_ok_and(|it| it == b"ledger\n");
    let thread = threads.flatten().find(named).unwrap().file_name();
    let script = format!(
        "exec strace -e trace=pwrite64,fdatasync -e inject={injection} -p {}",
        thread.display()
    );
    let tracer = cluster.shell(host, &script)?;
    says(&tracer, "attached")?;
    Ok(tracer)
}

#[test]
fn they_grow_with_every_disk_full() -> Result<()> {
    let cluster = Cluster::configure_with(three(), "quorum", TIMEOUT)?;
    for host in THREE {
        sh(
            &cluster,
            host,
            "mount -t tmpfs -o size=1m none $SAFETIMER_STATE_DIR",
        )?;
    }
    let cluster = cluster.start_agents()?;
    let first = next_epoch(&cluster, "a")?;
    for host in THREE {
        sh(
            &cluster,
            host,
            "! head -c 2M /dev/zero > $SAFETIMER_STATE_DIR/filler",
        )?;
    }
    assert_eq!(next_epoch(&cluster, "b")?, first + 1);
    restart_all(&cluster)?;
    assert_eq!(next_epoch(&cluster, "c")?, first + 2);
    Ok(())
}

#[test]
fn disks_that_refuse_writes_give_no_epoch_until_they_recover() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let first = next_epoch(&cluster, "a")?;
    let tracers = ["b", "c"].map(|host| meddle(&cluster, host, "pwrite64:error=ENOSPC").unwrap());
    let run = claim(&cluster, "a")?;
    says(&cluster.agent("b"), "No space left")?;
    cluster.beats("a", 2)?;
    assert!(
        run.lines()
            .iter()
            .all(|line| !line.text.starts_with("epoch"))
    );
    drop(tracers);
    assert!(epoch_of(&run)? > first);
    Ok(())
}

#[test]
fn stalled_disks_cost_the_holder_nothing_and_delay_no_prepared_standby() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _runs = contenders(&cluster, &["a", "b"])?;
    let tenure = cluster.serves("a", now())?;
    let next = cluster.status("a")?["roles"][0]["epoch"].as_u64().unwrap() + 1;
    for host in THREE {
        let path = state(&cluster, host).join("epochs");
        let stored = || {
            Ok(fs::read_to_string(&path)?
                .matches(&format!("[{next},"))
                .count()
                == 2)
        };
        eventually("the standby's epoch is stored", stored)?;
    }
    cluster.all_beat(1)?;
    let _tracers = THREE.map(|host| meddle(&cluster, host, "fdatasync:delay_enter=60s").unwrap());
    let _writer = cluster.spawn("c", &["run", "--role", "other", "sleep", "60"])?;
    says(&cluster.agent("c"), "cannot take it until")?;
    assert_eq!(cluster.serves("a", now())?, tenure);

    cluster.lab.partition(&["a"])?;
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    Ok(())
}
