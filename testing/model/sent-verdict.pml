// `sent`: one incarnation, the network, one watcher's receive rings, and its rounds of barriers.
//
// A flag stands for one or more heartbeats in the same place. A stray stamp, which may come at any
// time, stands for the rest of them, and for late, duplicated and rejected ones.

mtype = {
    CountFromBefore,      // breaks Accuracy
    ProofOfDeparture,     // breaks Accuracy
    AllowForLoss,         // breaks Accuracy
    AllowForDelay,        // breaks Accuracy
    AllowForDrift,        // breaks Accuracy
    NoLateExtension,      // breaks Accuracy
    ShutBeforeGoodbye,    // breaks Accuracy
    EveryQueue,           // breaks Accuracy
    FreshNonce,           // breaks Accuracy
    SilentBeforeBarrier,  // breaks Accuracy
    RereadStamp,          // breaks Accuracy
    DropEvidence,         // breaks Accuracy
    StartIsLoss,          // breaks Accuracy
    MissingBarrierIsLoss, // breaks Accuracy
    UnknownIsHeard,       // breaks Accuracy
    StampBeforeAck,       // breaks Accuracy
    DeadBySilence,        // reachable
    LongLife              // reachable
}

#ifndef T
#define T 4
#endif
#ifndef DELAY
#define DELAY 1
#endif
#ifndef L
#define L 1
#endif
#ifndef QUEUES
#define QUEUES 2
#endif
#define LEASE (T - DELAY * KEEPS(AllowForDelay) - DRIFT * KEEPS(AllowForDrift))
#include "common.pml"

bool Accuracy = true;
bool born, open, shut, dead;
byte lease;
byte age; bool opened; // Only for the goals.
// What is left of a lease from each of the last heartbeats to depart, newest first. `before` is
// taken to be the departure, and the proof to be in hand. The sender may use any shorter lease.
byte departed[L + 1];

byte lost;              // Heartbeats in a row that the network lost or made late.
bool flying[DELAY + 1]; // Heartbeats that must arrive within this many ticks.
bool deaf;              // The link loses everything and shows nothing.
bool dropped;           // The counters have changed since they were read.

#define NONE 0
#define SENT 1
#define QUEUED 2
#define BACK 3
typedef Ring {
    bool ahead;  // Heartbeats that are ahead of the barrier, if there is one.
    byte barrier;
    bool behind
}
Ring ring[QUEUES];

#define IDLE 0
#define WAITING 1
#define COMPLETE 2
#define COUNTED 3
byte round;
bool known;
byte silence;          // Since the last stamp or possible loss.
bool ripe;             // It had reached T when the round started, and still lasts.
#define STARTING 1
#define MISSED 2
byte doubt = STARTING; // A possible loss, noticed when a round next completes.

#define PASSES (open && !shut && lease > 0)
#define MAY_EXTEND (born && !shut && (lease > 0 || !KEEPS(NoLateExtension)))
#define PROVEN departed[L * KEEPS(AllowForLoss)]

#define KEY(q) (ring[q].barrier * 4 + ring[q].ahead * 2 + ring[q].behind)
inline swap_rings() { SWAP(ring, ahead); SWAP(ring, barrier); SWAP(ring, behind) }

// What can no longer matter is cleared, to keep the search small.
inline settle() {
    CHECK(Accuracy, !(dead && PASSES));
    REACH(LongLife, PASSES && age == 2 * T);
    if
    :: born && !MAY_EXTEND ->
        shut = true; open = false; lease = 0; lost = 0;
        EACH(i, L + 1) { departed[i] = 0 }
    :: else
    fi;
    if
    :: dead ->
        round = IDLE; known = true; silence = 0; ripe = false; doubt = NONE;
        deaf = false; dropped = false; lost = 0;
        EACH(i, DELAY + 1) { flying[i] = false };
        EACH(i, QUEUES) { ring[i].ahead = false; ring[i].barrier = NONE; ring[i].behind = false }
    :: else
    fi;
    SORT(QUEUES, KEY, swap_rings)
}

inline fast_tick() {
    UP(silence, T);
    WHEN(born && SEEKS(LongLife), UP(age, 2 * T))
}

inline slow_tick() {
    DOWN(lease);
    EACH(i, L + 1) { WHEN(KEEPS(CountFromBefore), DOWN(departed[i])) };
    EACH(i, DELAY) { flying[i] = flying[i + 1] };
    flying[DELAY] = false
}

inline note_loss() { silence = 0; ripe = false }

inline stamp() {
    known = true;
    silence = 0;
    WHEN(KEEPS(RereadStamp), ripe = false)
}

inline depart() {
    EACH(i, L) { departed[L - i] = departed[L - i - 1] };
    departed[0] = LEASE
}

// The earliest deadline is met first. Heartbeats are alike, so that covers reordering.
#define IN_FLIGHT(d) (d <= DELAY && flying[d % (DELAY + 1)])
#define ANY_IN_FLIGHT (IN_FLIGHT(0) || IN_FLIGHT(1) || IN_FLIGHT(2))
inline land() {
    i = 0;
    do :: !flying[i] -> i++ :: else -> break od;
    flying[i] = false
}

inline end_round() {
    round = IDLE;
    ripe = false;
    EACH(i, QUEUES) {
        if
        :: ring[i].barrier == QUEUED && !KEEPS(FreshNonce)
        :: else ->
            ring[i].barrier = NONE;
            ring[i].ahead = ring[i].ahead || ring[i].behind;
            ring[i].behind = false
        fi
    }
}

inline barrier_returns(q) {
    ring[q].barrier = BACK;
    ring[q].ahead = ring[q].behind;
    ring[q].behind = false;
    count = 0;
    EACH(i, QUEUES) { count = count + (ring[i].barrier == BACK) };
    if
    :: round == WAITING && (count == QUEUES || !KEEPS(EveryQueue)) ->
        round = COMPLETE;
        WHEN(doubt == STARTING && KEEPS(StartIsLoss), note_loss());
        WHEN(doubt == MISSED && KEEPS(MissingBarrierIsLoss), note_loss());
        doubt = NONE
    :: else
    fi
}

// Any heartbeat may land in any ring, and a ring may stall for any time.
active [QUEUES] proctype rings() {
    do
    :: STEP(
        ANY_IN_FLIGHT && !deaf;
        land();
        if
        :: ring[_pid].barrier == QUEUED -> ring[_pid].behind = true
        :: else -> ring[_pid].ahead = true
        fi
    )
    :: STEP(ring[_pid].barrier == SENT && !deaf; ring[_pid].barrier = QUEUED)
    // A spare barrier of the last round lands late.
    :: STEP(!KEEPS(FreshNonce) && round == IDLE && !deaf; ring[_pid].barrier = QUEUED)
    :: STEP(ring[_pid].ahead; ring[_pid].ahead = false; stamp())
    :: STEP(ring[_pid].barrier == QUEUED && !ring[_pid].ahead; barrier_returns(_pid))
    od
}

active proctype link() {
    do
    :: STEP(ANY_IN_FLIGHT && (deaf || FULL_OR(DropEvidence)); land(); dropped = dropped || !deaf)
    :: STEP(born; stamp())
    :: STEP(FULL_OR(StartIsLoss) || FULL_OR(MissingBarrierIsLoss); deaf = true)
    // The rule assumes that deafness lasts from the agent's start, or until a round has failed.
    :: STEP(doubt != NONE; deaf = false)
    od
}

active proctype sender() {
    do
    :: STEP(!born; born = true; lease = LEASE)
    :: STEP(MAY_EXTEND; depart(); lost = 0; flying[DELAY] = true)
    :: STEP(MAY_EXTEND && lost < L; depart(); lost++)
    :: STEP(MAY_EXTEND && !KEEPS(ProofOfDeparture); depart())
    // An acknowledgement. The heartbeat is taken to be built, stamped and answered in an instant,
    // since any delay only shortens the lease.
    :: STEP(MAY_EXTEND; WHEN(KEEPS(StampBeforeAck), stamp()); lease = LEASE; open = true)
    :: STEP(MAY_EXTEND && !open && PROVEN > 0; open = true; opened = SEEKS(DeadBySilence))
    :: STEP(MAY_EXTEND && open && PROVEN > lease; lease++)
    :: STEP(born; shut = true)
    :: STEP((shut || !KEEPS(ShutBeforeGoodbye)) && !SEEKS(DeadBySilence); dead = true)
    od
}

active proctype watcher() {
    do
    // A question names the id.
    :: STEP(born && !known; known = true; WHEN(KEEPS(UnknownIsHeard), note_loss()))
    :: STEP(
        round == IDLE;
        round = WAITING;
        ripe = silence == T;
        EACH(i, QUEUES) { WHEN(ring[i].barrier != QUEUED, ring[i].barrier = SENT) }
    )
    :: STEP(round == WAITING; WHEN(doubt == NONE, doubt = MISSED); end_round())
    :: STEP(
        round == COMPLETE;
        round = COUNTED;
        WHEN(dropped && KEEPS(DropEvidence), note_loss());
        dropped = false
    )
    :: STEP(
        round == COUNTED;
        WHEN(known && (KEEPS(SilentBeforeBarrier) -> ripe : silence == T), dead = true);
        REACH(DeadBySilence, dead && shut && opened);
        end_round()
    )
    // The agent restarts, the host reboots, or the hooks are detached for a while. What was in the
    // rings and the counters is gone.
    :: STEP(
        FULL_OR(StartIsLoss);
        end_round();
        EACH(i, QUEUES) { ring[i].ahead = false };
        note_loss();
        dropped = false;
        doubt = STARTING
    )
    od
}

CLOCKS(!flying[0])
