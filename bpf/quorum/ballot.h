// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Which labels a watcher answers. `Ballot` and `Admission` in the crates are the same logic.
#pragma once

#include "common/packet.h"

// The agent writes these a word at a time, and any mixture of old and new is safe.
__u64 ballot_open;
__u64 ballot_joint;
__u64 known_marks[4];

// How many upgrades came before this agent, and before the last that has taken over. An upgrade
// passes the map on. The voter of an earlier agent may linger, and its ballot is out of date.
const volatile __u64 rank;
MAP(successor, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1);

static __always_inline bool is_superseded(void) {
    __u32 first = 0;
    const __u64 *latest = bpf_map_lookup_elem(&successor, &first);
    return latest && *latest > rank;
}

static __always_inline bool is_admitted(const struct header *header) {
    __u64 open = READ_ONCE(ballot_open), joint = READ_ONCE(ballot_joint);
    __u64 next = header->hardware_address_and_ids & LABEL_NEXT_BITS;
    return (open && header->digest == open) || (joint && next && (header->digest ^ next) == joint);
}

static __always_inline bool is_known(const struct header *header) {
    __u64 next = header->hardware_address_and_ids & LABEL_NEXT_BITS;
    for (int i = 0; i < 4; i++) {
        __u64 mark = READ_ONCE(known_marks[i]);
        if (mark && (header->digest == mark || next == (mark & LABEL_NEXT_BITS)))
            return true;
    }
    return is_admitted(header);
}
