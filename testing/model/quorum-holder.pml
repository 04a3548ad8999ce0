// `quorum`: one incarnation with both leases, its name's and a claim's, across upgrades.
//
// There is one watcher, so the two entries of `watcher` are its two slots. quorum-verdict.pml and
// quorum-roles.pml have the majorities, the round trips and the questions at birth.

mtype = {
    GateObeysName,     // breaks Accuracy
    GateObeysClaim,    // breaks SingleHolding
    AdoptUnderName,    // breaks Accuracy
    AdoptUnderClaim,   // breaks SingleHolding
    UpgradeObeysName,  // breaks Accuracy
    UpgradeObeysClaim, // breaks SingleHolding
    Resumed,           // reachable
    ResumedUpgraded,   // reachable
    // The other models remove these.
    CountFromBefore, AllowForDrift, LeaseAllowsDrift, StartIsHeard,
    CheckToken, AdoptUnderLease, TokenOnRestart, TokenOnChange
}

#define N 2
#define LONGEST H
#include "common.pml"
#include "slots.pml"

#define NAME 0
#define ROLE 1
#define MINE 0

bool Accuracy = true, SingleHolding = true;
bool born, open, won, dead, superseded;
byte lease[2];
bool lapsed, upgraded; // Only for the goals.

#define NAME_RUNS (lease[NAME] > 0)
#define CLAIM_RUNS (!won || lease[ROLE] > 0)
#define PASSES (open && (NAME_RUNS || won && !KEEPS(GateObeysName)) && \
    (CLAIM_RUNS || !KEEPS(GateObeysClaim)))
#define ADOPTS ((NAME_RUNS || won && !KEEPS(AdoptUnderName)) && \
    (CLAIM_RUNS || !KEEPS(AdoptUnderClaim)))
#define FOR_GOAL (SEEKS(Resumed) || SEEKS(ResumedUpgraded))

inline settle() {
    CHECK(Accuracy, !(dead && PASSES));
    CHECK(SingleHolding, !(superseded && PASSES));
    REACH(Resumed, lapsed && won && PASSES);
    REACH(ResumedUpgraded, upgraded && won && PASSES);
    WHEN(FOR_GOAL && won && !NAME_RUNS && !CLAIM_RUNS, lapsed = true);
    WHEN(!won, lease[ROLE] = 0);
    EACH(i, N * ADOPTS) { adopt(i) };
    tidy()
}

inline fast_tick() { age_slots() }

inline slow_tick() { DOWN(lease[NAME]); DOWN(lease[ROLE]); age_grants() }

// The next claim has a new id.
inline abandon() {
    won = false; superseded = false; lapsed = false; upgraded = false;
    forget_grants(ROLE);
    WHEN(watcher[ROLE].occupant == MINE, watcher[ROLE].occupant = OTHER)
}

active [N] proctype slots() {
    do
    :: STEP(
        born && (lapsed -> KEEP_GRANTS(_pid) : GRANTS(_pid, MINE));
        grant(_pid, MINE, _pid == NAME);
        acknowledge(_pid, ADOPTS)
    )
    :: STEP(FREE(_pid) || watcher[_pid].occupant == OTHER; grant(_pid, OTHER, _pid == NAME))
    :: STEP(watcher[_pid].occupant == OTHER; release(_pid))
    :: STEP(
        KEEP_GRANTS(_pid) && watcher[_pid].silence >= HOLD;
        watcher[_pid].sealed = true; watcher[_pid].remembered = false
    )
    od
}

#define SILENT (watcher[NAME].occupant == MINE -> \
    watcher[NAME].silence >= HOLD && watcher[NAME].sealed : watcher[NAME].others >= HOLD)

active proctype peers() {
    do
    :: STEP(restart(NAME); restart(ROLE))
    :: STEP(open && SILENT; dead = true)
    // With one watcher, a rival wins by one grant.
    :: STEP(FREE(ROLE); grant(ROLE, OTHER, false); superseded = won)
    od
}

#define GATE (won && lease[ROLE] < lease[NAME] -> lease[ROLE] : lease[NAME])

active proctype agent() {
    do
    :: STEP(!born; born = true; lease[NAME] = LEASE)
    :: STEP(!open && NAME_RUNS && watcher[NAME].counted > 0; open = true)
    :: STEP(open && watcher[NAME].counted > lease[NAME]; lease[NAME]++)
    :: STEP(open && !won && watcher[ROLE].counted > 0; won = true; lease[ROLE] = 1)
    :: STEP(won && watcher[ROLE].counted > lease[ROLE]; lease[ROLE]++)
    // A claim that has not been granted is given up with the gate open.
    :: STEP(abandon())
    // The new agent takes the gate's deadline for both leases, and has tokens but no grants.
    :: STEP(
        open;
        spare = GATE;
        WHEN(won && !KEEPS(UpgradeObeysName), spare = lease[ROLE]);
        WHEN(!KEEPS(UpgradeObeysClaim), spare = lease[NAME]);
        lease[NAME] = spare; lease[ROLE] = spare;
        EACH(i, N) { watcher[i].granted[MINE] = 0; watcher[i].counted = 0 };
        upgraded = lapsed && !PASSES;
        WHEN(!won, abandon())
    )
    od
}

CLOCKS(true)
