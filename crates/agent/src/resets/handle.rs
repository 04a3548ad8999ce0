//! How other threads reach the `resets` thread. Nothing here waits for it, but `collect`.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use safetimer_client::Connections;
use safetimer_kernel::connections::Connection;
use safetimer_kernel::fence::{Holding, Tables};
use safetimer_protocol::{HostIndex, MAX_MEMBERS, Name};

use crate::asides::Aside;
use crate::candidates::Candidate;
use crate::mailbox::{Latest, Mailbox};
use crate::threads::lock;

/// Several holders' windows of updates.
const MAX_ASIDES: usize = 1024;

/// Each `u64` is the token of a holder's gate.
pub enum Order {
    /// It comes before the addresses can speak.
    Begin {
        token: u64,
        role: Name,
        holdings: Vec<Holding>,
        tables: Arc<Tables>,
        /// Whether it has connections from before an upgrade.
        restored: bool,
    },
    /// Its addresses are up and announced.
    Reset(u64),
    /// Its clients no longer hear it, so what it closes from now on stays listed.
    Freeze(u64),
    End(u64),
    /// An earlier agent's.
    Leftovers(Vec<Connection>),
    /// With the time that it took.
    Census(Option<Vec<Connection>>, Duration),
    Collect(mpsc::Sender<Vec<Connection>>),
}

pub struct Resets {
    pub(super) orders: Mailbox<Order>,
    pub(super) asides: Mailbox<(HostIndex, Aside)>,
    pub candidates: Latest<Vec<Candidate>>,
    pub(super) counts: Mutex<Connections>,
}

impl Resets {
    pub fn new() -> Result<Self> {
        Ok(Self {
            orders: Mailbox::new(MAX_MEMBERS)?,
            asides: Mailbox::new(MAX_ASIDES)?,
            candidates: Latest::new()?,
            counts: Mutex::default(),
        })
    }

    /// There are only a few for each member.
    pub fn order(&self, order: Order) {
        self.orders.post_anyway(order);
    }

    pub fn deliver(&self, from: HostIndex, aside: Aside) {
        self.asides.try_post((from, aside));
    }

    pub fn counts(&self) -> Connections {
        *lock(&self.counts)
    }

    /// All the connections of earlier holders that this host knows.
    pub fn collect(&self) -> Vec<Connection> {
        let (answer, answered) = mpsc::channel();
        self.order(Order::Collect(answer));
        (answered.recv_timeout(Duration::from_secs(2))).unwrap_or_default()
    }
}
