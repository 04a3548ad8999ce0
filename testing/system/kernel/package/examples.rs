//! The manual's examples, taken from its text.

use std::fs;
use std::process::Command;

use super::*;
use crate::guides::page::Page;

const SERVICE: &str = "192.0.2.100";
const HOSTS: [&str; 3] = ["a", "b", "c"];

/// Runs the first indented block below a heading, each line on the hosts that its comment names.
/// Then it asks for a page through a switchover and a crash.
fn serves_as_written(page: &str, heading: &str) -> Result<()> {
    let lab = Lab::builder().hosts(HOSTS).build()?;
    let packages = Path::new(ROOT).join("target/package");
    let mut hosts = Vec::new();
    for (name, number) in HOSTS.into_iter().zip(1..) {
        let host = Container::boot(lab.host(name), &packages)?;
        host.sh(&format!(
            "{INSTALL}; hostname {name}; ip address add 192.0.2.{number}/24 dev eth0
             echo {name} >/var/www/html/index.html; systemctl enable --now nginx"
        ))?;
        hosts.push(host);
    }
    let [a, b, c] = &hosts[..] else {
        unreachable!()
    };
    c.sh("systemctl disable --now nginx")?;

    let text = fs::read_to_string(Path::new(ROOT).join(page))?;
    let lines = text.lines().skip_while(|it| *it != heading);
    let lines = lines.skip_while(|it| !it.starts_with("    "));
    let block = lines.take_while(|it| it.is_empty() || it.starts_with("    "));
    let mut targets = &hosts[..0];
    for line in block.map(str::trim).filter(|it| !it.is_empty()) {
        let stays = ["safetimer agent", "safetimer run"].map(|it| line.starts_with(it));
        match line.strip_prefix("# On ") {
            Some(rest) if rest.starts_with("one host") => targets = &hosts[..1],
            Some(rest) if rest.starts_with("a and b") => targets = &hosts[..2],
            Some(rest) => {
                assert!(rest.starts_with("all three"), "{line}");
                for host in [b, c] {
                    let (from, to) = (a.path("/etc/safetimer"), host.path("/etc"));
                    assert!(
                        Command::new("cp")
                            .arg("-a")
                            .args([from, to])
                            .status()?
                            .success()
                    );
                }
                targets = &hosts;
            }
            None => {
                for host in targets {
                    match stays.contains(&true) {
                        true => host.sh(&format!("systemd-run -p Delegate=yes {line}"))?,
                        false => host.sh(line)?,
                    };
                }
                if stays[0] {
                    hosts
                        .iter()
                        .try_for_each(|it| it.until("safetimer status"))?;
                }
            }
        }
    }

    let page = format!("curl -fsm 1 {SERVICE}");
    c.until(&page)?;
    let first = c.sh(&page)?;
    let (second, second_host) = if first == "a" { ("b", b) } else { ("a", a) };
    c.until("safetimer switchover web")?;
    c.until(&format!("{page} | grep -x {second}"))?;
    // A server that hangs is the check's to find.
    second_host.sh("pkill -STOP -u www-data nginx")?;
    c.until(&format!("{page} | grep -x {first}"))
}

#[test]
#[ignore = "`make test-package` runs it"]
fn the_readme_fails_over_nginx() -> Result<()> {
    serves_as_written("README.md", "## Fail over a service")
}

/// `guides::` runs these files with the real daemons, but has a shell read them in place of systemd.
#[test]
#[ignore = "`make test-package` runs it"]
fn the_unit_reads_the_guides_member_files() -> Result<()> {
    let host = Machine::serving("")?;
    host.sh(r"cd /usr/local/bin; mkdir /run/bird; ln -sf /bin/true curl
          printf '#!/bin/sh\necho Established Reconfigured\n' >birdc; chmod +x birdc")?;
    for (page, name) in [("haproxy", "one"), ("haproxy", "two"), ("bgp", "web")] {
        let path = format!("/etc/safetimer/members/{name}.conf");
        fs::write(host.path(&path), Page::read(page)?.file(&path)?)?;
        host.sh(&format!("systemctl start safetimer-member@{name}"))?;
    }
    for address in ["198.51.100.100/24", "198.51.100.101/24", "203.0.113.100/32"] {
        host.until(&format!("ip address show eth0 | grep {address}"))?;
    }
    host.until("grep -Ex 'bgp_med = [0-9]+;' /run/bird/web.med")?;
    // That is what an empty epoch would give.
    host.sh("grep -v 1000000000 /run/bird/web.med").map(drop)
}
