//! From the release that speaks version 1 of the packets, by the steps in the changelog.

use std::path::Path;

use safetimer_lab::Lab;

use super::*;

const RELEASED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../target/released/safetimer"
);

fn start_released(cluster: &Cluster, host: &str, arguments: &[&str]) -> Result<Process> {
    ensure!(
        Path::new(RELEASED).exists(),
        "`make test-upgrade` builds {RELEASED}"
    );
    let host = cluster.host(host);
    host.spawn(host.safetimer(RELEASED).args(arguments))
}

fn upgrades_host_by_host(rule: &str, order: &[&str]) -> Result<()> {
    let mut names = order.to_vec();
    names.sort();
    let cluster = Cluster::configure_with(Lab::builder().hosts(names), rule, TIMEOUT)?;
    let agents = order
        .iter()
        .map(|host| start_released(&cluster, host, &["agent"]));
    let agents = agents.collect::<Result<Vec<_>>>()?;
    for agent in &agents {
        says(agent, "ready")?;
    }
    let _runs = cluster.primary_and_standby()?;
    let epoch = |host| Ok::<_, anyhow::Error>(cluster.status(host)?["roles"][0]["epoch"].as_u64());
    let first = epoch("a")?;

    let (code, text) = cluster.output("a", &["agent", "--takeover"])?;
    assert!(code != 0 && text.contains("one host at a time"), "{text}");
    for (host, agent) in order.iter().zip(agents) {
        agent.signal(Signal::SIGTERM)?;
        agent.wait(PATIENCE)?;
        if *host == "a" {
            cluster.serves("b", now())?;
        }
        cluster.start_agent(host)?;
    }
    cluster.serves("b", now())?;
    assert_eq!(cluster.holders()?, ["a", "b"]);
    // An epoch from the wall clock would show that the ledgers were not read.
    let grown = first.zip(epoch("b")?).map(|(old, new)| new - old);
    assert!(grown.is_none_or(|by| (1..10).contains(&by)), "{grown:?}");

    let back = start_released(&cluster, "b", &["agent", "--takeover"])?;
    says(&back, "which this version lacks")?;
    cluster.serves("b", now())?;
    Ok(())
}

#[test]
#[ignore = "`make test-upgrade` runs it"]
fn under_quorum_it_costs_one_failover() -> Result<()> {
    upgrades_host_by_host("quorum", &["c", "b", "a"])
}

#[test]
#[ignore = "`make test-upgrade` runs it"]
fn under_sent_it_costs_one_failover() -> Result<()> {
    upgrades_host_by_host("sent", &["b", "a"])
}

#[test]
#[ignore = "`make test-upgrade` runs it"]
fn a_released_run_keeps_its_role_under_a_new_agent() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let sink = safetimer_lab::witness::Sink::open(cluster.lab.switch())?;
    let sink = sink.address().to_string();
    let run = [
        "run", "--role", "db", "--", BINARY, "witness", &sink, "2min",
    ];
    let _run = start_released(&cluster, "a", &run)?;
    cluster.serves("a", now())?;
    // An agent gives a `run` 5 s to say that it has started the service.
    cluster.serves("a", now() + std::time::Duration::from_secs(6))?;
    assert_eq!(cluster.history()?.tenures().len(), 1);
    Ok(())
}
