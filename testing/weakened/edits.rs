//! Each safeguard, and the edits that remove it. The build fails when one no longer fits the source.

pub struct Safeguard {
    pub name: &'static str,
    pub rules: &'static [&'static str],
    /// What happens without it.
    pub without: &'static str,
    pub edits: &'static [Edit],
}

/// A file, some of its text with one expression between `«` and `»`, and the wrong expression to
/// put in its place. Each sees the text as the edits before it have left it.
pub struct Edit(pub &'static str, pub &'static str, pub &'static str);

const BOTH: &[&str] = &["Quorum", "Sent"];
const QUORUM: &[&str] = &["Quorum"];
const SENT: &[&str] = &["Sent"];

/// Stands for a `Take` that was built before the lapse and is answered late, which a search would
/// seldom meet. With it alone, tokens keep the promise.
const TAKE_WHEN_MUTED: Edit = Edit("protocol/sender/member.rs", "«Op::Keep»", "Op::Take");

const UNSEALED_COUNTS: Edit = Edit("safety/quorum/verdicts.rs", "«it.bars(id)»", "true");

/// A change waits for the hosts only to spare their members. With this alone, it keeps the promise.
const IMPATIENT: Edit = Edit(
    "protocol/quorum/changes.rs",
    "«others.for_change(next, joined).is_empty()»",
    "true",
);

/// No safeguard: it only has the hooks of `sent` come and go often enough for a short run.
pub const HASTE: Edit = Edit(
    "safety/timing.rs",
    "«self.timeout * 10»",
    "self.timeout / 2",
);

pub const SAFEGUARDS: &[Safeguard] = &[
    Safeguard {
        name: "CountFromBefore",
        rules: BOTH,
        without: "The lease counts from the proof, not from before the heartbeat was built.",
        edits: &[Edit(
            "protocol/sender/member.rs",
            "self.lease.extend(now, «proof»)",
            "Proof(now.earlier_by(proven.since(proof.0)))",
        )],
    },
    Safeguard {
        name: "AllowForDrift",
        rules: BOTH,
        without: "The lease leaves no room for clock drift.",
        edits: &[Edit(
            "safety/lease.rs",
            "Self::closed(«timing.lease()», born)",
            "timing.lease() + timing.drift",
        )],
    },
    Safeguard {
        name: "NoLateExtension",
        rules: SENT,
        without: "A proof revives a lease that has lapsed.",
        edits: &[
            Edit("safety/lease.rs", "(«!may_resume»)", "false"),
            Edit(
                "protocol/sender/member.rs",
                "if «now >= due || !may_resume(Instant::ZERO)»",
                "false",
            ),
        ],
    },
    Safeguard {
        name: "BornClosed",
        rules: BOTH,
        without: "The gate opens at birth, before any proof.",
        edits: &[Edit("safety/lease.rs", "open: «false»,", "true")],
    },
    Safeguard {
        name: "OwnDeadline",
        rules: BOTH,
        without: "The gate ignores the member's own deadline.",
        edits: &[Edit(
            "safety/lease.rs",
            "«self.proven_until().min(self.own_end())»",
            "self.proven_until()",
        )],
    },
    Safeguard {
        name: "ShutBeforeGoodbye",
        rules: BOTH,
        without: "The goodbye goes out before the gate is shut.",
        edits: &[Edit(
            "protocol/sender/member.rs",
            "«step.checked_sub(1)»",
            "Some(step).filter(|it| *it < goodbyes)",
        )],
    },
    Safeguard {
        name: "UnknownIsHeard",
        rules: BOTH,
        without: "An id first met in a question counts as silent for ever.",
        edits: &[
            Edit("protocol/view/mod.rs", "heard: «now»,", "Instant::ZERO"),
            Edit(
                "safety/quorum/verdicts.rs",
                "«learned + self.quorum.timing.hold()»",
                "learned",
            ),
        ],
    },
    Safeguard {
        name: "Tombstones",
        rules: BOTH,
        without: "A late heartbeat brings a dead incarnation back.",
        edits: &[
            Edit(
                "protocol/view/mod.rs",
                "if «known.is_some_and(|known| known.verdict.is_dead())»",
                "false",
            ),
            Edit("protocol/view/mod.rs", "&& «host != cluster.me»", "false"),
        ],
    },
    Safeguard {
        name: "FreshLookup",
        rules: BOTH,
        without: "A name is answered from memory.",
        edits: &[
            Edit(
                "protocol/quorum/probes.rs",
                "if «newest.is_some_and(|member| !member.verdict.is_dead())»",
                "true",
            ),
            Edit(
                "protocol/sent/mod.rs",
                "«newest.is_none_or(|member| !member.verdict.is_dead())»",
                "true",
            ),
        ],
    },
    Safeguard {
        name: "TakeUnderLease",
        rules: BOTH,
        without: "A role is taken without a valid lease.",
        edits: &[
            Edit("safety/grant.rs", "(«now <= valid_until»)", "true"),
            Edit("protocol/sent/claims.rs", "if «now > valid_until»", "false"),
        ],
    },
    Safeguard {
        name: "DeferToStandbys",
        rules: BOTH,
        without: "A host that has just lost a role claims it again at once.",
        edits: &[
            Edit(
                "protocol/view/succession.rs",
                "«now < defer_until»",
                "false",
            ),
            Edit("protocol/sent/claims.rs", "«now < defer_until»", "false"),
        ],
    },
    Safeguard {
        name: "AddressesExclude",
        rules: BOTH,
        without: "Claims to different roles do not exclude each other, though they share an address.",
        edits: &[
            Edit(
                "protocol/sender/claim.rs",
                ".chain(«addresses.iter()».copied())",
                "addresses[..0].iter()",
            ),
            Edit("protocol/sent/claims.rs", "|| «shared»", "false"),
        ],
    },
    Safeguard {
        name: "AllowForLoss",
        rules: SENT,
        without: "The lease counts from the newest heartbeat, as if none could be lost.",
        edits: &[Edit("safety/sent/departures.rs", "«timing.lag()»", "0")],
    },
    Safeguard {
        name: "AllowForDelay",
        rules: SENT,
        without: "The lease leaves no room for the network's delay.",
        edits: &[Edit(
            "safety/lease.rs",
            "else { «timing.lease()» }",
            "timing.lease() + timing.network_delay",
        )],
    },
    Safeguard {
        name: "EveryWatcher",
        rules: SENT,
        without: "A heartbeat counts once it has left for any one watcher.",
        edits: &[Edit("safety/sent/departures.rs", ">= «listeners»", "1")],
    },
    Safeguard {
        name: "EveryQueue",
        rules: SENT,
        without: "One returned barrier completes a round.",
        edits: &[Edit(
            "safety/sent/barriers.rs",
            "«self.reached.len() >= queues as usize»",
            "true",
        )],
    },
    Safeguard {
        name: "FreshNonce",
        rules: SENT,
        without: "A barrier of an earlier round counts.",
        edits: &[Edit(
            "safety/sent/barriers.rs",
            "«nonce != self.nonce»",
            "false",
        )],
    },
    Safeguard {
        name: "SilentBeforeBarrier",
        rules: SENT,
        without: "Silence is measured up to the verdict, not up to the sending of the barriers.",
        edits: &[Edit(
            "protocol/sent/mod.rs",
            "«self.awaiting_counters.take()»",
            "self.awaiting_counters.take().map(|_| Drained(now))",
        )],
    },
    Safeguard {
        name: "RereadStamp",
        rules: SENT,
        without: "The kernel's stamp is not read again after the barriers return.",
        edits: &[Edit(
            "protocol/sent/mod.rs",
            "«kernel.last_seen(member.id)»",
            "Instant::ZERO",
        )],
    },
    Safeguard {
        name: "DropEvidence",
        rules: SENT,
        without: "Drop counters and exhausted polls are ignored.",
        edits: &[
            Edit("protocol/sent/losses.rs", "«kernel.last_loss()»", "None"),
            Edit(
                "protocol/sent/mod.rs",
                "self.losses.note(now, «counted»)",
                "None",
            ),
            Edit(
                "protocol/sent/barriers.rs",
                "«Some(LossCause::QueuesChanged)»",
                "None",
            ),
        ],
    },
    Safeguard {
        name: "RejectedIsLoss",
        rules: SENT,
        without: "A rejected packet from the peer's address is ignored.",
        edits: &[Edit(
            "protocol/sent/losses.rs",
            "«loss.later(kernel.last_rejected(host)).later(mismatched)»",
            "loss",
        )],
    },
    Safeguard {
        name: "StartIsLoss",
        rules: SENT,
        without: "The watcher trusts the time before its first barriers returned.",
        edits: &[Edit(
            "protocol/sent/barriers.rs",
            "«Some(LossCause::Start)»",
            "None",
        )],
    },
    Safeguard {
        name: "MissingBarrierIsLoss",
        rules: SENT,
        without: "A barrier that went missing is forgotten.",
        edits: &[Edit(
            "protocol/sent/barriers.rs",
            "«Some(LossCause::BarrierMissed)»",
            "None",
        )],
    },
    Safeguard {
        name: "UnwatchedIsLoss",
        rules: SENT,
        without: "Silence counts from before the hooks were attached.",
        edits: &[Edit(
            "safety/sent/barriers.rs",
            "«std::mem::take(&mut self.is_broken)»",
            "false",
        )],
    },
    Safeguard {
        name: "EveryAcknowledgement",
        rules: SENT,
        without: "A heartbeat counts once any one watcher has acknowledged it.",
        edits: &[Edit("safety/sent/receipts.rs", ">= «listeners»", "1")],
    },
    Safeguard {
        name: "FreshAppeal",
        rules: SENT,
        without: "A holder's late heartbeat is taken for its appeal.",
        edits: &[Edit(
            "protocol/sent/appeals.rs",
            "«view.locals.contains_key(&id) && now <= kernel.valid_until(id)»",
            "true",
        )],
    },
    Safeguard {
        name: "FreshClaim",
        rules: SENT,
        without: "A yield counts for whichever claim is standing.",
        edits: &[Edit("safety/sent/claims.rs", "«to == self.id»", "true")],
    },
    Safeguard {
        name: "SilenceSinceClaim",
        rules: SENT,
        without: "A rival's silence counts from before the claim.",
        edits: &[Edit(
            "safety/sent/claims.rs",
            "«silent_from.max(self.since)»",
            "silent_from",
        )],
    },
    Safeguard {
        name: "HoldersNeverYield",
        rules: SENT,
        without: "A holder yields like any other host.",
        edits: &[Edit(
            "safety/sent/claims.rs",
            "«!ours.any(Claim::is_holding)»",
            "true",
        )],
    },
    Safeguard {
        name: "YieldWithdraws",
        rules: SENT,
        without: "A host that yields keeps its claim and its evidence.",
        edits: &[Edit("protocol/sent/claims.rs", "«own.take()»", "None")],
    },
    Safeguard {
        name: "FixedOrder",
        rules: SENT,
        without: "No claimant yields to another.",
        edits: &[Edit(
            "protocol/sent/claims.rs",
            "«(we_wait, cluster.me) < (it_waits, host)»",
            "true",
        )],
    },
    Safeguard {
        name: "QuietStart",
        rules: SENT,
        without: "A starting agent takes and yields roles while a gate of its predecessor may be open.",
        edits: &[Edit(
            "safety/sent/claims.rs",
            "«started + timing.timeout»",
            "started",
        )],
    },
    Safeguard {
        name: "MajorityAcknowledges",
        rules: QUORUM,
        without: "One watcher's acknowledgement extends a lease.",
        edits: &[
            Edit(
                "safety/quorum/votes.rs",
                "«quorum.greatest(|it| self.each[it.0])»",
                "self.each.into_iter().max().flatten()",
            ),
            Edit(
                "safety/quorum/votes.rs",
                "«quorum.is_met(quorum.watchers().those(is_intact))»",
                "quorum.watchers().iter().any(is_intact)",
            ),
        ],
    },
    Safeguard {
        name: "ClaimCapsLease",
        rules: QUORUM,
        without: "A holder's gate obeys only its incarnation's lease, not its claim's.",
        edits: &[Edit(
            "safety/lease.rs",
            "it.claim_until = «until»",
            "Instant::NEVER",
        )],
    },
    Safeguard {
        name: "MajorityVerdict",
        rules: QUORUM,
        without: "One watcher's silence is a verdict.",
        edits: &[Edit(
            "safety/quorum/verdicts.rs",
            "«self.quorum.is_met(agreeing.collect())»",
            "agreeing.count() > 0",
        )],
    },
    Safeguard {
        name: "AllowForTrip",
        rules: QUORUM,
        without: "An answer counts as if it had been given when the question was asked.",
        edits: &[
            Edit("safety/quorum/verdicts.rs", "«self.trip»", "Duration::ZERO"),
            // A seal is only one more round to straddle, and no member of these seeds can resume.
            UNSEALED_COUNTS,
        ],
    },
    Safeguard {
        name: "QuietSlots",
        rules: QUORUM,
        without: "A watcher that has lost its slots grants them, and vouches for silence, at once.",
        edits: &[
            Edit(
                "safety/quorum/slot.rs",
                "last_seen: «started»",
                "Instant::ZERO",
            ),
            Edit("safety/quorum/slot.rs", "prior: «started»", "Instant::ZERO"),
        ],
    },
    Safeguard {
        name: "OneOccupant",
        rules: QUORUM,
        without: "A slot goes to whoever asked last.",
        edits: &[Edit("safety/quorum/slot.rs", "&& «free»", "true")],
    },
    Safeguard {
        name: "RememberPrior",
        rules: QUORUM,
        without: "A slot forgets when its earlier occupants were heard.",
        edits: &[Edit(
            "safety/quorum/slot.rs",
            "self.prior = «self.last_seen»",
            "self.prior",
        )],
    },
    Safeguard {
        name: "FreshHeartbeat",
        rules: QUORUM,
        without: "A replayed heartbeat stamps and takes slots.",
        edits: &[Edit("protocol/slots.rs", "entry, «fresh»)", "heartbeat")],
    },
    Safeguard {
        name: "AdoptUnderLease",
        rules: QUORUM,
        without: "A muted member resumes with whatever tokens it is granted.",
        edits: &[
            TAKE_WHEN_MUTED,
            Edit(
                "safety/quorum/votes.rs",
                "«now <= lease.proven_until()»",
                "true",
            ),
        ],
    },
    Safeguard {
        name: "SealBeforeVerdict",
        rules: QUORUM,
        without: "Silence alone is a verdict.",
        edits: &[
            UNSEALED_COUNTS,
            Edit("protocol/quorum/questions.rs", "«Op::Seal»", "Op::Peek"),
        ],
    },
    Safeguard {
        name: "TokenOnSeal",
        rules: QUORUM,
        without: "A slot keeps its token when it is sealed.",
        edits: &[
            TAKE_WHEN_MUTED,
            Edit(
                "safety/quorum/slot.rs",
                "(«self.token.wrapping_add(1)», true)",
                "self.token",
            ),
        ],
    },
    Safeguard {
        name: "TokenOnChange",
        rules: QUORUM,
        without: "A slot keeps its token when its occupant changes.",
        edits: &[
            TAKE_WHEN_MUTED,
            Edit(
                "safety/quorum/slot.rs",
                "(id, «self.token.wrapping_add(1)»)",
                "self.token",
            ),
        ],
    },
    Safeguard {
        name: "TokenOnRestart",
        rules: QUORUM,
        without: "A watcher that has restarted gives out the same tokens again.",
        edits: &[
            TAKE_WHEN_MUTED,
            Edit(
                "protocol/slots.rs",
                "«self.session.wrapping_add(now.as_nanos())»",
                "0",
            ),
        ],
    },
    Safeguard {
        name: "WaitAfterOutage",
        rules: QUORUM,
        without: "A host that has just regained its majority seals the slots of the silent at once.",
        edits: &[Edit(
            "protocol/quorum/probes.rs",
            "self.settled = «settled»",
            "Instant::ZERO",
        )],
    },
    Safeguard {
        name: "DeafFallsSilent",
        rules: QUORUM,
        without: "A muted member that hears no answers goes on stamping its slots.",
        edits: &[Edit(
            "protocol/sender/member.rs",
            "«self.unproven < BLIND_TRIES»",
            "true",
        )],
    },
    Safeguard {
        name: "EpochAfterWin",
        rules: QUORUM,
        without: "An epoch that was stored in advance is used without reading a majority after winning.",
        edits: &[Edit(
            "protocol/quorum/elections.rs",
            "«election.propose(view, now, election.epoch)»",
            "if election.proposal.is_none() && election.epoch > 0 { let epoch = Some(election.epoch); \
                 election.phase = Phase::Holding; \
                 view.grant(id, election.role, crate::safety::Grant { epoch }) } \
                 else { election.propose(view, now, election.epoch) }",
        )],
    },
    Safeguard {
        name: "EpochOnMajority",
        rules: QUORUM,
        without: "An epoch counts once any one watcher has stored it.",
        edits: &[Edit(
            "safety/quorum/epochs.rs",
            "«self.quorum.is_met(watchers)»",
            "watchers.count() > 0",
        )],
    },
    Safeguard {
        name: "TellOnlyStored",
        rules: QUORUM,
        without: "A watcher tells of an epoch before it is on its disk.",
        edits: &[Edit(
            "safety/quorum/epochs.rs",
            "let ledger = «&self.stored»",
            "&self.accepted",
        )],
    },
    Safeguard {
        name: "BlankAbstains",
        rules: QUORUM,
        without: "A watcher that has lost its epochs takes part at once.",
        edits: &[Edit(
            "protocol/quorum/epochs.rs",
            "self.started, «ledger»)",
            "Ledger { whole: cluster.i_watch(), ..ledger }",
        )],
    },
    Safeguard {
        name: "WaitForHosts",
        rules: QUORUM,
        without: "A change takes each step without waiting for the other hosts.",
        edits: &[IMPATIENT],
    },
    Safeguard {
        name: "JointCountsNew",
        rules: QUORUM,
        without: "A host that has joined a new generation needs only the old majority.",
        edits: &[
            IMPATIENT,
            Edit(
                "safety/quorum/majority.rs",
                "«Need(new.majority(), kept)»",
                "old.needs[0]",
            ),
        ],
    },
    Safeguard {
        name: "JointLeaseIsLess",
        rules: QUORUM,
        without: "A host that has joined a new generation keeps the old timing.",
        edits: &[
            IMPATIENT,
            Edit(
                "safety/quorum/majority.rs",
                "«old.timing.joint(&new.timing)»",
                "old.timing",
            ),
        ],
    },
    Safeguard {
        name: "MajorityCloses",
        rules: QUORUM,
        without: "A generation is retired once any one of its watchers has closed.",
        edits: &[
            IMPATIENT,
            Edit(
                "safety/quorum/changes.rs",
                "«quorum.is_met(closed)»",
                "closed.count() > 0",
            ),
        ],
    },
    Safeguard {
        name: "ClosedRefusesOld",
        rules: QUORUM,
        without: "A watcher that has closed still answers hosts that have not joined the successor.",
        edits: &[
            IMPATIENT,
            Edit(
                "safety/quorum/position.rs",
                "Ballot::new(«None», joint)",
                "Some(joint.base)",
            ),
        ],
    },
    Safeguard {
        name: "WaitOutOldLeases",
        rules: QUORUM,
        without: "The successor is in force as soon as a majority has closed.",
        edits: &[
            IMPATIENT,
            Edit(
                "safety/quorum/changes.rs",
                "«now + quorum.timing.hold()»",
                "now",
            ),
        ],
    },
    Safeguard {
        name: "FloorFromOld",
        rules: QUORUM,
        without: "A new generation takes no floor from the watchers of the old.",
        edits: &[Edit(
            "safety/quorum/changes.rs",
            "self.floor = «self.floor.max(floor)»",
            "if force.is_on() { self.floor.max(floor) } else { self.floor }",
        )],
    },
    Safeguard {
        name: "MutedStayBehind",
        rules: QUORUM,
        without: "A member that is muted when its host leaves the old watchers may still resume.",
        edits: &[Edit(
            "safety/lease.rs",
            "if «now > self.proven_until()» {",
            "false",
        )],
    },
    Safeguard {
        name: "BlankHasNoVote",
        rules: QUORUM,
        without: "A watcher that has lost its disk grants slots under whatever file it has.",
        edits: &[Edit(
            "protocol/quorum/epochs.rs",
            "«self.own.ballot(cluster.name(cluster.me).fingerprint())»",
            "match self.accepted().whole { true => self.own.ballot(cluster.name(cluster.me).fingerprint()), false => crate::Ballot { open: base, joint: 0 } }",
        )],
    },
    Safeguard {
        name: "ForceOutranksEpochs",
        rules: QUORUM,
        without: "A survivor goes on from the greatest epoch on its own disk.",
        edits: &[Edit(
            "safety/quorum/changes.rs",
            "force), «force.stamp», true)",
            "0",
        )],
    },
    Safeguard {
        name: "ForceKeepsHold",
        rules: QUORUM,
        without: "A survivor may force a shorter timeout on the leases that it has granted.",
        edits: &[Edit(
            "protocol/quorum/changes.rs",
            "«is_survivor && newest.timing.hold() < base.timing.hold()»",
            "false",
        )],
    },
    Safeguard {
        name: "GiveWayToForce",
        rules: QUORUM,
        without: "A watcher that returns ignores a forced quorum.",
        edits: &[Edit(
            "safety/quorum/changes.rs",
            "if «theirs.base.is_none()» ||",
            "theirs.base.is_none() || theirs.force.stamp != ours.force.stamp",
        )],
    },
];
