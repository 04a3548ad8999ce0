//! What the units' sandboxes must still allow, and what they must not.

use std::io::{ErrorKind, Read};

use super::*;
use crate::addresses::scene::connect;

#[test]
#[ignore = "`make test-package` runs it"]
fn hooks_may_add_routes_and_the_command_may_not() -> Result<()> {
    let host = Machine::holding()?;
    host.sh(r#"cat >/etc/safetimer/members/job.conf <<'END'
OPTIONS=--role job --on-promote 'ip route add blackhole 10.0.0.1' --on-demote 'ip route add blackhole 10.0.0.2'
COMMAND=sh -c 'ip route add blackhole 10.0.0.3 2>/run/refusal; exec sleep 120'
END
        systemctl start safetimer-member@job"#)?;
    let routes = "ip route show type blackhole | xargs";
    host.until("grep 'Operation not permitted' /run/refusal")?;
    host.until(&format!("{routes} | grep -x 'blackhole 10.0.0.1'"))?;
    host.sh("systemctl stop safetimer-member@job")?;
    assert_eq!(host.sh(routes)?, "blackhole 10.0.0.1 blackhole 10.0.0.2");
    Ok(())
}

#[test]
#[ignore = "`make test-package` runs it"]
fn the_packaged_agent_lists_its_clients_and_resets_anothers() -> Result<()> {
    let host = Machine::holding()?;
    let (cluster, cidr) = (&host.cluster, format!("{ADDRESS}/24"));
    let _standby = cluster.spawn("b", &["run", "--role", "db", "--address", &cidr])?;
    let client_of = |name: &str| {
        let bind = || Ok(std::net::TcpListener::bind("0.0.0.0:0")?);
        connect(cluster, &cluster.host(name).enter(bind)?, ADDRESS.parse()?)
    };
    let is_reset = |mut client: std::net::TcpStream| {
        client.read(&mut [0]).map_err(|it| it.kind()) == Err(ErrorKind::ConnectionReset)
    };

    cluster.stands_by("b", "b")?;
    let (_server, client) = client_of("a")?;
    eventually("b knows of the client", || {
        Ok(cluster.status("b")?["fences"]["connections"]["to_reset"] == 1)
    })?;
    host.sh("safetimer switchover db")?;
    assert!(is_reset(client));

    let (_server, client) = client_of("b")?;
    cluster.stands_by("b", &host.sh("echo db@$(hostname -s)")?)?;
    // The count on `a` cannot show that the copy has arrived, since it includes the first client.
    cluster.beats("b", 1)?;
    cluster.host("b").crash()?;
    assert!(is_reset(client));
    Ok(())
}
