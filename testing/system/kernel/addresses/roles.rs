//! An address has one holder even when hosts give it different roles.

use anyhow::Result;
use safetimer_lab::{Family, Lab, Signal, now};

use super::scene::*;
use crate::harness::*;

const TAKEN: &str = "under a different role";

fn scene(rule: &str, family: Family) -> Result<Scene> {
    let hosts = &["a", "b", "c"][..if rule == "sent" { 2 } else { 3 }];
    Scene::start_on(
        Lab::builder().hosts(hosts.to_vec()).family(family),
        rule,
        "",
    )
}

#[test]
fn a_host_that_omits_the_role_waits_for_the_address() -> Result<()> {
    for (rule, family) in [("quorum", Family::V4), ("sent", Family::V6)] {
        let scene = scene(rule, family)?;
        let _holder = scene.hold("a")?;
        let other = scene.run("b", &["--address", &scene.cidr])?;
        assert!(says(&other, TAKEN)?.text.contains(&scene.cidr));
        assert!(scene.status("b")?["warnings"].to_string().contains(TAKEN));
        let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
        scene.speaks("a", now())?;

        scene.host("a").crash()?;
        scene.speaks("b", now())?;
        assert_eq!(scene.speakers()?, ["a", "b"], "{rule}");
    }
    Ok(())
}

#[test]
fn hosts_that_list_the_most_addresses_in_another_order_share_none() -> Result<()> {
    for rule in ["quorum", "sent"] {
        let scene = scene(rule, Family::V4)?;
        let list = Vec::from_iter((100..132).map(|it| format!("--address=198.51.100.{it}/24")));
        let forwards = Vec::from_iter(list.iter().map(String::as_str));
        let backwards = Vec::from_iter(forwards.iter().rev().copied());
        let runs = [scene.run("a", &forwards)?, scene.run("b", &backwards)?];
        let told = |words: &str| {
            let has =
                |run: &safetimer_lab::Process| run.lines().iter().any(|it| it.text.contains(words));
            runs.iter().position(has)
        };
        eventually("one holds and one waits", || {
            Ok(told("holds the role").and(told(TAKEN)).is_some())
        })?;
        let first = told("holds the role").unwrap();
        let (holder, other) = (["a", "b"][first], ["b", "a"][first]);
        let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
        scene.speaks(holder, now())?;

        runs[first].signal(Signal::SIGTERM)?;
        scene.speaks(other, now())?;
        assert_eq!(scene.speakers()?, [holder, other], "{rule}");
    }
    Ok(())
}

#[test]
fn a_holder_keeps_its_address_from_another_role_across_a_reload() -> Result<()> {
    for rule in ["quorum", "sent"] {
        let scene = scene(rule, Family::V4)?;
        let _holder = scene.hold("a")?;
        assert_eq!(scene.output("a", &["reload"])?.0, 0);
        let other = scene.run("b", &["--address", &scene.cidr])?;
        says(&other, TAKEN)?;
        scene.takes_no_role("b", 3)?;
        assert_eq!(scene.speakers()?, ["a"], "{rule}");
    }
    Ok(())
}

#[test]
fn a_standby_keeps_no_address_from_a_vacant_role() -> Result<()> {
    let scene = Scene::start_on(Lab::builder().hosts(["a", "b", "c"]), "sent", "")?;
    let holder = scene.run("c", &["--role", "web", "--address", "198.51.100.101/24"])?;
    says(&holder, "holds the role")?;
    let _standby = scene.stand("a")?;
    scene.stands_by("b", "a")?;
    let other = scene.run("b", &["--role", "other", "--address", &scene.cidr])?;
    says(&other, "holds the role").map(drop)
}
