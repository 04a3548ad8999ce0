//! The service that `safetimer run` starts on the holder of the role.

use std::collections::{HashSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_lab::now;

use super::{
    BEACON_PORT, Beacon, Endpoint, Entry, HOLDER_PORT, Message, Place, Request, SERVICE_ADDRESS,
    STORE_PORT, Value,
};

/// Between beacons, and between repeats of a question to the stores.
const TICK: Duration = Duration::from_millis(2);
const MOST_WAITING: usize = 16;
/// Under `sent`, the holder that survives a split brain may be the older, which the stores refuse.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Call<'a> {
    endpoint: &'a Endpoint,
    client: SocketAddr,
    request: Request,
}

/// What the holder needs a majority of stores for.
enum Round<'a> {
    Loading(Entry),
    /// With no call, it writes back what was loaded, which only a minority may have had.
    Storing(Entry, Option<Call<'a>>),
    Idle,
}

struct Holder<'a> {
    own: &'a Endpoint,
    stores: Vec<IpAddr>,
    began: Duration,
    epoch: u64,
    serial: u64,
    memory: Option<Value>,
    round: Round<'a>,
    round_began: Duration,
    answered: HashSet<IpAddr>,
    writes: VecDeque<(Value, Call<'a>)>,
}

pub fn serve(epoch: Option<u64>, place: Place, stores: Vec<IpAddr>) -> Result<ExitCode> {
    let (began, Place { host, own, switch }) = (now(), place);
    let own = Endpoint::bind(own, HOLDER_PORT)?;
    let service = Endpoint::bind(SERVICE_ADDRESS, HOLDER_PORT)?;
    let mut holder = Holder {
        own: &own,
        stores,
        began,
        // `sent` gives none. The shared clock is a faultless one, so only stale reads can go wrong.
        epoch: epoch.unwrap_or(began.as_nanos() as u64),
        serial: 0,
        memory: None,
        round: Round::Loading(Entry::default()),
        round_began: began,
        answered: HashSet::new(),
        writes: VecDeque::new(),
    };
    loop {
        let generated = now();
        let stuck =
            !matches!(holder.round, Round::Idle) && generated > holder.round_began + GIVE_UP_AFTER;
        ensure!(epoch.is_some() || !stuck, "no majority of stores answers");
        let beacon = Beacon {
            began,
            generated,
            epoch,
        };
        own.send((switch, BEACON_PORT), Message::Beacon { host, beacon });
        holder.ask();
        while now() < generated + TICK {
            Endpoint::wait([&own, &service], generated + TICK);
            for endpoint in [&own, &service] {
                if let Some((from, message)) = endpoint.receive() {
                    holder.handle(endpoint, from, message);
                }
            }
        }
    }
}

impl<'a> Holder<'a> {
    fn handle(&mut self, endpoint: &'a Endpoint, from: SocketAddr, message: Message) {
        match (message, &mut self.round) {
            (Message::Request(request), _) => self.take(Call {
                endpoint,
                client: from,
                request,
            }),
            (Message::Loaded { epoch, entry }, Round::Loading(newest)) if epoch == self.epoch => {
                *newest = entry.max(*newest);
                self.answered.insert(from.ip());
            }
            (Message::Stored(entry), Round::Storing(sent, _)) if entry == *sent => {
                self.answered.insert(from.ip());
            }
            _ => {}
        }
        if self.answered.len() > self.stores.len() / 2 {
            self.finish_round();
        }
        if matches!(self.round, Round::Idle)
            && let Some((value, call)) = self.writes.pop_front()
        {
            self.store(value, Some(call));
        }
    }

    /// Reads do not wait for a write, so a holder that is cut off from the stores still answers.
    fn take(&mut self, call: Call<'a>) {
        match (call.request.write, self.memory) {
            (None, Some(value)) => self.reply(call, value),
            (Some(value), _) if self.writes.len() < MOST_WAITING => {
                self.writes.push_back((value, call));
            }
            _ => {}
        }
    }

    fn finish_round(&mut self) {
        self.answered.clear();
        match std::mem::replace(&mut self.round, Round::Idle) {
            Round::Loading(newest) => self.store(newest.value, None),
            Round::Storing(entry, call) => {
                self.memory = Some(entry.value);
                if let Some(call) = call {
                    self.reply(call, entry.value);
                }
            }
            Round::Idle => {}
        }
    }

    fn store(&mut self, value: Value, call: Option<Call<'a>>) {
        (self.serial, self.round_began) = (self.serial + 1, now());
        let (epoch, serial) = (self.epoch, self.serial);
        self.round = Round::Storing(
            Entry {
                epoch,
                serial,
                value,
            },
            call,
        );
        self.ask();
    }

    fn ask(&self) {
        let question = match self.round {
            Round::Loading(_) => Message::Load { epoch: self.epoch },
            Round::Storing(entry, _) => Message::Store(entry),
            Round::Idle => return,
        };
        for store in self.stores.iter().filter(|it| !self.answered.contains(it)) {
            self.own.send((*store, STORE_PORT), question);
        }
    }

    fn reply(&self, call: Call<'_>, value: Value) {
        let (request, tenure) = (call.request, self.began);
        (call.endpoint).send(
            call.client,
            Message::Reply {
                request,
                value,
                tenure,
            },
        );
    }
}
