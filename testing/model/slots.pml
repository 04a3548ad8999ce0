// One slot on each of N watchers, under `quorum`. The model defines LONGEST, the longest silence
// that it tells apart, and the variants that are named here.
//
// No packet is stored. A TAKE or RELEASE that was ever sent may arrive at any later time, again and
// again, or never. So may the acknowledgement of a grant.

#ifndef N
#define N 3
#endif
#ifndef T
#define T 3
#endif
#define MAJORITY (N / 2 + 1)
#define LEASE (KEEPS(LeaseAllowsDrift) -> T - DRIFT : T)
#define HOLD (KEEPS(AllowForDrift) -> H : T - DRIFT)

// Ids 0 and 1 are followed. Any other id is OTHER.
#define OTHER 2
#define NOBODY 3

typedef Watcher {
    byte occupant = NOBODY;
    bool released;
    byte silence;    // now - last_seen
    byte others;     // now - prior
    byte granted[2]; // What is left of the longest lease that this watcher's grants can prove.
    bool voted
}
Watcher watcher[N];

#define FREE(w) (watcher[w].released || watcher[w].silence >= HOLD)
#define GRANTS(w, id) (watcher[w].occupant == id -> !watcher[w].released : FREE(w))

inline grant(w, id, records_prior) {
    WHEN(watcher[w].occupant != id && !watcher[w].released && records_prior,
        watcher[w].others = watcher[w].silence);
    watcher[w].occupant = id;
    watcher[w].released = false;
    watcher[w].silence = 0
}

// Nothing depends on the silence of a released slot.
inline release(w) {
    watcher[w].released = true;
    watcher[w].silence = LONGEST
}

// Answers that are on their way survive.
inline restart(w) {
    watcher[w].occupant = NOBODY;
    watcher[w].released = false;
    watcher[w].silence = (KEEPS(StartIsHeard) -> 0 : LONGEST);
    watcher[w].others = watcher[w].silence
}

inline age_slots() {
    EACH(i, N) { UP(watcher[i].silence, LONGEST); UP(watcher[i].others, LONGEST) }
}

inline age_grants(id) {
    EACH(i, N) { WHEN(KEEPS(CountFromBefore), DOWN(watcher[i].granted[id])) }
}

#define PROVES(w, id, left) (w < N && watcher[w % N].granted[id] >= left)
// The majority-th newest grant leaves at least `left`.
#define PROVEN(id, left) (PROVES(0, id, left) + PROVES(1, id, left) + PROVES(2, id, left) + \
    PROVES(3, id, left) + PROVES(4, id, left) >= MAJORITY - !KEEPS(MajorityGrants))

#define KEY(w) ((((((watcher[w].occupant * 2 + watcher[w].released) * 16 + \
    watcher[w].silence) * 16 + watcher[w].others) * 8 + watcher[w].granted[0]) * 8 + \
    watcher[w].granted[1]) * 2 + watcher[w].voted)

inline swap_watchers() {
    SWAP(watcher, occupant); SWAP(watcher, released); SWAP(watcher, silence); SWAP(watcher, others);
    SWAP(watcher, granted[0]); SWAP(watcher, granted[1]); SWAP(watcher, voted)
}
