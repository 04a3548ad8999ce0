//! A stand-in for an unmodified service, whose every write can be dated and attributed.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::{Node, now};

const MAGIC: [u8; 8] = *b"STWITNS1";
const PERIOD: Duration = Duration::from_millis(1);

/// The payload of one witness datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Names one run of the service.
    pub tenure: u64,
    /// Counts from 0, including datagrams that could not be sent.
    pub sequence: u64,
    /// The clock, read just before the datagram was built.
    pub generated: Duration,
}

impl Record {
    /// The magic, then each field as a big-endian 64-bit number, the time in nanoseconds.
    pub fn encode(&self) -> Vec<u8> {
        let nanos = self.generated.as_nanos() as u64;
        [
            MAGIC,
            self.tenure.to_be_bytes(),
            self.sequence.to_be_bytes(),
            nanos.to_be_bytes(),
        ]
        .concat()
    }

    /// Returns `None` for any other payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let (&[MAGIC, tenure, sequence, nanos], []) = payload.as_chunks() else {
            return None;
        };
        Some(Self {
            tenure: u64::from_be_bytes(tenure),
            sequence: u64::from_be_bytes(sequence),
            generated: Duration::from_nanos(u64::from_be_bytes(nanos)),
        })
    }
}

/// Sends a [`Record`] to `sink` about every millisecond for `duration`, under a fresh tenure id,
/// which it returns.
///
/// Send errors are ignored: like a service that knows nothing of gates, it keeps trying.
pub fn serve(sink: SocketAddr, duration: Duration) -> io::Result<u64> {
    let any: IpAddr = match sink {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_nonblocking(true)?;

    let start = now();
    // The random generator's own seed is weak, so what sets this run apart is mixed in.
    let seed = fastrand::u64(..) ^ start.as_nanos() as u64 ^ u64::from(std::process::id()) << 40;
    let tenure = fastrand::Rng::with_seed(seed).u64(..);
    for sequence in 0.. {
        let generated = now();
        if generated - start >= duration {
            break;
        }
        let _ = socket.send_to(
            &Record {
                tenure,
                sequence,
                generated,
            }
            .encode(),
            sink,
        );
        sleep(PERIOD);
    }
    Ok(tenure)
}

/// An open port that is never read, so that witnesses get no ICMP errors back.
#[derive(Debug)]
pub struct Sink {
    address: SocketAddr,
    _socket: UdpSocket,
}

impl Sink {
    /// Opens a sink on `node`, which is usually the switch.
    pub fn open(node: &Node) -> Result<Self> {
        let socket = node.enter(|| Ok(UdpSocket::bind((node.address(), 0))?))?;
        Ok(Self {
            address: socket.local_addr()?,
            _socket: socket,
        })
    }

    /// Where witnesses should send.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
