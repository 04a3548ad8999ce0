//! Units that no gate could hold.

use anyhow::Result;

use super::site::Site;

#[test]
#[ignore = "`make test-units` runs it"]
fn each_is_refused_with_its_reason_and_left_as_it_is() -> Result<()> {
    let site = Site::start(&["a"])?;
    let refuses = |unit: &str, reason: &str| {
        let said = site.sh("a", &format!("safetimer run --unit {unit} || echo code $?"))?;
        assert!(
            said.contains("code 125") && said.contains(reason),
            "{unit}: {said}"
        );
        site.sh("a", "test ! -e /etc/systemd/system.attached")
    };
    site.sh(
        "a",
        "systemd-run --unit brief sleep 300; systemctl mask hidden",
    )?;
    for (unit, reason) in [
        ("ngnix", "there is no ngnix.service"),
        ("'ng*'", "one service"),
        ("basic.target", "only a service"),
        ("safetimer", "SafeTimer itself"),
        ("brief", "transient"),
        ("hidden", "masked"),
        ("nginx '#' a comment", "a line of its own"),
        ("nginx -- true", "cannot be used with"),
    ] {
        refuses(unit, reason)?;
    }
    site.write(
        "a",
        "/etc/systemd/system/db.socket",
        "[Socket]\nListenStream=8080\n",
    )?;
    for (settings, reason) in [
        ("Type=oneshot\nExecStart=true", "Type=oneshot"),
        ("PAMName=login\nExecStart=WITNESS", "PAMName="),
        (
            "Sockets=db.socket\nExecStart=WITNESS",
            "a socket by db.socket",
        ),
        (
            "ExecStart=/usr/bin/docker run --rm db",
            "`/usr/bin/docker` in its ExecStart=",
        ),
        ("ExecStart=sh -c 'cd /; docker compose up'", "`docker`"),
        (
            "ExecStart=podman run --cgroups=no-conmon db",
            "--cgroups=split",
        ),
        (
            "ExecStart=WITNESS\nExecStartPre=systemctl start x",
            "ExecStartPre=",
        ),
    ] {
        site.add_service("a", settings)?;
        refuses("db", reason)?;
    }
    site.add_service("a", "ExecStart=WITNESS")?;
    site.sh("a", "systemctl start db.socket")?;
    refuses("db", "disable --now db.socket").map(drop)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_socket_that_is_started_on_a_standby_is_found_before_the_unit_gets_it() -> Result<()> {
    let site = Site::pair("ExecStart=WITNESS", "")?;
    site.write(
        "b",
        "/etc/systemd/system/db.socket",
        "[Socket]\nListenStream=8080\n",
    )?;
    site.sh(
        "b",
        "systemctl start db.socket; safetimer switchover db || true",
    )?;
    site.logs("b", "it is given a socket by db.socket")?;
    site.cluster.serves("a", safetimer_lab::now())?;
    assert!(site.cluster.holders()?.iter().all(|it| it == "a"));
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_standby_whose_unit_is_masked_stops_standing_by() -> Result<()> {
    let site = Site::pair("ExecStart=WITNESS", "")?;
    site.host("a").until("safetimer ok-to-stop")?;
    site.sh(
        "b",
        "mv /etc/systemd/system/db.service /lib/systemd/system; systemctl mask db",
    )?;
    site.logs("b", "it is masked")?;
    site.host("a")
        .until("safetimer ok-to-stop | grep 'left vacant'")?;
    site.sh("b", "systemctl unmask db")?;
    site.host("a").until("safetimer status --check")
}
