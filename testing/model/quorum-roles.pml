// `quorum`: two hosts claim one role, each with any number of claims in turn. They are alike, so it
// is enough to follow the lease and the gate of one, and the wins of its rival.
//
// A member's own lease never lapses here, and no slot is sealed or retired. Each of those could
// only keep the holder from adopting tokens, from resuming or from passing packets.

mtype = {
    MajorityGrants,    // breaks SingleHolding
    CountFromBefore,   // breaks SingleHolding
    AllowForDrift,     // breaks SingleHolding
    StartIsHeard,      // breaks SingleHolding
    AtomicTake,        // breaks SingleHolding
    FreshClaim,        // breaks SingleHolding
    ShutBeforeRelease, // breaks SingleHolding
    GateObeysClaim,    // breaks SingleHolding
    CheckToken,        // breaks SingleHolding
    AdoptUnderLease,   // breaks SingleHolding
    MajorityResumes,   // breaks SingleHolding
    TokenOnRestart,    // breaks SingleHolding
    TokenOnChange,     // breaks SingleHolding
    FailoverBySilence, // reachable
    FailoverByRelease, // reachable
    Resumed,           // reachable
    ResumedPastRival,  // reachable
    // The slot's own allowance for drift covers for this one.
    LeaseAllowsDrift
}

#define LONGEST H
#include "common.pml"
#include "slots.pml"

#define HOLDER 0
#define RIVAL 1

bool SingleHolding = true;
bool won;
bool superseded; // The rival has won since.
byte lease;
bool reused[2];  // A RELEASE of this id is on its way.
bool had_holder;

#define PASSES (won && (lease > 0 || !KEEPS(GateObeysClaim)))
#define MUTED (won && lease == 0)
// These goals are reached with no TAKE after the lapse.
#define ONLY_KEEPS (MUTED && (SEEKS(Resumed) || SEEKS(ResumedPastRival)))

// A claim that is still open adopts tokens too.
inline settle() {
    CHECK(SingleHolding, !(superseded && PASSES));
    EACH(i, N * !MUTED) { adopt(i) };
    SORT(N, KEY, swap_watchers)
}

inline fast_tick() { age_slots() }

inline slow_tick() { DOWN(lease); age_grants() }

inline take(w) {
    grant(w, HOLDER, false);
    acknowledge(w, !MUTED)
}

// The next claim has a new id.
inline abandon(c) {
    reused[c] = !KEEPS(FreshClaim);
    EACH(i, N) { WHEN(watcher[i].occupant == c && !reused[c], watcher[i].occupant = OTHER) }
}

#define MAY_RELEASE(id) \
    (id == OTHER || (id < OTHER && (reused[id % 2] || !KEEPS(ShutBeforeRelease))))
#define RIVAL_IN(w) (watcher[w].occupant == RIVAL)

active [N] proctype watchers() {
    do
    :: STEP((ONLY_KEEPS -> KEEP_GRANTS(_pid) : GRANTS(_pid, HOLDER)); take(_pid))
    :: STEP(GRANTS(_pid, RIVAL); grant(_pid, RIVAL, false); watcher[_pid].granted[RIVAL] = LEASE)
    // Late packets of abandoned claims.
    :: STEP(FREE(_pid) || watcher[_pid].occupant == OTHER; grant(_pid, OTHER, false))
    :: STEP(MAY_RELEASE(watcher[_pid].occupant); release(_pid))
    :: STEP(FULL_OR(StartIsHeard) || !KEEPS(TokenOnRestart); restart(_pid))
    // Two CPUs find the slot free, and both write it.
    :: STEP(!KEEPS(AtomicTake) && FREE(_pid); watcher[_pid].granted[RIVAL] = LEASE; take(_pid))
    od
}

// A claim may stay open for any time, but wins only with a proof that has not run out.
active proctype holder() {
    do
    :: STEP(!won && PROVEN(counted, 1); won = true; lease = 1)
    :: STEP(lease > 0 && PROVEN(counted, lease + 1); lease++)
    :: STEP(
        MUTED && RESUMES;
        REACH(Resumed, true);
        REACH(ResumedPastRival, RIVAL_IN(0) || RIVAL_IN(1) || RIVAL_IN(2));
        lease = 1
    )
    // Shut the gate, or crash, or give up a claim that has not been granted.
    :: STEP(
        had_holder = SEEKS(FailoverByRelease) && PASSES;
        won = false; superseded = false; lease = 0;
        EACH(i, N) { forget_grants(i) };
        abandon(HOLDER)
    )
    od
}

active proctype rival() {
    do
    :: STEP(
        PROVEN(granted[RIVAL], 1);
        REACH(FailoverBySilence, won);
        REACH(FailoverByRelease, had_holder);
        superseded = won
    )
    :: STEP(EACH(i, N) { watcher[i].granted[RIVAL] = 0 }; abandon(RIVAL))
    od
}

CLOCKS(!had_holder)
