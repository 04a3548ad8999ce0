//! Faults at each layer of the sending host.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use safetimer_kernel::process::Status;
use safetimer_lab::cluster::{command_of, is_running};

use super::cases::Reach;
use super::scene::{Detector, Scene};
use super::tools::{prints, qdisc_count, read, shell, until};
use super::tracer::{SEND, Tracer};
use super::{TIMEOUT, tap};

pub fn stop_service(scene: &Scene) -> Result<Reach> {
    let service = command_of(scene.supervisor())?;
    kill(service, Signal::SIGSTOP)?;
    until("it stops", || Ok(Status::of(service)?.state == b'T'))?;
    scene.hold();
    // A fenced service has been killed, and its id is no longer ours.
    if command_of(scene.supervisor()).is_ok() {
        let _ending = kill(service, Signal::SIGCONT);
    }
    Ok(Reach::Met)
}

pub fn skip_beats(scene: &Scene) -> Result<Reach> {
    scene.supervisor().write_stdin(b"skip\n")?;
    prints(scene.supervisor(), "did skip")?;
    scene.hold();
    let _fails_if_fenced = scene.supervisor().write_stdin(b"resume\n");
    Ok(Reach::Met)
}

pub fn stop_agent(scene: &Scene) -> Result<Reach> {
    let service = command_of(scene.supervisor())?;
    without_supervisor(scene, || {
        let agent = scene.daemon(scene.sender());
        agent.freeze()?;
        scene.hold();
        ensure!(is_running(service), "the service has stopped trying");
        agent.thaw()
    })
}

pub fn kill_agent(scene: &Scene) -> Result<Reach> {
    let service = command_of(scene.supervisor())?;
    without_supervisor(scene, || {
        // Its death can take longer than a lease, as the kernel unloads its programs.
        scene.daemon(scene.sender()).signal(Signal::SIGKILL)?;
        scene.hold();
        ensure!(is_running(service), "the service did not outlive the agent");
        Ok(())
    })
}

/// With `run` unable to kill the service, only the gate can stop it.
fn without_supervisor(scene: &Scene, fault: impl FnOnce() -> Result<()>) -> Result<Reach> {
    if scene.detector == Detector::Plain {
        fault()?;
    } else {
        scene.supervisor().freeze()?;
        fault()?;
        scene.supervisor().thaw()?;
    }
    Ok(Reach::Met)
}

fn heartbeat_thread(scene: &Scene) -> Option<&'static str> {
    (scene.detector != Detector::Plain).then_some("heartbeat")
}

pub fn hold_send(scene: &Scene) -> Result<Reach> {
    let a = scene.sender();
    let tracer = Tracer::delay(a, &scene.daemon(a), heartbeat_thread(scene), SEND)?;
    until("it sends", || tracer.is_holding())?;
    scene.hold();
    ensure!(tracer.is_holding()?, "the send got through");
    Ok(Reach::Met)
}

pub fn fail_send(scene: &Scene) -> Result<Reach> {
    let a = scene.sender();
    let tracer = Tracer::fail(a, &scene.daemon(a), heartbeat_thread(scene), SEND)?;
    scene.hold();
    ensure!(tracer.is_attached()?, "strace ended early");
    Ok(Reach::Met)
}

pub fn hold_qdisc(scene: &Scene) -> Result<Reach> {
    let fault = scene.sender().delay_egress()?;
    hold_in_silence(scene)?;
    let held = qdisc_count(scene.sender(), "eth0", "qlen")?;
    ensure!(held > 0, "the qdisc held nothing");
    fault.release().map(|()| Reach::Met)
}

pub fn drop_in_qdisc(scene: &Scene) -> Result<Reach> {
    let fault = scene.sender().drop_egress()?;
    hold_in_silence(scene)?;
    let dropped = qdisc_count(scene.sender(), "eth0", "drops")?;
    ensure!(dropped > 0, "the qdisc dropped nothing");
    fault.release().map(|()| Reach::Met)
}

pub fn stall_device(scene: &Scene) -> Result<Reach> {
    let dropped = stall_ring_of(scene, 8192)?;
    ensure!(dropped == 0, "the ring dropped frames that it was to hold");
    Ok(Reach::Met)
}

pub fn drop_in_device(scene: &Scene) -> Result<Reach> {
    let dropped = match scene.tap {
        Some(_) => stall_ring_of(scene, 8)?,
        None => refuse_long_frames(scene)?,
    };
    ensure!(dropped > 0, "the driver dropped nothing");
    Ok(Reach::Met)
}

/// A veth drops a frame that its peer has no room for. The service's packets still fit.
fn refuse_long_frames(scene: &Scene) -> Result<u64> {
    let switch = scene.cluster.lab.switch();
    // A bridge follows its smallest port unless it has an MTU of its own, and barriers cross it.
    shell(switch, "ip link set br0 mtu 1499; ip link set h1p0 mtu 68")?;
    scene.hold();
    shell(switch, "ip link set h1p0 mtu 1500")?;
    dropped_by(scene, "eth0")
}

fn dropped_by(scene: &Scene, device: &str) -> Result<u64> {
    let counter = format!("/sys/class/net/{device}/statistics/tx_dropped");
    Ok(read(scene.sender(), &counter)?.trim().parse()?)
}

/// Returns how many frames the driver dropped.
fn stall_ring_of(scene: &Scene, slots: u32) -> Result<u64> {
    let (a, name) = (scene.sender(), tap::NAME);
    shell(a, &format!("ip link set {name} txqueuelen {slots}"))?;
    let tap = scene.tap.as_ref().context("no tap")?;
    tap.transmitter.stall(|| hold_in_silence(scene))?;
    dropped_by(scene, name)
}

fn hold_in_silence(scene: &Scene) -> Result<()> {
    scene.hold();
    // The margin is for a frame that was already on its way.
    let since = scene.began().context("not begun")? + TIMEOUT / 10;
    let frames = scene.cluster.wire.frames()?;
    let leaked = frames.iter().any(|it| it.host == "a" && it.time > since);
    ensure!(!leaked, "a frame got past the fault");
    Ok(())
}
