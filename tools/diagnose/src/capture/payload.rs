//! What the first bytes of a segment's data tell of the protocol, if they were captured.

pub const METHODS: [&str; 7] = [
    "GET ", "POST ", "PUT ", "HEAD ", "DELETE ", "PATCH ", "OPTIONS ",
];
/// Words of a URL that asks the server to hold its answer until there is news.
const POLLS: [&str; 12] = [
    "poll",
    "polling",
    "longpoll",
    "longpolling",
    "watch",
    "wait",
    "subscribe",
    "events",
    "stream",
    "comet",
    "cometd",
    "getupdates",
];
const BLOCKING_REDIS: [&str; 7] = [
    "blpop",
    "brpop",
    "brpoplpush",
    "blmove",
    "bzpopmin",
    "bzpopmax",
    "block",
];
const SEARCHED: usize = 160;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Payload {
    #[default]
    Unknown,
    /// It calls for an answer now.
    Request,
    /// It calls for an answer when there is one.
    Poll,
    /// TLS or SSH, whose own messages cannot be told from the application's.
    Sealed,
}

fn mentions(text: &[u8], words: &[&str]) -> bool {
    (text.split(|byte| !byte.is_ascii_alphabetic())).any(|word| {
        words
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
    })
}

impl Payload {
    pub fn of(data: &[u8]) -> Self {
        let data = &data[..data.len().min(SEARCHED)];
        match data {
            [0x14..=0x17, 3, 0..=4, ..] | [b'S', b'S', b'H', b'-', ..] => Self::Sealed,
            [b'*', b'1'..=b'9', b'\r', ..] if mentions(data, &BLOCKING_REDIS) => Self::Poll,
            [b'D'..=b'P', b'A'..=b'U', ..]
                if METHODS.iter().any(|it| data.starts_with(it.as_bytes())) =>
            {
                let line = data.split(|byte| *byte == b'\r').next().unwrap_or(data);
                match mentions(line, &POLLS) {
                    true => Self::Poll,
                    false => Self::Request,
                }
            }
            _ => Self::Unknown,
        }
    }
}
