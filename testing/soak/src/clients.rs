//! Clients on the switch. Two use the service address, and one stays with each host's own address,
//! so that a deposed holder is always being asked.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use safetimer_lab::{Lab, now};

use crate::check::Step;
use crate::register::{Endpoint, HOLDER_PORT, Message, Request, SERVICE_ADDRESS};

const PACE: Duration = Duration::from_millis(6);
const WRITE_ONE_IN: u8 = 3;

/// The latest acknowledged writes, each dated by its invocation. They aim the faults, and show
/// that the register is in service.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub holder: usize,
    pub tenure: Duration,
    pub written: Duration,
    pub written_by_address: Duration,
}

#[derive(Default)]
struct Shared {
    progress: Mutex<Progress>,
    last_value: AtomicU64,
    stop: AtomicBool,
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no holder panics")
    }
}

/// They read and write until this is dropped.
pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Clients {
    pub fn start(lab: &Lab, history: &Sender<Step>) -> Result<Self> {
        let mut clients = Self {
            shared: Arc::default(),
            threads: Vec::new(),
        };
        let direct = (lab.hosts().iter().enumerate()).map(|(host, it)| (Some(host), it.address()));
        let switch = lab.switch();
        for (host, server) in direct.chain([(None, SERVICE_ADDRESS); 2]) {
            let client = Client {
                endpoint: switch.enter(|| Endpoint::bind(switch.address(), 0))?,
                host,
                server,
                history: history.clone(),
                shared: Arc::clone(&clients.shared),
            };
            clients.threads.push(thread::spawn(move || client.run()));
        }
        Ok(clients)
    }

    pub fn progress(&self) -> Progress {
        *self.shared.progress()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Client {
    endpoint: Endpoint,
    host: Option<usize>,
    server: IpAddr,
    history: Sender<Step>,
    shared: Arc<Shared>,
}

impl Client {
    /// It never repeats a request, and never waits for one, so a reply counts however late it is.
    fn run(&self) {
        let mut answered = false;
        while !self.shared.stop.load(Ordering::Relaxed) {
            let invoked = now();
            let write = (answered && fastrand::u8(..WRITE_ONE_IN) == 0)
                .then(|| self.shared.last_value.fetch_add(1, Ordering::Relaxed) + 1);
            if let Some(value) = write {
                self.record(Step::Offered { value, invoked });
            }
            let request = Message::Request(Request { invoked, write });
            self.endpoint.send((self.server, HOLDER_PORT), request);
            answered = false;
            while now() < invoked + PACE {
                Endpoint::wait([&self.endpoint], invoked + PACE);
                answered |= self.take_reply();
            }
        }
    }

    fn take_reply(&self) -> bool {
        let Some((
            _,
            Message::Reply {
                request,
                value,
                tenure,
            },
        )) = self.endpoint.receive()
        else {
            return false;
        };
        let (invoked, wrote) = (request.invoked, request.write.is_some());
        self.record(Step::Returned {
            value,
            wrote,
            invoked,
            returned: now(),
        });
        let mut progress = self.shared.progress();
        match self.host {
            _ if !wrote || tenure < progress.tenure => {}
            Some(host) => {
                (progress.holder, progress.tenure, progress.written) = (host, tenure, invoked)
            }
            None => progress.written_by_address = invoked,
        }
        true
    }

    fn record(&self, step: Step) {
        let _the_checker_reports_its_own_end = self.history.send(step);
    }
}
