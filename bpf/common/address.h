// SPDX-License-Identifier: GPL-2.0-only OR MIT
// IP addresses, and the numbers that name the next header.
#pragma once

#include "common/kernel.h"

enum { TYPE_IPV4 = 0x0800, TYPE_ARP = 0x0806, TYPE_IPV6 = 0x86dd };
enum { TYPE_VLAN = 0x8100, TYPE_QINQ = 0x88a8 };
enum { NEXT_HOP_BY_HOP = 0, NEXT_TCP = 6, NEXT_UDP = 17, NEXT_ICMP6 = 58, NEXT_NONE = 59 };

// An IPv6 address, or an IPv4 address mapped into one.
struct address {
    __u32 words[4];
};

static __always_inline struct address mapped(__u32 ipv4) {
    return (struct address){{0, 0, bpf_htonl(0xffff), ipv4}};
}

static __always_inline bool same_address(const struct address *a, const struct address *b) {
    return a->words[3] == b->words[3] && a->words[2] == b->words[2] && a->words[1] == b->words[1] &&
           a->words[0] == b->words[0];
}
