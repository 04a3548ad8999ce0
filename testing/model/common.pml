// Variants and clocks, for every model.
//
// `run` reads a model's variants from the comments of its first mtype. One that "breaks" a property
// removes a rule. One that is "reachable" keeps every rule and stops at a goal.

// `run` defines CHOSEN to read the environment, so one verifier serves all. Zero is the full model.
byte variant = c_expr { CHOSEN };
#define KEEPS(rule) (variant != rule)
#define SEEKS(goal) (variant == goal)
// Guards a kind of step that the other variants do not need, and fail sooner without.
#define FULL_OR(name) (variant == 0 || variant == name)

// A property is a variable so that the verifier prints its name.
#define CHECK(property, holds) property = (holds); assert(property)
#define REACH(goal, reached) CHECK(Unreached, !(SEEKS(goal) && (reached)))
bool Unreached = true;

#define UP(timer, cap) timer = (timer < (cap) -> timer + 1 : timer)
#define DOWN(timer) timer = (timer > 0 -> timer - 1 : 0)
#define WHEN(condition, action) if :: condition -> action :: else fi
#define EACH(i, count) for (i : 0 .. (count) - 1)

// Timers are relative and saturate, so runs are unbounded while the states are finite. Each reads
// the clock that is worst for safety: leases and round trips the slow one, silences and waits the
// fast one. The slow clock may miss one tick in any T.
#define DRIFT 1
#define H (T + DRIFT)
#define CLOCKS(slow_may_tick) \
    byte until_skip; \
    active proctype clocks() { \
        do \
        :: STEP(slow_may_tick; DOWN(until_skip); fast_tick(); slow_tick()) \
        :: STEP(until_skip == 0; until_skip = T - 1; fast_tick()) \
        od \
    }

// Scratch. A step clears it, or it would tell equal states apart.
byte i, j, count, spare;
inline tidy() { i = 0; j = 0; count = 0; spare = 0 }

// One indivisible step. The model's `settle` checks the state that it leaves.
#define STEP(body) d_step { body; settle() }

#define SWAP(array, field) \
    spare = array[j].field; array[j].field = array[j + 1].field; array[j + 1].field = spare

// Watchers and rings are interchangeable, so sorting them after each step merges states that
// differ only in their order.
#define SORT(n, key, swap) \
    EACH(i, n - 1) { EACH(j, n - 1 - i) { WHEN(key(j) > key(j + 1), swap()) } }; tidy()
