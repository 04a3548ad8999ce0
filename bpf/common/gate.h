// SPDX-License-Identifier: GPL-2.0-only OR MIT
// A member's record, and the one test of it that every gate makes.
#pragma once

#include "common/kernel.h"

// One incarnation's gate. A later agent must be able to shut it, and a map of maps takes records of
// only one size, so a new field comes out of `spare`.
struct gate {
    __u64 token; // Random, so that a later agent can tell this record from any other.
    __u64 incarnation;
    __u64 valid_until;
    __u64 shut; // Apart from valid_until, so that a late extension cannot undo it.
    __u64 muted;
    __u64 clock_stops_at; // These three are the member's own clock, which only programs read.
    __u64 clock_behind;
    __u64 clock_resumed;
    __u64 spare[8];
};

// Linux 6.1 takes a map into a map of maps only if both have types, not just sizes.
struct record {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct gate);
    __uint(max_entries, 1);
};

// A map of records. Without a use of its own, `struct gate` would be left out of the object's BTF.
#define RECORDS(name, entries, flags)                                                              \
    const struct gate *gate_type;                                                                  \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);                                                   \
        __uint(map_flags, flags);                                                                  \
        __type(key, __u64);                                                                        \
        __uint(max_entries, entries);                                                              \
        __array(values, struct record);                                                            \
    } name SEC(".maps")

static __always_inline struct gate *find_gate(void *records, __u64 key) {
    void *record = bpf_map_lookup_elem(records, &key);
    return record ? only_value(record) : 0;
}

static __always_inline bool is_open(const struct gate *gate) {
    return gate && !READ_ONCE(gate->shut) &&
           bpf_ktime_get_boot_ns() <= READ_ONCE(gate->valid_until);
}

// Counts a packet that is dropped. Returns false.
static __always_inline bool mute(struct gate *gate) {
    if (gate)
        __sync_fetch_and_add(&gate->muted, 1);
    return false;
}
