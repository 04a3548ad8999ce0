// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The gates of service addresses and of the whole host. They read the same record as the member's
// process gate, so all three close at the same instant.
#include "gate/exempt.h"

// A map may reuse an element that a program is still reading, hence the second look at the token.
static __always_inline struct gate *record_of(__u64 token) {
    struct gate *gate = find_gate(&safetimer_gates, token);
    return gate && gate->token == token ? gate : 0;
}

static __always_inline bool address_may_speak(const struct address *address, bool local) {
    const struct service *service = bpf_map_lookup_elem(&safetimer_addrs, address);
    if (!service)
        return true;
    __u64 holder = READ_ONCE(service->holder);
    // As above: the element may have gone to another address since it was found.
    if (bpf_map_lookup_elem(&safetimer_addrs, address) != service)
        return false;
    // A standby may be a bridge or a router on the holder's path.
    if (!holder)
        return !local;
    struct gate *gate = record_of(holder);
    return is_open(gate) || mute(gate);
}

static __always_inline bool may_leave(const struct outgoing *out) {
    struct network network = {};
    bool addressed = read_network(out, &network);
    __u8 icmp6 = icmp6_type(out, &network);
    if (addressed && !address_may_speak(&network.source, out->local))
        return false;
    struct address target;
    if (icmp6 == ICMP6_ADVERT && read_target(out, &network, &target) &&
        !address_may_speak(&target, out->local))
        return false;

    const __u64 *host = only_value(&safetimer_host);
    __u64 holder = host ? READ_ONCE(*host) : 0;
    if (!holder)
        return true;
    struct gate *gate = record_of(holder);
    // The first proof itself engages the host's gate, so no thread can be late to do so.
    if (gate && !READ_ONCE(gate->valid_until))
        return true;
    if (is_open(gate))
        return true;
    return (addressed ? is_exempt(out, &network, icmp6) : keeps_the_link(out)) || mute(gate);
}

static __always_inline int at_tc(struct __sk_buff *skb) {
    struct outgoing out = outgoing_at_tc(skb);
    return may_leave(&out) ? TC_NEXT : TC_DROP;
}

SEC("tc")
int safetimer_fence(struct __sk_buff *skb) {
    return at_tc(skb);
}

// A program cannot be on a link twice. With a twin, it can move to the front without a gap.
SEC("tc")
int safetimer_twin(struct __sk_buff *skb) {
    return at_tc(skb);
}

// The context that netfilter gives a program.
struct bpf_nf_ctx {
    const void *state;
    struct sk_buff *skb;
};

enum { NETFILTER_DROP, NETFILTER_ACCEPT };

// For links that appear while no agent can gate them, and for NAT. It sees IP, but not ARP.
SEC("netfilter")
int safetimer_stop(struct bpf_nf_ctx *context) {
    struct outgoing out = outgoing_at_netfilter(context->skb);
    return may_leave(&out) ? NETFILTER_ACCEPT : NETFILTER_DROP;
}
