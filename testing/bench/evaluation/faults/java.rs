//! Builds `Service.java`, and carries its beats to the detector.

use std::ffi::OsString;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use safetimer_lab::cluster::{outcome, says};
use safetimer_lab::{Host, Line, Process, now};
use safetimer_protocol::{Rule, Timing};

use super::disk::Disk;
use super::{FAULT, TIMEOUT};

const SOURCE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../testing/bench/evaluation/faults/Service.java"
);
const CLASSES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/faults");
/// Without `-UsePerfData`, a JVM that is killed leaves a file in /tmp.
const JVM: &str = "java -XX:+UseSerialGC -XX:-UsePerfData -Xms2g -Xmx2g -Xlog:gc,gc+start";
/// What the plain daemon takes for a heartbeat.
const FIRST_TERM: [u8; 8] = 1u64.to_be_bytes();

static COMPILED: LazyLock<Result<(), String>> = LazyLock::new(|| {
    let javac = Command::new("javac").args(["-d", CLASSES, SOURCE]).output();
    match outcome(javac.map_err(|error| error.to_string())?) {
        (0, _) => Ok(()),
        (_, text) => Err(text),
    }
});

pub fn command(sink: SocketAddr, full_heap: bool, log: Option<&Disk>) -> Result<Vec<OsString>> {
    (COMPILED.as_ref()).map_err(|error| anyhow!("javac: {error}"))?;
    let interval = Timing::with_defaults(Rule::Sent, TIMEOUT).interval();
    let pause = if full_heap { FAULT } else { Duration::ZERO };
    let mut command = Vec::from_iter(JVM.split(' ').map(OsString::from));
    command.extend(["-cp", CLASSES, "Service"].map(OsString::from));
    command.extend([sink.ip().to_string(), sink.port().to_string()].map(OsString::from));
    command.extend([boot_time(), interval, pause].map(|it| it.as_nanos().to_string().into()));
    command.extend(log.map(|disk| disk.file.clone().into()));
    Ok(command)
}

/// Java cannot read CLOCK_BOOTTIME. The least of several readings was not preempted.
fn boot_time() -> Duration {
    let read = |_| {
        let uptime = now();
        (SystemTime::now() - uptime).duration_since(UNIX_EPOCH).ok()
    };
    (0..5).filter_map(read).min().unwrap_or_default()
}

/// Java 17 has no Unix datagram sockets, so it prints its beats. Under either detector they take
/// this same way: on to the watchdog if there is one, or else to the plain `watcher`.
pub fn relay_beats(service: &Arc<Process>, host: &Host, watcher: SocketAddr) -> Result<()> {
    let ready = says(service, "ready ")?;
    let watchdog = ready.text["ready ".len()..].to_owned();
    let udp = host.enter(|| Ok(UdpSocket::bind((host.address(), 0))?))?;
    let unix = UnixDatagram::unbound()?;
    unix.set_nonblocking(true)?;
    let relay = move |line: &Line| {
        let _lost_like_any_beat = match (&*line.text, &*watchdog) {
            ("beat", "") => udp.send_to(&FIRST_TERM, watcher),
            ("beat", path) => unix.send_to(b"WATCHDOG=1", path),
            _ => Ok(0),
        };
        false
    };
    // The thread ends with the service's output, which the lab's end closes.
    let service = Arc::clone(service);
    thread::spawn(move || service.wait_for_line(relay, Duration::from_secs(120)));
    Ok(())
}
