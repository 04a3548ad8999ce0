//! Under `quorum`, a holder that is cut off falls silent before another host speaks. The client
//! reaches both sides all along.

use anyhow::Result;
use safetimer_lab::{Family, now};

use super::scene::*;
use crate::harness::*;

#[test]
fn a_partition_moves_the_address_with_no_overlap() -> Result<()> {
    for family in FAMILIES {
        let scene = Scene::quorum(family)?;
        let (_holder, standby) = (scene.hold("a")?, scene.stand("b")?);
        let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
        scene.speaks("a", now())?;
        scene.solicit()?;
        let points_at = |host| scene.client_points_at(scene.host(host).mac());
        eventually("the client finds a", || points_at("a"))?;

        scene.lab.partition(&["a"])?;
        says(&standby, "holds the role")?;
        assert!(points_at("b")?);
        scene.speaks("b", now())?;
        scene.lab.heal()?;
        scene.stands_by("b", "a")?;
        scene.proxy_tries("a")?;
        assert!(points_at("b")?);

        // One way only: the holder still hears the others.
        scene.lab.cut(&[("b", "a"), ("b", "c")])?;
        scene.speaks("a", now())?;
        scene.lab.heal()?;
        scene.stands_by("a", "b")?;
        scene.proxy_tries("b")?;
        assert!(points_at("a")?);
        assert_eq!(scene.speakers()?, ["a", "b", "a"]);
    }
    Ok(())
}

#[test]
fn without_the_gate_a_partition_leaves_two_holders() -> Result<()> {
    let scene = Scene::quorum(Family::V4)?;
    let holder = scene.stand_unprotected("a")?;
    says(&holder, "added")?;
    let _standby = scene.stand_unprotected("b")?;
    let _proxies = (scene.proxy("a")?, scene.proxy("b")?);
    scene.lab.partition(&["a"])?;
    scene.speaks("a", scene.speaks("b", now())?.time)?;
    assert!(scene.speakers()?.len() > 2);
    Ok(())
}
