// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Reads the headers of a packet that is about to leave, at tc or at netfilter.
#pragma once

#include "common/address.h"

enum { FROM_MAC_HEADER, FROM_NETWORK_HEADER };

// Only the linear part can be read. The stack keeps the headers that it writes there.
struct outgoing {
    struct __sk_buff *skb; // At tc.
    const void *origin;    // The kernel's own sk_buff.
    __u32 base;
    __u32 offset;
    const __u8 *data; // At netfilter.
    __u32 readable;
    __u32 link; // Zero for a frame of a VLAN that is stacked on it.
    __be16 type;
    bool local; // Its source was chosen here: it is not merely bridged or routed.
};

static __always_inline bool read_bytes(const struct outgoing *out, __u32 at, void *to, __u32 len) {
    if (out->skb)
        return !bpf_skb_load_bytes_relative(out->skb, out->offset + at, to, len, out->base);
    return at + len <= out->readable && !bpf_probe_read_kernel(to, len, out->data + at);
}

static __always_inline struct outgoing outgoing_at_tc(struct __sk_buff *skb) {
    // Counting from the network header also suits links that are not Ethernet.
    struct outgoing out = {
        .skb = skb,
        .origin = skb,
        .base = FROM_NETWORK_HEADER,
        .link = skb->vlan_present ? 0 : skb->ifindex,
        .type = skb->protocol,
        .local = !skb->ingress_ifindex,
    };
    for (__u32 end = 18; end <= 22; end += 4) {
        if (out.type != bpf_htons(TYPE_VLAN) && out.type != bpf_htons(TYPE_QINQ))
            break;
        __be16 inner = 0;
        bpf_skb_load_bytes_relative(skb, end - 2, &inner, 2, FROM_MAC_HEADER);
        out.type = inner;
        out.base = FROM_MAC_HEADER;
        out.offset = end;
        out.link = 0;
    }
    return out;
}

struct sk_buff___origin {
    int skb_iif;
    unsigned long _nfct;
} RELOCATED;

struct nf_conn___origin {
    unsigned long status;
} RELOCATED;

enum { TRACKING_BITS = 7, TRACKED_AS_REPLY = 3, SOURCE_NAT = 1 << 4, DESTINATION_NAT = 1 << 5 };

enum rewriting { NOT_REWRITTEN, REWRITTEN_REQUEST, REWRITTEN_REPLY };

// Whether NAT has chosen the source. It goes on doing so after the address has been removed.
static __always_inline enum rewriting rewriting_of(const struct sk_buff___origin *skb) {
    if (!bpf_core_field_exists(skb->_nfct) || !bpf_core_type_exists(struct nf_conn___origin))
        return NOT_REWRITTEN;
    unsigned long tracking = BPF_CORE_READ(skb, _nfct);
    const struct nf_conn___origin *connection = (void *)(tracking & ~TRACKING_BITS);
    unsigned long status = connection ? BPF_CORE_READ(connection, status) : 0;
    if ((tracking & TRACKING_BITS) >= TRACKED_AS_REPLY)
        return status & DESTINATION_NAT ? REWRITTEN_REPLY : NOT_REWRITTEN;
    return status & SOURCE_NAT ? REWRITTEN_REQUEST : NOT_REWRITTEN;
}

static __always_inline struct outgoing outgoing_at_netfilter(const struct sk_buff *skb) {
    const struct sk_buff___origin *origin = (const void *)skb;
    return (struct outgoing){
        .origin = skb,
        .link = skb->dev->ifindex,
        .data = skb->data,
        .readable = skb->len - skb->data_len,
        .type = skb->protocol,
        .local = !origin->skb_iif || rewriting_of(origin),
    };
}

struct network {
    struct address source; // In ARP, the sender's.
    struct address destination;
    __u32 payload; // Its offset.
    __u8 next;
};

// False unless the packet is IP or ARP.
static __always_inline bool read_network(const struct outgoing *out, struct network *network) {
    union {
        __u8 bytes[40];
        __u32 words[10];
    } header;
    network->next = NEXT_NONE;
    if (out->type == bpf_htons(TYPE_IPV4)) {
        if (!read_bytes(out, 0, &header, 20))
            return false;
        network->source = mapped(header.words[3]);
        network->destination = mapped(header.words[4]);
        network->payload = (header.bytes[0] & 15) * 4;
        bool fragment = (header.bytes[6] & 0x3f) | header.bytes[7];
        if (!fragment && header.bytes[9] != NEXT_ICMP6)
            network->next = header.bytes[9];
        return true;
    }
    if (out->type == bpf_htons(TYPE_IPV6)) {
        if (!read_bytes(out, 0, &header, 40))
            return false;
        __builtin_memcpy(&network->source, &header.words[2], 16);
        __builtin_memcpy(&network->destination, &header.words[6], 16);
        network->payload = 40;
        network->next = header.bytes[6];
        // MLD comes behind one of these.
        if (network->next == NEXT_HOP_BY_HOP && read_bytes(out, 40, &header, 2)) {
            network->payload += (header.bytes[1] + 1) * 8;
            network->next = header.bytes[0];
        }
        return true;
    }
    if (out->type != bpf_htons(TYPE_ARP) || !read_bytes(out, 0, &header, 8) ||
        !read_bytes(out, 8 + header.bytes[4], &header, 4))
        return false;
    network->source = mapped(header.words[0]);
    return true;
}

enum {
    ICMP6_MLD_QUERY = 130,
    ICMP6_MLD_DONE = 132,
    ICMP6_ROUTER_SOLICITATION = 133,
    ICMP6_SOLICITATION = 135,
    ICMP6_ADVERT = 136,
    ICMP6_REDIRECT = 137,
    ICMP6_MLD2_REPORT = 143,
};

// Zero for any other protocol.
static __always_inline __u8 icmp6_type(const struct outgoing *out, const struct network *network) {
    __u8 type = 0;
    return network->next == NEXT_ICMP6 && read_bytes(out, network->payload, &type, 1) ? type : 0;
}

static __always_inline bool read_target(const struct outgoing *out, const struct network *network,
                                        struct address *target) {
    return read_bytes(out, network->payload + 8, target, sizeof(*target));
}
