//! Faults at each layer of the watching hosts.

use anyhow::{Context, Result, bail, ensure};
use safetimer_lab::cluster::{PATIENCE, PORT};
use safetimer_lab::{Host, Signal, Stall};
use safetimer_protocol::Rule;

use super::cases::Reach;
use super::detour;
use super::scene::{Detector, Scene};
use super::tools::{read, shell, until};
use super::tracer::{RECEIVE, Tracer};

/// Far more than a socket's default buffer takes.
const MOST_PROBES: usize = 4096;

fn each<'a, T>(scene: &'a Scene, act: impl Fn(&'a Host) -> Result<T>) -> Result<Vec<T>> {
    scene.receivers().iter().map(act).collect()
}

/// A datagram for the heartbeats' port that no hook takes.
fn probe(scene: &Scene, host: &Host) -> Result<()> {
    host.inject_udp((scene.cluster.lab.switch().address(), 9).into(), PORT, b"?")
}

/// Only our hooks take heartbeats off their way. For the plain timeout, a fault that missed has failed.
fn reach(scene: &Scene, met: &[bool]) -> Result<Reach> {
    if met.iter().all(|met| *met) {
        return Ok(Reach::Met);
    }
    ensure!(
        scene.detector != Detector::Plain,
        "no heartbeat met the fault"
    );
    Ok(Reach::Bypassed)
}

pub fn stall_rings(scene: &Scene) -> Result<Reach> {
    hold_rings(scene, each(scene, |host| host.stall_ring(PATIENCE))?)
}

pub fn overflow_rings(scene: &Scene) -> Result<Reach> {
    hold_rings(scene, each(scene, |host| host.overrun(PATIENCE))?)
}

fn hold_rings(scene: &Scene, stalls: Vec<Stall<'_>>) -> Result<Reach> {
    scene.hold();
    ensure!(stalls.iter().all(Stall::is_holding), "a ring moved");
    stalls.into_iter().try_for_each(Stall::release)?;
    Ok(Reach::Met)
}

pub fn hold_backlog(scene: &Scene) -> Result<Reach> {
    divert_by_tc(scene, detour::HOLD, "qlen")?;
    each(scene, detour::open)?;
    Ok(Reach::Met)
}

pub fn drop_in_backlog(scene: &Scene) -> Result<Reach> {
    divert_by_tc(scene, detour::DROP, "drops")?;
    each(scene, |host| shell(host, "tc qdisc del dev eth0 clsact"))?;
    Ok(Reach::Met)
}

/// Only the sender's packets are diverted, so that barriers overtake them, as on another CPU.
fn divert_by_tc(scene: &Scene, qdisc: &str, evidence: &str) -> Result<()> {
    let (sender, device) = (scene.sender().address(), detour::DEVICE);
    let script = format!(
        "tc qdisc add dev eth0 clsact
         tc filter add dev eth0 ingress protocol ip u32 match ip src {sender} \
             action mirred egress redirect dev {device}"
    );
    each(scene, |host| detour::create(host, qdisc))?;
    each(scene, |host| shell(host, &script))?;
    scene.hold();
    let caught = each(scene, |host| detour::count(host, evidence))?;
    ensure!(!caught.contains(&0), "the queue caught nothing");
    Ok(())
}

/// Not NFQUEUE, because kernels are often built without nft's `queue`.
pub fn hold_in_netfilter(scene: &Scene) -> Result<Reach> {
    each(scene, |host| detour::create(host, detour::HOLD))?;
    let divert = format!("fwd to {}", detour::DEVICE);
    let reach = filter(scene, "netdev", "ingress device eth0", &divert)?;
    let held = each(scene, |host| detour::count(host, "qlen"))?;
    ensure!(!held.contains(&0), "the queue held nothing");
    each(scene, detour::open)?;
    each(scene, |host| probe(scene, host))?;
    Ok(reach)
}

pub fn drop_in_netfilter(scene: &Scene) -> Result<Reach> {
    let reach = filter(scene, "ip", "input", "drop")?;
    each(scene, |host| shell(host, "nft delete table ip fault"))?;
    Ok(reach)
}

fn filter(scene: &Scene, family: &str, hook: &str, action: &str) -> Result<Reach> {
    let (sender, switch) = (scene.sender(), scene.cluster.lab.switch());
    let (sender, switch) = (sender.address(), switch.address());
    let rules = format!(
        "nft 'table {family} fault {{
            counter heartbeats {{}}
            counter probes {{}}
            chain fault {{
                type filter hook {hook} priority 0
                ip saddr {sender} udp dport {PORT} counter name heartbeats {action}
                ip saddr {switch} udp dport {PORT} counter name probes {action}
            }}
        }}'"
    );
    let counted = |host: &Host, name: &str| {
        let counter = shell(host, &format!("nft list counter {family} fault {name}"))?;
        Ok(!counter.contains("packets 0 "))
    };
    each(scene, |host| shell(host, &rules))?;
    // A bucket lets its first frame through.
    for _ in 0..2 {
        each(scene, |host| probe(scene, host))?;
    }
    scene.hold();
    let in_force = each(scene, |host| counted(host, "probes"))?;
    ensure!(!in_force.contains(&false), "the rule missed a probe");
    reach(scene, &each(scene, |host| counted(host, "heartbeats"))?)
}

/// The socket on the heartbeats' port.
struct Socket {
    queued: u64,
    drops: u64,
}

impl Socket {
    fn on(host: &Host) -> Result<Self> {
        let table = read(host, "/proc/thread-self/net/udp")?;
        let rows = table
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()));
        let mut ours = rows.filter(|row| row[1].ends_with(&format!(":{PORT:04X}")));
        let row = ours.next().context("no socket has the port")?;
        let (_, queued) = row[4].split_once(':').context("no rx_queue")?;
        Ok(Self {
            queued: u64::from_str_radix(queued, 16)?,
            drops: row[12].parse()?,
        })
    }
}

pub fn hold_socket(scene: &Scene) -> Result<Reach> {
    let _readers = each(scene, |host| hold_reader(scene, host))?;
    watch_sockets(scene, |socket| socket.queued)
}

pub fn overflow_socket(scene: &Scene) -> Result<Reach> {
    let _readers = each(scene, |host| hold_reader(scene, host))?;
    each(scene, |host| {
        for _ in 0..MOST_PROBES / 64 {
            (0..64).try_for_each(|_| probe(scene, host))?;
            if Socket::on(host)?.drops > 0 {
                return Ok(());
            }
        }
        bail!("the socket would not overflow")
    })?;
    watch_sockets(scene, |socket| socket.drops)
}

fn hold_reader(scene: &Scene, host: &Host) -> Result<Tracer> {
    let thread = match scene.detector {
        Detector::Plain => None,
        Detector::Ours(Rule::Quorum) => Some("relay"),
        Detector::Ours(Rule::Sent) => Some("nic"),
    };
    let tracer = Tracer::delay(host, &scene.daemon(host), thread, RECEIVE)?;
    probe(scene, host)?;
    until("it reads", || tracer.is_holding())?;
    Ok(tracer)
}

fn watch_sockets(scene: &Scene, figure: fn(Socket) -> u64) -> Result<Reach> {
    let figures = || each(scene, |host| Socket::on(host).map(figure));
    let before = figures()?;
    scene.hold();
    let after = figures()?;
    ensure!(!after.contains(&0), "the socket caught nothing");
    let grew = before.iter().zip(&after).map(|(old, new)| new > old);
    reach(scene, &Vec::from_iter(grew))
}

pub fn stop_agents(scene: &Scene) -> Result<Reach> {
    each(scene, |host| scene.daemon(host).freeze())?;
    scene.hold();
    each(scene, |host| scene.daemon(host).thaw())?;
    Ok(Reach::Met)
}

pub fn restart_agents(scene: &Scene) -> Result<Reach> {
    each(scene, |host| scene.daemon(host).signal(Signal::SIGKILL))?;
    scene.hold();
    each(scene, |host| scene.daemon(host).wait(PATIENCE))?;
    scene.start_daemons(scene.receivers())?;
    Ok(Reach::Met)
}
