//! Putting the recipe in, and taking it out.

use anyhow::{Result, ensure};
use safetimer_lab::{Signal, now};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::eventually;
use crate::host::Layout;

#[test]
#[ignore = "make test-postgres"]
fn an_existing_database_is_adopted_and_given_back() -> Result<()> {
    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        let pg_ctl = "runuser -u postgres -- pg_ctl -D /mnt/etc/15/main -l /mnt/log";
        a.shell(&format!("{pg_ctl} start"))?;
        a.sql("create table earlier as select 7; create unlogged table scratch ()")?;
        a.refuses(&cluster.init_arguments(), "already runs")?;
        a.shell(&format!("{pg_ctl} stop"))?;
        a.refuses(&cluster.init_arguments(), "unlogged")?;
        cluster.start_first_host("--empty-unlogged")?;
        b.refuses(&cluster.init_arguments(), "needs `clone`")?;
        let client = Client::start(&cluster.lab, 1.0)?;

        // A new host has a cluster of its own, which is neither promoted nor replaced.
        let start = now();
        cluster.start("b")?;
        cluster.says("b", start, "no part yet")?;
        b.refuses("clone", "stop safetimer-postgres.service")?;
        cluster.kill_agent("a")?;
        cluster.says("a", start, "fenced")?;
        eventually("the server has gone", || {
            Ok(a.find("postgres: ").is_empty())
        })?;
        std::thread::sleep(RELAXED.timeout);
        cluster.stays_down("b", &client, "no part yet")?;
        cluster.start_agent("a")?;
        client.commits()?;
        cluster.stop("b")?;
        ensure!(b.kept_directories()?.is_empty());
        cluster.clone_onto("b")?;
        cluster.protects("a")?;
        ensure!(b.kept_directories()?.len() == 1);

        a.append("postgresql.conf", "work_mem = 7MB\n")?;
        cluster.with_service("a", |service| service.signal(Signal::SIGHUP))?;
        eventually("it has reloaded", || Ok(a.sql("show work_mem")? == "7MB"))?;
        let audit = client.finds_nothing_wrong()?;

        cluster.stop("b")?;
        cluster.stop("a")?;
        a.shell("rm /mnt/data/standby.signal /mnt/data/safetimer.stamp")?;
        a.shell(&format!("{pg_ctl} start"))?;
        a.sql("drop owned by safetimer; drop role safetimer")?;
        ensure!(a.sql("table earlier")? == "7");
        ensure!(a.sql("select count(*) from numbers")?.parse::<usize>()? >= audit.acknowledged);
        Ok(())
    })
}
