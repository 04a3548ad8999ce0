//! What the other threads ask of the engine.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use safetimer_client as client;
use safetimer_kernel::topology::Way;
use safetimer_protocol::{
    Candidacy, Cause, Command, ForceRefusal, HostIndex, Incarnation, Instant, LossCause, Member,
    Name, Pauses, Rest, RoleView, Switchover, SwitchoverRefusal,
};

use crate::mailbox::Mailbox;
use crate::member::LocalMember;

/// Several messages for each connection that can be open.
const CAPACITY: usize = 4096;

/// Lines for one watch. `None` ends it.
pub struct Feed(pub Mailbox<Option<Arc<[u8]>>>);

impl Feed {
    /// A watch that has this many events unread is ended, rather than given a stream with a hole.
    const MAX_UNREAD: usize = 65536;

    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Mailbox::new(Self::MAX_UNREAD)?)))
    }

    /// Returns whether the watch goes on.
    pub fn send(&self, line: &Arc<[u8]>) -> bool {
        let keeps_up = self.0.try_post(Some(Arc::clone(line)));
        if !keeps_up {
            self.0.post_anyway(None);
        }
        keeps_up
    }
}

pub type Answer<T> = mpsc::Sender<T>;

/// Of a switchover.
pub struct Progress {
    pub role: Option<RoleView>,
    pub begun: bool,
    /// Whether the present holder is known to have no hook left to run.
    pub promoted: bool,
}

pub enum Message {
    Status(Answer<Box<client::Status>>),
    Members(Answer<Vec<client::Member>>),
    /// What the other hosts should know of this one.
    Condition(Answer<client::Condition>),
    Pauses(Pauses),
    Watch(Weak<Feed>, Answer<()>),
    Ask(Name, Option<Incarnation>, Answer<Option<client::Member>>),
    /// An incarnation from the disk, which is to be judged.
    Remember(Member),
    Join(Arc<LocalMember>, Answer<Result<(), client::Refusal>>),
    Ready(Incarnation),
    /// The holder has started its service, and its hook has succeeded.
    Promoted(Incarnation),
    /// Whether the holder's service is healthy.
    Serving(Incarnation, bool),
    /// This host is cut off from the role's addresses, and these hosts are not. `None` ends that.
    CutOff(Name, Option<Vec<HostIndex>>),
    /// Sets the application's deadline. There is no answer if the member ends first.
    Limit(Incarnation, Instant, Answer<()>),
    /// Proves a heartbeat that is built after this time. The same holds.
    Prove(Incarnation, Instant, Answer<()>),
    Stand(
        Incarnation,
        Box<Candidacy>,
        Answer<Result<(), client::Refusal>>,
    ),
    Withdraw(Incarnation, Rest),
    Command(Command),
    /// Ends every member of this host.
    EndAll(Cause),
    PlanSwitchover(
        Name,
        Option<HostIndex>,
        Answer<Result<Switchover, SwitchoverRefusal>>,
    ),
    /// Asks for the switchover unless it has begun.
    Switchover(Name, Switchover, Answer<Progress>),
    Maintenance(bool, Answer<()>),
    ForceQuorum(Answer<Result<(), ForceRefusal>>),
    /// Asks whether this host serves by a forced quorum with another stamp than this.
    IsForced(u64, Answer<bool>),
    /// Asks how long the agent can pause at no cost to a member, or unless choosy to one of root's.
    Leeway(bool, Answer<Duration>),
    /// Has the engine return to its caller, for an upgrade.
    Pause(Answer<()>),
    /// The ledger is on the disk.
    Stored,
    Warn(String),
    Counters(Option<LossCause>),
    /// The hooks that a proof of silence needs have been attached.
    Watching,
    Ways(Vec<Way>),
}

/// The engine's mailbox. While it is full, senders wait, and only warnings are dropped.
#[derive(Clone)]
pub struct Inbox(Arc<Mailbox<Message>>);

impl Inbox {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Mailbox::new(CAPACITY)?)))
    }

    pub fn post(&self, message: Message) {
        self.0.post(message);
    }

    pub fn ask<T>(&self, message: impl FnOnce(Answer<T>) -> Message) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        self.post(message(answer));
        answered.recv().context("the agent is stopping")
    }

    pub fn end(&self, id: Incarnation, cause: Cause) {
        self.post(Message::Command(Command::End(id, cause)));
    }

    /// For the log and `status`. It never waits, so that a thread that votes may call it.
    pub fn warn(&self, warning: impl Into<String>) {
        self.0.try_post(Message::Warn(warning.into()));
    }

    /// The engine's end.
    pub fn mailbox(&self) -> &Mailbox<Message> {
        &self.0
    }
}
