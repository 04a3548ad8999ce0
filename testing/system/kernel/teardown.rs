//! `teardown` leaves no gate, and lets nothing that was fenced speak.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use safetimer_kernel::gate::Gate;
use safetimer_lab::{Family, Lab, now};
use serde_json::Value;

use crate::addresses::scene::*;
use crate::harness::*;

/// Returns a test of whether the kernel has dropped the gates that are now recorded here.
pub fn gates_gone(run_dir: &Path) -> Result<impl Fn() -> Result<bool> + use<>> {
    let mut gates = Vec::new();
    for entry in fs::read_dir(run_dir.join("gates"))? {
        let record: Value = serde_json::from_slice(&fs::read(entry?.path())?)?;
        let number = |key| record[key].as_u64().unwrap();
        gates.push((number("map_id") as u32, number("token")));
    }
    let gone = move || {
        let found = gates.iter().map(|(map, token)| Gate::find(*map, *token));
        Ok(found
            .collect::<Result<Vec<_>>>()?
            .iter()
            .all(Option::is_none))
    };
    assert!(!gone()?, "there is no gate to remove");
    Ok(gone)
}

#[test]
fn what_a_fenced_member_has_queued_is_destroyed_before_its_gates_go() -> Result<()> {
    for (kill, without) in [(false, ""), (true, ""), (true, OLD_KERNEL)] {
        let scene = Scene::start_on(Lab::builder().hosts(["a", "b", "c"]), "quorum", without)?;
        let (a, switch) = (scene.host("a"), scene.lab.switch());
        let listener = switch.enter(|| Ok(TcpListener::bind((switch.address(), 0))?))?;
        let script = format!(
            "cd {}; exec 3<>/dev/tcp/{}/{}; echo early >&3; echo connected
             until [ -e go ]; do sleep 0.02; done; echo too-late >&3; touch wrote; sleep 120",
            a.dir().display(),
            switch.address(),
            listener.local_addr()?.port()
        );
        let options = ["run", "--role", "web", "--address", &scene.cidr];
        let run = scene.spawn("a", &[&options[..], &["bash", "-c", &script]].concat())?;
        says(&run, "connected")?;
        let _proxy = scene.proxy("a")?;
        scene.speaks("a", now())?;
        let gone = gates_gone(&scene.run_dir("a"))?;

        halt(&scene.agent, &run, kill)?;
        eventually("it is muted", || scene.stays_silent("a"))?;
        fs::write(a.dir().join("go"), "")?;
        eventually("it has written", || Ok(a.dir().join("wrote").exists()))?;
        assert_ne!(sh(a, "ss -Htn")?, "");

        let mut teardown = scene.command("a", &["teardown"]);
        let (code, text) = outcome(a.output(teardown.env("SAFETIMER_WITHOUT", without))?);
        assert_eq!(code, 0, "{text}");
        scene.agent.wait(PATIENCE)?;
        assert_eq!(sh(a, "ss -Htn")?, "");
        assert!(gated_cgroups(a)?.is_empty());
        assert!(!scene.is_configured("a")?);
        let filters = sh(
            a,
            "tc filter show dev eth0 ingress; tc filter show dev eth0 egress",
        )?;
        assert!(!filters.contains("safetimer"), "{filters}");
        drop(run);
        eventually("the member's gate has gone", gone)?;
        assert!(carried(&scene, b"early")? && !carried(&scene, b"too-late")?);
        // No gate is left on the links, nor at netfilter.
        sh(a, &scene.add_by_hand("eth0"))?;
        scene.speaks("a", now())?;
        assert_eq!(scene.output("a", &["teardown"])?.0, 0);
    }
    Ok(())
}

#[test]
fn it_neither_fences_a_host_nor_lets_a_fenced_one_speak() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let run = scene.spawn(
        "a",
        &["run", "--scope", "host", "sh", "-c", "echo up; sleep 120"],
    )?;
    run.wait_for_line(|line| line.text == "up", PATIENCE)?;
    sh(scene.host("a"), &scene.add_by_hand("eth0"))?;
    let _bystander = scene.proxy("a")?;
    let is_refused = |words: &str| {
        let (code, text) = scene.output("a", &["teardown"])?;
        assert!(code == 1 && text.contains(words), "{code}: {text}");
        anyhow::Ok(())
    };
    is_refused("has host scope")?;
    scene.speaks("a", now())?;

    halt(&scene.agent, &run, true)?;
    is_refused("safetimer unfence")?;
    assert!(scene.stays_silent("a")?);
    scene.start_agent("a")?;
    is_refused("this host is fenced")?;
    assert!(scene.stays_silent("a")?);

    assert_eq!(scene.output("a", &["unfence"])?.0, 0);
    assert_eq!(scene.output("a", &["teardown"])?.0, 0);
    assert_eq!(exit_code(&scene.agent("a"))?, 0);
    scene.speaks("a", now()).map(drop)
}

#[test]
fn the_members_of_an_agent_and_of_a_lease_are_both_destroyed() -> Result<()> {
    let cluster = Cluster::quorum()?;
    let run_dir = cluster.run_dir("a");
    let start = |name| {
        let script = "echo up; exec sleep 120";
        let run = cluster.spawn("a", &["run", "--name", name, "sh", "-c", script])?;
        says(&run, "up")?;
        let command = command_of(&run)?;
        run.freeze()?;
        anyhow::Ok((run, command))
    };
    let of_lease = start("one")?;
    // `safetimer-lease` leaves the same behind, and its record need not name the member.
    let file = fs::read_dir(run_dir.join("gates"))?.next().unwrap()?;
    let mut record: Value = serde_json::from_slice(&fs::read(file.path())?)?;
    record.as_object_mut().unwrap().remove("member");
    let of_agent = start("two")?;
    cluster.agent("a").kill()?;
    fs::remove_file(file.path())?;
    fs::create_dir(run_dir.join("leases"))?;
    fs::write(
        run_dir.join("leases").join(file.file_name()),
        record.to_string(),
    )?;
    assert!(is_running(of_lease.1) && is_running(of_agent.1));

    let (code, text) = cluster.output("a", &["teardown"])?;
    assert_eq!(code, 0, "{text}");
    assert!(gated_cgroups(cluster.host("a"))?.is_empty());
    for directory in ["gates", "leases"] {
        assert_eq!(fs::read_dir(run_dir.join(directory))?.count(), 0);
    }
    eventually("both commands have gone", || {
        Ok(!is_running(of_lease.1) && !is_running(of_agent.1))
    })
}
