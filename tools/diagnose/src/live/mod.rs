//! This host's own sockets, sampled until their progress is known.

mod owners;
mod sample;
mod selection;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use safetimer_kernel::sock_diag::{self, Id, Table};

pub use owners::is_being_written;
pub use selection::Selector;

use crate::sockets::{Counters, Gate, Judge, Socket, State, crowds, far_end};
use crate::{Connection, Finding, Settings};

/// Long enough for a transfer to show progress. The kernel's own clocks date a stall.
const SECOND_LOOK: Duration = Duration::from_millis(250);

/// Tells which gate is muting a socket, if one is.
pub type Muting = Box<dyn Fn(&sock_diag::Socket) -> Option<Gate>>;

#[derive(Clone)]
struct Sample {
    raw: sock_diag::Socket,
    socket: Socket,
    time: Instant,
}

/// A finding, with the very socket that it is about.
pub struct Stall {
    pub finding: Finding,
    sample: Sample,
}

impl Stall {
    pub fn id(&self) -> Id {
        self.sample.raw.id
    }
}

pub struct Survey {
    pub connections: usize,
    pub listeners: usize,
    pub stalls: Vec<Stall>,
    pub leaks: Vec<Finding>,
    /// Their rise over `period`.
    pub counters: Counters,
    pub period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Reset,
    Recovered,
    Gone,
}

/// Looks at the network namespace of the calling thread.
pub struct Observer {
    table: Table,
    judge: Judge,
    gates: fn() -> Muting,
    owners: owners::Owners,
    /// Each remembers only its latest question.
    leakers: owners::Owners,
}

fn read_net(name: &str) -> String {
    fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default()
}

fn counters() -> Counters {
    Counters::parse(&(read_net("snmp") + &read_net("netstat")))
}

/// The neighbours that do not answer ARP.
fn unresolved() -> HashSet<IpAddr> {
    let incomplete = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [address, _, "0x0", ..] => address.parse().ok(),
        _ => None,
    };
    read_net("arp").lines().filter_map(incomplete).collect()
}

/// Which of the listeners of muted members a socket is connected to, on this host.
fn local_server(client: &sock_diag::Socket, servers: &[(SocketAddr, String)]) -> Option<Gate> {
    let to = client.remote;
    let is_local = to.ip().is_loopback() || to.ip() == client.local.ip();
    let accepts =
        |at: &SocketAddr| *at == to || (at.ip().is_unspecified() && at.port() == to.port());
    let (_, name) = servers.iter().find(|(at, _)| is_local && accepts(at))?;
    Some(Gate::Server(name.clone()))
}

impl Observer {
    /// `gates` is called whenever the present state of the gates is needed.
    pub fn new(settings: &Settings, gates: fn() -> Muting) -> Result<Self> {
        let retries2 = fs::read_to_string("/proc/sys/net/ipv4/tcp_retries2").ok();
        Ok(Self {
            table: Table::open().context("cannot open sock_diag")?,
            judge: settings.judge(retries2.and_then(|it| it.trim().parse().ok())),
            gates,
            owners: owners::Owners::default(),
            leakers: owners::Owners::default(),
        })
    }

    /// Takes at least `period`, and a little longer if a socket may be stalling.
    pub fn survey(&mut self, period: Duration) -> Result<Survey> {
        let (start, before) = (Instant::now(), counters());
        let (mut connections, mut listeners, mut waiting) = (0, 0, HashMap::new());
        let mut left_open = Vec::new();
        let listed = self.table.each(|raw| {
            match sample::state(&raw) {
                State::Listen => listeners += 1,
                _ => connections += 1,
            }
            if sample::state(&raw) == State::CloseWait {
                left_open.extend(
                    Some(Sample::from(raw)).filter(|it| self.judge.is_left_open(&it.socket)),
                );
            }
            if raw.rqueue > 0 || raw.wqueue > 0 || raw.retrans > 0 {
                let sample = Sample::from(raw);
                waiting.extend(sample.socket.is_waiting().then_some((raw.id, sample)));
            }
        });
        listed.context("cannot list the sockets; the kernel needs CONFIG_INET_DIAG")?;
        sleep(period.saturating_sub(start.elapsed()));

        let deadline =
            Instant::now() + Duration::from_secs_f64(self.judge.min_stall.min(1.0) * 1.5);
        let (mut waiting, mut stalled) = (Vec::from_iter(waiting.into_values()), Vec::new());
        while let Some(newest) = waiting.iter().map(|it| it.time).max() {
            sleep(SECOND_LOOK.saturating_sub(newest.elapsed()));
            let mut undecided = Vec::new();
            for first in waiting {
                // A lookup by address finds only one of the listeners that share a port.
                let listener = Some(first.raw).filter(|_| first.socket.state == State::Listen);
                let Some(second) = self
                    .table
                    .find(&first.raw.id)?
                    .or(listener)
                    .map(Sample::from)
                else {
                    continue;
                };
                if self.verdict(&first, &second).is_some() {
                    stalled.push((first, second));
                } else if second.socket.is_faltering()
                    && !second.socket.has_sent_since(&first.socket)
                {
                    undecided.push(second);
                }
            }
            waiting = if Instant::now() < deadline {
                undecided
            } else {
                Vec::new()
            };
        }
        let (counters, period) = (counters().since(&before), start.elapsed());
        Ok(Survey {
            connections,
            listeners,
            stalls: self.explain(stalled),
            leaks: self.leaks(left_open),
            counters,
            period,
        })
    }

    fn leaks(&mut self, mut left_open: Vec<Sample>) -> Vec<Finding> {
        if left_open.len() < crowds::MIN_LEAK {
            return Vec::new();
        }
        self.leakers.learn(left_open.iter().map(|it| it.raw.inode));
        for sample in &mut left_open {
            sample.socket.process = self.leakers.of(sample.raw.inode);
        }
        self.judge.leaks(left_open.iter().map(|it| &it.socket))
    }

    fn verdict(&self, first: &Sample, second: &Sample) -> Option<Finding> {
        let seconds = (second.time - first.time).as_secs_f64();
        self.judge
            .socket(&second.socket, Some((&first.socket, Some(seconds))))
    }

    /// Gates and processes are costly to look up, so that is done only for stalled sockets.
    fn explain(&mut self, mut stalled: Vec<(Sample, Sample)>) -> Vec<Stall> {
        if stalled.is_empty() {
            return Vec::new();
        }
        stalled.sort_by(|one, other| one.0.socket.connection.cmp(&other.0.socket.connection));
        let (gate_of, unresolved) = ((self.gates)(), unresolved());
        let (mut servers, mut peers) = (Vec::new(), HashMap::new());
        let wanted =
            HashSet::<_>::from_iter(stalled.iter().map(|it| it.0.socket.connection.reversed()));
        let _partial_list = self.table.each(|raw| {
            let connection = Connection::between(raw.id.local(), raw.id.remote());
            if wanted.contains(&connection) {
                peers.insert(connection, Sample::from(raw));
            }
            if let (State::Listen, Some(Gate::Member(name))) = (sample::state(&raw), gate_of(&raw))
            {
                servers.push((raw.local, name));
            }
        });
        self.owners
            .learn((stalled.iter().map(|it| &it.0).chain(peers.values())).map(|it| it.raw.inode));
        let stall = |(first, mut sample): (Sample, Sample)| {
            sample.socket.gate =
                gate_of(&sample.raw).or_else(|| local_server(&sample.raw, &servers));
            sample.socket.unresolved = unresolved.contains(&sample.raw.id.remote().ip());
            sample.socket.process = self.owners.of(sample.raw.inode);
            let mut finding = self.verdict(&first, &sample)?;
            if let Some(peer) = peers.get_mut(&sample.socket.connection.reversed()) {
                peer.socket.process = self.owners.of(peer.raw.inode);
                far_end::weigh(&mut finding, &peer.socket);
            }
            Some(Stall { finding, sample })
        };
        stalled.into_iter().filter_map(stall).collect()
    }

    /// Resets the socket only if it is the same one, and is still stuck with no progress since.
    /// The kernel checks the cookie again as it acts.
    pub fn abort(&mut self, stall: &Stall) -> Result<Outcome> {
        let Some(now) = self.table.find(&stall.id())?.map(Sample::from) else {
            return Ok(Outcome::Gone);
        };
        if !stall.finding.stuck || !self.verdict(&stall.sample, &now).is_some_and(|it| it.stuck) {
            return Ok(Outcome::Recovered);
        }
        match self.table.destroy(&stall.id()) {
            Ok(true) => Ok(Outcome::Reset),
            Ok(false) => Ok(Outcome::Gone),
            Err(error) => bail!(
                "cannot reset {} ({error}); that needs root, and a kernel with CONFIG_INET_DIAG_DESTROY",
                stall.finding.subject
            ),
        }
    }
}
