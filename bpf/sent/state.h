// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What the hooks share with the agent, and how they find the NIC and its datagrams.
#pragma once

#include "common/datagram.h"

struct departure {
    __u64 sequence;
    __u64 host;
};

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

// Mapped into the agent. It writes the first three fields, and the programs write the rest.
struct state {
    __u64 nic;    // The device that has the rings.
    __u64 device; // The device that has the address: the NIC, or a VLAN on it.
    __u64 half_ring;
    __u64 loss;
    __u64 rejected;
    __u64 stray_until; // Until then, a host whose heartbeats are rejected may hold any role.
    __u64 ring_used;   // When a heartbeat last came through a veth's ring.
    __u64 ring_user;   // Its host plus one, until that host's heartbeats bypass the ring.
    struct stray strays[MAX_WATCHERS]; // By their fingerprints.
    struct host_stamps hosts[MAX_HOSTS];
};

struct state state;

static __always_inline bool in_our_namespace(const struct net_device *dev) {
    return dev->nd_net.net->net_cookie == settings.netns;
}

static __always_inline bool is_our_nic(const struct net_device *dev) {
    return dev->ifindex == READ_ONCE(state.nic) && in_our_namespace(dev);
}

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
