// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What a standby may send from a service address all the same. An ended holder may send nothing.
#pragma once

#include "gate/fence_maps.h"
#include "gate/outgoing.h"

#define MAX_INNER_LINKS 8192

// An address that the operator also keeps on loopback, for a balancer's direct routing.
struct direct {
    __u64 director; // The holder's MAC address, or zero.
    __u64 passed;   // Whether a holder has passed on a client's packet.
};

MAP(safetimer_dsr, BPF_MAP_TYPE_HASH, struct address, struct direct, MAX_ADDRESSES);

// The links that lead only to this host's own processes and containers.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u32);
    __type(value, __u8);
    __uint(max_entries, MAX_INNER_LINKS);
} safetimer_inner SEC(".maps");

// ARP and neighbour discovery would draw the address's traffic here, so `claims` never pass.
static __always_inline bool standby_may_speak(const struct outgoing *out,
                                              const struct address *address, bool claims) {
    // It may be a bridge or a router on the holder's path.
    if (!out->local)
        return true;
    if (claims)
        return false;
    const struct direct *direct = bpf_map_lookup_elem(&safetimer_dsr, address);
    if (direct && READ_ONCE(direct->passed))
        return true;
    __u32 link = out->link;
    return bpf_map_lookup_elem(&safetimer_inner, &link) &&
           (direct || rewriting_of(out->origin) == REWRITTEN_REPLY);
}

// Notes that the holder uses this host as a real server. A client that merely still has this host's
// MAC address does not count.
static __always_inline void note_direct_routing(struct __sk_buff *skb) {
    struct outgoing in = outgoing_at_tc(skb);
    struct network network = {};
    if (skb->pkt_type || in.type == bpf_htons(TYPE_ARP) || !read_network(&in, &network) ||
        (network.next != NEXT_TCP && network.next != NEXT_UDP))
        return;
    struct direct *direct = bpf_map_lookup_elem(&safetimer_dsr, &network.destination);
    __u64 sender = 0;
    if (direct && !READ_ONCE(direct->passed) &&
        !bpf_skb_load_bytes_relative(skb, 6, &sender, 6, FROM_MAC_HEADER) && sender &&
        sender == READ_ONCE(direct->director))
        READ_ONCE(direct->passed) = true;
}
