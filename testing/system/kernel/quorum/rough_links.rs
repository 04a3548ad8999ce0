//! Links that lose nothing, but are slow or change the order of packets.

use safetimer_lab::Family;

use super::*;

#[test]
fn heartbeats_that_overtake_each_other_count() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let names = Vec::from_iter((0..24).map(|it| format!("member-{it:050}")));
    let (watch, mut runs) = (cluster.watch("b")?, Vec::new());
    cluster
        .lab
        .with_delay("a", TIMEOUT / 100..=TIMEOUT / 20, || {
            for name in &names {
                runs.push(cluster.spawn("a", &["run", "--name", name, "sleep", "120"])?);
                watch.wait("alive", name)?;
            }
            cluster.beats("a", 8)
        })?;
    let warnings = cluster.status("b")?["warnings"].to_string();
    assert!(!warnings.contains("heartbeat from a"), "{warnings}");
    names.iter().for_each(|it| watch.assert_never_dead(it));
    Ok(())
}

#[test]
fn a_role_is_won_when_a_round_trip_takes_half_the_timeout() -> Result<()> {
    let cluster = Cluster::quorum()?;
    cluster.lab.with_delay("a", TIMEOUT / 2..=TIMEOUT / 2, || {
        let run = cluster.spawn("a", &["run", "--role", "db", "sleep", "120"])?;
        says(&run, "holds the role").map(drop)
    })
}

#[test]
fn heartbeats_and_their_answers_are_marked_as_network_control() -> Result<()> {
    for (rule, family, kinds) in [
        ("quorum", Family::V4, &[4, 5][..]),
        ("quorum", Family::V6, &[4, 5]),
        ("sent", Family::V4, &[1]),
        ("sent", Family::V6, &[1]),
    ] {
        let cluster = Cluster::under_on(rule, smallest_lab(rule).family(family))?;
        for kind in kinds {
            let is_it = |frame: &safetimer_lab::Frame| {
                let packet = frame.packet().filter(|it| it.destination.port() == PORT);
                packet.is_some_and(|it| it.payload[5] == *kind)
            };
            let bytes = cluster.wire.wait_for(is_it, PATIENCE)?.bytes;
            let class = match family {
                Family::V4 => bytes[15],
                Family::V6 => bytes[14] << 4 | bytes[15] >> 4,
            };
            assert_eq!(class >> 2, 48, "{rule}, kind {kind}");
        }
    }
    Ok(())
}
