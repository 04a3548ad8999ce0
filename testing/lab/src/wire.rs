//! A capture of every frame that the hosts send into the switch.

use std::collections::HashMap;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, PACKET_OUTGOING, SKF_AD_OFF, SKF_AD_PKTTYPE,
};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType,
    recvmsg, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeSpec;
use socket2::{SockFilter, SockRef};

use crate::clock::{PATIENCE, now, wait_until};
use crate::port::{LAB_ETHER_TYPE, Port};
use crate::{Frame, Lab};

const SOCKET_BUFFER: usize = 64 << 20;
const MOST_BYTES_KEPT: usize = 1 << 30;

/// A running capture, made by [`Lab::wire`]. It fails rather than miss a frame.
#[derive(Debug)]
pub struct Wire {
    shared: Arc<Shared>,
    loopback: Port,
    reader: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    capture: Mutex<Capture>,
    stop: AtomicBool,
}

impl Shared {
    fn capture(&self) -> MutexGuard<'_, Capture> {
        self.capture.lock().expect("the capture's lock is poisoned")
    }
}

#[derive(Debug, Default)]
struct Capture {
    frames: Vec<Frame>,
    /// When the latest marker was sent. The reader has all that was queued before then.
    complete_until: Duration,
    failure: Option<String>,
}

impl Wire {
    pub(crate) fn start(lab: &Lab) -> Result<Self> {
        Self::with_buffer(lab, SOCKET_BUFFER)
    }

    fn with_buffer(lab: &Lab, bytes: usize) -> Result<Self> {
        let mut ports = HashMap::new();
        for host in lab.hosts() {
            for link in &host.links {
                ports.insert(
                    link.sender.index(),
                    (host.name().to_owned(), link.interface.name),
                );
            }
        }
        let loopback = Port::open(lab.switch(), "lo")?;
        let socket = lab.switch().enter(|| open_socket(bytes))?;
        let shared = Arc::<Shared>::default();
        let reader = Reader {
            socket,
            ports,
            shared: Arc::clone(&shared),
        };
        let reader = thread::spawn(move || {
            if let Err(error) = reader.run() {
                reader.shared.capture().failure = Some(format!("{error:#}"));
            }
        });
        Ok(Self {
            shared,
            loopback,
            reader: Some(reader),
        })
    }

    /// Every frame from the start of the capture until now, in order of arrival.
    pub fn frames(&self) -> Result<Vec<Frame>> {
        // The kernel reports drops only with a later frame, so a marker also flushes those out.
        let asked = now();
        wait_until("the capture to catch up", PATIENCE, || {
            self.loopback
                .send_to_self(&(now().as_nanos() as u64).to_be_bytes())?;
            Ok(self.checked()?.complete_until >= asked)
        })?;
        Ok(self.checked()?.frames.clone())
    }

    /// The first frame, past or future, that is `wanted`.
    pub fn wait_for(
        &self,
        mut wanted: impl FnMut(&Frame) -> bool,
        timeout: Duration,
    ) -> Result<Frame> {
        let (mut seen, mut found) = (0, None);
        wait_until("a frame on the wire", timeout, || {
            let fresh = self.checked()?.frames[seen..].to_vec();
            seen += fresh.len();
            found = fresh.into_iter().find(&mut wanted);
            Ok(found.is_some())
        })?;
        found.context("no frame")
    }

    fn checked(&self) -> Result<MutexGuard<'_, Capture>> {
        let capture = self.shared.capture();
        match &capture.failure {
            Some(failure) => bail!("the capture is incomplete: {failure}"),
            None => Ok(capture),
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        let _ = self.loopback.send_to_self(&[]);
        if let Some(reader) = self.reader.take() {
            let _ = reader.join();
        }
    }
}

fn open_socket(buffer: usize) -> Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(
        AddressFamily::Packet,
        SockType::Raw,
        flags,
        SockProtocol::EthAll,
    )?;
    setsockopt(&socket, sockopt::RcvBufForce, &buffer)?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    setsockopt(&socket, sockopt::RxqOvfl, &1)?;
    // Leaves out what the switch sends, floods included.
    SockRef::from(&socket).attach_filter(&[
        SockFilter::new(
            (BPF_LD | BPF_ABS) as u16,
            0,
            0,
            (SKF_AD_OFF + SKF_AD_PKTTYPE) as u32,
        ),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, PACKET_OUTGOING.into()),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
    ])?;
    Ok(socket)
}

struct Reader {
    socket: OwnedFd,
    ports: HashMap<usize, (String, &'static str)>,
    shared: Arc<Shared>,
}

impl Reader {
    fn run(&self) -> Result<()> {
        let mut buffer = vec![0; 1 << 17];
        let mut kept = 0;
        while !self.shared.stop.load(Ordering::Relaxed) {
            let Some((length, index, time)) = self.receive(&mut buffer)? else {
                continue;
            };
            let bytes = &buffer[..length];
            let own = bytes
                .get(12..)
                .and_then(|rest| rest.strip_prefix(&LAB_ETHER_TYPE));
            if let Some(payload) = own {
                if let Ok(sent) = payload.try_into() {
                    let mut capture = self.shared.capture();
                    let sent = Duration::from_nanos(u64::from_be_bytes(sent));
                    capture.complete_until = capture.complete_until.max(sent);
                }
            } else if let Some((host, interface)) = self.ports.get(&index) {
                kept += length + size_of::<Frame>();
                ensure!(
                    kept <= MOST_BYTES_KEPT,
                    "it outgrew {MOST_BYTES_KEPT} bytes"
                );
                let frame = Frame {
                    time,
                    host: host.clone(),
                    interface,
                    bytes: bytes.to_vec(),
                };
                self.shared.capture().frames.push(frame);
            }
        }
        Ok(())
    }

    /// Returns the length, interface index and time of a frame, or waits a while for one.
    fn receive(&self, buffer: &mut [u8]) -> Result<Option<(usize, usize, Duration)>> {
        let mut control = nix::cmsg_space!(TimeSpec, u32);
        let mut slices = [IoSliceMut::new(buffer)];
        let fd = self.socket.as_raw_fd();
        let message =
            match recvmsg::<LinkAddr>(fd, &mut slices, Some(&mut control), MsgFlags::empty()) {
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    let _ = poll(
                        &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)],
                        100u8,
                    );
                    return Ok(None);
                }
                result => result?,
            };
        ensure!(
            !message.flags.contains(MsgFlags::MSG_TRUNC),
            "a frame was too long"
        );

        let mut age = Duration::ZERO;
        for item in message.cmsgs()? {
            match item {
                ControlMessageOwned::RxqOvfl(drops @ 1..) => {
                    bail!("the kernel dropped {drops} frames")
                }
                // The kernel stamps in wall time, from which only the frame's age is taken.
                ControlMessageOwned::ScmTimestampns(stamp) => {
                    let stamp = UNIX_EPOCH + Duration::from(stamp);
                    age = SystemTime::now().duration_since(stamp).unwrap_or_default();
                }
                _ => {}
            }
        }
        let time = now().saturating_sub(age);
        let index = message
            .address
            .context("a frame came from no interface")?
            .ifindex();
        Ok(Some((message.bytes, index, time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_that_lost_frames_says_so() -> Result<()> {
        let lab = Lab::builder().hosts(["a"]).build()?;
        let (small, large) = (Wire::with_buffer(&lab, 4096)?, lab.wire()?);
        let eth0 = Port::open(lab.host("a"), "eth0")?;
        {
            let _readers_blocked = (small.shared.capture(), large.shared.capture());
            for _ in 0..500 {
                eth0.send(&[2; 100])?;
            }
        }
        assert!(small.frames().unwrap_err().to_string().contains("dropped"));
        assert_eq!(large.frames()?.len(), 500);
        Ok(())
    }
}
