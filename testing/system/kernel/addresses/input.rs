//! Addresses and exemptions that are refused, each with its reason.

use anyhow::Result;
use safetimer_lab::{Family, Process};

use super::scene::*;
use crate::harness::*;

#[test]
fn bad_addresses_and_exemptions_are_refused_with_the_reason() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    let _holder = scene.hold("a")?;
    sh(scene.host("a"), "ip address add 198.51.100.50/24 dev eth0; ip link add off type bridge
        for n in 1 2; do ip link add twin$n type bridge; ip address add 192.0.2.$n/24 dev twin$n; done")?;
    let many: String = (1..=129)
        .map(|n| format!("--address 10.0.0.{n}/24 "))
        .collect();
    let exemptions = format!("--scope host {}", "--exempt ssh ".repeat(33));
    let cases = [
        ("--address 198.51.100.7/", "up to 32"),
        ("--address 198.51.100.7/24%nic9", "no interface named"),
        ("--address web/24", "not an IP address"),
        ("--address 198.51.100.7/33", "up to 32"),
        ("--address 198.51.100.7/0", "must not be 0"),
        ("--address ::ffff:198.51.100.7/120", "in its own form"),
        ("--address 224.0.0.18/24", "not one that a host can have"),
        ("--address 198.51.100.255/24", "broadcast address"),
        ("--address 198.51.100.0", "broadcast address"),
        ("--address 198.51.100.7/2", "check its prefix length"),
        ("--address 198.51.100.254/24", "this host's gateway on eth0"),
        ("--address 198.51.100.2/24", "[hosts] gives it to b"),
        (
            "--address 198.51.100.7/24 --address 198.51.100.7/32",
            "given twice",
        ),
        ("--address 198.51.100.50/24", "already configured on eth0"),
        ("--address 198.51.100.100/24", "belongs to the role web"),
        ("--address 203.0.113.7/24", "name one with --interface"),
        ("--address 192.0.2.7/24", "several interfaces"),
        (
            "--address 203.0.113.7/24 --interface nic9",
            "no interface named",
        ),
        ("--address 203.0.113.7/24 --interface off", "is down"),
        ("--address 2001:db8::7/64 --interface eth0", "IPv6 disabled"),
        (&many, "at most 128 addresses"),
        ("--scope host --exempt http", "must be ssh, tcp:PORT"),
        ("--scope host --exempt tcp:0", "from 1 to 65535"),
        ("--scope host --exempt to:example", "neither an IP address"),
        (&exemptions, "at most 32 exemptions"),
    ];
    let start = |options: &str| {
        let options = ["--name", "other", "--role", "other"]
            .into_iter()
            .chain(options.split_whitespace());
        scene.run("a", &Vec::from_iter(options))
    };
    let runs: Vec<Process> = cases
        .iter()
        .map(|(it, _)| start(it))
        .collect::<Result<_>>()?;
    for (run, (_, reason)) in runs.iter().zip(cases) {
        says(run, reason)?;
    }
    assert_eq!(exit_code(&runs[0])?, 125);
    assert_eq!(
        scene.status("a")?["fences"]["addresses"].to_string(),
        r#"["198.51.100.100/24"]"#
    );
    Ok(())
}

#[test]
fn only_root_may_have_an_address_host_scope_or_unfence() -> Result<()> {
    let scene = Scene::start(Family::V4, "")?;
    for arguments in [
        &[
            "run",
            "--role",
            "web",
            "--address",
            &scene.cidr,
            "--",
            "true",
        ][..],
        &["run", "--scope", "host", "--", "true"],
        &["unfence"],
    ] {
        says(&scene.spawn_as_nobody("a", arguments)?, "only root")?;
    }
    Ok(())
}
