// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What a fenced host may still send.
#pragma once

#include "gate/fence_maps.h"
#include "gate/outgoing.h"

struct flow {
    struct address source;
    struct address destination;
    __u32 next;
    __u32 source_port;
    __u32 claims_source; // ARP or neighbour discovery, which only `from:` can exempt.
};

static __always_inline bool is_in(const struct address *address, const struct exemption *range) {
    __u32 difference = 0;
    for (int i = 0; i < 4; i++)
        difference |= (address->words[i] & range->mask.words[i]) ^ range->network.words[i];
    // An IPv6 range, even ::/0, holds no IPv4 address.
    bool ipv4 = !(address->words[0] | address->words[1]) && address->words[2] == bpf_htonl(0xffff);
    return !difference && (!ipv4 || range->network.words[2]);
}

// Global, so that the verifier walks the loop once.
__noinline int operator_exempts(const struct flow *flow) {
    struct exemptions *exemptions = only_value(&safetimer_allow);
    if (!flow || !exemptions)
        return false;
    for (int i = 0; i < MAX_EXEMPTIONS; i++) {
        const struct exemption *it = &exemptions->list[i];
        enum exemption_kind kind = it->kind;
        if (kind == EXEMPT_NOTHING)
            break;
        if (kind == EXEMPT_FROM && is_in(&flow->source, it))
            return true;
        if (flow->claims_source)
            continue;
        if (kind == EXEMPT_TO && is_in(&flow->destination, it))
            return true;
        if (kind == EXEMPT_TCP && flow->next == NEXT_TCP && flow->source_port == it->port)
            return true;
        if (kind == EXEMPT_UDP && flow->next == NEXT_UDP && flow->source_port == it->port)
            return true;
    }
    return false;
}

// STP, LACP, 802.1X and LLDP, which go to 01:80:c2:00:00:0x and no further than the next switch.
static __always_inline bool keeps_the_link(const struct outgoing *out) {
    __u8 to[6];
    return out->skb && !bpf_skb_load_bytes_relative(out->skb, 0, to, 6, FROM_MAC_HEADER) &&
           to[0] == 0x01 && to[1] == 0x80 && to[2] == 0xc2 && !to[3] && !to[4] && to[5] < 0x10;
}

static __always_inline bool is_link_local(const struct address *address) {
    return (address->words[0] & bpf_htonl(0xffc00000)) == bpf_htonl(0xfe800000);
}

#define MAX_AGENT_ADDRESSES 12

// All of the agent's, then zeros. A reload can change them, and loads this program afresh.
const volatile struct address agent_addresses[MAX_AGENT_ADDRESSES];

// Global, so that the verifier walks the loop once.
__noinline int is_agents(const struct address *address) {
    if (!address || !(address->words[0] | address->words[2] | address->words[3]))
        return false;
    for (int i = 0; i < MAX_AGENT_ADDRESSES; i++) {
        __u32 difference = 0;
        for (int word = 0; word < 4; word++)
            difference |= address->words[word] ^ agent_addresses[i].words[word];
        if (!difference)
            return true;
    }
    return false;
}

static __always_inline bool is_exempt(const struct outgoing *out, const struct network *network,
                                      __u8 icmp6) {
    const struct owner *agent = only_value(&safetimer_owner);
    if (!agent)
        return false;
    if ((icmp6 >= ICMP6_MLD_QUERY && icmp6 <= ICMP6_MLD_DONE) || icmp6 == ICMP6_MLD2_REPORT)
        return true;

    struct flow flow = {
        .source = network->source,
        .destination = network->destination,
        .claims_source = out->type == bpf_htons(TYPE_ARP) || icmp6 == ICMP6_ADVERT ||
                         icmp6 == ICMP6_SOLICITATION || icmp6 == ICMP6_ROUTER_SOLICITATION,
    };
    if (icmp6 == ICMP6_ADVERT && !read_target(out, network, &flow.source))
        return false;
    bool from_agent = same_address(&flow.source, &agent->address) || is_agents(&flow.source);
    // The kernel probes its neighbours from a link-local address.
    if (flow.claims_source && (from_agent || is_link_local(&flow.source)))
        return true;

    __be16 ports[2];
    bool has_ports = network->next == NEXT_TCP || network->next == NEXT_UDP;
    if (has_ports && read_bytes(out, network->payload, ports, sizeof(ports))) {
        flow.next = network->next;
        flow.source_port = bpf_ntohs(ports[0]);
        // Barriers go to the agent from any port and link.
        bool to_agent = same_address(&flow.destination, &agent->address);
        if (flow.next == NEXT_UDP && ((from_agent && flow.source_port == agent->port) ||
                                      (to_agent && bpf_ntohs(ports[1]) == agent->port)))
            return true;
    }
    return operator_exempts(&flow);
}
