// `quorum`: one incarnation X, the slot of its name, and rounds of questions about X or the name.
// A claim's lease could only keep X from adopting tokens and from passing packets, so X has none.

mtype = {
    MajorityGrants,    // breaks Accuracy
    MajorityVotes,     // breaks Accuracy
    CountFromBefore,   // breaks Accuracy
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
    CheckToken,        // breaks Accuracy
    AdoptUnderLease,   // breaks Accuracy
    MajorityResumes,   // breaks Accuracy
    ShutIsFinal,       // breaks Accuracy
    TokenOnRestart,    // breaks Accuracy
    TokenOnRetire,     // breaks Accuracy
    TokenOnChange,     // breaks Accuracy
    TokenOnSeal,       // breaks Accuracy
    SealBeforeVerdict, // breaks Accuracy
    NameNeedsSeal,     // breaks Accuracy
    AtomicSeal,        // breaks Accuracy
    TakeUnseals,       // breaks Accuracy
    DeadBySilence,     // reachable
    DeadByRelease,     // reachable
    DeadName,          // reachable
    LongLife,          // reachable
    Resumed,           // reachable
    ResumedPastSeal    // reachable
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

#define RUNS (lease > 0)
#define PASSES (open && RUNS)
#define MUTED (open && !RUNS)
// These goals are reached with no TAKE after the lapse.
#define ONLY_KEEPS (MUTED && (SEEKS(Resumed) || SEEKS(ResumedPastSeal)))

// A question about the name takes its newest incarnation to be another one, and dead. X is then the
// "other id", and shows in the same field as in a question about X.
#define SEES_X(w) (watcher[w].occupant == X && (KEEPS(NameSeesOccupant) || !about_name))
#define SILENCE(w) (SEES_X(w) -> watcher[w].silence : watcher[w].others)
// The trip so far is the least that the asker can measure, for this answer or for the round.
#define SILENT(w) (SILENCE(w) >= HOLD + (KEEPS(AllowForTrip) -> trip : 0))
#define NEEDS_SEAL (about_name -> KEEPS(NameNeedsSeal) : KEEPS(SealBeforeVerdict))
#define VOTES(w) (SILENT(w) && \
    (!SEES_X(w) || watcher[w].released || watcher[w].sealed || !NEEDS_SEAL))

inline end_round() {
    asking = false; about_name = false; trip = 0;
    EACH(i, N) { WHEN(KEEPS(FreshNonce), watcher[i].voted = false) }
}

inline settle() {
    CHECK(Accuracy, !(dead && PASSES));
    REACH(LongLife, PASSES && age == H);
    EACH(i, N * RUNS) { adopt(i) };
    // A gate that is shut, or has missed its first deadline, needs no grants.
    WHEN(born && !RUNS && !open, shut = true; EACH(i, N) { forget_grants(i) });
    SORT(N, KEY, swap_watchers)
}

inline fast_tick() {
    age_slots();
    WHEN(born, UP(age, H))
}

inline slow_tick() {
    DOWN(lease);
    age_grants();
    if
    :: asking && trip < TRIP -> trip++
    :: asking && trip == TRIP -> end_round()
    :: else
    fi
}

inline take(w) {
    spare = watcher[w].sealed && !KEEPS(TakeUnseals);
    grant(w, X, true);
    watcher[w].sealed = spare;
    acknowledge(w, RUNS)
}

inline seal(w) {
    watcher[w].sealed = true;
    new_token(w, TokenOnSeal)
}

inline vote(w) {
    watcher[w].voted = true;
    count = 0;
    EACH(i, N) { count = count + watcher[i].voted };
    if
    :: count >= MAJORITY - !KEEPS(MajorityVotes) ->
        REACH(DeadBySilence, open && !about_name);
        REACH(DeadName, about_name);
        dead = true;
        end_round()
    :: else
    fi
}

active [N] proctype watchers() {
    do
    :: STEP(born && (ONLY_KEEPS -> KEEP_GRANTS(_pid) : GRANTS(_pid, X)); take(_pid))
    // A SEAL of any asker, however late. Its answer is that of a PEEK in the next step. Only X's
    // seals matter.
    :: STEP(KEEP_GRANTS(_pid) && watcher[_pid].silence >= HOLD; seal(_pid))
    // Another CPU grants the slot between the reading of the silence and the seal.
    :: STEP(
        !KEEPS(AtomicSeal) && asking && KEEP_GRANTS(_pid) && !watcher[_pid].voted && SILENT(_pid);
        take(_pid); seal(_pid); vote(_pid)
    )
    // Another id takes the slot and releases it at once. If it stayed, it could only make the
    // watcher refuse X or withhold a vote, and loss does that too.
    :: STEP(
        (FULL_OR(RecordPrior) || !KEEPS(TokenOnChange)) && FREE(_pid);
        grant(_pid, OTHER, KEEPS(RecordPrior));
        release(_pid)
    )
    :: STEP(
        watcher[_pid].occupant == X && (shut || !KEEPS(ShutBeforeRelease));
        release(_pid)
    )
    :: STEP(FULL_OR(StartIsHeard) || !KEEPS(TokenOnRestart); restart(_pid))
    // The slot is retired, once it has nothing to tell but a long silence.
    :: STEP(
        FULL_OR(TokenOnRetire) &&
            watcher[_pid].silence == LONGEST && watcher[_pid].others == LONGEST;
        new_token(_pid, TokenOnRetire);
        watcher[_pid].occupant = NOBODY;
        watcher[_pid].released = false;
        watcher[_pid].sealed = false
    )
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
    :: STEP(RUNS && !open && PROVEN(counted, 1); open = true)
    :: STEP(PASSES && PROVEN(counted, lease + 1); lease++)
    :: STEP(
        MUTED && RESUMES;
        REACH(Resumed, true);
        REACH(ResumedPastSeal, PROOFS(sealed, 1) > 0);
        lease = 1
    )
    :: STEP(
        (FULL_OR(DeadByRelease) || !KEEPS(ShutIsFinal)) && born && !shut;
        shut = true; lease = 0;
        WHEN(KEEPS(ShutIsFinal), open = false)
    )
    od
}

active proctype asker() {
    do
    :: d_step { !dead && !asking && born && (age == H || !KEEPS(WaitOutBirth)); asking = true }
    // An answer for the name speaks only of incarnations that had opened by the question.
    :: d_step {
        (FULL_OR(NameSeesOccupant) || !KEEPS(NameNeedsSeal) || SEEKS(DeadName)) &&
            !dead && !asking && open;
        asking = true;
        about_name = true
    }
    od
}

CLOCKS(true)
