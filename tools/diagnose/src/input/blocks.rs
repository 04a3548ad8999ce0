//! The framings of Spark's Java codecs, which the usual tools for those codecs cannot read.

use std::io::{self, Cursor, Read};

/// Spark's blocks hold 32 kB by default, and lz4-java allows no more than this.
const MAX_BLOCK: usize = 32 << 20;
const LZ4: &[u8] = b"LZ4Block";
const SNAPPY: &[u8] = b"\x82SNAPPY\0";

#[derive(Clone, Copy)]
pub enum Codec {
    Lz4,
    Lzf,
    Snappy,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [b'Z', b'V', 0 | 1, ..] => Some(Self::Lzf),
            _ if head.starts_with(LZ4) => Some(Self::Lz4),
            _ => head.starts_with(SNAPPY).then_some(Self::Snappy),
        }
    }
}

pub struct Blocks<R> {
    codec: Codec,
    source: R,
    block: Cursor<Vec<u8>>,
}

fn bounded(len: usize) -> io::Result<usize> {
    (len <= MAX_BLOCK).then_some(len).ok_or_else(corrupt)
}

fn corrupt() -> io::Error {
    io::Error::other("a compressed block is corrupt")
}

impl<R: Read> Blocks<R> {
    pub fn new(codec: Codec, source: R) -> Self {
        let block = Cursor::default();
        Self {
            codec,
            source,
            block,
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map(|()| bytes)
    }

    fn bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; bounded(len)?];
        self.source.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The block whose header begins with `first`.
    fn decode(&mut self, first: u8) -> io::Result<Vec<u8>> {
        match self.codec {
            Codec::Lz4 => {
                let [magic @ .., token] = self.array::<8>()?;
                if magic != LZ4[1..] {
                    return Err(corrupt());
                }
                let stored = u32::from_le_bytes(self.array()?) as usize;
                let plain = bounded(u32::from_le_bytes(self.array()?) as usize)?;
                let _checksum = self.array::<4>()?;
                let bytes = self.bytes(stored)?;
                match token >> 4 {
                    1 => Ok(bytes),
                    _ => lz4_flex::decompress(&bytes, plain).map_err(|_| corrupt()),
                }
            }
            Codec::Lzf => {
                let [b'V', compressed, high, low] = self.array()? else {
                    return Err(corrupt());
                };
                let stored = u16::from_be_bytes([high, low]).into();
                if compressed == 0 {
                    return self.bytes(stored);
                }
                let plain = u16::from_be_bytes(self.array()?).into();
                lzf::decompress(&self.bytes(stored)?, plain).map_err(|_| corrupt())
            }
            Codec::Snappy if first == SNAPPY[0] => self.bytes(15).map(|_header| Vec::new()),
            Codec::Snappy => {
                let [a, b, c] = self.array()?;
                let bytes = self.bytes(u32::from_be_bytes([first, a, b, c]) as usize)?;
                bounded(snap::raw::decompress_len(&bytes)?)?;
                Ok(snap::raw::Decoder::new().decompress_vec(&bytes)?)
            }
        }
    }
}

impl<R: Read> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 {
            let mut first = [0];
            if self.source.read(&mut first)? == 0 {
                return Ok(0);
            }
            self.block = Cursor::new(self.decode(first[0])?);
        }
        self.block.read(buffer)
    }
}
