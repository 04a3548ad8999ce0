// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What the hooks share with the agent, and how they find the NIC and its datagrams.
#pragma once

#include "common/datagram.h"

struct stamp {
    __u64 last_seen;
    __u64 sequence; // Only of a session.
};

struct host_stamps {
    __u64 last_seen;
    __u64 rejected;
    __u64 hardware_address;
};

// A host that sends authentic heartbeats here, which are rejected.
struct stray {
    __u64 until; // It is sent this host's own until then.
    __u64 address[2];
    __u64 mac_and_port;
};

#define MAX_LINKS 12

// A link between the wire and this host's address. Only a port has rings, and barriers need not
// cover an idle one, such as a bond's backup.
enum part { PART_NONE, PART_UPPER, PART_IDLE_PORT, PART_PORT };

struct link {
    __u64 index_and_part; // The index is the low half.
    __u64 queues;         // As of the last barrier that came in by it.
};

// In `arrivals`, while the tracepoints are being attached or detached.
#define CHANGING 0xffffffff

// Mapped into the agent. It writes the first three fields and the list of links, and the programs
// write the rest.
struct state {
    // Each is zero while its tracepoints are off. Otherwise it numbers the time for which all of
    // them have been attached.
    __u64 arrivals;
    __u64 departures;
    __u64 half_ring;
    __u64 loss;
    __u64 rejected;
    __u64 stray_until; // Until then, a host whose heartbeats are rejected may hold any role.
    __u64 ring_used;   // When a heartbeat last came through a veth's ring.
    __u64 ring_user;   // Its host plus one, until that host's heartbeats bypass the ring.
    struct link links[MAX_LINKS];      // Then zeros.
    struct stray strays[MAX_WATCHERS]; // By their fingerprints.
    struct host_stamps hosts[MAX_HOSTS];
};

struct state state;

static __always_inline bool in_our_namespace(const struct net_device *dev) {
    return dev->nd_net.net->net_cookie == settings.netns;
}

static __always_inline enum part part_at(__u32 place) {
    return place < MAX_LINKS ? READ_ONCE(state.links[place].index_and_part) >> 32 : PART_NONE;
}

// MAX_LINKS for a link that is not in the list. Global, so that the verifier walks the loop once.
__noinline int place_of(__u32 index) {
    for (int place = 0; place < MAX_LINKS; place++) {
        __u32 listed = READ_ONCE(state.links[place].index_and_part);
        if (listed == index)
            return place;
        if (!listed)
            break;
    }
    return MAX_LINKS;
}

static __always_inline bool is_our_port(const struct net_device *dev) {
    return in_our_namespace(dev) && part_at(place_of(dev->ifindex)) >= PART_IDLE_PORT;
}

// Zero unless all of the tracepoints on the way in are attached.
static __always_inline __u32 watch_on_arrivals(void) {
    __u32 watch = READ_ONCE(state.arrivals);
    return watch == CHANGING ? 0 : watch;
}

// For the heartbeat thread: departures and acknowledgements.
RING(proofs, 256 * 1024);

enum found { FOUND_OTHER, FOUND_UDP, FOUND_SHORT };
#define MAX_HEADERS (4 + 4 + 40 + 8)

// `data` is what follows the Ethernet header, and `readable` how much of it is in one piece.
static __always_inline enum found find_udp(const __u8 *data, __u32 readable, __be16 protocol,
                                           struct datagram *out) {
    __u32 offset = 0;
    for (int tags = 0; tags < 2; tags++) {
        if (protocol != bpf_htons(TYPE_VLAN) && protocol != bpf_htons(TYPE_QINQ))
            break;
        offset += 4;
        if (readable < offset || bpf_probe_read_kernel(&protocol, 2, data + offset - 2))
            return FOUND_SHORT;
    }
    if (protocol != ip_protocol())
        return FOUND_OTHER;
    union ip_and_udp ip;
    __u32 headers = settings.ipv6 ? 48 : 28;
    if (readable < offset + headers || bpf_probe_read_kernel(&ip, headers, data + offset))
        return FOUND_SHORT;
    out->offset = offset + headers;
    return read_udp(&ip, out) ? FOUND_UDP : FOUND_OTHER;
}
