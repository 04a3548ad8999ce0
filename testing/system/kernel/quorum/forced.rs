//! `force-quorum`.

use serde_json::json;

use super::*;

const FORCE: [&str; 2] = ["force-quorum", "--others-are-off"];

#[test]
fn a_survivor_serves_until_the_others_return() -> Result<()> {
    let cluster = Cluster::quorum()?;
    // The survivor misses the last epochs.
    cluster.lab.partition(&["a"])?;
    let _earlier = contenders(&cluster, &["b"])?;
    let before = epoch(&cluster, "b")?;
    let (code, text) = cluster.output("b", &FORCE)?;
    assert!(code == 1 && text.contains("nothing to force"), "{text}");
    for host in ["b", "c"] {
        cluster.host(host).kill_all()?;
    }
    cluster.lab.heal()?;

    let run = cluster.witness("a", &["--role", "db"])?;
    let (code, text) = cluster.output("a", &FORCE[..1])?;
    assert!(code == 1 && text.contains(FORCE[1]), "{text}");
    cluster.takes_no_role("a", 2)?;
    let (code, text) = cluster.output("a", &FORCE)?;
    assert_eq!(code, 0, "{text}");
    cluster.serves("a", now())?;
    assert!(epoch(&cluster, "a")? > before);
    let forced = json!({"survivor": "a", "waits_for": ["b", "c"]});
    eventually(
        "it says so",
        || Ok(cluster.status("a")?["forced"] == forced),
    )?;

    let text = cluster.output("a", &["status"])?.1;
    assert!(
        text.contains("quorum is forced") && !text.contains("needs 2"),
        "{text}"
    );

    // They are a majority of the file's watchers, and their disks know nothing of a's holder.
    cluster.start_agents_on(&["b", "c"])?;
    let _standby = cluster.witness("b", &["--role", "db"])?;
    for host in THREE {
        eventually(&format!("it has ended on {host}"), || {
            let status = cluster.status(host)?;
            Ok(status["forced"].is_null() && host_in(&status, host)["heard_by"] == json!(THREE))
        })?;
    }
    cluster.stands_by("c", "b")?;
    cluster.serves("a", now())?;
    assert!(!run.has_said("muted"));
    let last = epoch(&cluster, "a")?;
    cluster.serves("b", cluster.host("a").crash()?)?;
    assert!(epoch(&cluster, "b")? > last);
    assert_eq!(cluster.holders()?, ["b", "a", "b"]);
    Ok(())
}
