//! Shows on the running kernel that the lab does what it says. Needs root, and fails without it.

mod faults;
mod network;
mod processes;
mod rings;

use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::Node;

/// For what must happen, however busy the machine is.
const LONG: Duration = Duration::from_secs(10);
/// For what must not happen.
const QUIET: Duration = Duration::from_millis(100);

fn udp(node: &Node) -> Result<UdpSocket> {
    let socket = node.enter(|| Ok(UdpSocket::bind((node.address(), 0))?))?;
    nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &(4 << 20))?;
    Ok(socket)
}

fn receive(socket: &UdpSocket, timeout: Duration) -> Option<Vec<u8>> {
    socket.set_read_timeout(Some(timeout)).unwrap();
    let mut buffer = [0; 2048];
    let length = socket.recv(&mut buffer).ok()?;
    Some(buffer[..length].to_vec())
}

/// Whether a datagram arrives in time. It sends several, since a link that has just come up can
/// still lose one.
fn reaches(from: &Node, to: &Node, timeout: Duration) -> Result<bool> {
    let (sender, receiver) = (udp(from)?, udp(to)?);
    for _ in 0..timeout.as_millis().div_ceil(QUIET.as_millis()) {
        sender.send_to(b"hello", receiver.local_addr()?)?;
        if receive(&receiver, QUIET).is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sends from `count` different ports.
fn spray(from: &Node, to: &UdpSocket, count: u16) -> Result<()> {
    from.enter(|| {
        for port in 2000..2000 + count {
            UdpSocket::bind((from.address(), port))?.send_to(b"spray", to.local_addr()?)?;
        }
        Ok(())
    })
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn run(node: &Node, script: &str) -> Result<String> {
    let output = node.output(&shell(script))?;
    ensure!(output.status.success(), "`{script}` failed: {output:?}");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let start = safetimer_lab::now();
    while !done() {
        assert!(safetimer_lab::now() - start < LONG, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A packet socket, as the agent uses for heartbeats and barriers.
struct Raw(std::os::fd::OwnedFd, nix::sys::socket::LinkAddr);

impl Raw {
    fn open(node: &Node, device: &str) -> Result<Self> {
        use nix::sys::socket::*;
        node.enter(|| {
            let address = nix::ifaddrs::getifaddrs()?
                .filter(|entry| entry.interface_name == device)
                .find_map(|entry| entry.address?.as_link_addr().copied());
            let socket = socket(
                AddressFamily::Packet,
                SockType::Raw,
                SockFlag::SOCK_CLOEXEC,
                None,
            )?;
            Ok(Self(socket, address.unwrap()))
        })
    }

    fn send(&self, frame: &[u8]) -> Result<()> {
        use nix::sys::socket::{MsgFlags, sendto};
        use std::os::fd::AsRawFd;
        sendto(self.0.as_raw_fd(), frame, &self.1, MsgFlags::empty())?;
        Ok(())
    }
}
