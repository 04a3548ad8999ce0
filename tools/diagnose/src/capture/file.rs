//! The records of a pcap or pcapng file, one at a time.

use anyhow::{Result, anyhow};
use pcap_parser::traits::PcapReaderIterator;
use pcap_parser::{Block, LegacyPcapReader, PcapBlockOwned, PcapError, PcapNGReader};

use super::Time;
use crate::input::{Stream, peek};

/// Small enough to stay in the processor's cache. It grows for a larger record.
const BUFFER: usize = 1 << 18;
const MAX_RECORD: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
pub const CUT: &str = "is truncated in the middle of a packet";
const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

pub struct Record<'a> {
    pub time: Time,
    pub link: i32,
    pub interface: u32,
    /// The frame's length on the wire, as the record has it.
    pub length: u32,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
struct Interface {
    link: i32,
    ticks_per_second: u64,
    offset: i64,
}

impl Interface {
    fn time(self, seconds: u64, ticks: u64) -> Time {
        let micros = match self.ticks_per_second {
            1_000_000 => ticks.into(),
            1_000_000_000 => (ticks / 1000).into(),
            rate => i128::from(ticks) * 1_000_000 / i128::from(rate),
        };
        let whole = (i128::from(seconds) + i128::from(self.offset)) * 1_000_000;
        (whole + micros).clamp(0, 1 << 53) as Time
    }
}

pub fn is_capture(head: &[u8]) -> bool {
    let Some(magic) = head.first_chunk::<4>() else {
        return false;
    };
    let legacy = |magic| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d | 0xa1b2_cd34);
    let ordered = matches!(head.get(8), Some(0x1a | 0x4d));
    *magic == PCAPNG && ordered
        || legacy(u32::from_le_bytes(*magic))
        || legacy(u32::from_be_bytes(*magic))
}

/// Returns what is wrong with the file's end, if anything is.
pub fn read(stream: Stream<'_>, mut each: impl FnMut(Record<'_>)) -> Result<Option<&'static str>> {
    // The readers expect the whole header from their first read.
    let (head, stream) = peek(stream, 1 << 16)?;
    let broken = |_| anyhow!("the capture's header is cut short or corrupt");
    let mut reader: Box<dyn PcapReaderIterator> = match head.starts_with(&PCAPNG) {
        true => Box::new(PcapNGReader::new(BUFFER, stream).map_err(broken)?),
        false => Box::new(LegacyPcapReader::new(BUFFER, stream).map_err(broken)?),
    };
    let (mut interfaces, mut capacity) = (Vec::new(), BUFFER);
    loop {
        match reader.next() {
            Ok((len, block)) => {
                take(block, &mut interfaces, &mut each);
                reader.consume_noshift(len);
                continue;
            }
            Err(PcapError::Eof) => return Ok(None),
            Err(PcapError::Incomplete(_)) => {}
            Err(PcapError::BufferTooSmall) if capacity < MAX_RECORD => {
                capacity *= 4;
                reader.grow(capacity);
            }
            Err(PcapError::UnexpectedEof) => {
                return Ok(Some(CUT));
            }
            Err(_) => return Ok(Some("has a corrupt record")),
        }
        if reader.refill().is_err() {
            return Ok(Some("cannot be read to its end"));
        }
    }
}

fn take(
    block: PcapBlockOwned<'_>,
    interfaces: &mut Vec<Interface>,
    each: &mut impl FnMut(Record<'_>),
) {
    match block {
        PcapBlockOwned::LegacyHeader(header) => interfaces.push(Interface {
            // The upper bits tell of a frame check sequence.
            link: header.network.0 & 0xffff,
            ticks_per_second: if header.is_nanosecond_precision() {
                1_000_000_000
            } else {
                1_000_000
            },
            offset: 0,
        }),
        PcapBlockOwned::Legacy(packet) => each(Record {
            time: interfaces[0].time(packet.ts_sec.into(), packet.ts_usec.into()),
            link: interfaces[0].link,
            interface: 0,
            length: packet.origlen,
            bytes: packet.data,
        }),
        PcapBlockOwned::NG(Block::SectionHeader(_)) => interfaces.clear(),
        PcapBlockOwned::NG(Block::InterfaceDescription(it))
            if interfaces.len() < MAX_INTERFACES =>
        {
            let base: u64 = if it.if_tsresol < 0x80 { 10 } else { 2 };
            interfaces.push(Interface {
                link: it.linktype.0,
                ticks_per_second: base.saturating_pow((it.if_tsresol & 0x7f).into()),
                offset: it.if_tsoffset,
            });
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
            if let Some(interface) = interfaces.get(packet.if_id as usize) {
                each(Record {
                    time: interface.time(
                        0,
                        u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low),
                    ),
                    link: interface.link,
                    interface: packet.if_id,
                    length: packet.origlen,
                    bytes: packet
                        .data
                        .get(..packet.caplen as usize)
                        .unwrap_or(packet.data),
                });
            }
        }
        PcapBlockOwned::NG(_) => {}
    }
}
