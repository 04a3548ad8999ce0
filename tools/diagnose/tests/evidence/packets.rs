//! Builds captures of made-up conversations.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};

pub const MSS: u32 = 1412;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub link: u16,
    pub vlan: bool,
    pub snap: usize,
    pub big_endian: bool,
    pub nanoseconds: bool,
    pub pcapng: bool,
}

pub const PLAIN: Format = Format {
    link: 1,
    vlan: false,
    snap: 128,
    big_endian: false,
    nanoseconds: false,
    pcapng: false,
};

#[derive(Clone)]
pub struct Packet {
    pub time: f64,
    pub interface: u32,
    pub from_client: bool,
    pub ip: Vec<u8>,
}

impl Format {
    fn words(&self, words: &[u32]) -> Vec<u8> {
        let ordered = |word: &u32| {
            if self.big_endian {
                word.to_be_bytes()
            } else {
                word.to_le_bytes()
            }
        };
        words.iter().flat_map(ordered).collect()
    }

    fn halves(&self, first: u16, second: u16) -> u32 {
        let (high, low) = if self.big_endian {
            (first, second)
        } else {
            (second, first)
        };
        u32::from(high) << 16 | u32::from(low)
    }

    fn block(&self, kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(words), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    pub fn header(&self) -> Vec<u8> {
        if !self.pcapng {
            let magic = if self.nanoseconds {
                0xa1b2_3c4d
            } else {
                0xa1b2_c3d4
            };
            return self.words(&[
                magic,
                self.halves(2, 4),
                0,
                0,
                self.snap as u32,
                self.link.into(),
            ]);
        }
        let section = self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.halves(1, 0), !0, !0], &[]);
        let resolution = [if self.nanoseconds { 9 } else { 6 }, 0, 0, 0, 0, 0, 0, 0];
        let interface = self.block(
            1,
            &[self.halves(self.link, 0), 0, self.halves(9, 1)],
            &resolution,
        );
        [section, interface.clone(), interface].concat()
    }

    pub fn write(&self, out: &mut impl Write, packet: &Packet) {
        let kind: &[u8] = if packet.ip[0] >> 4 == 4 {
            &[8, 0]
        } else {
            &[0x86, 0xdd]
        };
        let link = match self.link {
            1 if self.vlan => [&[2; 12][..], &[0x81, 0, 0, 7], kind].concat(),
            1 => [&[2; 12], kind].concat(),
            113 => [&[0; 14], kind].concat(),
            276 => [kind, &[0; 2], &packet.interface.to_be_bytes(), &[0; 12]].concat(),
            _ => Vec::new(),
        };
        let frame = [&link[..], &packet.ip].concat();
        let kept = &frame[..frame.len().min(self.snap)];
        let rate = if self.nanoseconds {
            1_000_000_000
        } else {
            1_000_000
        };
        let ticks = 1_600_000_000 * rate + (packet.time * rate as f64) as u64;
        let (kept_len, len) = (kept.len() as u32, frame.len() as u32);
        let record = match self.pcapng {
            true => self.block(
                6,
                &[
                    packet.interface,
                    (ticks >> 32) as u32,
                    ticks as u32,
                    kept_len,
                    len,
                ],
                kept,
            ),
            false => [
                &self.words(&[(ticks / rate) as u32, (ticks % rate) as u32, kept_len, len]),
                kept,
            ]
            .concat(),
        };
        out.write_all(&record).unwrap();
    }

    pub fn file(&self, packets: &[Packet]) -> Vec<u8> {
        let mut file = self.header();
        packets
            .iter()
            .for_each(|packet| self.write(&mut file, packet));
        file
    }
}

/// A client's upload. Positions count from its first byte of data.
pub struct Talk {
    pub packets: Vec<Packet>,
    pub time: f64,
    pub window: u16,
    ends: [SocketAddr; 2],
    first: u32,
}

impl Talk {
    pub fn between(client: &str, server: &str, first: u32) -> Self {
        let ends = [client, server].map(|it| it.parse().unwrap());
        Self {
            packets: Vec::new(),
            time: 0.0,
            window: 512,
            ends,
            first,
        }
    }

    pub fn new() -> Self {
        Self::between("192.0.2.7:40404", "198.51.100.9:443", 1000)
    }

    pub fn wait(&mut self, seconds: f64) -> &mut Self {
        self.time += seconds;
        self
    }

    /// `flags` are as tcpdump prints them. `at` is the client's position, sent or acknowledged.
    pub fn packet(
        &mut self,
        from_client: bool,
        flags: &str,
        at: u32,
        len: u32,
        sack: Option<(u32, u32)>,
    ) -> &mut Self {
        let [from, to] = [!from_client, from_client].map(|it| self.ends[usize::from(it)]);
        let number = |position: u32| self.first.wrapping_add(position);
        let (seq, ack) = if from_client {
            (number(at), 7)
        } else {
            (7, number(at))
        };
        let mut tcp = TcpHeader::new(
            from.port(),
            to.port(),
            seq,
            if from_client { 512 } else { self.window },
        );
        [tcp.syn, tcp.fin, tcp.rst, tcp.ack] = ['S', 'F', 'R', '.'].map(|it| flags.contains(it));
        (tcp.sequence_number, tcp.acknowledgment_number) = (seq.wrapping_sub(tcp.syn.into()), ack);
        let sack = sack.map(|(from, to)| {
            TcpOptionElement::SelectiveAcknowledgement((number(from), number(to)), [None; 3])
        });
        tcp.set_options(sack.as_slice()).unwrap();
        let builder = match (from.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                PacketBuilder::ipv4(from.octets(), to.octets(), 64)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                PacketBuilder::ipv6(from.octets(), to.octets(), 64)
            }
            _ => unreachable!("both ends are of one family"),
        };
        let mut ip = Vec::new();
        builder
            .tcp_header(tcp)
            .write(&mut ip, &vec![b'x'; len as usize])
            .unwrap();
        self.packets.push(Packet {
            time: self.time,
            interface: 0,
            from_client,
            ip,
        });
        self.wait(20e-6)
    }

    pub fn connect(&mut self) -> &mut Self {
        self.packet(true, "S", 0, 0, None).wait(0.001);
        self.packet(false, "S.", 0, 0, None)
            .packet(true, ".", 0, 0, None)
    }

    pub fn send(&mut self, from: u32, to: u32) -> &mut Self {
        for at in (from..to).step_by(MSS as usize) {
            self.packet(true, ".", at, MSS.min(to - at), None);
        }
        self
    }

    pub fn ack(&mut self, at: u32) -> &mut Self {
        self.packet(false, ".", at, 0, None)
    }

    pub fn deliver(&mut self, from: u32, to: u32) -> &mut Self {
        for at in (from..to).step_by(2 * MSS as usize) {
            let end = to.min(at + 2 * MSS);
            self.send(at, end).ack(end);
        }
        self
    }

    /// The stall of the field report: a hole, 40 s of silence, and the server's FIN.
    pub fn hole_never_resent(&mut self, acked: u32) -> &mut Self {
        let (left, right) = (acked + 22_138, acked + 99_571);
        self.connect().deliver(0, acked).send(acked, right);
        self.packet(false, ".", acked, 0, Some((left, right)))
            .wait(40.0);
        self.packet(false, "F.", acked, 0, Some((left, right)))
    }

    pub fn file(&self) -> Vec<u8> {
        PLAIN.file(&self.packets)
    }
}
