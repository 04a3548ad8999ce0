// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Reads the IP and UDP headers of a packet that has come in.
#pragma once

#include "common/packet.h"

#define ETHERNET 14

static __always_inline bool is_our_address(const struct address *address) {
    return address->words[3] == settings.address.words[3] &&
           address->words[2] == settings.address.words[2] &&
           address->words[1] == settings.address.words[1] &&
           address->words[0] == settings.address.words[0];
}

struct datagram {
    struct address source;
    struct address destination;
    __u16 source_port;
    __u16 destination_port;
    __u32 offset; // Of the payload.
    __u32 length; // Of the payload, as the UDP header claims it.
};

union ip_and_udp {
    __u8 bytes[48];
    __u32 words[12];
};

static __always_inline __be16 ip_protocol(void) {
    return settings.ipv6 ? bpf_htons(TYPE_IPV6) : bpf_htons(TYPE_IPV4);
}

// At tc. It spares most traffic a helper call, and even a look at the settings, which would miss
// the cache.
static __always_inline bool may_be_udp(const struct __sk_buff *skb) {
    const __u8 *ip = (__u8 *)(long)skb->data + ETHERNET;
    if (ip + 10 > (__u8 *)(long)skb->data_end)
        return true;
    return (skb->protocol == bpf_htons(TYPE_IPV6) ? ip[6] : ip[9]) == NEXT_UDP;
}

// Fills in all but the offset. Agents send neither IP options nor fragments, so those count as
// other traffic.
static __always_inline bool read_udp(const union ip_and_udp *ip, struct datagram *out) {
    __u32 ports, lengths;
    if (settings.ipv6) {
        if (ip->bytes[6] != NEXT_UDP)
            return false;
        __builtin_memcpy(&out->source, &ip->words[2], 16);
        __builtin_memcpy(&out->destination, &ip->words[6], 16);
        ports = ip->words[10];
        lengths = ip->words[11];
    } else {
        if (ip->bytes[0] != 0x45 || ip->bytes[9] != NEXT_UDP || (ip->bytes[6] & 0x1f) ||
            ip->bytes[7])
            return false;
        out->source = mapped(ip->words[3]);
        out->destination = mapped(ip->words[4]);
        ports = ip->words[5];
        lengths = ip->words[6];
    }
    out->source_port = bpf_ntohl(ports) >> 16;
    out->destination_port = bpf_ntohl(ports) & 0xffff;
    __u32 length = bpf_ntohl(lengths) >> 16;
    out->length = length < 8 ? 0 : length - 8;
    return true;
}
