//! `history`, on every host and after restarts.

use safetimer_lab::{Lab, now};

use super::*;
use crate::service::flag;

const SECRET: &str = "the-password-is-hunter2";

fn column(failovers: &[Value], key: &str) -> String {
    Vec::from_iter(failovers.iter().map(|it| it[key].as_str().unwrap_or("-"))).join(" ")
}

#[test]
fn each_move_has_its_cause_and_its_outage_on_every_host() -> Result<()> {
    // Host d is no watcher.
    let cluster = Cluster::quorum_on(Lab::builder().hosts(["a", "b", "c", "d"]))?;
    let start = |host| {
        let (path, check) = flag(&cluster, host);
        std::fs::write(&path, "")?;
        let check = format!("{check} || {{ echo {SECRET}; exit 3; }} # in-the-command");
        let options = [
            "--role",
            "db",
            "--check",
            &check,
            "--check-interval",
            "20ms",
            "--max-backoff",
            "100ms",
        ];
        anyhow::Ok((cluster.witness(host, &options)?, path))
    };
    let (a, _) = start("a")?;
    cluster.serves("a", now())?;
    let (_b, b_flag) = start("b")?;
    is_well(&cluster)?;
    answers(&cluster, "d", "history db", (0, "No role has moved"))?;
    answers(&cluster, "d", "history bd", (2, "no role bd; it knows db"))?;

    segfault(&a)?;
    answers(
        &cluster,
        "d",
        "status",
        (0, "failover from a to b, with an outage of"),
    )?;
    answers(&cluster, "d", "history", (0, "starting"))?;
    is_well(&cluster)?;
    std::fs::remove_file(&b_flag)?;
    cluster.serves("a", now())?;
    std::fs::write(&b_flag, "")?;
    is_well(&cluster)?;
    answers(&cluster, "c", "switchover db --to b", (0, ""))?;
    is_well(&cluster)?;
    cluster.serves("b", now())?;
    cluster.host("b").crash()?;
    cluster.serves("a", now())?;

    let is_whole = |host| {
        Ok(failovers(&cluster, host)?
            .get(3)
            .is_some_and(|it| it["phases"]["starting_ms"].is_number()))
    };
    for host in ["a", "c", "d"] {
        eventually("it has the whole history", || is_whole(host))?;
        assert_eq!(failovers(&cluster, host)?, failovers(&cluster, "a")?);
    }
    let all = failovers(&cluster, "d")?;
    assert_eq!(
        column(&all, "cause"),
        "exited check-failed handed-over unheard-by-majority"
    );
    assert_eq!(
        column(&all, "kind"),
        "failover failover switchover failover"
    );
    assert_eq!(
        (column(&all, "from"), column(&all, "to")),
        ("a b a b".into(), "b a b a".into())
    );
    assert_eq!(all[0]["detail"], "it was killed by SIGSEGV");
    let output = all[1]["check_output"].as_str().unwrap_or_default();
    assert!(
        output.contains(SECRET) && output.contains("3") && !output.contains("in-the-command"),
        "{output}"
    );
    let millis = |it: &Value| it.as_f64().unwrap_or(-1.0);
    assert!(
        millis(&all[1]["phases"]["stopping_ms"]) >= 40.0,
        "{}",
        all[1]
    );
    let detecting = millis(&all[3]["phases"]["detecting_ms"]);
    assert!(
        detecting >= TIMEOUT.as_millis() as f64 * 0.75 && millis(&all[3]["outage_ms"]) >= detecting
    );

    // What a check writes is for root alone.
    let is_plain = |it: &[u8]| it.windows(SECRET.len()).any(|it| it == SECRET.as_bytes());
    assert!(!cluster.wire.frames()?.iter().any(|it| is_plain(&it.bytes)));
    for arguments in [["history", "--json"], ["status", "--json"]] {
        let asked = cluster.spawn_as_nobody("c", &arguments)?;
        assert!(!says(&asked, "unheard-by")?.text.contains(SECRET));
    }
    let file = cluster.state_dir("c").join("board.json");
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(file)?) & 0o077,
        0
    );

    // Each has it on its own disk, and one that was away is told the rest.
    ["a", "c", "d"]
        .iter()
        .try_for_each(|it| cluster.stop_agent(it))?;
    cluster.start_agent("d")?;
    assert_eq!(failovers(&cluster, "d")?[..4], all);
    cluster.host("b").revive()?;
    cluster.start_agent("b")?;
    eventually("b has caught up", || {
        Ok(failovers(&cluster, "b")?.get(..4) == Some(&all))
    })
}

under_both_rules!(a_stall_is_put_down_to_its_layer_even_after_an_upgrade);

fn a_stall_is_put_down_to_its_layer_even_after_an_upgrade(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let _members = cluster.primary_and_standby()?;
    is_well(&cluster)?;
    answers(&cluster, "b", "reload", (0, ""))?;
    cluster.agent("a").freeze()?;
    cluster.serves("b", now())?;
    cluster.agent("a").thaw()?;
    answers(&cluster, "b", "history", (0, "heartbeat  waking"))?;
    let [failover] = &failovers(&cluster, "b")?[..] else {
        panic!("there was one failover")
    };
    let delay = |layer: &str| failover["heartbeat_delay"][layer].as_f64().unwrap_or(0.0);
    assert!(
        delay("waking_ms") + delay("sending_ms") > delay("proving_ms"),
        "{failover}"
    );
    assert!(
        failover["outage_ms"].as_f64() >= Some(TIMEOUT.as_millis() as f64 * 0.75),
        "{failover}"
    );
    Ok(())
}
