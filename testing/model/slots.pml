// One slot on each of N watchers, under `quorum`. The model defines LONGEST, the longest silence
// that it tells apart, and the variants that are named here.
//
// No packet is stored. A TAKE or RELEASE that was ever sent may arrive at any later time, again and
// again, or never. So may the acknowledgement of a grant. A KEEP does what a TAKE does, or nothing,
// and the TAKE that is part of a RELEASE is like any other, so neither needs a step of its own.
//
// No token is stored either. Tokens never repeat, so it is enough to know whether id 0 remembers
// the present one. It handles every grant as early as it may adopt it, and remembers every token
// that it ever adopted. That covers grants out of order, and the older tokens of an upgrade.

#ifndef N
#define N 3
#endif
#ifndef T
#define T 3
#endif
#define MAJORITY (N / 2 + 1)
#define LEASE (KEEPS(LeaseAllowsDrift) -> T - DRIFT : T)
#define HOLD (KEEPS(AllowForDrift) -> H : T - DRIFT)

// Ids 0 and 1 are followed, and the lease of id 0. Any other id is OTHER.
#define OTHER 2
#define NOBODY 3

typedef Watcher {
    byte occupant = NOBODY;
    bool released;
    bool sealed;
    byte silence;    // now - last_seen
    byte others;     // now - prior
    byte granted[2]; // What is left of the longest lease that this watcher's grants can prove.
    byte counted;    // The same, of the grants to id 0 whose tokens it remembers.
    bool remembered; // Id 0 remembers the present token.
    bool voted
}
Watcher watcher[N];

#define FREE(w) (watcher[w].released || watcher[w].silence >= HOLD)
#define GRANTS(w, id) (watcher[w].occupant == id -> !watcher[w].released : FREE(w))
#define KEEP_GRANTS(w) (watcher[w].occupant == 0 && !watcher[w].released && !watcher[w].sealed)

inline new_token(w, rule) { WHEN(KEEPS(rule), watcher[w].remembered = false) }

inline grant(w, id, records_prior) {
    WHEN(watcher[w].occupant == 0 && id != 0, new_token(w, TokenOnChange));
    WHEN(watcher[w].occupant != id && !watcher[w].released && records_prior,
        watcher[w].others = watcher[w].silence);
    watcher[w].occupant = id;
    watcher[w].released = false;
    watcher[w].sealed = false;
    watcher[w].silence = 0
}

// A grant to id 0, whose lease is `running` or not.
inline acknowledge(w, running) {
    watcher[w].granted[0] = LEASE;
    WHEN(running || watcher[w].remembered || !KEEPS(CheckToken), watcher[w].counted = LEASE);
    WHEN(running || !KEEPS(AdoptUnderLease), watcher[w].remembered = true)
}

// A running lease adopts from every grant so far, even one that was made while it had lapsed.
inline adopt(w) {
    watcher[w].counted = watcher[w].granted[0];
    WHEN(KEEP_GRANTS(w), watcher[w].remembered = true)
}

inline forget_grants(w) {
    watcher[w].granted[0] = 0; watcher[w].counted = 0; watcher[w].remembered = false
}

// Nothing depends on the silence or the seal of a released slot.
inline release(w) {
    watcher[w].released = true;
    watcher[w].sealed = false;
    watcher[w].silence = LONGEST
}

// Answers that are on their way survive.
inline restart(w) {
    new_token(w, TokenOnRestart);
    watcher[w].sealed = false;
    watcher[w].occupant = NOBODY;
    watcher[w].released = false;
    watcher[w].silence = (KEEPS(StartIsHeard) -> 0 : LONGEST);
    watcher[w].others = watcher[w].silence
}

inline age_slots() {
    EACH(i, N) { UP(watcher[i].silence, LONGEST); UP(watcher[i].others, LONGEST) }
}

inline age_grants() {
    EACH(i, N * KEEPS(CountFromBefore)) {
        DOWN(watcher[i].granted[0]); DOWN(watcher[i].granted[1]); DOWN(watcher[i].counted)
    }
}

#define PROVES(w, field, left) (w < N && watcher[w % N].field >= left)
#define PROOFS(field, left) (PROVES(0, field, left) + PROVES(1, field, left) + \
    PROVES(2, field, left) + PROVES(3, field, left) + PROVES(4, field, left))
// The majority-th newest grant leaves at least `left`.
#define PROVEN(field, left) (PROOFS(field, left) >= MAJORITY - !KEEPS(MajorityGrants))
#define RESUMES (PROOFS(counted, 1) >= MAJORITY - !KEEPS(MajorityResumes))

#define KEY(w) (((((((((watcher[w].occupant * 2 + watcher[w].released) * 2 + \
    watcher[w].sealed) * 16 + watcher[w].silence) * 16 + watcher[w].others) * 8 + \
    watcher[w].granted[0]) * 8 + watcher[w].granted[1]) * 8 + watcher[w].counted) * 2 + \
    watcher[w].remembered) * 2 + watcher[w].voted)

inline swap_watchers() {
    SWAP(watcher, occupant); SWAP(watcher, released); SWAP(watcher, sealed);
    SWAP(watcher, silence); SWAP(watcher, others);
    SWAP(watcher, granted[0]); SWAP(watcher, granted[1]); SWAP(watcher, counted);
    SWAP(watcher, remembered); SWAP(watcher, voted)
}
