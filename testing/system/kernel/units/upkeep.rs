//! Putting a running service under protection, and taking it out again.

use anyhow::Result;
use safetimer_lab::now;

use super::site::Site;

const LOOK: &str =
    "systemctl cat db; systemctl is-enabled db; find /etc/systemd -path '*/db.service*'
    systemctl show -p Slice,Restart,EnvironmentFiles db; find /sys/fs/cgroup -name '*safetimer_*'";

#[test]
#[ignore = "`make test-units` runs it"]
fn each_way_of_taking_it_out_leaves_the_unit_as_it_was() -> Result<()> {
    let site = Site::start(&["a"])?;
    site.add_service(
        "a",
        "Restart=always\nSlice=data-hot.slice\nExecStart=WITNESS",
    )?;
    let before = site.sh("a", LOOK)?;
    let by_hand = "systemd-run --unit shell sh -c 'sh -c \"safetimer run --role db --unit db; :\"; sleep 300'";
    let (enable, run) = (
        "systemctl enable --now safetimer-member@db",
        "$(pgrep -f '^safetimer run')",
    );
    site.write(
        "a",
        "/etc/safetimer/members/db.conf",
        "OPTIONS=--role db --unit db\n",
    )?;
    for (put_in, take_out) in [
        (enable, "systemctl disable --now safetimer-member@db"),
        (
            enable,
            "systemctl stop safetimer-member@db; safetimer unprotect db && exit 1
             systemctl disable safetimer-member@db",
        ),
        (
            enable,
            "systemctl disable safetimer-member@db; systemctl stop db
             for _ in $(seq 600); do systemctl is-active db && break; sleep 0.1; done
             systemctl stop safetimer-member@db",
        ),
        (by_hand, &format!("kill {run}")),
        (
            by_hand,
            &format!(
                "safetimer unprotect db && exit 1; kill -KILL {run}
                 for _ in $(seq 99); do safetimer unprotect db && break; done"
            ),
        ),
        (enable, "dpkg --remove safetimer"),
    ] {
        site.sh(
            "a",
            &format!("systemctl stop shell || true; systemctl restart db; {put_in}"),
        )?;
        let place = "systemctl show --value -p ControlGroup db";
        (site.host("a")).until(&format!(
            "{place} | grep /data-hot.slice/data-hot-safetimer_db.slice/"
        ))?;
        site.cluster.serves("a", now())?;
        site.sh("a", take_out)?;
        crate::harness::eventually(take_out, || {
            Ok(site.sh("a", LOOK).is_ok_and(|it| it == before))
        })?;
    }
    site.sh("a", "systemctl start db; dpkg -i /packages/safetimer_*.deb")?;
    (site.host("a")).until("systemctl show -p ControlGroup db | grep safetimer_db.slice")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_running_service_is_left_alone_until_its_member_would_be_let_in() -> Result<()> {
    let site = Site::start(&["a"])?;
    site.add_service("a", "ExecStart=WITNESS")?;
    site.sh("a", "systemctl start db")?;
    let before = site.sh("a", LOOK)?;
    let run = "safetimer run --role db --unit db";
    let said = site.fails("a", &format!("{run} --address 203.0.113.9/24"))?;
    assert!(said.contains("203.0.113.9"), "{said}");
    site.cluster.lab.blackout()?;
    site.host("a")
        .until("safetimer run true 2>&1 | grep -i watchers")?;
    let said = site.fails("a", &format!("timeout 2 {run}"))?;
    assert!(said.contains("trying again"), "{said}");
    site.sh("a", "systemctl stop safetimer")?;
    assert!(site.fails("a", run)?.contains("no agent"));
    site.cluster.lab.heal()?;
    site.cluster.serves("a", now())?;
    assert_eq!(site.sh("a", LOOK)?, before);
    assert_eq!(site.cluster.holders()?, ["a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn an_instance_of_a_template_is_protected_by_itself() -> Result<()> {
    let site = Site::start(&["a"])?;
    let text = "[Service]\nExecStart=sleep 300\n";
    site.write("a", "/etc/systemd/system/my-db@.service", text)?;
    site.sh("a", r"systemctl start my-db@other 'my-db@x\x2dy'")?;
    site.write("a", "/start", r"exec safetimer run --unit 'my-db@x\x2dy'")?;
    site.sh("a", "systemd-run sh /start")?;
    let place = |unit| format!("systemctl show --value -p ControlGroup '{unit}' | grep safetimer_");
    site.host("a").until(&place(r"my-db@x\x2dy"))?;
    site.fails("a", &place("my-db@other"))?;
    assert!(site.fails("a", "sh /start")?.contains("already"));
    site.sh("a", "safetimer is-dead a | grep alive").map(drop)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn a_member_that_is_refused_cancels_no_start_and_a_dependent_can_follow() -> Result<()> {
    let site = Site::start(&["a"])?;
    let gate = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh -c 'until test -e /run/go; do sleep 0.05; done'\n";
    site.write("a", "/etc/systemd/system/slow.service", gate)?;
    let app = "[Unit]\nRequires=db.service\nAfter=db.service\n[Service]\nExecStart=sleep 300\n";
    site.write("a", "/etc/systemd/system/app.service", app)?;
    site.add_service(
        "a",
        "ExecStart=WITNESS\n[Unit]\nWants=slow.service\nAfter=slow.service",
    )?;
    site.sh("a", "systemctl start --no-block app")?;
    let said = site.fails(
        "a",
        "safetimer run --role db --unit db --address 203.0.113.9/24",
    )?;
    assert!(
        said.contains("`systemctl add-wants db.service app.service`"),
        "{said}"
    );
    site.sh("a", "touch /run/go")?;
    site.cluster.serves("a", now())?;

    site.sh("a", "systemctl add-wants db.service app.service")?;
    site.protect("a", "--unit db")?;
    site.host("a")
        .until("systemctl show -p ControlGroup db | grep safetimer_ && systemctl is-active app")
}
