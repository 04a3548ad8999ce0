//! The rules that the simulator removes, one at a time, to show that its checks can fail.

/// Declares [`Safeguard`] and its lists together, so that the simulator cannot miss a new one.
macro_rules! safeguards {
    ($($list:ident { $($(#[$doc:meta])* $variant:ident,)* })*) => {
        /// One rule of the protocol. Each is described by what goes wrong without it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Safeguard {
            $($($(#[$doc])* $variant,)*)*
        }

        impl Safeguard {
            $(pub const $list: &[Self] = &[$(Self::$variant),*];)*
        }
    };
}

safeguards! {
    SENT {
        /// The lease counts from the proof, not from before the heartbeat was built.
        CountFromBefore,
        /// The lease counts from the newest heartbeat, as if none could be lost.
        AllowForLoss,
        /// The lease leaves no room for the network's delay.
        AllowForDelay,
        /// The lease leaves no room for clock drift.
        AllowForDrift,
        /// A heartbeat counts once it has left for any one watcher.
        EveryWatcher,
        /// A proof revives a lease that has lapsed.
        NoLateExtension,
        /// The gate opens at birth, before any proof.
        BornClosed,
        /// The gate ignores the member's own deadline.
        OwnDeadline,
        /// The goodbye goes out before the gate is shut.
        ShutBeforeGoodbye,
        /// One returned barrier completes a round.
        EveryQueue,
        /// A barrier of an earlier round counts.
        FreshNonce,
        /// Silence is measured up to the verdict, not up to the sending of the barriers.
        SilentBeforeBarrier,
        /// The kernel's stamp is not read again after the barriers return.
        RereadStamp,
        /// Drop counters and exhausted polls are ignored.
        DropEvidence,
        /// A rejected packet from the peer's address is ignored.
        RejectedIsLoss,
        /// The watcher trusts the time before its first barriers returned.
        StartIsLoss,
        /// A barrier that went missing is forgotten.
        MissingBarrierIsLoss,
        /// An id first met in a question counts as silent for ever.
        UnknownIsHeard,
        /// A late heartbeat brings a dead incarnation back.
        Tombstones,
        /// A name is answered from memory.
        FreshLookup,
        /// A yield counts for whichever claim is standing.
        FreshClaim,
        /// A rival's silence counts from before the claim.
        SilenceSinceClaim,
        /// A role is taken without a valid lease.
        TakeUnderLease,
        /// A holder yields like any other host.
        HoldersNeverYield,
        /// A host that yields keeps its claim and its evidence.
        YieldWithdraws,
        /// No claimant yields to another.
        FixedOrder,
        /// A host that has just lost a role claims it again at once.
        DeferToStandbys,
        /// A starting agent takes and yields roles while a gate of its predecessor may be open.
        QuietStart,
        /// Claims to different roles do not exclude each other, though they share an address.
        AddressesExclude,
    }
    QUORUM {
        /// One watcher's acknowledgement extends a lease.
        MajorityAcknowledges,
        /// A holder's gate obeys only its incarnation's lease, not its claim's.
        ClaimCapsLease,
        /// One watcher's silence is a verdict.
        MajorityVerdict,
        /// An answer counts as if it had been given when the question was asked.
        AllowForTrip,
        /// A watcher that has lost its slots grants them, and vouches for silence, at once.
        QuietSlots,
        /// A slot goes to whoever asked last.
        OneOccupant,
        /// A slot forgets when its earlier occupants were heard.
        RememberPrior,
        /// A replayed renewal stamps and takes slots.
        FreshRenewal,
        /// An epoch that was stored in advance is used without reading a majority after winning.
        EpochAfterWin,
        /// An epoch counts once any one watcher has stored it.
        EpochOnMajority,
        /// A watcher tells of an epoch before it is on its disk.
        TellOnlyStored,
        /// A watcher that has lost its epochs takes part at once.
        BlankAbstains,
    }
}

/// The rules in force. Without the `weaken` feature that is all of them, at compile time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Safeguards {
    #[cfg(feature = "weaken")]
    removed: Option<Safeguard>,
}

#[cfg(feature = "weaken")]
impl Safeguards {
    pub fn without(removed: Safeguard) -> Self {
        let removed = Some(removed);
        Self { removed }
    }

    pub(crate) fn keep(self, safeguard: Safeguard) -> bool {
        self.removed != Some(safeguard)
    }
}

#[cfg(not(feature = "weaken"))]
impl Safeguards {
    pub(crate) const fn keep(self, _: Safeguard) -> bool {
        true
    }
}
