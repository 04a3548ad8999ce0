//! What a service has written to TCP reaches its peer, unless the service crashes.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use super::*;
use crate::libraries::driver::{Driver, Kit};

under_both_rules!(
    a_clean_exit_keeps_the_lease_until_its_data_is_delivered,
    a_crash_waits_for_nothing_and_a_stalled_peer_for_the_timeout,
    a_peer_that_has_vanished_is_not_waited_for,
    a_switchover_delivers_what_was_written_from_the_address,
    an_application_that_gives_up_its_role_is_delivered_first,
    what_a_container_wrote_is_delivered_though_its_cgroup_has_gone,
    what_another_program_left_behind_is_not_waited_for,
);

pub const SIZE: usize = 1_000_000;

/// Reads nothing until it is told to, so most of an upload stays in the sender's kernel.
pub struct Peer(TcpListener);

impl Peer {
    pub fn listen(cluster: &Cluster) -> Result<Self> {
        Self::listen_on(cluster, "b")
    }

    fn listen_on(cluster: &Cluster, host: &str) -> Result<Self> {
        let sysctl = "/proc/sys/net/ipv4/tcp_wmem";
        (cluster.host("a")).enter(|| Ok(fs::write(sysctl, "4096 4000000 4000000")?))?;
        let host = cluster.host(host);
        host.enter(|| Ok(Self(TcpListener::bind((host.address(), 0))?)))
    }

    /// A command that writes [`SIZE`] bytes, closes its socket and exits.
    pub fn upload(&self) -> String {
        self.upload_from("0.0.0.0", "")
    }

    fn upload_from(&self, address: &str, pause: &str) -> String {
        format!(
            r#"perl -MIO::Socket::INET -e '$socket = IO::Socket::INET->new(
               LocalAddr => "{address}", PeerAddr => "{}") or die; {pause}
               print $socket "x" x {SIZE}; close $socket'"#,
            self.0.local_addr().unwrap()
        )
    }

    fn accept(&self) -> Result<TcpStream> {
        let (stream, _) = self.0.accept()?;
        stream.set_read_timeout(Some(TIMEOUT * 5))?;
        Ok(stream)
    }

    /// How many bytes come before the end, a reset or a long silence.
    pub fn receive(&self) -> Result<usize> {
        let mut received = Vec::new();
        let _cut_off = self.accept()?.read_to_end(&mut received);
        Ok(received.len())
    }
}

fn job(cluster: &Cluster, stop_timeout: &str, script: &str) -> Result<Process> {
    let run = ["run", "--stop-timeout", stop_timeout, "sh", "-c", script];
    cluster.spawn("a", &run)
}

fn dropped(run: &Process) -> Result<usize> {
    let line = says(run, "safetimer: dropped ")?;
    Ok(line.text.split(' ').nth(2).unwrap().parse()?)
}

fn a_clean_exit_keeps_the_lease_until_its_data_is_delivered(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let peer = Peer::listen(&cluster)?;
    for frozen in [false, true] {
        let script = format!("{}; echo written; read line", peer.upload());
        let run = job(&cluster, "1h", &script)?;
        says(&run, "written")?;
        if frozen {
            run.freeze()?;
        }
        run.write_stdin(b"\n")?;
        cluster.beats("a", 2)?;
        assert_eq!(cluster.is_dead("b", "a")?, 1);
        // The peer's own end stays open.
        let mut connection = peer.accept()?;
        assert_eq!(connection.read_to_end(&mut Vec::new())?, SIZE);
        eventually("it is dead", || Ok(cluster.is_dead("b", "a")? == 0))?;
        if frozen {
            run.thaw()?;
        }
        assert_eq!((exit_code(&run)?, count(&run, "safetimer:")), (0, 0));
    }
    Ok(())
}

fn a_crash_waits_for_nothing_and_a_stalled_peer_for_the_timeout(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let peer = Peer::listen(&cluster)?;
    for (end, code) in [("exit 3", 3), ("kill -9 $$", 137)] {
        let run = job(&cluster, "1h", &format!("{}; {end}", peer.upload()))?;
        assert_eq!(exit_code(&run)?, code);
        drop(peer.accept()?);
    }
    let run = job(&cluster, "500ms", &peer.upload())?;
    assert_eq!(exit_code(&run)?, 0);
    assert_eq!(peer.receive()? + dropped(&run)?, SIZE);
    Ok(())
}

fn a_peer_that_has_vanished_is_not_waited_for(rule: &str) -> Result<()> {
    let cluster = Cluster::three_under(rule)?;
    let peer = Peer::listen_on(&cluster, "c")?;
    let run = job(&cluster, "1h", &peer.upload_from("0.0.0.0", "<STDIN>;"))?;
    let _connection = peer.accept()?;
    cluster.host("c").isolate()?;
    run.write_stdin(b"\n")?;
    assert_eq!((exit_code(&run)?, dropped(&run)?), (0, SIZE));
    Ok(())
}

fn a_switchover_delivers_what_was_written_from_the_address(rule: &str) -> Result<()> {
    for gated in [true, false] {
        let cluster = Cluster::three_under(rule)?;
        let (peer, address) = (Peer::listen_on(&cluster, "c")?, spare_address(&cluster));
        let cidr = format!("{address}/24");
        let options = ["run", "--address", &cidr, "--stop-timeout", "1h"];
        let script = format!(
            "{}; echo written; sleep 120",
            peer.upload_from(&address, "")
        );
        let command = if gated {
            &["sh", "-c", &script][..]
        } else {
            &[]
        };
        let a = cluster.spawn("a", &[&options, command].concat())?;
        says(&a, "holds the role")?;
        let outside = (!gated).then(|| cluster.shell("a", &script)).transpose()?;
        says(outside.as_ref().unwrap_or(&a), "written")?;
        let b = cluster.spawn("b", &options)?;
        cluster.stands_by("a", "b")?;
        let order = cluster.spawn("a", &["switchover", &address])?;
        says(&a, "handing the role over")?;
        cluster.beats("a", 1)?;
        assert_eq!(peer.receive()?, SIZE);
        says(&b, "holds the role")?;
        assert_eq!((exit_code(&order)?, count(&a, "dropped")), (0, 0));
    }
    Ok(())
}

fn an_application_that_gives_up_its_role_is_delivered_first(rule: &str) -> Result<()> {
    let (kit, cluster) = (Kit::unpack("rust")?, Cluster::under(rule)?);
    let peer = Peer::listen(&cluster)?;
    for (releases, afterwards) in [(false, ""), (false, "; sleep 0.1"), (true, "")] {
        let script = format!("{}; {}{afterwards}", peer.upload(), kit.program("driver"));
        let app = Driver::of(job(&cluster, "1h", &script)?);
        app.attach()?;
        app.expect("acquire db", "ok")?;
        match releases {
            true => app.tell("release")?,
            false => app.process.close_stdin(),
        }
        cluster.beats("a", 1)?;
        assert_eq!(peer.receive()?, SIZE);
        assert_eq!(app.quit()?, 0);
    }
    Ok(())
}

fn what_a_container_wrote_is_delivered_though_its_cgroup_has_gone(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let peer = Peer::listen(&cluster)?;
    let script = format!(
        "cd {}/safetimer-a-*; mkdir box; (echo 0 >box/cgroup.procs; {}); rmdir box; echo removed",
        cluster.host("a").cgroup().display(),
        peer.upload()
    );
    let run = job(&cluster, "1h", &script)?;
    says(&run, "removed")?;
    cluster.beats("a", 1)?;
    assert_eq!((peer.receive()?, exit_code(&run)?), (SIZE, 0));
    Ok(())
}

fn what_another_program_left_behind_is_not_waited_for(rule: &str) -> Result<()> {
    let cluster = Cluster::under(rule)?;
    let peer = Peer::listen(&cluster)?;
    let mark = cluster.host("a").dir().join("done");
    let script = format!(
        "echo started; until [ -e {} ]; do sleep 0.01; done",
        mark.display()
    );
    let run = job(&cluster, "1h", &script)?;
    says(&run, "started")?;
    let other = format!(
        "cd {}; mkdir job; (echo 0 >job/cgroup.procs; {}); rmdir job",
        cluster.host("a").cgroup().display(),
        peer.upload()
    );
    assert_eq!(exit_code(&cluster.shell("a", &other)?)?, 0);
    fs::write(mark, "")?;
    assert_eq!(exit_code(&run)?, 0);
    assert_eq!(peer.receive()?, SIZE);
    Ok(())
}
