//! Bounds the work that a compressed file can ask for, in proportion to its size.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use super::Stream;

/// What one stage of unpacking may yield: an allowance, and so much more for each stored byte.
#[derive(Clone, Copy)]
pub struct Limit {
    allowance: u64,
    per_byte: u64,
    cost: fn(&[u8]) -> usize,
    refusal: &'static str,
}

/// gzip cannot pass 1,032 to 1. zstd reaches a few thousand on whole packets of zeros.
pub const BYTES: Limit = Limit {
    allowance: 16 << 20,
    per_byte: 10_000,
    cost: <[u8]>::len,
    refusal: "it unpacks to over 10,000 times its size; if it is evidence, unpack it first",
};
/// What is compressed already hardly shrinks again, and each empty stream in it takes time.
pub const PACKED: Limit = Limit {
    allowance: 1 << 20,
    per_byte: 100,
    cost: <[u8]>::len,
    refusal: "it unpacks to compressed data of over 100 times its size; if it is evidence, unpack it first",
};
/// A line that differs from the one before takes more than a bit to store.
pub const LINES: Limit = Limit {
    allowance: 250_000,
    per_byte: 20,
    cost: |text| text.iter().filter(|it| matches!(it, b'\n' | b'\r')).count(),
    refusal: "it unpacks to over 20 lines for each of its bytes; if it is evidence, unpack it first",
};
/// Text is slower to read than packets, and is never as uniform.
pub const TEXT: Limit = Limit {
    allowance: 4 << 20,
    per_byte: 2000,
    cost: <[u8]>::len,
    refusal: "it unpacks to text of over 2,000 times its size; if it is evidence, unpack it first",
};

#[derive(Default)]
struct Account {
    stored: Cell<u64>,
    refusal: Cell<Option<&'static str>>,
}

/// How far one file has grown.
#[derive(Clone, Default)]
pub struct Growth(Rc<Account>);

impl Growth {
    /// Counts the file's own bytes.
    pub fn stored<'a>(&self, file: Stream<'a>) -> Stream<'a> {
        Box::new(Stored(file, self.clone()))
    }

    pub fn limited<'a>(&self, stream: Stream<'a>, limit: Limit) -> Stream<'a> {
        Box::new(Limited {
            stream,
            limit,
            spent: 0,
            growth: self.clone(),
        })
    }

    pub fn refusal(&self) -> Option<&'static str> {
        self.0.refusal.get()
    }
}

struct Stored<'a>(Stream<'a>, Growth);

impl Read for Stored<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.0.stored.update(|it| it + len as u64);
        Ok(len)
    }
}

struct Limited<'a> {
    stream: Stream<'a>,
    limit: Limit,
    spent: u64,
    growth: Growth,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (len, account) = (self.stream.read(buffer)?, &self.growth.0);
        self.spent += (self.limit.cost)(&buffer[..len]) as u64;
        if self.spent > self.limit.allowance + account.stored.get() * self.limit.per_byte {
            account.refusal.set(Some(self.limit.refusal));
        }
        account
            .refusal
            .get()
            .map_or(Ok(len), |it| Err(io::Error::other(it)))
    }
}
