//! Containers under a real systemd, as units and as commands.

use anyhow::Result;
use safetimer_lab::now;

use super::site::Site;
use crate::guides::page::Page;
use crate::harness::*;

const ADDRESS: &str = "198.51.100.100";
/// Stands in for an image: this machine's programs, and a script that writes and answers. A lab's
/// cgroups may have no controllers.
const IMAGE: &str = "--pids-limit=0 --ulimit nofile=1024 --ulimit nproc=1024 -v /usr:/usr:ro --rootfs /srv/rootfs /serve";
const ANSWER: &str = r#"$SIG{TERM} = sub { exit }; $s = IO::Socket::INET->new(LocalPort => 80, Listen => 9, ReuseAddr => 1);
    while ($c = $s->accept) { sysread $c, $_, 999; print $c "HTTP/1.0 200 OK\r\n\r\nHOST"; close $c }"#;

fn site() -> Result<Site> {
    let site = Site::start(&["a", "b"])?;
    for name in ["a", "b"] {
        let (witness, answer) = (site.witness(), ANSWER.replace("HOST", name));
        let script = format!("#!/bin/sh\n{witness} &\nexec perl -MIO::Socket -e '{answer}'\n");
        site.write(name, "/srv/rootfs/serve", &script)?;
        let storage = "[storage]\ndriver = 'vfs'\nrunroot = '/run/pods'\ngraphroot = '/srv/pods'\n";
        site.write(name, "/etc/containers/storage.conf", storage)?;
        site.sh(name, "cd /srv/rootfs; chmod +x serve; mkdir usr; ln -s usr/{bin,lib,lib64} .; systemctl start dbus")?;
    }
    Ok(site)
}

fn answer(site: &Site, place: &str) -> Result<String> {
    let curl = format!("curl -s --noproxy '*' -m 1 {place}; true");
    let output = site.cluster.shell("c", &curl)?;
    exit_code(&output)?;
    Ok(String::from_iter(
        output.lines().into_iter().map(|it| it.text),
    ))
}

/// `start` starts a host's member. The container listens on `port`.
fn fails_over(site: &Site, port: u16, start: impl Fn(&str) -> Result<String>) -> Result<()> {
    let answers = |host| {
        eventually(&format!("{host} answers"), || {
            Ok(answer(site, &format!("{ADDRESS}:{port}"))? == host)
        })
    };
    start("a")?;
    answers("a")?;
    start("b")?;
    site.cluster.stands_by("c", "shop@b")?;
    let own_address = format!("{}:{port}", site.cluster.host("a").address());
    eventually("a answers on its own address", || {
        Ok(answer(site, &own_address)? == "a")
    })?;

    site.signal_daemons("a", "STOP")?;
    answers("b")?;
    site.sh("a", "pgrep -x perl")?;
    assert_eq!(answer(site, &own_address)?, "");
    site.signal_daemons("a", "CONT")?;

    site.cluster.stands_by("c", "shop@a")?;
    site.sh("a", "safetimer switchover shop")?;
    answers("a")?;
    site.cluster.serves("a", now())?;
    assert_eq!(site.cluster.holders()?, ["a", "b", "a"]);
    Ok(())
}

fn as_unit(page: Page, port: u16) -> Result<Site> {
    let site = site()?;
    fails_over(&site, port, |name| {
        for path in [
            "/etc/systemd/system/shop.service",
            "/etc/safetimer/members/shop.conf",
        ] {
            site.write(name, path, &page.file(path)?)?;
        }
        site.sh(name, &page.commands("As a unit", 2)?.join("\n"))
    })?;
    Ok(site)
}

fn as_command(page: Page, port: u16) -> Result<()> {
    let site = site()?;
    fails_over(&site, port, |name| {
        let options = format!("--name shop@{name} --address {ADDRESS}/24 --role");
        let line = page.commands("As a command", 0)?[0].replace("--role", &options);
        site.sh(
            name,
            &format!("systemd-run -p Delegate=yes --unit safetimer-member-shop {line}"),
        )
    })
}

fn podman() -> Result<Page> {
    Page::read("containers")?.with("IMAGE", IMAGE)
}

fn on_the_hosts_network(page: Page) -> Result<Page> {
    (page.with("-p 8080:80", "--network host")?).with("localhost:8080", "localhost")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn podman_as_a_unit_with_a_published_port() -> Result<()> {
    let site = as_unit(podman()?, 8080)?;
    assert_eq!(site.sh("a", "podman exec shop echo inside")?, "inside");
    assert_eq!(site.cluster.holders()?, ["a", "b", "a"]);
    Ok(())
}

#[test]
#[ignore = "`make test-units` runs it"]
fn podman_as_a_unit_on_the_hosts_network() -> Result<()> {
    as_unit(on_the_hosts_network(podman()?)?, 80).map(drop)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn podman_as_a_command_with_a_published_port() -> Result<()> {
    as_command(podman()?, 8080)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn podman_as_a_command_on_the_hosts_network() -> Result<()> {
    as_command(on_the_hosts_network(podman()?)?, 80)
}

#[test]
#[ignore = "`make test-units` runs it"]
fn runc_as_a_unit() -> Result<()> {
    let site = site()?;
    let bundle = serde_json::json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"cwd": "/", "args": ["/serve"], "env": ["PATH=/usr/bin"], "capabilities":
            {"bounding": ["CAP_NET_BIND_SERVICE"], "effective": ["CAP_NET_BIND_SERVICE"], "permitted": ["CAP_NET_BIND_SERVICE"]}},
        "mounts": [
            {"source": "/usr", "destination": "/usr", "options": ["bind", "ro"]},
            {"type": "proc", "destination": "/proc"},
            {"type": "tmpfs", "destination": "/dev"},
        ],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}]},
    });
    let unit =
        "[Service]\nDelegate=yes\nExecStart=runc run --bundle /srv ${SAFETIMER_INCARNATION}\n";
    let member = format!("OPTIONS=--role shop --address {ADDRESS}/24 --unit shop\n");
    fails_over(&site, 80, |name| {
        site.write(name, "/srv/config.json", &bundle.to_string())?;
        site.write(name, "/etc/systemd/system/shop.service", unit)?;
        site.write(name, "/etc/safetimer/members/shop.conf", &member)?;
        site.sh(name, "systemctl enable --now safetimer-member@shop")
    })
}
