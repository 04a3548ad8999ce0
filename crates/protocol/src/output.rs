//! What a [`Node`](crate::Node) decides.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{
    Admission, Cause, Command, Doubt, HostIndex, Incarnation, Instant, Ledger, Name, RoleView,
    SwitchoverReason,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Verdict {
    Alive,
    Suspect(#[serde(skip)] Doubt),
    Dead(Cause),
}

impl Verdict {
    pub fn is_dead(self) -> bool {
        matches!(self, Self::Dead(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Member {
    pub id: Incarnation,
    pub name: Name,
    /// Unknown for an id that was first met in a question.
    pub host: Option<HostIndex>,
    pub verdict: Verdict,
    /// When it was last heard, or first known.
    pub heard: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The verdict is the answer. For a name it is `suspect` while a successor cannot be ruled out.
    About(Member),
    Unknown,
}

/// For each watcher that answered and each host, the host's silence there. `None` if never heard.
pub type Hearing = BTreeMap<(HostIndex, HostIndex), Option<Duration>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Member(Member),
    Role(RoleView),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Pass this to the [`Sender`](crate::Sender), in order.
    Command(Command),
    /// Under `quorum`, `to` may be this host.
    Send {
        to: HostIndex,
        packet: Vec<u8>,
    },
    /// Send this to our own address, from `port`, so that it comes in from outside.
    Barrier {
        way: usize,
        port: u16,
        packet: Vec<u8>,
    },
    /// Read the NIC's counters, starting now, and call `handle_counters`.
    ReadCounters,
    /// Attach the hooks that a proof of silence needs and then call `handle_watching`, or detach them.
    WatchArrivals(bool),
    /// Another host has held the role or an address of this host's holder, and clients may go there.
    Contested(Incarnation),
    /// This member has shown that its gate was open after the verdict, so an assumption has failed.
    Reinstated(Member),
    /// This host's holder of the role was stopped by another host while its gate was open.
    Ousted(Name),
    /// This holder is dead here, but has been heard for a timeout since, and no word reaches it.
    Unstoppable(Member),
    Event(Event),
    /// This host's incarnation holds the role until it ends.
    Granted {
        id: Incarnation,
        role: Name,
        epoch: Option<u64>,
    },
    /// This host's holder should stop its service and end, so that `to` can take over.
    Switchover {
        id: Incarnation,
        to: HostIndex,
        reason: SwitchoverReason,
    },
    /// This host's standby waits, because the holder of another role has its address of this place.
    AddressTaken {
        id: Incarnation,
        address: usize,
    },
    /// Have the kernel answer by this, before any later output is carried out.
    Admit(Admission),
    /// Write this to the disk, however long that takes, and call `handle_stored`.
    Store(Ledger),
    Surveyed(Hearing),
    Answer {
        question: u64,
        answer: Answer,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The name has an incarnation that is not proven dead.
    NameInUse(Member),
    /// An incarnation of the name is being born or ending on this host.
    NameBusy,
    Full,
    /// Under `sent`, only watchers hold roles.
    NotAWatcher,
}
