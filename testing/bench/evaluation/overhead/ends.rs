//! The two ends of the ping-pong, which are this binary run again.
//!
//! Where its memory happens to lie shifts a process's speed by more than the costs that are measured.
//! So each end is a parent that starts a fresh child for every sitting.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, socket};
use nix::unistd::Pid;

/// Holds `server ADDRESS`, or `client SERVER-ADDRESS OWN-ADDRESS CONTROL-SOCKET`. A child's starts
/// with the port of its sitting.
pub const VARIABLE: &str = "SAFETIMER_BENCH_END";
pub const READY: &str = "the end is ready";
pub const SIZES: [usize; 3] = [8, 4096, 65536];
/// Round trips that refill the caches after another case's turn.
const WARM_UP: usize = 8;

/// A place in `SIZES`, a time in seconds, and the round trips a second, if they are paced.
pub type Order = (usize, f64, Option<f64>);
/// The round trips a second, and if they were paced, the nanoseconds that each took.
pub type Outcome = (f64, Vec<u64>);

pub fn play(part: &str) -> Result<()> {
    share_one_core()?;
    match part.split(' ').collect::<Vec<_>>()[..] {
        ["server" | "client", ..] => start_children(part),
        [port, "server", address] => serve((address, port.parse()?)),
        [port, "client", server, own, control] => drive(
            SocketAddrV4::new(server.parse()?, port.parse()?),
            own,
            control,
        ),
        _ => bail!("{VARIABLE} cannot be {part:?}"),
    }
}

/// Each line of the input is the port of a sitting.
fn start_children(part: &str) -> Result<()> {
    println!("{READY}");
    for port in std::io::stdin().lines() {
        let mut child = Command::new(std::env::current_exe()?);
        child.env(VARIABLE, format!("{} {part}", port?));
        child.arg("overhead").stdin(Stdio::null()).status()?;
    }
    Ok(())
}

/// The core is then never idle at the peak, so no cost can hide in the wait for a wake-up.
fn share_one_core() -> Result<()> {
    let me = Pid::from_raw(0);
    let (allowed, mut one) = (sched_getaffinity(me)?, CpuSet::new());
    let last = (0..CpuSet::count()).rfind(|core| allowed.is_set(*core) == Ok(true));
    one.set(last.context("no core")?)?;
    Ok(sched_setaffinity(me, &one)?)
}

/// There is a connection for each size, so that messages need no header.
fn serve((address, port): (&str, u16)) -> Result<()> {
    let listener = TcpListener::bind((address, port))?;
    println!("{READY} on {port}");
    std::thread::scope(|threads| {
        for size in SIZES {
            let (mut stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            let mut message = vec![0; size];
            threads.spawn(move || {
                while stream.read_exact(&mut message).is_ok() && stream.write_all(&message).is_ok()
                {
                }
            });
        }
        Ok(())
    })
}

fn drive(server: SocketAddrV4, own: &str, control: &str) -> Result<()> {
    let mut streams = Vec::new();
    for _ in SIZES {
        let stream = connect(server, own.parse()?)?;
        stream.set_nodelay(true)?;
        streams.push(stream);
    }
    let listener = UnixListener::bind(control)?;
    println!("{READY} on {}", server.port());
    let accepted = listener.accept();
    std::fs::remove_file(control)?;
    let (control, _) = accepted?;
    for line in BufReader::new(&control).lines() {
        let (size, seconds, rate): Order = serde_json::from_str(&line?)?;
        let time = Duration::from_secs_f64(seconds);
        let outcome = turn(&mut streams[size], SIZES[size], time, rate)?;
        (&control).write_all((serde_json::to_string(&outcome)? + "\n").as_bytes())?;
    }
    Ok(())
}

/// Left to itself, the kernel never chooses a service address as the source.
fn connect(server: SocketAddrV4, own: Ipv4Addr) -> Result<TcpStream> {
    let fd = socket(
        AddressFamily::Inet,
        SockType::Stream,
        SockFlag::empty(),
        None,
    )?;
    bind(fd.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(own, 0)))?;
    nix::sys::socket::connect(fd.as_raw_fd(), &SockaddrIn::from(server))?;
    Ok(fd.into())
}

fn turn(stream: &mut TcpStream, size: usize, time: Duration, rate: Option<f64>) -> Result<Outcome> {
    let mut message = vec![0; size];
    let mut round_trip = || {
        stream.write_all(&message)?;
        stream.read_exact(&mut message)
    };
    (0..WARM_UP).try_for_each(|_| round_trip())?;
    let (start, mut count, mut latencies) = (Instant::now(), 0, Vec::with_capacity(4096));
    while start.elapsed() < time {
        if let Some(rate) = rate {
            // A sleep would cost more than the round trip.
            let due = start + Duration::from_secs_f64(f64::from(count) / rate);
            let mut sent = Instant::now();
            while sent < due {
                sent = Instant::now();
            }
            round_trip()?;
            latencies.push(sent.elapsed().as_nanos() as u64);
        } else {
            round_trip()?;
        }
        count += 1;
    }
    Ok((f64::from(count) / start.elapsed().as_secs_f64(), latencies))
}
