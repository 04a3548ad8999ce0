//! The ways in which a protected unit might start with no gate.

use anyhow::Result;
use safetimer_lab::now;

use super::site::Site;

const EAGER: &str = "Restart=always\nExecStartPre=touch /run/began\nExecStart=WITNESS";

fn stays_down(site: &Site, script: &str) -> Result<()> {
    let tries =
        "systemctl start db; systemctl restart db; systemctl is-active db || test ! -e /run/began";
    let said = site.sh("b", &format!("{script}\n{tries}"))?;
    assert!(said.lines().any(|it| it == "inactive"), "{script}: {said}");
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn nothing_starts_it_on_a_standby() -> Result<()> {
    let site = Site::pair(EAGER, "")?;
    for script in [
        "systemctl daemon-reload",
        "systemctl daemon-reexec",
        "cp /etc/systemd/system/db.service /lib/systemd/system; systemctl revert db",
        "mkdir -p /etc/systemd/system/db.service.d; cd /etc/systemd/system/db.service.d
         printf '[Unit]\\nConditionPathExists=\\n[Service]\\nSlice=x.slice\\n' >override.conf
         systemctl daemon-reload",
        "systemctl kill -s KILL safetimer-member@db",
        "systemctl stop safetimer-member@db",
        "timeout --preserve-status 2 safetimer run --role db --unit db",
        "systemctl mask safetimer-member@db; safetimer unprotect --disabled",
        "systemctl stop safetimer; safetimer teardown",
    ] {
        stays_down(&site, script)?;
    }
    site.cluster.serves("a", now())?;
    assert_eq!(site.cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn nor_does_a_boot_after_a_crash_or_a_shutdown() -> Result<()> {
    let mut site = Site::pair(EAGER, "")?;
    site.cluster.host("a").crash()?;
    site.cluster.serves("b", now())?;
    site.cluster.host("a").revive()?;
    site.boot("a")?;
    site.stands_by("a")?;

    // Its member will not come back, and it has not been taken out either.
    site.sh(
        "b",
        "rm /etc/safetimer/safetimer.toml /etc/systemd/system/*/safetimer-member@db.service",
    )?;
    site.host("b").shut_down()?;
    site.cluster.serves("a", now())?;
    site.boot("b")?;
    site.host("b")
        .until("journalctl -u db | grep -i 'condition'")?;
    stays_down(&site, "true")?;
    site.cluster.serves("a", now())?;
    assert_eq!(site.cluster.holders()?, ["a", "b", "a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn what_a_stop_leaves_behind_neither_keeps_the_unit_outside_nor_blocks_its_member() -> Result<()> {
    let site = Site::start(&["a"])?;
    let settings = r#"KillMode=process
ExecStart=sh -c '(trap "" TERM; exec sleep 301) & exec WITNESS'
ExecStopPost=sh -c 'sleep 0.2; setsid sleep 302 &'"#;
    site.add_service("a", settings)?;
    site.sh("a", "systemctl start db")?;
    site.protect("a", "--unit db --stop-timeout 500ms")?;
    let is_gated = "grep safetimer_db.slice /proc/$(systemctl show --value -p MainPID db)/cgroup";
    site.host("a").until(is_gated)?;
    site.sh(
        "a",
        "for it in $(pgrep sleep); do grep safetimer_db.slice /proc/$it/cgroup; done",
    )?;

    site.sh("a", "systemctl kill -s KILL safetimer-member@db")?;
    crate::harness::eventually("it serves again", || Ok(site.cluster.holders()?.len() == 3))?;
    site.sh("a", is_gated)?;
    site.signal_daemons("a", "STOP")?;
    site.cluster.mutes("a")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn stopping_a_member_that_was_never_enabled_ends_no_protection() -> Result<()> {
    let site = Site::start(&["b"])?;
    site.add_service("b", EAGER)?;
    site.write(
        "b",
        "/etc/safetimer/members/db.conf",
        "OPTIONS=--role db --unit db\n",
    )?;
    site.sh("b", "systemctl start safetimer-member@db")?;
    site.cluster.serves("b", now())?;
    stays_down(&site, "systemctl stop safetimer-member@db; rm /run/began")?;
    site.sh(
        "b",
        "safetimer unprotect db; systemctl start db; systemctl is-active db",
    )
    .map(drop)
}
