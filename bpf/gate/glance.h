// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Passes most packets on one byte of their source. It never drops one, and whatever it is not sure
// of gets the whole test.
#pragma once

#include "gate/connections.h"
#include "gate/fence_maps.h"

// Offsets from the start of the IP header, if TCP follows it directly.
enum { IPV4_NEXT = 9, IPV4_SOURCE_END = 15, IPV4_TCP_FLAGS = 33 };
enum { IPV6_NEXT = 6, IPV6_SOURCE_END = 23, IPV6_TCP_FLAGS = 53 };
#define GLANCE (IPV6_TCP_FLAGS + 1)

// How much of a packet `passes_at_a_glance` reads.
static __always_inline __u32 glance_length(__be16 type) {
    return type == bpf_htons(TYPE_IPV4) ? IPV4_TCP_FLAGS + 1 : IPV6_TCP_FLAGS + 1;
}

static __always_inline bool is_ordinary(__u8 next, __u8 flags) {
    return next == NEXT_TCP ? !(flags & (TCP_FIN | TCP_SYN | TCP_RST)) : next == NEXT_UDP;
}

static __always_inline bool passes_at_a_glance(__be16 type, const __u8 *ip) {
    __u32 ending;
    if (type == bpf_htons(TYPE_IPV4) && ip[0] == 0x45 &&
        is_ordinary(ip[IPV4_NEXT], ip[IPV4_TCP_FLAGS]))
        ending = ip[IPV4_SOURCE_END];
    else if (type == bpf_htons(TYPE_IPV6) && is_ordinary(ip[IPV6_NEXT], ip[IPV6_TCP_FLAGS]))
        ending = ip[IPV6_SOURCE_END];
    else
        return false;
    const __u64 *summary = bpf_map_lookup_elem(&safetimer_ends, &ending);
    const __u64 *scoped = only_value(&safetimer_host);
    if (!summary || !scoped)
        return false;
    __u64 holder = READ_ONCE(*summary), host = READ_ONCE(*scoped);
    if (holder == ENDING_UNSURE || (holder != ENDING_UNUSED && !is_open(record_of(holder))))
        return false;
    return !host || host == holder || is_open(record_of(host));
}
