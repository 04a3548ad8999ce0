// `quorum`: one member and its verdicts, while the timeout and the watchers change.
//
// A heartbeat or a round of questions is one step, which reaches any watchers, and clocks agree:
// `quorum-verdict` covers trips and drift. A rival's claim needs the same silence as a verdict and
// changes the same tokens, so this stands for single holding too.

mtype = {
    JointCountsNew,   // breaks Accuracy
    JointLeaseIsLess, // breaks Accuracy
    JointHoldIsMore,  // breaks Accuracy
    MajorityCloses,   // breaks Accuracy
    OneSuccessor,     // breaks Accuracy
    OnePoll,          // breaks Accuracy
    ClosedRefusesOld, // breaks Accuracy
    ClosingIsFinal,   // breaks Accuracy
    ClosingIsDurable, // breaks Accuracy
    NewWaitsForOld,   // breaks Accuracy
    WaitOutOldLeases, // breaks Accuracy
    BlankHasNoVote,   // breaks Accuracy
    RecoveryQuorum,   // breaks Accuracy
    MutedStayBehind,  // breaks Accuracy
    BirthObeysBoth,   // breaks Accuracy
    LivesThrough,     // reachable
    ResumesInJoint,   // reachable
    DeadUnderNew      // reachable
}

#include "common.pml"

// Each process of `rounds` stands for one set of watchers that a step may reach.
#define set (_pid + 1)

// Each generation's lease, which is also its hold. NEW shortens it, and RIVAL lengthens it.
#ifndef T
#define T 2
#endif
#define LENGTH(g) (g == OLD -> T : (g == NEW -> T - 1 : T + 1))
#define LESS(b, n) (n != NONE && LENGTH(n) < LENGTH(b) && KEEPS(JointLeaseIsLess) -> LENGTH(n) : LENGTH(b))
#define MORE(b, n) (n != NONE && LENGTH(n) > LENGTH(b) && KEEPS(JointHoldIsMore) -> LENGTH(n) : LENGTH(b))
#define WAIT (KEEPS(WaitOutOldLeases) -> T : 0)

byte silence[5];
byte remembered; // The watchers whose present tokens the member knows.

inline restart(w) { silence[w] = 0; remembered = remembered & ~(1 << w) }
inline lost(w) { restart(w) }
inline recovered(w) { skip }
inline moved(w) { skip }
inline retired() { skip }

#include "generations.pml"

bool Accuracy = true;
bool born, opened, over, dead, was_muted;
byte base = OLD, next = NONE; // The label of the member's host.
byte lease;                   // Before the gate has opened, the time left for the first proof.
byte age;

inline settle() {
    CHECK(Accuracy, !(dead && opened && lease > 0));
    WHEN(born && lease == 0 && (over || !opened), over = true; remembered = 0);
    was_muted = was_muted || (SEEKS(LivesThrough) && opened && lease == 0);
    tidy()
}

inline heartbeat() {
    EACH(i, N) { WHEN(IN(set, i), silence[i] = 0) };
    WHEN(lease > 0, remembered = remembered | set);
    if
    :: MET(base, next, set & remembered) ->
        REACH(ResumesInJoint, opened && lease == 0 && next != NONE);
        REACH(LivesThrough, base == NEW && !was_muted && opened);
        lease = (opened && lease > LESS(base, next) -> lease : LESS(base, next));
        opened = true
    :: else
    fi
}

inline relabel(b, n) {
    over = over || (born && b != base && lease == 0 && KEEPS(MutedStayBehind));
    base = b;
    next = n;
    spare = (LESS(base, next) > age -> LESS(base, next) - age : 0);
    WHEN(born && !opened && spare < lease && KEEPS(BirthObeysBoth), lease = spare)
}

#define SILENT(w, hold) (!IN(set, w) || silence[w] >= hold)
#define VERDICT(b, n) \
    born && !dead && age >= MORE(b, n) && ALL_ADMIT(set, b, n) && MET(b, n, set) && \
        SILENT(0, MORE(b, n)) && SILENT(1, MORE(b, n)) && SILENT(2, MORE(b, n)) && \
        SILENT(3, MORE(b, n)) && SILENT(4, MORE(b, n)); \
    REACH(DeadUnderNew, b == NEW && opened); \
    dead = true; remembered = remembered & ~set

active [SETS] proctype rounds() {
    do
    POLLS
    :: STEP(born && !over && ALL_ADMIT(set, base, next); heartbeat())
    :: STEP(VERDICT(OLD, NONE))
    :: STEP(VERDICT(OLD, NEW))
    :: STEP(VERDICT(OLD, RIVAL))
    :: STEP(VERDICT(NEW, NONE))
    :: STEP(VERDICT(RIVAL, NONE))
    od
}

// Nothing depends on when a host changes its label, only on what it then does to its leases.
active proctype host() {
    do
    :: STEP(!born; born = true; lease = LESS(base, next))
    :: STEP(base == OLD; relabel(OLD, NONE))
    :: STEP(base == OLD; relabel(OLD, NEW))
    :: STEP(base == OLD; relabel(OLD, RIVAL))
    :: STEP(base == OLD && retiring != NONE && wait == 0; relabel(retiring, NONE))
    // A host that has no state counts by its file.
    :: STEP(!born; relabel(NEW, NONE))
    :: STEP(
        DOWN(lease); DOWN(wait);
        WHEN(born, UP(age, T + 1));
        EACH(i, N) { UP(silence[i], T + 1) }
    )
    od
}

active [N] proctype watchers() {
    do
    WATCHERS_STEPS((_pid % N))
    od
}
