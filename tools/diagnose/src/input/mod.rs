//! Bytes as they were saved, made into plain bytes or lines.

mod blocks;
pub mod growth;
pub mod unwrap;

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use anyhow::{Result, bail};

use blocks::{Blocks, Codec};
use growth::Growth;

pub type Stream<'a> = Box<dyn Read + 'a>;

const MAX_LAYERS: usize = 4;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY: u64 = 1 << 30;
/// The rest of a longer line is skipped. Only Spark's query plans come near it.
const MAX_LINE: u64 = 16 << 20;

/// Why a stream ended early, if it did.
#[derive(Clone, Default)]
pub struct Damage(Rc<Cell<Option<io::Error>>>);

impl Damage {
    pub fn take(&self) -> Option<io::Error> {
        self.0.take()
    }
}

/// Ends at the first error, so that what came before a cut is still judged.
struct Salvage<'a>(Option<Stream<'a>>, Damage);

impl Read for Salvage<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |inner| inner.read(buffer)) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                self.1.0.set(self.1.take().or(Some(error)));
                self.0 = None;
                Ok(0)
            }
            outcome => outcome,
        }
    }
}

/// The first bytes, and the whole stream again.
pub fn peek(mut stream: Stream<'_>, len: u64) -> io::Result<(Vec<u8>, Stream<'_>)> {
    let mut head = Vec::new();
    stream.by_ref().take(len).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// Undoes any compression. Returns the first bytes too.
pub fn unpack<'a>(
    file: Stream<'a>,
    damage: &Damage,
    growth: &Growth,
) -> Result<(Vec<u8>, Stream<'a>)> {
    let mut stream = growth.stored(file);
    for _ in 0..=MAX_LAYERS {
        let (head, whole) = peek(Box::new(Salvage(Some(stream), damage.clone())), 512)?;
        let packed = |whole| growth.limited(whole, growth::PACKED);
        stream = match &head[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(packed(whole))),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => {
                Box::new(bzip2::read::MultiBzDecoder::new(packed(whole)))
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let xz = liblzma::stream::Stream::new_stream_decoder(
                    MAX_XZ_MEMORY,
                    liblzma::stream::CONCATENATED,
                )?;
                Box::new(liblzma::read::XzDecoder::new_stream(packed(whole), xz))
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::new(packed(whole))?)
            }
            [0x04, 0x22, 0x4d, 0x18, ..] => {
                Box::new(lz4_flex::frame::FrameDecoder::new(packed(whole)))
            }
            [b'P', b'K', 3, 4, ..] => bail!("it is a zip archive; unpack it, and give the folder"),
            _ if head.get(257..262) == Some(b"ustar") && head.contains(&0) => {
                bail!("it is a tar archive; unpack it, and give the folder")
            }
            _ => match Codec::of(&head) {
                Some(codec) => Box::new(Blocks::new(codec, packed(whole))),
                None => return Ok((head, growth.limited(whole, growth::BYTES))),
            },
        };
    }
    bail!("it is compressed more than {MAX_LAYERS} times over")
}

/// UTF-16 with a byte order mark becomes UTF-8, and the mark goes.
pub fn as_utf8<'a>(stream: Stream<'a>, growth: &Growth) -> Stream<'a> {
    let stream = growth.limited(growth.limited(stream, growth::TEXT), growth::LINES);
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Box::new(decoder.utf8_passthru(true).strip_bom(true).build(stream))
}

/// Calls `each` with every line, without its ending.
pub fn lines(stream: Stream<'_>, mut each: impl FnMut(&str)) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, stream);
    let mut line = Vec::new();
    while (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        if line.last() != Some(&b'\n') {
            reader.skip_until(b'\n')?;
        }
        let text = String::from_utf8_lossy(&line);
        (text.trim_end_matches(['\r', '\n']).split('\r')).for_each(&mut each);
        line.clear();
    }
    Ok(())
}

/// A line without a terminal's colour codes.
pub fn uncoloured(line: &str) -> std::borrow::Cow<'_, str> {
    if !line.contains('\x1b') {
        return line.into();
    }
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let end = |letter: char| letter.is_ascii_alphabetic();
    let rest = parts.map(|part| part.split_once(end).map_or("", |(_, text)| text));
    String::from_iter([first].into_iter().chain(rest)).into()
}
