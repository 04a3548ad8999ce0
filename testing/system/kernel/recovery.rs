//! After files are lost, to a power cut or to a slip, the cluster answers and serves again.

use std::fs;

use anyhow::Result;
use safetimer_lab::{Family, Lab, now};

use crate::addresses::scene::{Scene, sh};
use crate::harness::*;

const UNPROVEN: i32 = 3;

#[test]
fn a_name_of_a_host_that_does_not_survive_a_power_cut_is_proven_dead() -> Result<()> {
    for rule in ["quorum", "sent"] {
        let lab = Lab::builder().hosts(["a", "b", "c"]);
        let cluster = Cluster::configure_with(lab, rule, TIMEOUT)?.start_agents()?;
        let _lost = cluster.witness("a", &["--name", "nn1"])?;
        let _back = cluster.witness("c", &["--name", "nn2"])?;
        eventually("b has both names on its disk", || {
            let names = fs::read_to_string(cluster.host("b").dir().join("state/names.json"));
            Ok(names.is_ok_and(|it| it.contains("nn1") && it.contains("nn2")))
        })?;
        cluster.host("a").unplug()?;
        for host in ["b", "c", "a"] {
            cluster.host(host).kill_all()?;
            fs::remove_dir_all(cluster.run_dir(host))?;
        }
        cluster.spawn_agent("c")?;
        cluster.start_agent("b")?;
        says(&cluster.agent("c"), "ready")?;
        let _again = cluster.witness("c", &["--name", "nn2"])?;
        cluster.serves("c", now())?;

        assert_eq!(cluster.is_dead("b", "nn1")?, 0, "{rule}");
        assert_eq!(cluster.is_dead("b", "nn2")?, 1);
        assert_eq!(cluster.is_dead("b", "nn3")?, UNPROVEN);
    }
    Ok(())
}

#[test]
fn a_name_from_the_disk_is_not_dead_while_it_runs_where_this_host_cannot_hear() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let _run = cluster.witness("a", &["--name", "nn1"])?;
    let names = cluster.host("b").dir().join("state/names.json");
    eventually("b has the name on its disk", || Ok(names.exists()))?;
    cluster.agent("b").kill()?;
    fs::remove_dir_all(cluster.run_dir("b"))?;
    cluster.lab.partition(&["b"])?;
    cluster.start_agent("b")?;
    let (code, text) = cluster.output("b", &["is-dead", "nn1"])?;
    assert!(
        code == UNPROVEN && text.contains("cannot be proven"),
        "{text}"
    );
    cluster.serves("a", now())?;
    Ok(())
}

#[test]
fn an_agent_puts_back_its_run_directory() -> Result<()> {
    let scene = Scene::quorum(Family::V4)?;
    let _holder = scene.hold("a")?;
    let (dir, holder) = (scene.run_dir("a"), scene.status("a")?["roles"].clone());
    let listing = || {
        sh(
            scene.host("a"),
            &format!("cd {}; ls lock gates fence", dir.display()),
        )
    };
    let files = listing()?;
    for removal in [
        "rm $D/control.sock",
        "rm -rf $D || true",
        "umount $D/fence; rm -r $D || true",
    ] {
        sh(scene.host("a"), &format!("D={}; {removal}", dir.display()))?;
        eventually("all is back", || {
            Ok(scene.status("a").is_ok() && listing().is_ok_and(|it| it == files))
        })?;
    }
    let (_, text) = scene.output("a", &["agent"])?;
    assert!(
        text.contains("another agent is using the run directory"),
        "{text}"
    );
    assert_eq!(scene.output("a", &["reload"])?.0, 0);
    assert_eq!(scene.output("a", &["run", "--name", "new", "true"])?.0, 0);
    assert_eq!(scene.status("a")?["roles"], holder);
    Ok(())
}
