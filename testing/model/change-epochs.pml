// `quorum`: epochs, while the watchers change. No number is stored: a grant is greater than all before
// it exactly if it rests on a watcher whose ledger has reached the last.

mtype = {
    JointCountsNew,   // breaks EpochsGrow
    MajorityCloses,   // breaks EpochsGrow
    OneSuccessor,     // breaks EpochsGrow
    OnePoll,          // breaks EpochsGrow
    ClosedRefusesOld, // breaks EpochsGrow
    ClosingIsFinal,   // breaks EpochsGrow
    ClosingIsDurable, // breaks EpochsGrow
    NewWaitsForOld,   // breaks EpochsGrow
    BlankHasNoVote,   // breaks EpochsGrow
    RecoveryQuorum,   // breaks EpochsGrow
    FloorFromOld,     // breaks EpochsGrow
    GrantInJoint,     // reachable
    GrantUnderNew     // reachable
}

#include "common.pml"

// Each process of `rounds` stands for one set of watchers that a step may reach.
#define set (_pid + 1)

#define WAIT 0

byte reached = 255; // The watchers whose ledgers have reached the last epoch that was granted.
bool floor_reached; // So has the floor that comes with the news that the successor is in force.

inline lost(w) { reached = reached & ~(1 << (w)) }
inline recovered(w) { WHEN(reached & set, reached = reached | (1 << (w))) }
inline moved(w) { WHEN(floor_reached && KEEPS(FloorFromOld), reached = reached | (1 << (w))) }
inline retired() { floor_reached = (reached & set) != 0 }

#include "generations.pml"

bool EpochsGrow = true;

inline settle() { tidy() }

#define IS_WHOLE(w) (!IN(set, w) || disk[w % N].whole || !KEEPS(BlankHasNoVote))
#define GRANT(b, n) \
    ALL_ADMIT(set, b, n) && MET(b, n, set) && \
        IS_WHOLE(0) && IS_WHOLE(1) && IS_WHOLE(2) && IS_WHOLE(3) && IS_WHOLE(4); \
    CHECK(EpochsGrow, (reached & set) != 0); \
    REACH(GrantInJoint, n != NONE && retiring != NONE); \
    REACH(GrantUnderNew, b == NEW); \
    reached = set; floor_reached = false

// Watchers that close for different successors can stop all steps. Only safety is checked.
active [SETS] proctype rounds() {
end:
    do
    POLLS
    :: STEP(GRANT(OLD, NONE))
    :: STEP(GRANT(OLD, NEW))
    :: STEP(GRANT(OLD, RIVAL))
    :: STEP(GRANT(NEW, NONE))
    :: STEP(GRANT(RIVAL, NONE))
    od
}

active [N] proctype watchers() {
end:
    do
    WATCHERS_STEPS((_pid % N))
    od
}
