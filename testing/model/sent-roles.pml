// `sent`: N hosts claim one role, each with any number of incarnations and claims in turn.
//
// There is no clock. A lease may lapse at any time, and a rival's silence can be proven once all
// that lived on it when the silence began has lapsed, which sent-verdict.pml shows. A claim or a
// yield that was ever sent may arrive at any later time, again and again, or never.

mtype = {
    FreshClaim,        // breaks SingleHolding
    SilenceSinceClaim, // breaks SingleHolding
    TakeUnderLease,    // breaks SingleHolding
    HoldersNeverYield, // breaks SingleHolding
    YieldWithdraws,    // breaks SingleHolding
    QuietStart,        // breaks SingleHolding
    EveryRival,        // breaks SingleHolding
    FailoverBySilence, // reachable
    FailoverByYield    // reachable
}

#ifndef N
#define N 2
#endif
#ifndef RESTARTS
#define RESTARTS 1
#endif
#include "common.pml"

// The incarnations of a host that have a valid lease, as bits.
#define MEMBER 1
#define ORPHAN 2 // An earlier agent's, of which no record is left.

typedef Rival {
    bool cleared;  // It has yielded to our claim, or has been silent since.
    bool yielded;  // Its present claim is the one that we last yielded to.
    bool sent;     // We have sent a yield to its present claim.
    bool timing;   // We are timing a silence of it,
    byte outlasts  // which cannot be proven while these live.
}
typedef Host {
    byte live;
    byte holders;  // Those of `live` that took the role.
    bool member;   // The agent has a member, and has not yet learnt of its end.
    bool claiming;
    bool holding;
    bool quiet;
    Rival rival[N]
}
Host host[N];

bool SingleHolding = true;
bool had_holder, by_silence; // Only for the goals.

#define me host[_pid]
#define CLEARED(r) (r < N && me.rival[r % N].cleared)
#define WINS (CLEARED(0) + CLEARED(1) + CLEARED(2) >= N - 1 - !KEEPS(EveryRival))

inline lapse(which) {
    me.live = me.live & ~which;
    me.holders = me.holders & ~which;
    EACH(i, N) { host[i].rival[_pid].outlasts = host[i].rival[_pid].outlasts & ~which };
    tidy()
}

inline stop_timing(r) { me.rival[r].timing = false; me.rival[r].outlasts = 0 }

// Packets about the old claim may still be on their way, but its id is never used again.
inline withdraw() {
    me.claiming = false;
    me.holding = false;
    EACH(i, N) {
        me.rival[i].cleared = false;
        WHEN(KEEPS(SilenceSinceClaim), stop_timing(i));
        host[i].rival[_pid].yielded = false;
        WHEN(KEEPS(FreshClaim), host[i].rival[_pid].sent = false)
    };
    tidy()
}

// Roles::handle_claim, for the rival's present claim or for an old one.
inline hear_claim(r, present) {
    d_step {
        r < N && r != _pid && (host[r % N].claiming || !present) &&
            !me.quiet && !(me.holding && KEEPS(HoldersNeverYield));
        if
        :: me.holding || (present && me.rival[r % N].yielded) ->
            WHEN(present, me.rival[r % N].sent = true)
        :: !me.holding && !(present && me.rival[r % N].yielded) && (!me.claiming || r < _pid) ->
            me.rival[r % N].yielded = present;
            WHEN(present, me.rival[r % N].sent = true);
            WHEN(me.claiming && KEEPS(YieldWithdraws), withdraw())
        :: else
        fi
    }
}

inline hear_yield(r) {
    d_step {
        r < N && me.claiming && host[r % N].rival[_pid].sent;
        me.rival[r % N].cleared = true;
        stop_timing(r % N)
    }
}

inline begin_silence(r) {
    d_step {
        r < N && r != _pid && !CLEARED(r) && (me.claiming || !KEEPS(SilenceSinceClaim));
        me.rival[r % N].timing = true;
        me.rival[r % N].outlasts = host[r % N].live
    }
}

inline prove_silence(r) {
    d_step {
        r < N && me.claiming && me.rival[r % N].timing && me.rival[r % N].outlasts == 0;
        me.rival[r % N].cleared = true;
        stop_timing(r % N);
        by_silence = SEEKS(FailoverBySilence) || SEEKS(FailoverByYield)
    }
}

#define WITH_RIVAL(r) \
    :: hear_claim(r, true) :: hear_claim(r, false) :: hear_yield(r) \
    :: begin_silence(r) :: prove_silence(r)

// Its lease outlives the agent that forgot it, but not the next agent's quiet start.
#define ORPHANED(bits) bits = (bits -> ORPHAN : 0)

active [N] proctype hosts() {
    do
    WITH_RIVAL(0) WITH_RIVAL(1) WITH_RIVAL(2)
    :: d_step { !me.member; me.member = true; me.live = me.live | MEMBER }
    :: d_step { me.live & MEMBER; lapse(MEMBER) }
    :: d_step { me.live & ORPHAN; lapse(ORPHAN) }
    // The gate is shut, and the agent learns of it.
    :: d_step { me.member && !(me.live & MEMBER); me.member = false; withdraw() }
    :: d_step {
        !me.claiming && me.member && (me.live & MEMBER || !KEEPS(TakeUnderLease));
        me.claiming = true
    }
    :: d_step {
        me.claiming && !me.holding && !me.quiet && WINS &&
            (me.live & MEMBER || !KEEPS(TakeUnderLease));
        EACH(i, N) { CHECK(SingleHolding, host[i].holders == 0) };
        REACH(FailoverBySilence, had_holder && by_silence && host[(_pid + 1) % N].holding);
        REACH(FailoverByYield, had_holder && !by_silence);
        had_holder = SEEKS(FailoverBySilence) || SEEKS(FailoverByYield);
        me.holding = true;
        me.holders = me.live & MEMBER;
        tidy()
    }
    // The agent restarts, with no record of what it ran. A host has one orphan at most.
    :: d_step {
        RESTARTS && me.live != (MEMBER | ORPHAN);
        withdraw();
        me.member = false;
        me.quiet = KEEPS(QuietStart);
        ORPHANED(me.live);
        ORPHANED(me.holders);
        EACH(i, N) {
            stop_timing(i);
            me.rival[i].yielded = false;
            ORPHANED(host[i].rival[_pid].outlasts)
        };
        tidy()
    }
    :: d_step { me.quiet && !(me.live & ORPHAN); me.quiet = false }
    od
}
