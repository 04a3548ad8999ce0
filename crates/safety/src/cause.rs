//! Why an incarnation ended, in an operator's words. No rule depends on it.

/// Declares [`Cause`] with each variant's wire code, stable key and explanation in one place.
macro_rules! causes {
    ($($variant:ident = $code:literal, $key:literal, $text:literal;)*) => {
        /// Why an incarnation ended.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Cause {
            $(#[doc = $text] #[serde(rename = $key)] $variant = $code,)*
        }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// A stable word for programs to match on.
            pub fn key(self) -> &'static str {
                match self { $(Self::$variant => $key,)* }
            }

            pub fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

causes! {
    Unknown = 0, "unknown", "its agent shut its gate, for a reason that this version does not know";
    Exited = 1, "exited", "its process exited";
    Left = 2, "left", "it was asked to stop";
    Frozen = 3, "frozen", "its process was stopped or frozen for a whole lease";
    CheckFailed = 4, "check-failed", "its health check failed or did not answer in time";
    Watchdog = 5, "watchdog", "it missed its watchdog deadline: no WATCHDOG=1 came in time";
    SupervisorGone = 6, "supervisor-gone", "the `safetimer run` that supervised it went away";
    Escaped = 7, "escaped", "its process was moved out of its gated cgroup";
    AgentLate = 8, "agent-late", "its lease lapsed because its agent ran too late to send a \
        heartbeat; look for a paused or overloaded host, or raise the timeout";
    NotSent = 9, "not-sent", "its lease lapsed because its heartbeats were not proven to have \
        left the NIC; check the link and the transmit queue, and run `safetimer doctor` there";
    AgentStopped = 10, "agent-stopped", "its agent was stopped";
    AgentRestarted = 11, "agent-restarted", "its agent restarted, and shut the gates it found";
    ToldDead = 12, "told-dead", "a watcher had already reported it dead; if its lease was still \
        running, its clock had stood still, or under `sent` there was a partition";
    NameTaken = 13, "name-taken", "another host runs a member of the same name; give each its \
        own --name";
    RoleConflict = 14, "role-conflict", "another host held the same role, so the network broke \
        an assumption of the `sent` rule; look for a partition";
    Silent = 15, "silent", "it was silent for a whole timeout, and barriers through every \
        receive queue found no heartbeat waiting or lost, so its gate has closed";
    Unheard = 16, "unheard-by-majority", "a majority of watchers has not heard it for longer \
        than its lease, so its gate has closed";
    NoMajority = 17, "no-majority", "its lease lapsed because a majority of watchers did not \
        acknowledge its heartbeats; `safetimer status` shows which watchers hear this host";
    HandedOver = 18, "handed-over", "it handed its role over to another member";
    HookFailed = 19, "hook-failed", "its --on-promote hook failed or did not end in time";
    AddressLost = 20, "address-lost", "its service address could not be kept: the interface is \
        down or gone, or cannot be gated";
    HostFenced = 21, "host-fenced", "its whole host was fenced; run `safetimer unfence` there";
    Deadline = 22, "deadline", "it missed the deadline that it had set itself with `extend`";
    Released = 23, "released", "it released its role, or closed the connection that held it";
}

impl Cause {
    pub fn from_code(code: u8) -> Self {
        let found = Self::ALL.iter().find(|cause| **cause as u8 == code);
        found.copied().unwrap_or(Self::Unknown)
    }

    pub fn from_key(key: &str) -> Self {
        let found = Self::ALL.iter().find(|cause| cause.key() == key);
        found.copied().unwrap_or(Self::Unknown)
    }
}
