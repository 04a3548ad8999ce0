// `quorum`: one incarnation X, the slot of its name, and rounds of questions about X or the name.

mtype = {
    MajorityGrants,    // breaks Accuracy
    MajorityVotes,     // breaks Accuracy
    CountFromBefore,   // breaks Accuracy
    NoLateExtension,   // breaks Accuracy
    AllowForDrift,     // breaks Accuracy
    LeaseAllowsDrift,  // breaks Accuracy
    AllowForTrip,      // breaks Accuracy
    TripAllowsDrift,   // breaks Accuracy
    FreshNonce,        // breaks Accuracy
    WaitOutBirth,      // breaks Accuracy
    StartIsHeard,      // breaks Accuracy
    RecordPrior,       // breaks Accuracy
    ShutBeforeRelease, // breaks Accuracy
    NameSeesOccupant,  // breaks Accuracy
    DeadBySilence,     // reachable
    DeadByRelease,     // reachable
    DeadName,          // reachable
    LongLife           // reachable
}

#define TRIP (KEEPS(TripAllowsDrift) -> T - DRIFT : T)
#define LONGEST (H + TRIP)
#include "common.pml"
#include "slots.pml"

#define X 0

bool Accuracy = true;
bool born, open, shut, dead;
byte lease;
byte age;   // The asker may know X from its birth.
bool asking, about_name;
byte trip;

#define PASSES (open && !shut && lease > 0)
#define MAY_EXTEND (born && !shut && (lease > 0 || !KEEPS(NoLateExtension)))

// A question about the name takes its newest incarnation to be another one, and dead. X is then the
// "other id", and shows in the same field as in a question about X.
#define SEES_X(w) (watcher[w].occupant == X && (KEEPS(NameSeesOccupant) || !about_name))
#define SILENCE(w) (SEES_X(w) -> watcher[w].silence : watcher[w].others)
// The trip so far is the least that the asker can measure, for this answer or for the round.
#define VOTES(w) (SILENCE(w) >= HOLD + (KEEPS(AllowForTrip) -> trip : 0))

inline end_round() {
    asking = false; about_name = false; trip = 0;
    EACH(i, N) { WHEN(KEEPS(FreshNonce), watcher[i].voted = false) }
}

inline settle() {
    CHECK(Accuracy, !(dead && PASSES));
    REACH(LongLife, PASSES && age == H);
    SORT(N, KEY, swap_watchers)
}

inline fast_tick() {
    age_slots();
    WHEN(born, UP(age, H))
}

inline slow_tick() {
    DOWN(lease);
    age_grants(X);
    if
    :: asking && trip < TRIP -> trip++
    :: asking && trip == TRIP -> end_round()
    :: else
    fi
}

inline vote(w) {
    watcher[w].voted = true;
    count = 0;
    EACH(i, N) { count = count + watcher[i].voted };
    if
    :: count >= MAJORITY - !KEEPS(MajorityVotes) ->
        REACH(DeadBySilence, open && !shut && !about_name);
        REACH(DeadName, about_name);
        dead = true;
        end_round()
    :: else
    fi
}

active [N] proctype watchers() {
    do
    :: STEP(
        born && GRANTS(_pid, X);
        grant(_pid, X, true);
        WHEN(!shut, watcher[_pid].granted[X] = LEASE)
    )
    // Another id takes the slot and releases it at once. If it stayed, it could only make the
    // watcher refuse X or withhold a vote, and loss does that too.
    :: STEP(
        FULL_OR(RecordPrior) && FREE(_pid);
        grant(_pid, OTHER, KEEPS(RecordPrior));
        release(_pid)
    )
    :: STEP(
        watcher[_pid].occupant == X && (shut || !KEEPS(ShutBeforeRelease));
        release(_pid)
    )
    :: STEP(FULL_OR(StartIsHeard); restart(_pid))
    :: STEP(asking && !watcher[_pid].voted && VOTES(_pid); vote(_pid))
    :: STEP(
        asking && watcher[_pid].occupant == X && watcher[_pid].released;
        REACH(DeadByRelease, true);
        dead = true;
        end_round()
    )
    od
}

active proctype sender() {
    do
    :: d_step { !born; born = true; lease = LEASE }
    :: STEP(MAY_EXTEND && !open && PROVEN(X, 1); open = true)
    :: STEP(MAY_EXTEND && open && PROVEN(X, lease + 1); lease++)
    :: STEP(
        (FULL_OR(DeadByRelease) || SEEKS(DeadName)) && born && !shut;
        shut = true; open = false; lease = 0;
        EACH(i, N) { watcher[i].granted[X] = 0 }
    )
    od
}

active proctype asker() {
    do
    :: d_step { !dead && !asking && born && (age == H || !KEEPS(WaitOutBirth)); asking = true }
    // An answer for the name speaks only of incarnations that were open at the question.
    :: d_step {
        (FULL_OR(NameSeesOccupant) || SEEKS(DeadName)) && !dead && !asking && PASSES;
        asking = true;
        about_name = true
    }
    od
}

CLOCKS(true)
