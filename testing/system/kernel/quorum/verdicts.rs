//! Verdicts, names and bad packets.

use anyhow::Result;
use safetimer_lab::{Lab, Signal, now};
use safetimer_protocol::wire::Kind;

use super::*;

#[test]
fn a_watcher_that_is_cut_off_suspects_and_later_learns_the_truth() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let watch = cluster.watch("c")?;
    let stays = cluster.witness("a", &["--name", "stays"])?;
    let goes = cluster.witness("a", &["--name", "goes"])?;
    watch.wait("alive", "stays")?;
    watch.wait("alive", "goes")?;
    cluster.lab.partition(&["c"])?;
    watch.suspects("stays", "majority")?;
    goes.signal(Signal::SIGTERM)?;
    exit_code(&goes)?;
    cluster.beats("c", 3)?;
    assert_eq!(
        [
            cluster.is_dead("c", "stays")?,
            cluster.is_dead("c", "goes")?
        ],
        [3, 3]
    );
    let (code, text) = cluster.output("c", &["run", "true"])?;
    assert!(
        code == 125 && text.contains("no majority"),
        "{code}: {text}"
    );
    assert_eq!(cluster.output("c", &["doctor"])?.0, 1);

    cluster.lab.heal()?;
    watch.wait("dead", "goes")?;
    eventually("it is alive again", || {
        Ok(cluster.is_dead("c", "stays")? == 1)
    })?;
    watch.assert_never_dead("stays");
    assert_eq!(stays.status()?, None);
    eventually("all is well", || {
        Ok(cluster.output("c", &["doctor"])?.0 == 0)
    })
}

#[test]
fn a_name_is_looked_up_at_a_majority() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let watch = cluster.watch("c")?;
    assert_eq!(cluster.is_dead("c", "db")?, 3);
    assert_eq!(
        cluster
            .output("a", &["run", "--name", "db", "sh", "-c", "exit 7"])?
            .0,
        7
    );
    assert_eq!(watch.wait("dead", "db")?["cause"], "exited");
    eventually("the name is dead", || Ok(cluster.is_dead("c", "db")? == 0))?;

    // Only b's kernel can tell c of the successor.
    cluster.lab.cut(&[("a", "c"), ("c", "a")])?;
    cluster.agent("b").freeze()?;
    let _successor = cluster.witness("a", &["--name", "db"])?;
    cluster.serves("a", now())?;
    assert_ne!(cluster.is_dead("c", "db")?, 0);
    Ok(())
}

#[test]
fn a_name_is_refused_while_it_is_alive_even_where_it_is_not_heard() -> Result<()> {
    let cluster = Cluster::quorum()?;
    cluster.lab.cut(&[("a", "c"), ("c", "a")])?;
    cluster.agent("b").freeze()?;
    let first = cluster.witness("a", &["--name", "db"])?;
    cluster.serves("a", now())?;
    let second = cluster.witness("c", &["--name", "db"])?;
    says(&second, "same name")?;
    assert_ne!(exit_code(&second)?, 0);
    assert_eq!(
        (first.status()?, cluster.holders()?),
        (None, vec!["a".into()])
    );
    Ok(())
}

#[test]
fn a_host_with_another_key_or_timeout_gets_no_lease_and_is_reported() -> Result<()> {
    let cluster = Cluster::configure_with(three(), "quorum", TIMEOUT)?;
    cluster.edit_config("c", "timeout = \"400ms\"", "timeout = \"500ms\"")?;
    let cluster = cluster.start_agents()?;
    let _runs = contenders(&cluster, &["a"])?;
    let standby = cluster.witness("c", &["--role", "db"])?;
    says(&cluster.agent("a"), "configuration differs")?;
    says(&standby, "no majority")?;

    cluster.edit_config("c", "timeout = \"500ms\"", "timeout = \"400ms\"")?;
    std::fs::write(cluster.host("c").dir().join("key"), "0".repeat(32))?;
    cluster.start_agent("c")?;
    says(&cluster.agent("a"), "wrong key")?;
    assert_eq!(cluster.output("c", &["run", "--name", "x", "true"])?.0, 125);
    assert_eq!(cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
fn watchers_that_move_to_quorum_wait_for_a_holder_under_sent_to_stop() -> Result<()> {
    let cluster = Cluster::start_on(three())?;
    let _holder = contenders(&cluster, &["a"])?;
    for host in ["b", "c"] {
        cluster.edit_config(host, "rule = \"sent\"", "rule = \"quorum\"")?;
        cluster.start_agent(host)?;
    }
    let _standby = cluster.witness("b", &["--role", "db"])?;
    cluster.takes_no_role("b", 6)?;
    assert_eq!(cluster.holders()?, ["a"]);
    cluster.agent("a").signal(Signal::SIGTERM)?;
    cluster.serves("b", now())?;
    cluster.holders().map(drop)
}

#[test]
fn replayed_heartbeats_keep_nobody_alive_and_replayed_acks_extend_no_lease() -> Result<()> {
    let cluster = Cluster::quorum_on(Lab::builder().hosts(THREE))?;
    let runs = contenders(&cluster, &["a", "b"])?;
    runs[0].freeze()?;
    cluster.beats("a", 1)?;
    let frames = cluster.wire.frames()?;
    let latest = |from: &str, to: &str, kind: Kind| {
        let found = frames.iter().rfind(|frame| {
            let packet = frame.packet().filter(|it| it.destination.port() == PORT);
            let packet = packet.filter(|it| it.destination.ip() == cluster.host(to).address());
            &*frame.host == from && packet.is_some_and(|it| it.payload[5] == kind as u8)
        });
        (cluster.host(to), found.unwrap().bytes.clone())
    };
    let replays = [
        latest("a", "b", Kind::QuorumHeartbeat),
        latest("a", "c", Kind::QuorumHeartbeat),
        latest("b", "a", Kind::Ack),
        latest("c", "a", Kind::Ack),
    ];
    cluster.lab.partition(&["a"])?;
    eventually("b takes over", || {
        (replays.iter()).try_for_each(|(host, frame)| host.inject(frame))?;
        Ok(cluster.holders()? == ["a", "b"])
    })?;
    cluster.serves("b", now() + TIMEOUT)?;
    cluster.holders().map(drop)
}
