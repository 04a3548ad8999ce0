//! Debian's own servers, protected as the manual says, from the package on.

use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Frame, now};

use super::site::Site;
use crate::guides::page::Page;

const ADDRESS: &str = "198.51.100.100";
const HOSTS: [&str; 3] = ["a", "b", "c"];

/// Whose page a client on c gets from this address.
fn page_at(site: &Site, address: &str) -> Result<String> {
    site.sh("c", &format!("curl -fsm 0.5 {address} || true"))
}

fn awaits_page(site: &Site, host: &str) -> Result<()> {
    (site.host("c")).until(&format!("curl -fsm 0.5 {ADDRESS} | grep -x {host}"))
}

fn stands_by(site: &Site, member: &str) -> Result<()> {
    let pattern = format!(r#""{member}"[^}}]*"alive"[^}}]*"standby""#);
    (site.host("c")).until(&format!("safetimer status --json | grep -E '{pattern}'"))
}

/// With `run` and the agent frozen, only the gate keeps the holder's server from answering.
fn is_muted_from_the_wire(site: &Site, (holder, standby): (&str, &str), unit: &str) -> Result<()> {
    let own = site.cluster.host(holder).address().to_string();
    assert_eq!(page_at(site, &own)?, holder);
    site.signal_daemons(holder, "STOP")?;
    awaits_page(site, standby)?;
    assert_eq!(
        site.sh(holder, &format!("systemctl is-active {unit}"))?,
        "active"
    );
    assert_eq!(page_at(site, &own)?, "");
    let frames = site.cluster.wire.frames()?;
    let served = |host: &str| {
        let from_port = |it: &&Frame| {
            it.packet()
                .is_some_and(|it| it.source.port() == 80 && !it.payload.is_empty())
        };
        Vec::from_iter(
            frames
                .iter()
                .filter(|it| it.host == host)
                .filter(from_port)
                .map(|it| it.time),
        )
    };
    let last = served(holder).into_iter().max().unwrap_or(Duration::MAX);
    assert!(served(standby).iter().any(|it| *it > last));
    site.signal_daemons(holder, "CONT")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn the_first_failover_works_as_written() -> Result<()> {
    let (began, site) = (now(), Site::installed(&HOSTS)?);
    let page = Page::read("first-failover")?;
    for name in ["a", "b"] {
        site.sh(
            name,
            &format!(
                "echo {name} >/var/www/html/index.html; systemctl enable --now nginx
            sed -i 's/192.0.2./198.51.100./' /usr/share/safetimer/member.conf"
            ),
        )?;
    }
    // The other tests' hosts stall these for longer than the default timeout.
    let page = page.with("safetimer init", "safetimer init --timeout 1s")?;
    let mut targets = &HOSTS[..0];
    for block in 0..3 {
        for line in page.commands("Start the cluster", block)? {
            match line.strip_prefix("# On ") {
                Some(rest) if rest.starts_with("one host") => targets = &HOSTS[..1],
                Some(rest) if rest.starts_with("a and b") => targets = &HOSTS[..2],
                Some(rest) => {
                    assert!(rest.starts_with("all three"), "{line}");
                    (HOSTS[1..].iter()).try_for_each(|to| site.copy("/etc/safetimer", "a", to))?;
                    targets = &HOSTS;
                }
                None => (targets.iter()).try_for_each(|it| site.sh(it, line).map(drop))?,
            }
        }
    }
    for line in page.commands("Start the cluster", 3)? {
        site.host("a").until(line)?;
    }
    let stands_by = |host| stands_by(&site, &format!("web@{host}"));
    awaits_page(&site, "a")?;
    stands_by("b")?;
    site.sh("c", &page.commands("Move the role", 0)?.join("\n"))?;
    awaits_page(&site, "b")?;
    stands_by("a")?;
    site.sh("b", &page.commands("Make it fail", 0)?.join("\n"))?;
    awaits_page(&site, "a")?;
    println!(
        "From booting the hosts to a tested failover: {:.1?}",
        now() - began
    );

    // nginx replaces its own program, and so its main process, when its package is upgraded.
    let main = "systemctl show --value -p MainPID nginx";
    let (old, incarnation) = (
        site.sh("a", main)?,
        "grep INCARNATION /run/safetimer-units/*.env",
    );
    let before = site.sh("a", incarnation)?;
    site.sh("a", "systemctl reload nginx; /etc/init.d/nginx upgrade")?;
    site.host("a")
        .until(&format!("{main} | grep -vx -e {old} -e 0"))?;
    stands_by("b")?;
    site.cluster.beats("a", 1)?;
    assert_eq!(site.sh("a", incarnation)?, before);
    is_muted_from_the_wire(&site, ("a", "b"), "nginx")
}

#[test]
#[ignore = "`make test-units` runs it"]
fn haproxy_keeps_its_directory_its_chroot_and_its_reload() -> Result<()> {
    let (site, page) = (Site::start(&HOSTS)?, Page::read("units")?);
    let member = "/etc/safetimer/members/lb.conf";
    for name in ["a", "b"] {
        let front = format!(
            "frontend page\\n bind :80\\n http-request return status 200 content-type text/plain string {name}"
        );
        site.sh(
            name,
            &format!(
                "mkdir -p /run/haproxy; dpkg -i /packages/haproxy_*.deb
            printf '{front}\\n' >>/etc/haproxy/haproxy.cfg; systemctl restart haproxy"
            ),
        )?;
        site.write(name, member, &page.file(member)?)?;
        site.sh(name, &page.commands("Put it in", 1)?.join("\n"))?;
        awaits_page(&site, "a")?;
    }
    site.host("b").until("! systemctl is-active haproxy")?;
    stands_by(&site, "lb@b")?;
    site.sh(
        "a",
        "test -S /run/haproxy/admin.sock; journalctl -u haproxy | grep 'Loading success'",
    )?;
    site.sh(
        "a",
        "sed -i 's/string a/string new/' /etc/haproxy/haproxy.cfg; systemctl reload haproxy",
    )?;
    awaits_page(&site, "new")?;
    site.sh(
        "a",
        "sed -i 's/string new/string a/' /etc/haproxy/haproxy.cfg; systemctl reload haproxy",
    )?;
    awaits_page(&site, "a")?;
    is_muted_from_the_wire(&site, ("a", "b"), "haproxy")?;

    site.sh("a", &page.commands("Take it out", 0)?.join("\n"))?;
    site.sh("a", "systemctl start haproxy")?;
    assert_eq!(
        page_at(&site, &site.cluster.host("a").address().to_string())?,
        "a"
    );
    Ok(())
}
