//! What one member's connections share: its supervisor's, and those of its application.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use safetimer_client::Reply;
use safetimer_protocol::{Cause, Incarnation, Instant, Name};

use serde::{Deserialize, Serialize};

use super::farewell::Farewell;
use crate::mailbox::{Mailbox, lock};

/// An application that gives up on a role and asks again can be quicker than the agent.
const UNFOLLOWING: Duration = Duration::from_secs(1);

pub struct Seat {
    pub name: Name,
    id: OnceLock<Incarnation>,
    /// For the supervisor.
    pub(super) news: Mailbox<Reply>,
    attached: AtomicBool,
    /// Whether its supervisor is another user than root.
    pub unprivileged: AtomicBool,
    /// Whether the role came with the `join`, so that the supervisor is the one who stands by.
    pub(super) joined_with_role: bool,
    /// Held while a heartbeat is awaited.
    pub(super) proving: Mutex<()>,
    /// When the latest `extend` was called, and its deadline. Held until the gate obeys that.
    pub(super) extending: Mutex<(Instant, Instant)>,
    pub(super) farewell: Farewell,
    story: Mutex<Story>,
    unfollowed: Condvar,
}

#[derive(Default)]
struct Story {
    role: Option<Name>,
    granted: Option<Reply>,
    yielding: Option<Reply>,
    ended: Option<Reply>,
    /// The connection that stands for the role.
    follower: Option<Arc<Mailbox<Reply>>>,
}

/// What a seat hands over. It is part of the snapshot, whose format later versions read.
#[derive(Serialize, Deserialize)]
pub struct Memoir {
    attached: bool,
    /// Nanoseconds.
    extending: (u64, u64),
    role: Option<String>,
    pub granted: Option<Reply>,
    yielding: Option<Reply>,
}

impl Seat {
    /// `None` while there is news for the supervisor. The threads are at rest.
    pub fn memoir(&self) -> Option<Memoir> {
        let (story, (from, until)) = (lock(&self.story), *lock(&self.extending));
        self.news.is_empty().then(|| Memoir {
            attached: self.is_attached(),
            extending: (from.as_nanos(), until.as_nanos()),
            role: story.role.map(|role| role.to_string()),
            granted: story.granted.clone(),
            yielding: story.yielding.clone(),
        })
    }

    pub fn recall(&self, id: Incarnation, memoir: Memoir) -> Result<()> {
        self.assign(id);
        self.attached.store(memoir.attached, SeqCst);
        let (from, until) = memoir.extending;
        *lock(&self.extending) = (Instant::from_nanos(from), Instant::from_nanos(until));
        *lock(&self.story) = Story {
            role: memoir.role.map(|role| role.parse()).transpose()?,
            granted: memoir.granted,
            yielding: memoir.yielding,
            ..Story::default()
        };
        Ok(())
    }

    /// Like [`follow`](Self::follow), for a connection that has had the news so far.
    pub fn follow_on(&self) -> Result<Arc<Mailbox<Reply>>> {
        let feed = Arc::new(Mailbox::new()?);
        lock(&self.story).follower = Some(Arc::clone(&feed));
        Ok(feed)
    }

    pub fn new(name: Name, role: Option<Name>) -> Result<Self> {
        Ok(Self {
            name,
            id: OnceLock::new(),
            news: Mailbox::new()?,
            attached: AtomicBool::new(false),
            unprivileged: AtomicBool::new(false),
            joined_with_role: role.is_some(),
            proving: Mutex::default(),
            extending: Mutex::default(),
            farewell: Farewell::default(),
            unfollowed: Condvar::new(),
            story: Mutex::new(Story {
                role,
                ..Story::default()
            }),
        })
    }

    /// News from the engine.
    pub fn tell(&self, news: Reply) {
        if matches!(news, Reply::Ended { .. }) {
            let mut story = lock(&self.story);
            story.ended = Some(news.clone());
            if let Some(follower) = &story.follower {
                follower.post(news.clone());
            }
        }
        self.news.post(news);
    }

    /// Tells the application of its role, once its addresses are up. Returns false if the member
    /// has been granted a role that nobody in it wants any more.
    pub(super) fn pass_on(&self, news: &Reply) -> bool {
        let mut story = lock(&self.story);
        match news {
            Reply::Granted { .. } => story.granted = Some(news.clone()),
            Reply::Yield { .. } => story.yielding = Some(news.clone()),
            _ => return true,
        }
        if let Some(follower) = &story.follower {
            follower.post(news.clone());
        }
        story.follower.is_some() || self.joined_with_role
    }

    /// Returns the news of the role, from its beginning.
    pub(super) fn follow(&self, role: Name) -> Result<Arc<Mailbox<Reply>>> {
        let feed = Arc::new(Mailbox::new()?);
        let (mut story, _) = (self.unfollowed)
            .wait_timeout_while(lock(&self.story), UNFOLLOWING, |it| it.follower.is_some())
            .unwrap_or_else(PoisonError::into_inner);
        let first = *story.role.get_or_insert(role);
        ensure!(
            first == role,
            "this member has stood for the role {first}, and an incarnation has only one"
        );
        ensure!(
            story.follower.is_none(),
            "another call in this member already waits for the role {role}, or holds it"
        );
        // One that was granted to an earlier call, and so is being released, must not be shown.
        let abandoned = story.granted.is_some() && !self.joined_with_role;
        let role_news =
            [&story.granted, &story.yielding].map(|it| it.clone().filter(|_| !abandoned));
        let so_far = match &story.ended {
            Some(ended) => [Some(ended.clone()), None],
            None => role_news,
        };
        for news in so_far.into_iter().flatten() {
            feed.post(news);
        }
        story.follower = Some(Arc::clone(&feed));
        Ok(feed)
    }

    /// Ends [`follow`](Self::follow), unless the role has been granted: then the follower stays,
    /// and the cause with which the member must end is returned. `withdraw` runs before anyone
    /// else can follow.
    pub(super) fn unfollow(&self, withdraw: impl FnOnce()) -> Option<Cause> {
        let mut story = lock(&self.story);
        match (&story.granted, &story.yielding) {
            (_, Some(_)) => Some(Cause::HandedOver),
            (Some(_), _) => Some(Cause::Released),
            (None, None) => {
                story.follower = None;
                withdraw();
                self.unfollowed.notify_all();
                None
            }
        }
    }

    pub(super) fn ended(&self) -> Option<Reply> {
        lock(&self.story).ended.clone()
    }

    pub(super) fn assign(&self, id: Incarnation) {
        self.id.get_or_init(|| id);
    }

    /// `None` until the engine has admitted the member.
    pub(super) fn id(&self) -> Option<Incarnation> {
        self.id.get().copied()
    }

    /// Returns whether it is the first time.
    pub(super) fn note_attached(&self) -> bool {
        !self.attached.swap(true, SeqCst)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.attached.load(SeqCst)
    }
}
