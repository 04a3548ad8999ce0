//! A Redis client that remembers which of its writes were acknowledged.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use safetimer_lab::{Node, now};

use crate::harness::*;

pub const PASSWORD: &str = "CHANGE-ME";
/// After this long without an answer, the writer connects anew.
const WRITER_PATIENCE: Duration = Duration::from_millis(100);

pub struct Client(BufReader<TcpStream>);

impl Client {
    /// From the calling thread's network.
    pub fn connect(server: SocketAddr, patience: Duration) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&server, patience)?;
        stream.set_read_timeout(Some(patience))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn log_in(server: IpAddr, patience: Duration) -> Result<Self> {
        let mut this = Self::connect((server, 6379).into(), patience)?;
        this.ask(&format!("AUTH {PASSWORD}"))?;
        Ok(this)
    }

    pub fn open(from: &Node, server: IpAddr) -> Result<Self> {
        from.enter(|| Self::log_in(server, PATIENCE))
    }

    /// The items of an array come one to a line.
    pub fn ask(&mut self, command: &str) -> Result<String> {
        (self.0.get_mut()).write_all(format!("{command}\r\n").as_bytes())?;
        self.reply()
    }

    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        match (line.trim_end().split_at_checked(1)).context("the connection has closed")? {
            ("+" | ":", text) => Ok(text.into()),
            (_, "-1") => Ok(String::new()),
            ("$", length) => {
                let mut text = vec![0; length.parse::<usize>()? + 2];
                self.0.read_exact(&mut text)?;
                Ok(String::from_utf8(text)?.trim_end().into())
            }
            ("*", count) => {
                let items = (0..count.parse()?).map(|_: usize| self.reply());
                Ok(items.collect::<Result<Vec<_>>>()?.join("\n"))
            }
            _ => bail!("Redis says {line}"),
        }
    }

    pub fn is_primary(&mut self) -> Result<bool> {
        Ok(self.ask("INFO replication")?.contains("role:master"))
    }

    /// Waits until this server has more of a writer's numbers than it has now.
    pub fn takes_writes(&mut self) -> Result<()> {
        let mut count = || anyhow::Ok(self.ask("SCARD numbers")?.parse::<u64>()?);
        let goal = count()? + 200;
        eventually("the server takes writes", || Ok(count()? >= goal))
    }

    /// How many of these writes the server does not have.
    pub fn lacks(&mut self, writes: &[Ack]) -> Result<usize> {
        let members = self.ask("SMEMBERS numbers")?;
        let has: BTreeSet<u64> = members.lines().map(str::parse).collect::<Result<_, _>>()?;
        Ok(writes.iter().filter(|it| !has.contains(&it.number)).count())
    }
}

pub struct Ack {
    number: u64,
    pub at: Duration,
}

/// Adds new numbers to a set, a millisecond apart.
pub struct Writer<'a> {
    pub from: &'a Node,
    /// It moves at once when this changes.
    pub server: &'a Mutex<IpAddr>,
    /// A write counts only once `WAIT` has confirmed it.
    pub waits: bool,
}

/// Sets its flag even in a panic, so that the threads of a scope end.
pub struct Finish<'a>(pub &'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Writer<'_> {
    pub fn during(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<Ack>> {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let finish = Finish(&is_done);
            let writer = scope.spawn(|| self.from.enter(|| Ok(self.write_until(&is_done))));
            work()?;
            drop(finish);
            writer.join().expect("the writer does not panic")
        })
    }

    fn write_until(&self, is_done: &AtomicBool) -> Vec<Ack> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (mut acks, mut connection) = (Vec::new(), None);
        while !is_done.load(Relaxed) {
            let (server, number) = (*self.server.lock().unwrap(), NEXT.fetch_add(1, Relaxed));
            let mut write = || {
                let mut client = match connection.take() {
                    Some((to, client)) if to == server => client,
                    _ => Client::log_in(server, WRITER_PATIENCE)?,
                };
                client.ask(&format!("SADD numbers {number}"))?;
                if !self.waits || client.ask("WAIT 1 50")? == "1" {
                    acks.push(Ack { number, at: now() });
                }
                anyhow::Ok((server, client))
            };
            connection = write().ok();
            let pause = if connection.is_some() { 1 } else { 5 };
            std::thread::sleep(Duration::from_millis(pause));
        }
        acks
    }
}
