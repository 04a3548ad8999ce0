// The watchers' part in a live change, for the two models that follow one.
//
// OLD is in force at first. NEW and RIVAL are two files that may each succeed it, and any host may
// have any of them at any time. A poll is one step, since the other models show that a blank watcher
// outwaits every poll that counted it.
//
// The model defines the variants that are named here, WAIT, and what a watcher's memory does when it
// is `lost`, `recovered` or `moved`, and when OLD is `retired`.

#define OLD 0
#define NEW 1
#define RIVAL 2
#define NONE 3

// The lists, with a bit for each watcher. By default no two of their majorities need overlap.
#ifndef N
#define N 3
#define OLD_LIST 7
#define NEW_LIST 1
#define RIVAL_LIST 2
#endif
#if N == 3
#define SETS 7
#elif N == 4
#define SETS 15
#else
#define SETS 31
#endif
#define LIST(g) (g == OLD -> OLD_LIST : (g == NEW -> NEW_LIST : RIVAL_LIST))
#define IN(some, w) (((some) >> (w)) & 1)
#define SIZE(some) (IN(some, 0) + IN(some, 1) + IN(some, 2) + IN(some, 3) + IN(some, 4))
#define MAJORITY_OF(g, some) (2 * SIZE((some) & LIST(g)) > SIZE(LIST(g)))

// A packet's label is the generation that its sender counts by, and any other that it has joined.
#define MET(base, next, some) \
    (MAJORITY_OF(base, some) && \
        (next == NONE || !KEEPS(JointCountsNew) || MAJORITY_OF(next, (some) & LIST(base))))

typedef Disk {
    byte base = OLD;
    byte closed = NONE; // The successor that it has closed OLD for. It outlasts the move to that.
    bool whole = true   // It counts only on the list of its base.
}
Disk disk[N];

byte retiring = NONE; // A poll has shown a majority closed for this one,
byte wait;            // and so much of the wait is left.
byte counted[3];      // Those that have ever told that they are closed for each.

#define OPEN(w, g) (disk[w].whole && IN(LIST(g), w) && \
    disk[w].base == g && (g != OLD || disk[w].closed == NONE))
#define ADMITS(w, b, n) (w < N && ( \
    OPEN(w % N, b) || (b == OLD && n != NONE && disk[w % N].closed == n) || \
    (!KEEPS(ClosedRefusesOld) && disk[w % N].whole && disk[w % N].base == b) || \
    (!KEEPS(NewWaitsForOld) && disk[w % N].closed == b) || \
    (!KEEPS(BlankHasNoVote) && !disk[w % N].whole && disk[w % N].base == b)))
#define ADMITTING(b, n) (ADMITS(0, b, n) + 2 * ADMITS(1, b, n) + 4 * ADMITS(2, b, n) + \
    8 * ADMITS(3, b, n) + 16 * ADMITS(4, b, n))
#define ALL_ADMIT(some, b, n) (((some) & ADMITTING(b, n)) == (some))

#define CLOSED(w, g) (w < N && (disk[w % N].closed == g || \
    (!KEEPS(OneSuccessor) && disk[w % N].closed != NONE)))
#define ALL_CLOSED(g) (CLOSED(0, g) + 2 * CLOSED(1, g) + 4 * CLOSED(2, g) + 8 * CLOSED(3, g) + \
    16 * CLOSED(4, g) | counted[g])
#define RETIRES(g, some) (((some) & ALL_CLOSED(g)) == (some) && \
    (KEEPS(MajorityCloses) -> MAJORITY_OF(OLD, some) : (some) != 0))
// So many include one of every majority.
#define COVERS(g, some) (ALL_ADMIT(some, g, NONE) && \
    (2 * SIZE((some) & LIST(g)) >= SIZE(LIST(g)) || !KEEPS(RecoveryQuorum)))
#define WHOLE(w) (w >= N || !IN(LIST(disk[w % N].base), w) || disk[w % N].whole)
#define NONE_BLANK (WHOLE(0) && WHOLE(1) && WHOLE(2) && WHOLE(3) && WHOLE(4))

inline close(w, g) {
    disk[w].closed = g;
    WHEN(!KEEPS(OnePoll), counted[g] = counted[g] | (1 << (w)))
}

inline retire(g) {
    WHEN(retiring != g, retiring = g; wait = WAIT; retired())
}

inline move(w) {
    disk[w].base = retiring;
    disk[w].whole = disk[w].whole && IN(OLD_LIST & LIST(retiring), w);
    WHEN(disk[w].closed != retiring, disk[w].closed = NONE);
    moved(w)
}

// It comes back with any file.
inline lose(w, g) {
    disk[w].base = g;
    disk[w].closed = NONE;
    disk[w].whole = false;
    lost(w)
}

#define MAY_CLOSE(w) (OPEN(w, OLD) || (!KEEPS(ClosingIsFinal) && disk[w].whole && disk[w].base == OLD))
#define MAY_LOSE(w) (NONE_BLANK && disk[w].whole && SIZE(LIST(disk[w].base)) > 2)

#define WATCHERS_STEPS(w) \
    :: STEP(MAY_CLOSE(w); close(w, NEW)) \
    :: STEP(MAY_CLOSE(w); close(w, RIVAL)) \
    :: STEP(!KEEPS(ClosingIsDurable) && disk[w].base == OLD; disk[w].closed = NONE) \
    :: STEP(disk[w].base == OLD && retiring != NONE && wait == 0; move(w)) \
    :: STEP(MAY_LOSE(w); lose(w, OLD)) \
    :: STEP(MAY_LOSE(w); lose(w, NEW))

#define RECOVERS(w) \
    w < N && !disk[w % N].whole && IN(LIST(disk[w % N].base), w) && COVERS(disk[w % N].base, set); \
    disk[w % N].whole = true; recovered(w)

#define POLLS \
    :: STEP(RECOVERS(0)) \
    :: STEP(RECOVERS(1)) \
    :: STEP(RECOVERS(2)) \
    :: STEP(RECOVERS(3)) \
    :: STEP(RECOVERS(4)) \
    :: STEP(RETIRES(NEW, set); retire(NEW)) \
    :: STEP(RETIRES(RIVAL, set); retire(RIVAL))
