// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Stamps, signs of loss, and the queue that tells the agent. Whatever cannot be recorded here
// becomes a possible loss, which only ever delays a verdict.
#pragma once

#include "sent/state.h"

// Keyed by incarnation or by session. Both are random, so they share a map.
MAP(stamps, BPF_MAP_TYPE_HASH, __u64, struct stamp, 32768);

RING(events, 256 * 1024);

// An atomic maximum. It fails only if other CPUs win the race time after time.
static __always_inline bool raise(__u64 *value, __u64 to) {
    for (int tries = 0; tries < 4; tries++) {
        __u64 old = READ_ONCE(*value);
        if (old >= to || __sync_val_compare_and_swap(value, old, to) == old)
            return true;
    }
    return false;
}

static __always_inline void note(__u64 *evidence, enum why why) {
    // After lost races, a plain store of a fresh reading is as good as the winners' were.
    if (!raise(evidence, (bpf_ktime_get_boot_ns() | WHY_MASK) + 1 + why))
        READ_ONCE(*evidence) = (bpf_ktime_get_boot_ns() | WHY_MASK) + 1 + why;
}

__noinline int note_loss(enum why why) {
    note(&state.loss, why);
    return 0;
}

static __always_inline void stamp(__u64 *last_seen, __u64 time) {
    if (!raise(last_seen, time))
        note_loss(WHY_HOOK_MISSED);
}

static __always_inline struct stamp *stamp_of(__u64 id) {
    struct stamp *found = bpf_map_lookup_elem(&stamps, &id);
    if (!found) {
        struct stamp never = {};
        bpf_map_update_elem(&stamps, &id, &never, BPF_NOEXIST);
        found = bpf_map_lookup_elem(&stamps, &id);
    }
    if (!found)
        note_loss(WHY_HOOK_MISSED);
    return found;
}

// Returns whether the id is new.
__noinline int stamp_id(__u64 id, __u64 time) {
    struct stamp *entry = stamp_of(id);
    if (!entry)
        return false;
    bool unknown = !READ_ONCE(entry->last_seen);
    stamp(&entry->last_seen, time);
    return unknown;
}

// Whether a barrier has come in during the poll that this CPU is running.
MAP(barrier_in_poll, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, __u32, 1);
// Packets taken from each ring by an unbroken run of polls that used their whole budget.
MAP(busy_runs, BPF_MAP_TYPE_LRU_HASH, __u64, __u64, 4096);

// A ring can overflow with every counter at 0, but it has to be full first, and draining it then
// takes a run of exhausted polls. Shorter runs are ordinary load.
static __always_inline void weigh_poll(__u64 napi, __u64 work, bool exhausted) {
    __u64 *run = bpf_map_lookup_elem(&busy_runs, &napi);
    __u64 before = run ? *run : 0;
    if (!before && !exhausted)
        return;
    __u64 after = exhausted ? before + work : 0;
    if (before + work >= READ_ONCE(state.half_ring))
        note_loss(WHY_RING_OVERRUN);
    if (run)
        *run = after;
    else if (bpf_map_update_elem(&busy_runs, &napi, &after, BPF_ANY))
        note_loss(WHY_HOOK_MISSED);
}

// This fires after the poll, so the agent holds a barrier back until it gets EVENT_POLL_END.
SEC("tp_btf/napi_poll")
int on_poll(__u64 *args) {
    const struct napi_struct *napi = (void *)args[0];
    int work = args[1], budget = args[2];
    if (budget > 1 && work >= 0 && is_our_port(napi->dev))
        weigh_poll((__u64)napi, work, work >= budget - 1);

    __u32 *waiting = only_value(&barrier_in_poll);
    if (waiting && *waiting) {
        *waiting = false;
        struct event end = {.kind = EVENT_POLL_END,
                            .cpu = bpf_get_smp_processor_id(),
                            .watch = watch_on_arrivals()};
        bpf_ringbuf_output(&events, &end, sizeof(end), 0);
    }
    return 0;
}
