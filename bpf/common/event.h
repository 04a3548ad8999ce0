// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What either rule's programs tell the agent, whose types are generated from here.
#pragma once

#include "common/address.h"

enum event_kind { EVENT_PACKET, EVENT_REJECTED, EVENT_BARRIER, EVENT_POLL_END, EVENT_DEPARTURE };

// Why a packet was rejected, or may have been lost. Evidence is a time with one of these in its
// low bits, so that a single atomic maximum keeps the two together.
enum why {
    WHY_NONE,
    WHY_MALFORMED,
    WHY_VERSION,
    WHY_UNAUTHENTIC,
    WHY_MISMATCH,
    WHY_STRANGER,
    WHY_WRONG_DEVICE,
    WHY_UNREADABLE,
    WHY_STALE,
    WHY_RING_OVERRUN,
    WHY_HOOK_MISSED,
    WHY_BACKLOG,
};
#define WHY_MASK 15

#define NO_HOST 0xffffffff

// The packet follows it, in EVENT_PACKET.
struct event {
    __u64 at;
    __u64 nonce;
    struct address source;
    __u32 kind;
    __u32 why;
    __u32 host;
    __u32 timeout_micros;
    __u32 cpu;
    __u32 queue;
    __u32 queues;
    __u32 watch; // Under `sent`, `state.arrivals` as the hook read it.
    __u32 unused;
    __u16 source_port;
    __u8 in_poll;
    __u8 broadcast;
    __u8 bars_roles; // A rejected heartbeat whose sender may hold a role.
};

__u64 reported_at[WHY_MASK + 1];

// A flood of bad packets must not crowd the good ones out of the queue.
static __always_inline bool may_report(enum why why, __u64 now) {
    __u64 *last = &reported_at[why & WHY_MASK];
    if (now < READ_ONCE(*last) + 1000000)
        return false;
    READ_ONCE(*last) = now;
    return true;
}
