//! A cluster that the last release set up. It needs the repository's history, to build that.

use std::fs;

use anyhow::{Result, ensure};

use crate::client::Client;
use crate::cluster::{Cluster, RELAXED};
use crate::faults::Fault;
use crate::host::Layout;
use crate::repository;

const BUILD: &str = "git archive f2cf03c integrations/postgres clients/python | tar -xC $0 && \
                     $0/integrations/postgres/build";

#[test]
#[ignore = "make test-postgres"]
fn it_is_upgraded_one_host_at_a_time_with_its_data() -> Result<()> {
    let release = tempfile::tempdir()?;
    let mut build = std::process::Command::new("sh");
    build.args(["-c", BUILD]).arg(release.path());
    ensure!(build.current_dir(repository("")).status()?.success());

    let cluster = Cluster::installed(Layout::Debian, RELAXED)?;
    let install = |name: &str, tree: &std::path::Path| {
        let program = tree.join("target/postgres/safetimer-postgres");
        fs::copy(program, cluster.on(name).path("safetimer-postgres"))
    };
    cluster.explain(|| {
        let (a, b) = (cluster.on("a"), cluster.on("b"));
        install("a", release.path())?;
        install("b", release.path())?;
        a.append("postgresql.conf", "wal_level = logical\n")?;
        b.append("postgresql.conf", "wal_level = logical\n")?;
        cluster.start_first_host("")?;
        a.sql("select pg_create_logical_replication_slot('feed', 'pgoutput')")?;
        cluster.clone_onto("b")?;
        cluster.protects("a")?;
        let client = Client::start(&cluster.lab, RELAXED.client_deadline)?;

        for (standby, primary) in [("b", "a"), ("a", "b")] {
            cluster.stop(standby)?;
            install(standby, &repository(""))?;
            cluster.start(standby)?;
            cluster.protects(primary)?;
            cluster.on(standby).order("status")?;
            cluster.inflict(Fault::Switchover, primary)?;
            cluster.protects(standby)?;
        }
        cluster.crash(&["a"])?;
        client.finds_nothing_wrong()?;
        ensure!(cluster.on("b").kept_directories()?.len() == 1);
        Ok(())
    })
}
