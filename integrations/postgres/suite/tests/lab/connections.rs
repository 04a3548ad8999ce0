//! A primary that admits no more clients, or whose standby's connection has fallen silent.

use anyhow::{Result, ensure};
use safetimer_lab::{Process, now};

use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::host::{Database, Layout};

/// It takes every slot that the user may have, and any that comes free.
const CROWD: &str = "
import socket, struct, sys, time
hello = b'user\\0' + sys.argv[1].encode() + b'\\0database\\0template1\\0\\0'
held = []
for _ in range(6000):
    line = socket.create_connection(('127.0.0.1', 5432))
    line.sendall(struct.pack('!II', len(hello) + 8, 3 << 16) + hello)
    reply = b''
    while not reply.endswith(b'Z\\0\\0\\0\\5I') and (more := line.recv(4096)):
        reply += more
    if b'C53300' in reply:
        print('full', flush=True)
        time.sleep(1)
    else:
        held.append(line)
";

fn crowd(on: Database, user: &str) -> Result<Process> {
    let mut command = on.command("exec python3 -c \"$0\" \"$1\"");
    let process = on.host.spawn(command.args([CROWD, user]))?;
    process.wait_for_line(|line| line.text == "full", crate::PATIENCE)?;
    Ok(process)
}

#[test]
#[ignore = "make test-postgres"]
fn a_host_rejoins_a_primary_that_is_full_and_closed_to_the_public() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        for host in [a, b] {
            host.append("postgresql.conf", "max_connections = 10\n")?;
            host.shell(&format!(
                "sed -i '1i host template1 all 127.0.0.1/32 trust' /mnt/{}/pg_hba.conf",
                host.config_dir()
            ))?;
        }
        cluster.start_first_host("")?;
        a.sql("create user customer; revoke connect on database postgres from public")?;
        let superusers = crowd(a, "postgres")?;
        cluster.clone_onto("b")?;
        cluster.protects("a")?;
        superusers.kill()?;
        eventually("there is room", || Ok(a.sql("select").is_ok()))?;

        // As the first release's `init` left it.
        a.sql("revoke connect on database postgres from safetimer")?;
        cluster.crash_ahead_of_standby("a")?;
        let _customers = crowd(b, "customer")?;
        cluster.boot("a")?;
        cluster.protects("b")?;
        ensure!(a.kept_directories()?.is_empty(), "it was not rewound");
        Ok(())
    })
}

#[test]
#[ignore = "make test-postgres"]
fn the_primary_stops_cleanly_when_its_standbys_host_is_lost() -> Result<()> {
    Cluster::play(Layout::Plain, RELAXED, |cluster, client| {
        let a = cluster.on("a");
        // Nothing but the recipe then ends a sender.
        a.append("postgresql.conf", "wal_sender_timeout = 0\n")?;
        a.sql("select pg_reload_conf()")?;
        let stopped_cleanly = || {
            let control = a.as_owner("pg_controldata /mnt/data")?;
            ensure!(control.contains(" shut down\n"), "{control}");
            Ok(())
        };

        // The sender's socket is full by the time of the proof.
        cluster.lab.cut(&[("a", "b"), ("b", "a")])?;
        a.write_wal("unsent", 8)?;
        cluster.crash(&["b"])?;
        eventually("the sender has gone", || {
            Ok(a.host.find("walsender").is_empty())
        })?;
        cluster.stop("a")?;
        stopped_cleanly()?;
        cluster.start("a")?;
        cluster.boot("b")?;
        cluster.protects("a")?;
        client.commits()?;

        // The proof comes only once the shutdown has begun.
        let (receiver, start) = (cluster.on("b"), now());
        cluster.with_service("a", |service| {
            receiver.signal("walreceiver", safetimer_lab::Signal::SIGSTOP)?;
            service.signal(safetimer_lab::Signal::SIGTERM)?;
            cluster.says("a", start, "fast shutdown")?;
            cluster.crash(&["b"])?;
            service.wait(crate::PATIENCE)
        })?;
        stopped_cleanly()?;
        cluster.start("a")?;
        cluster.boot("b")?;
        cluster.protects("a")
    })
}
