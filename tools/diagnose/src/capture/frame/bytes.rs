//! Fields of a frame that may have been cut anywhere.

use crate::capture::segment::Skipped::{self, TooShort};

pub fn array<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Skipped> {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(TooShort)
}

pub fn word(bytes: &[u8], at: usize) -> Result<u16, Skipped> {
    array(bytes, at).map(u16::from_be_bytes)
}

pub fn long(bytes: &[u8], at: usize) -> Result<u32, Skipped> {
    array(bytes, at).map(u32::from_be_bytes)
}

pub fn after(bytes: &[u8], len: usize) -> Result<&[u8], Skipped> {
    bytes.get(len..).ok_or(TooShort)
}
