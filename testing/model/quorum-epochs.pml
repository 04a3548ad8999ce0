// `quorum`: the ledgers of one role. A claim wins only while every earlier winner is muted, and
// none of those resumes afterwards, which quorum-roles.pml shows.
//
// Any watcher may at any time receive a proposal of any epoch, from either candidate or from an
// incarnation that has ended. That covers max + 1, storing in advance, and all that a network does.

mtype = {
    MajorityTells,     // breaks EpochsGrow
    OnlyGreater,       // breaks EpochsGrow
    CheckOwner,        // breaks EpochsGrow
    RoundAfterWin,     // breaks EpochsGrow
    GrantUnderLease,   // breaks EpochsGrow
    TokenOnChange,     // breaks EpochsGrow
    TripAllowsDrift,   // breaks EpochsGrow
    TellOnlyDurable,   // breaks EpochsGrow
    SyncAtStart,       // breaks EpochsGrow
    AtomicWrite,       // breaks EpochsGrow
    BlankAbstains,     // breaks EpochsGrow
    WaitToRecover,     // breaks EpochsGrow
    RecoveryQuorum,    // breaks EpochsGrow
    TellFloor,         // breaks EpochsGrow
    SecondHolder,      // reachable
    StoredInAdvance,   // reachable
    Resumed,           // reachable
    GrantAfterRecovery // reachable
}

#ifndef N
#define N 3
#endif
#ifndef T
#define T 2
#endif
#ifndef EPOCHS
#define EPOCHS 2
#endif
#define MAJORITY (N / 2 + 1)
#define TRIP (KEEPS(TripAllowsDrift) -> T - DRIFT : T)
#include "common.pml"

// Owners 0 and 1 are the candidates. NOBODY also stands for incarnations that have ended.
#define NOBODY 2
#define UNTOLD 3 // Marks a floor that is left out of the answer to a blank watcher.
#define FLOOR (KEEPS(TellFloor) -> NOBODY : UNTOLD)

typedef Watcher {
    byte epoch;
    byte owner = NOBODY;
    bool blank;
    bool writing;
    bool read;   // The blank watcher has this one's answer.
    bool told[2] // The candidate has this one's answer, and it names the candidate.
}
Watcher watcher[N];

// One write is under way at a time. Writes on different watchers do not affect each other.
bool busy;
byte new_epoch, new_owner;
bool inherited; // The agent was killed, and its successor finds the write in the page cache.

bool recovering;
byte wait, floor, answers;

#define STANDBY 0
#define WON 1
#define MUTED 2
byte state[2];
byte asked[2]; // The epoch that the candidate's round is to confirm, or 0.
byte left[2];

bool EpochsGrow = true;
byte highest;
bool advance, recovered, resumed[2]; // Only for the goals.

#define ME (_pid - N)
#define LEAKS(w) (watcher[w].writing && (inherited || !KEEPS(TellOnlyDurable)))
#define EPOCH(w) (LEAKS(w) -> new_epoch : watcher[w].epoch)
#define OWNER(w) (LEAKS(w) -> new_owner : watcher[w].owner)

#define KEY(w) ((((((watcher[w].epoch * 4 + watcher[w].owner) * 2 + watcher[w].blank) * 2 + \
    watcher[w].writing) * 2 + watcher[w].read) * 2 + watcher[w].told[0]) * 2 + watcher[w].told[1])

inline swap_watchers() {
    SWAP(watcher, epoch); SWAP(watcher, owner); SWAP(watcher, blank); SWAP(watcher, writing);
    SWAP(watcher, read); SWAP(watcher, told[0]); SWAP(watcher, told[1])
}

inline settle() { SORT(N, KEY, swap_watchers) }

inline end_round(c) {
    asked[c] = 0; left[c] = 0;
    EACH(i, N) { watcher[i].told[c] = false }
}

inline fast_tick() { DOWN(wait) }

inline slow_tick() {
    EACH(j, 2) { DOWN(left[j]); WHEN(left[j] == 0, end_round(j)) }
}

inline begin_write(w, e, o) {
    watcher[w].writing = true; busy = true; new_epoch = e; new_owner = o
}

inline end_write(w) {
    if
    :: watcher[w].writing ->
        watcher[w].writing = false; busy = false; new_epoch = 0; new_owner = 0; inherited = false
    :: else
    fi
}

inline forget_answers() {
    floor = 0; answers = 0;
    EACH(i, N) { watcher[i].read = false }
}

inline restart(w) {
    end_write(w);
    WHEN(watcher[w].blank, wait = (KEEPS(WaitToRecover) -> H : 0); forget_answers())
}

inline propose(w, e, o) {
    d_step {
        !busy && !watcher[w].blank && e + !KEEPS(OnlyGreater) > watcher[w].epoch;
        begin_write(w, e, o)
    }
}

inline tell(w, c) {
    STEP(
        asked[c] > 0 && !watcher[w].blank && !watcher[w].told[c] && EPOCH(w) == asked[c] &&
            (OWNER(w) == c || !KEEPS(CheckOwner));
        watcher[w].told[c] = true
    )
}

#define LOSES_LEDGERS (FULL_OR(BlankAbstains) || !KEEPS(WaitToRecover) || \
    !KEEPS(RecoveryQuorum) || !KEEPS(TellFloor) || !KEEPS(TripAllowsDrift) || \
    SEEKS(GrantAfterRecovery))

#define PROPOSALS(e) \
    :: propose(_pid, e, 0) :: propose(_pid, e, 1) :: propose(_pid, e, NOBODY)

active [N] proctype watchers() {
    do
    PROPOSALS(1) PROPOSALS(2)
#if EPOCHS > 2
    PROPOSALS(3)
#endif
    :: tell(_pid, 0)
    :: tell(_pid, 1)
    :: STEP(
        watcher[_pid].writing;
        watcher[_pid].epoch = new_epoch;
        watcher[_pid].owner = new_owner;
        if
        :: watcher[_pid].blank ->
            watcher[_pid].blank = false;
            recovering = false;
            forget_answers();
            recovered = SEEKS(GrantAfterRecovery) && highest > 0
        :: else
        fi;
        end_write(_pid)
    )
    // The power fails before the write is durable.
    :: STEP(
        watcher[_pid].writing || watcher[_pid].blank;
        WHEN(!KEEPS(AtomicWrite), watcher[_pid].epoch = 0);
        restart(_pid)
    )
    // Only the agent dies. If the next one syncs what it finds, that is just a slow write.
    :: d_step { watcher[_pid].writing && !KEEPS(SyncAtStart); inherited = true }
    // The ledger is lost.
    :: STEP(
        !recovering && LOSES_LEDGERS;
        watcher[_pid].epoch = 0;
        watcher[_pid].owner = NOBODY;
        recovering = KEEPS(BlankAbstains);
        watcher[_pid].blank = recovering;
        restart(_pid)
    )
    :: STEP(
        recovering && wait == 0 && !watcher[_pid].blank && !watcher[_pid].read;
        watcher[_pid].read = true;
        answers++;
        WHEN(EPOCH(_pid) > floor && OWNER(_pid) != UNTOLD, floor = EPOCH(_pid))
    )
    :: STEP(
        watcher[_pid].blank && !busy && answers >= N - MAJORITY + KEEPS(RecoveryQuorum);
        begin_write(_pid, floor, FLOOR);
        forget_answers()
    )
    od
}

inline ask(c, e) {
    d_step {
        e <= EPOCHS && asked[c] == 0 && (state[c] != STANDBY || !KEEPS(RoundAfterWin));
        asked[c] = e;
        left[c] = TRIP
    }
}

// The candidate's place goes to a new incarnation.
inline end(c) {
    state[c] = STANDBY;
    advance = false; resumed[c] = false;
    end_round(c);
    EACH(i, N) { WHEN(watcher[i].owner == c, watcher[i].owner = NOBODY) };
    WHEN(busy && new_owner == c, new_owner = NOBODY);
    settle()
}

#define TOLD(w, c) (w < N && watcher[w % N].told[c])
#define CONFIRMED(c) (TOLD(0, c) + TOLD(1, c) + TOLD(2, c) + TOLD(3, c) + TOLD(4, c) >= \
    MAJORITY - !KEEPS(MajorityTells))

active [2] proctype candidates() {
    do
    :: d_step {
        state[ME] == STANDBY && state[1 - ME] != WON;
        state[ME] = WON;
        // A muted rival will never be granted the role, so it may as well end.
        WHEN(state[1 - ME] == MUTED && KEEPS(TokenOnChange) && KEEPS(GrantUnderLease), end(1 - ME));
        count = 0;
        EACH(i, N) { count = count + (watcher[i].owner == ME && watcher[i].epoch == EPOCHS) };
        advance = SEEKS(StoredInAdvance) && count >= MAJORITY;
        tidy()
    }
    :: ask(ME, 1) :: ask(ME, 2) :: ask(ME, 3)
    :: d_step {
        state[ME] == WON && (FULL_OR(TokenOnChange) || !KEEPS(GrantUnderLease) || SEEKS(Resumed));
        state[ME] = MUTED
    }
    // A round may span the lapse.
    :: d_step {
        state[ME] == MUTED && state[1 - ME] != WON && KEEPS(GrantUnderLease);
        state[ME] = WON;
        resumed[ME] = SEEKS(Resumed) && asked[ME] > 0
    }
    // The holder has no more to do with the ledgers, so it may as well end at once.
    :: d_step {
        (KEEPS(GrantUnderLease) -> state[ME] == WON : state[ME] != STANDBY) && CONFIRMED(ME);
        CHECK(EpochsGrow, asked[ME] > highest);
        REACH(SecondHolder, highest > 0);
        REACH(StoredInAdvance, highest > 0 && advance);
        REACH(Resumed, resumed[ME]);
        REACH(GrantAfterRecovery, recovered);
        highest = asked[ME];
        end(ME)
    }
    :: d_step { end(ME) }
    od
}

CLOCKS(true)
