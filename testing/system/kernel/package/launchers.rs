//! Programs that have systemd move the service to another cgroup.

use super::*;

#[test]
#[ignore = "`make test-package` runs it"]
fn what_systemd_moves_out_is_killed_by_the_packaged_agent() -> Result<()> {
    let host = Machine::holding()?;
    host.sh("useradd -m service; systemctl start dbus systemd-logind")?;
    let watch = host.cluster.watch("b")?;
    for (name, launcher) in [
        ("su", "su service -c 'exec sleep 121'"),
        ("runuser", "runuser -l service -c 'exec sleep 121'"),
        ("scope", "systemd-run --scope --uid service sleep 121"),
    ] {
        std::fs::write(host.path("/start"), format!("{launcher} &\nsleep 120\n"))?;
        let said = host.sh(&format!(
            "safetimer run --name {name} sh /start || echo code $?"
        ))?;
        assert!(
            said.contains("code 75") && said.contains(".scope"),
            "{said}"
        );
        assert_eq!(watch.wait("dead", name)?["cause"], "escaped");
        assert_eq!(host.sh("pgrep -fa '^sleep 121' || true")?, "");
    }
    assert_eq!(host.cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn podman_stays_behind_the_gate_under_systemd() -> Result<()> {
    let host = Machine::holding()?;
    let said = host.sh(
        "systemctl start dbus; mkdir -p /run/rootfs/usr; ln -s usr/{bin,lib,lib64} /run/rootfs
         safetimer run --name pod -- podman --root /run/store --storage-driver vfs run --rm \
             --network host --cgroupns host --ulimit nofile=1024 --ulimit nproc=1024 \
             -v /usr:/usr:ro --rootfs /run/rootfs sh -c 'sleep 0.2; exit 7' || echo code $?",
    )?;
    assert!(said.lines().any(|it| it == "code 7"), "{said}");
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn stopping_the_unit_lets_a_scripts_child_save() -> Result<()> {
    let host = Machine::holding()?;
    host.sh(
        r#"cat >/start <<'END'
sh -c 'trap "sleep 0.5; touch /var/tmp/saved; exit" TERM; touch /var/tmp/up; sleep 120 & wait'
true
END
        printf 'OPTIONS=--user nobody\nCOMMAND=sh /start\n' >/etc/safetimer/members/job.conf
        mkdir /etc/systemd/system/safetimer-member@job.service.d
        printf '[Service]\nPrivateTmp=no\n' >/etc/systemd/system/safetimer-member@job.service.d/tmp.conf
        systemctl start safetimer-member@job"#,
    )?;
    host.until("test -e /var/tmp/up")?;
    host.sh("systemctl stop safetimer-member@job; test -e /var/tmp/saved")
        .map(drop)
}
