// `quorum`: two hosts claim one role, each with any number of claims in turn. A member's own lease
// never lapses here, so only the claim's lease shuts the gate.

mtype = {
    MajorityGrants,    // breaks SingleHolding
    CountFromBefore,   // breaks SingleHolding
    NoLateExtension,   // breaks SingleHolding
    AllowForDrift,     // breaks SingleHolding
    StartIsHeard,      // breaks SingleHolding
    AtomicTake,        // breaks SingleHolding
    FreshClaim,        // breaks SingleHolding
    ShutBeforeRelease, // breaks SingleHolding
    GateObeysClaim,    // breaks SingleHolding
    FailoverBySilence, // reachable
    FailoverByRelease, // reachable
    // The slot's own allowance for drift covers for this one.
    LeaseAllowsDrift
}

#define LONGEST H
#include "common.pml"
#include "slots.pml"

bool SingleHolding = true;
bool won[2];
bool superseded[2]; // The rival has won since.
byte lease[2];
bool reused[2];     // A RELEASE of this id is on its way.
bool had_holder;

#define ME (_pid - N)
#define PASSES(c) (won[c] && (lease[c] > 0 || !KEEPS(GateObeysClaim)))

inline settle() {
    CHECK(SingleHolding, !(superseded[0] && PASSES(0)) && !(superseded[1] && PASSES(1)));
    SORT(N, KEY, swap_watchers)
}

inline fast_tick() { age_slots() }

inline slow_tick() {
    DOWN(lease[0]); DOWN(lease[1]);
    age_grants(0); age_grants(1)
}

inline take(w, c) {
    grant(w, c, true);
    watcher[w].granted[c] = LEASE;
    settle()
}

#define MAY_RELEASE(id) \
    (id == OTHER || (id < OTHER && (reused[id % 2] || !KEEPS(ShutBeforeRelease))))

active [N] proctype watchers() {
    do
    :: d_step { GRANTS(_pid, 0); take(_pid, 0) }
    :: d_step { GRANTS(_pid, 1); take(_pid, 1) }
    // Late packets of abandoned claims.
    :: STEP(
        FREE(_pid) || watcher[_pid].occupant == OTHER;
        grant(_pid, OTHER, true)
    )
    :: STEP(MAY_RELEASE(watcher[_pid].occupant); release(_pid))
    :: STEP(FULL_OR(StartIsHeard); restart(_pid))
    // Two CPUs find the slot free, and both write it.
    :: d_step {
        !KEEPS(AtomicTake) && FREE(_pid);
        watcher[_pid].granted[1] = LEASE;
        take(_pid, 0)
    }
    od
}

active [2] proctype claimants() {
    do
    :: STEP(
        !won[ME] && PROVEN(ME, 1);
        REACH(FailoverBySilence, won[1 - ME]);
        REACH(FailoverByRelease, had_holder);
        won[ME] = true;
        lease[ME] = 1;
        superseded[1 - ME] = won[1 - ME]
    )
    :: STEP(
        won[ME] && (lease[ME] > 0 || !KEEPS(NoLateExtension)) && PROVEN(ME, lease[ME] + 1);
        lease[ME]++
    )
    // Shut the gate, or crash, or give up a claim that has not won. The next claim has a new id.
    :: STEP(
        had_holder = SEEKS(FailoverByRelease) && PASSES(ME);
        won[ME] = false; superseded[ME] = false; lease[ME] = 0;
        reused[ME] = !KEEPS(FreshClaim);
        EACH(i, N) {
            watcher[i].granted[ME] = 0;
            WHEN(watcher[i].occupant == ME && !reused[ME], watcher[i].occupant = OTHER)
        }
    )
    od
}

CLOCKS(!had_holder)
