//! What must hold with either coordinator.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use safetimer_lab::cluster::is_running;

use crate::candidate::{Candidate, Contest};
use crate::{PATIENCE, eventually, says};

/// What an operator can do to a role behind its holder's back.
pub struct Meddler {
    pub delete: fn(&Contest) -> Result<()>,
    pub overwrite: fn(&Contest) -> Result<()>,
}

macro_rules! with_each_coordinator {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            #[ignore = "run by `make test-leases`"]
            fn etcd() -> anyhow::Result<()> {
                let contest = crate::etcd::contest(concat!("e-", stringify!($story)))?;
                super::$story(&contest, &crate::etcd::MEDDLER)
            }

            #[test]
            #[ignore = "run by `make test-leases`"]
            fn kubernetes() -> anyhow::Result<()> {
                let contest = crate::kubernetes::contest(concat!("k-", stringify!($story)))?;
                super::$story(&contest, &crate::kubernetes::MEDDLER)
            }
        }
    )*};
}

with_each_coordinator!(
    a_release_spares_the_successor_the_wait,
    frozen_supervision_lets_no_write_out,
    a_frozen_run_keeps_the_role_while_its_command_serves,
    a_frozen_standby_takes_nothing,
    an_escapee_is_dead_before_the_release,
    a_stop_waits_for_children_and_for_their_data,
    packets_that_waited_for_arp_stay_in,
    a_frozen_command_loses_the_role,
    killed_supervision_is_muted_and_swept,
    a_deleted_lease_is_waited_out_in_full,
    an_overwritten_lease_is_waited_out_in_full,
    a_holder_notices_a_deletion,
    an_unfinished_wait_is_inherited,
);

const WAITING: &str = "took the lease; waiting";

fn a_release_spares_the_successor_the_wait(contest: &Contest, _: &Meddler) -> Result<()> {
    let a = contest.holder("a", "")?;
    assert!(a.has_said(WAITING));
    let b = contest.standby("b", "")?;
    // As systemd stops a service.
    kill(a.keeper()?, Signal::SIGTERM)?;
    a.signal(Signal::SIGTERM)?;
    assert_eq!(a.wait(PATIENCE)?.code(), Some(128 + 15));
    assert_eq!(a.traces(), 0);
    says(&a, "demoted: left")?;
    contest.succeeds(&a, &b)?;
    assert!(!b.has_said(WAITING));
    Ok(())
}

fn frozen_supervision_lets_no_write_out(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    a.freeze_supervision()?;
    contest.succeeds(&a, &b)?;
    assert!(is_running(a.command()?));
    a.thaw_supervision()?;
    says(&a, "demoted: lease-lapsed")?;
    says(&a, "the lease is held by")?;
    assert_eq!(contest.writes.stale(), 0);
    Ok(())
}

fn a_frozen_run_keeps_the_role_while_its_command_serves(
    contest: &Contest,
    _: &Meddler,
) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    a.freeze()?;
    // Longer than a term.
    contest.writes.go_on_for(Duration::from_secs(5))?;
    assert!(is_running(a.command()?) && !b.has_said("serving"));
    kill(a.command()?, Signal::SIGKILL)?;
    contest.succeeds(&a, &b)?;
    a.thaw()?;
    says(&a, "demoted: exited").map(drop)
}

/// It is frozen too late for its keeper to have noticed when the lease comes free.
fn a_frozen_standby_takes_nothing(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, frozen) = (contest.holder("a", "")?, contest.standby("b", "")?);
    frozen.freeze()?;
    a.signal(Signal::SIGTERM)?;
    a.wait(PATIENCE)?;
    contest.succeeds(&a, &contest.enter("a", "")?)
}

/// The script runs beside the writer, in the background.
fn holder_with<'a>(contest: &Contest<'a>, script: &str) -> Result<Candidate<'a>> {
    let script = format!(r#"exec 3<&0; ({script}) <&3 & exec "$@""#);
    let mut run = contest.run("a", "--stop-timeout 1h");
    run.args(["--", "sh", "-c", &script, "sh"]);
    let holder = contest.spawn("a", run.args(contest.writer()))?;
    holder.epoch()?;
    contest.writes.await_writers(1)?;
    Ok(holder)
}

fn an_escapee_is_dead_before_the_release(contest: &Contest, _: &Meddler) -> Result<()> {
    let a = holder_with(contest, "sleep 120 & echo orphan $!")?;
    let orphan = says(&a, "orphan ")?.text[7..].parse()?;
    let b = contest.standby("b", "")?;
    a.freeze()?;
    let outside = contest.servers.lab.host("a").cgroup().join("cgroup.procs");
    std::fs::write(outside, format!("{orphan}"))?;
    contest.succeeds(&a, &b)?;
    assert!(!is_running(Pid::from_raw(orphan)));
    a.thaw()?;
    says(&a, "demoted: escaped").map(drop)
}

fn a_stop_waits_for_children_and_for_their_data(contest: &Contest, _: &Meddler) -> Result<()> {
    const SIZE: usize = 1_000_000;
    let peer = contest.servers.lab.switch();
    let listener = peer.enter(|| Ok(TcpListener::bind((peer.address(), 0))?))?;
    let saver = format!(
        r#"exec perl -MIO::Socket::INET -e '$| = 1; $socket = IO::Socket::INET->new("{}");
           setsockopt $socket, SOL_SOCKET, 32, 2 * {SIZE} or die "SO_SNDBUFFORCE: $!";
           $SIG{{TERM}} = sub {{ print $socket "x" x {SIZE}; close $socket; print "saved\n"; exit }};
           print "connected\n"; sleep 120'"#,
        listener.local_addr()?
    );
    let a = holder_with(contest, &saver)?;
    says(&a, "connected")?;
    let b = contest.standby("b", "")?;
    a.signal(Signal::SIGTERM)?;
    says(&a, "saved")?;
    let (mut stream, mut received) = (listener.accept()?.0, Vec::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    // The peer is slow to read, so a gate that closed at the exit would cut it short.
    std::thread::sleep(Duration::from_millis(500));
    stream
        .by_ref()
        .take(SIZE as u64)
        .read_to_end(&mut received)?;
    assert_eq!(received.len(), SIZE);
    contest.succeeds(&a, &b)
}

fn packets_that_waited_for_arp_stay_in(contest: &Contest, _: &Meddler) -> Result<()> {
    let (host, peer) = (contest.servers.lab.host("a"), contest.servers.lab.switch());
    let patient = || {
        Ok(std::fs::write(
            "/proc/sys/net/ipv4/neigh/eth0/mcast_solicit",
            "60",
        )?)
    };
    host.enter(patient)?;
    // Each coordinator's contest needs an address of its own, which nobody has yet.
    let network = peer.address().to_string();
    let network = network.rsplit_once('.').unwrap().0;
    let absent = format!("{network}.{}", 100 + contest.role.as_bytes()[0]);
    let receiver = peer.enter(|| Ok(UdpSocket::bind(("0.0.0.0", 0))?))?;
    let port = receiver.local_addr()?.port();
    let send = format!("bash -c 'echo late >/dev/udp/{absent}/{port}'; echo sent");
    let a = holder_with(contest, &send)?;
    says(&a, "sent")?;
    let b = contest.standby("b", "")?;
    a.freeze_supervision()?;
    contest.succeeds(&a, &b)?;
    let add = format!("ip address add {absent}/32 dev br0");
    peer.enter(|| Ok(Command::new("sh").args(["-c", &add]).status()?))?;
    host.enter(|| Ok(UdpSocket::bind(("0.0.0.0", 0))?.send_to(b"marker", (&*absent, port))?))?;
    let mut first = [0; 6];
    receiver.set_read_timeout(Some(PATIENCE))?;
    receiver.recv(&mut first)?;
    assert_eq!(&first, b"marker");
    a.thaw_supervision()
}

fn a_frozen_command_loses_the_role(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    kill(a.command()?, Signal::SIGSTOP)?;
    says(&a, "demoted: frozen")?;
    contest.succeeds(&a, &b)
}

fn killed_supervision_is_muted_and_swept(contest: &Contest, _: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    let (keeper, command) = (a.keeper()?, a.command()?);
    a.freeze()?;
    kill(keeper, Signal::SIGKILL)?;
    a.kill()?;
    contest.succeeds(&a, &b)?;
    assert!(is_running(command));
    assert_eq!(a.traces(), 2);

    let again = contest.standby("a", "")?;
    eventually("the old command is killed", || !is_running(command))?;
    // Either process clears up after the other.
    kill(b.keeper()?, Signal::SIGKILL)?;
    says(&b, "safetimer-lease went away")?;
    for candidate in [again, b] {
        candidate.kill()?;
        candidate.leaves_nothing()?;
    }
    assert_eq!(contest.writes.stale(), 0);
    Ok(())
}

/// The holder cannot notice, and its gate stays open for longer than the successor's own term.
fn waited_out_in_full(contest: &Contest, meddle: fn(&Contest) -> Result<()>) -> Result<()> {
    let a = contest.holder("a", "--lease-term 12s")?;
    let b = contest.standby("b", "--lease-term 3s")?;
    a.freeze_supervision()?;
    meddle(contest)?;
    contest.succeeds(&a, &b)?;
    a.thaw_supervision()
}

fn a_deleted_lease_is_waited_out_in_full(contest: &Contest, meddler: &Meddler) -> Result<()> {
    waited_out_in_full(contest, meddler.delete)
}

fn an_overwritten_lease_is_waited_out_in_full(contest: &Contest, meddler: &Meddler) -> Result<()> {
    waited_out_in_full(contest, meddler.overwrite)
}

fn a_holder_notices_a_deletion(contest: &Contest, meddler: &Meddler) -> Result<()> {
    let (a, b) = (contest.holder("a", "")?, contest.standby("b", "")?);
    (meddler.delete)(contest)?;
    says(&a, "demoted: lease-lost")?;
    a.signal(Signal::SIGTERM)?;
    contest.succeeds(&a, &b)
}

/// The third member never saw the first, and the second is stopped before its wait is over.
fn an_unfinished_wait_is_inherited(contest: &Contest, meddler: &Meddler) -> Result<()> {
    let a = contest.holder("a", "--lease-term 15s")?;
    let b = contest.standby("b", "--lease-term 3s")?;
    a.freeze_supervision()?;
    (meddler.delete)(contest)?;
    says(&b, WAITING)?;
    b.signal(Signal::SIGTERM)?;
    assert_eq!(b.wait(PATIENCE)?.code(), Some(0));
    contest.succeeds(&a, &contest.enter("b", "--lease-term 3s")?)?;
    a.thaw_supervision()
}
