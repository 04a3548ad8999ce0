//! The one record of a member of this host. The engine, its supervisor's session and its
//! application's connections all hold it, and an upgrade passes on its [`Join`] and its [`State`].

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_client::{Reply, Terms};
use safetimer_kernel::process::Process;
use safetimer_member::GatedCgroup;
use safetimer_protocol::{Cause, Cluster, Incarnation, Instant, Name};
use serde::{Deserialize, Serialize};

use crate::lease::Lease;
use crate::mailbox::Mailbox;
use crate::threads::lock;

/// An application that gives up on a role and asks again can be quicker than the agent.
const UNFOLLOWING: Duration = Duration::from_secs(1);
/// Past this many unread events, notes are dropped. Each other kind comes about once in a life.
const MAX_UNREAD: usize = 64;

/// What the supervisor asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    pub name: Name,
    /// With a role here, the supervisor is the one who stands by, and not the application.
    pub role: Option<Name>,
    pub terms: Terms,
    /// The supervisor's user.
    pub uid: u32,
}

impl Join {
    /// Whether it needs the gate on the links, besides that of its cgroup.
    pub fn needs_fence(&self) -> bool {
        !self.terms.addresses.is_empty() || self.terms.host_scope.is_some()
    }

    /// How long it may be muted and still resume.
    pub fn patience(&self, cluster: &Cluster) -> Duration {
        let millis = self.terms.mute_ms.filter(|_| cluster.is_quorum());
        Duration::from_millis(millis.unwrap_or(0))
    }
}

/// What the member has done and been told so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    attached: bool,
    /// When the latest `extend` was called, and its deadline.
    extension: (Instant, Instant),
    /// The role that its application has stood for.
    role: Option<Name>,
    granted: Option<Reply>,
    yielding: Option<Reply>,
    #[serde(skip)]
    ended: Option<Reply>,
    /// The connection that stands for the role.
    #[serde(skip)]
    follower: Option<RoleFeed>,
    /// Whether the last follower has yet to tell the engine that it has gone.
    #[serde(skip)]
    withdrawing: bool,
}

/// A grant, a request to yield and an end, which is all that an application is told of its role.
pub type RoleFeed = Arc<Mailbox<Reply>>;

/// For the supervisor. A grant of addresses comes with the outcome of adding them, which must be
/// awaited first.
pub type Event = (Reply, Option<mpsc::Receiver<Result<()>>>);

pub struct LocalMember {
    pub join: Join,
    pub process: Process,
    pub gated: GatedCgroup,
    pub lease: Arc<Lease>,
    pub events: Mailbox<Event>,
    /// Held while a heartbeat is awaited.
    pub proving: Mutex<()>,
    /// Held until the gate obeys an `extend`.
    pub extending: Mutex<()>,
    /// Whether a planned stop will end the member, once all its processes have had their time.
    pub winding_down: AtomicBool,
    /// Whether it may be frozen only because it is or was muted. Its session thaws it, and clears this.
    pub held_still: AtomicBool,
    /// Whether an operator is working on it, and may well stop it for a while.
    pub paused: AtomicBool,
    id: OnceLock<Incarnation>,
    state: Mutex<State>,
    unfollowed: Condvar,
}

impl LocalMember {
    /// `gated` is called last, so that no failure leaves a cgroup behind.
    pub fn new(
        join: Join,
        state: State,
        process: Process,
        gated: impl FnOnce() -> Result<GatedCgroup>,
    ) -> Result<Arc<Self>> {
        let (events, gated) = (Mailbox::new(MAX_UNREAD)?, gated()?);
        Ok(Arc::new(Self {
            lease: Arc::new(Lease::new(
                Arc::clone(&gated.gate),
                join.terms.addresses.len(),
            )),
            join,
            process,
            gated,
            events,
            proving: Mutex::default(),
            extending: Mutex::default(),
            winding_down: AtomicBool::new(false),
            held_still: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            id: OnceLock::new(),
            state: Mutex::new(state),
            unfollowed: Condvar::new(),
        }))
    }

    /// The engine calls it as it admits the member.
    pub fn assign(&self, id: Incarnation) {
        self.lease.gate.assign(id);
        self.id.get_or_init(|| id);
    }

    pub fn is_admitted(&self) -> bool {
        self.id.get().is_some()
    }

    pub fn id(&self) -> Incarnation {
        *self.id.get().expect("the engine has admitted the member")
    }

    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// Under host scope there is no way out from behind the gate.
    pub fn has_escaped(&self) -> bool {
        self.join.terms.host_scope.is_none() && self.gated.confinement.is_broken()
    }

    /// Queues an event for the supervisor. An end also goes straight to the application.
    pub fn tell(&self, reply: Reply) {
        if matches!(reply, Reply::Ended { .. }) {
            let mut state = lock(&self.state);
            state.ended = Some(reply.clone());
            state.tell_follower(&reply);
        }
        self.events.post_anyway((reply, None));
    }

    pub fn note(&self, message: String) {
        self.events.try_post((Reply::Note { message }, None));
    }

    /// Tells the application of its role, once its addresses are up. Returns false if the member
    /// has been granted a role that nobody in it wants any more.
    pub fn pass_on(&self, reply: &Reply) -> bool {
        let mut state = lock(&self.state);
        match reply {
            Reply::Granted { .. } => state.granted = Some(reply.clone()),
            Reply::Yield { .. } => state.yielding = Some(reply.clone()),
            _ => return true,
        }
        state.tell_follower(reply);
        state.follower.is_some() || self.join.role.is_some()
    }

    /// Returns the events of the role, from its beginning.
    pub fn follow(&self, role: Name) -> Result<RoleFeed> {
        let is_followed = |state: &mut State| state.follower.is_some() || state.withdrawing;
        let (mut state, _) = (self.unfollowed)
            .wait_timeout_while(lock(&self.state), UNFOLLOWING, is_followed)
            .unwrap_or_else(PoisonError::into_inner);
        let first = *state.role.get_or_insert(self.join.role.unwrap_or(role));
        ensure!(
            first == role,
            "this member has stood for the role {first}, and an incarnation has only one"
        );
        ensure!(
            !is_followed(&mut state),
            "another call in this member already waits for the role {role}, or holds it"
        );
        // One that was granted to an earlier call, and so is being released, must not be shown.
        let abandoned = state.granted.is_some() && self.join.role.is_none();
        let so_far = match &state.ended {
            Some(ended) => [Some(ended.clone()), None],
            None if abandoned => [None, None],
            None => [state.granted.clone(), state.yielding.clone()],
        };
        let feed = state.add_follower()?;
        (so_far.into_iter().flatten()).for_each(|reply| feed.post_anyway(reply));
        Ok(feed)
    }

    /// Like [`follow`](Self::follow), for a connection that has had the events so far.
    pub fn follow_on(&self) -> Result<RoleFeed> {
        lock(&self.state).add_follower()
    }

    /// Ends [`follow`](Self::follow), unless the role has been granted: then the follower stays,
    /// and the cause with which the member must end is returned. `withdraw` runs before anyone
    /// else can follow.
    pub fn unfollow(&self, withdraw: impl FnOnce()) -> Option<Cause> {
        let mut state = lock(&self.state);
        match (&state.granted, &state.yielding) {
            (_, Some(_)) => return Some(Cause::HandedOver),
            (Some(_), _) => return Some(Cause::Released),
            (None, None) => (state.follower, state.withdrawing) = (None, true),
        }
        // It may wait for the engine, which takes this lock.
        drop(state);
        withdraw();
        lock(&self.state).withdrawing = false;
        self.unfollowed.notify_all();
        None
    }

    /// The one that it stands for, through `run` or through a library.
    pub fn role(&self) -> Option<Name> {
        self.join.role.or(lock(&self.state).role)
    }

    /// Whether its supervisor has been told that it holds its role.
    pub fn is_granted(&self) -> bool {
        lock(&self.state).granted.is_some()
    }

    pub fn ended(&self) -> Option<Reply> {
        lock(&self.state).ended.clone()
    }

    /// Returns the deadline in force, on the member's own clock. Each call has its own connection, so one that was given up
    /// can arrive after the next.
    pub fn extend(&self, from: Instant, span: Duration) -> Instant {
        let latest = &mut lock(&self.state).extension;
        if from >= latest.0 {
            *latest = (from, self.lease.gate.own_clock().at(from) + span);
        }
        latest.1
    }

    /// Returns whether it is the first time.
    pub fn note_attached(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).attached, true)
    }

    pub fn is_attached(&self) -> bool {
        lock(&self.state).attached
    }
}

impl State {
    fn add_follower(&mut self) -> Result<RoleFeed> {
        let feed = Arc::new(Mailbox::new(MAX_UNREAD)?);
        Ok(Arc::clone(self.follower.insert(feed)))
    }

    fn tell_follower(&self, reply: &Reply) {
        if let Some(follower) = &self.follower {
            follower.post_anyway(reply.clone());
        }
    }
}
