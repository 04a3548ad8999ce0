// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The gates of service addresses and of the whole host. They read the same record as the member's
// process gate, so all three close at the same instant.
#include "gate/connections.h"
#include "gate/exempt.h"
#include "gate/glance.h"
#include "gate/standby.h"

// Also tells whose record let it speak, if any did.
static __always_inline bool address_may_speak(const struct outgoing *out,
                                              const struct address *address, bool claims,
                                              __u64 *speaker) {
    struct address key = key_of(address, out->link);
    const struct service *service = bpf_map_lookup_elem(&safetimer_addrs, &key);
    // An earlier agent may have left a link-local address with no link.
    if (!service && key.words[0] != address->words[0]) {
        key = *address;
        service = bpf_map_lookup_elem(&safetimer_addrs, &key);
    }
    if (!service)
        return true;
    __u64 holder = READ_ONCE(service->holder);
    // As above: the element may have gone to another address since it was found.
    if (bpf_map_lookup_elem(&safetimer_addrs, &key) != service)
        return false;
    if (!holder)
        return standby_may_speak(out, &key, claims);
    *speaker = holder;
    struct gate *gate = record_of(holder);
    return is_open(gate) || mute(gate);
}

static __always_inline bool may_leave(const struct outgoing *out) {
    struct network network = {};
    bool addressed = read_network(out, &network);
    __u8 icmp6 = icmp6_type(out, &network);
    bool claims = out->type == bpf_htons(TYPE_ARP) ||
                  (icmp6 >= ICMP6_ROUTER_SOLICITATION && icmp6 <= ICMP6_REDIRECT);
    __u64 speaker = 0;
    if (addressed && !address_may_speak(out, &network.source, claims, &speaker))
        return false;
    struct address target;
    if (icmp6 == ICMP6_ADVERT && read_target(out, &network, &target) &&
        !address_may_speak(out, &target, true, &speaker))
        return false;
    if (speaker && out->skb)
        note_connection(out, &network, speaker);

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

// A function of its own, so that a glance does not pay for its registers and stack.
static __noinline int examine_at_tc(struct __sk_buff *skb) {
    struct outgoing out = outgoing_at_tc(skb);
    return may_leave(&out) ? TC_NEXT : TC_DROP;
}

static __always_inline int at_tc(struct __sk_buff *skb) {
    __u8 ip[GLANCE];
    __be16 type = skb->protocol;
    if (!bpf_skb_load_bytes_relative(skb, 0, ip, glance_length(type), FROM_NETWORK_HEADER) &&
        passes_at_a_glance(type, ip))
        return TC_NEXT;
    return examine_at_tc(skb);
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

// On the ingress of a link, and only while one of its addresses is on loopback too.
SEC("tc")
int safetimer_peer(struct __sk_buff *skb) {
    note_direct_routing(skb);
    return TC_NEXT;
}

// The context that netfilter gives a program.
struct bpf_nf_ctx {
    const void *state;
    struct sk_buff *skb;
};

enum { NETFILTER_DROP, NETFILTER_ACCEPT };

static __noinline int examine_at_netfilter(const struct sk_buff *skb) {
    struct outgoing out = outgoing_at_netfilter(skb);
    return may_leave(&out) ? NETFILTER_ACCEPT : NETFILTER_DROP;
}

// For links that appear while no agent can gate them, and for NAT. It sees IP, but not ARP.
SEC("netfilter")
int safetimer_stop(struct bpf_nf_ctx *context) {
    const struct sk_buff *skb = context->skb;
    __u8 ip[GLANCE];
    __be16 type = skb->protocol;
    __u32 length = glance_length(type);
    if (skb->len - skb->data_len >= length && !bpf_probe_read_kernel(ip, length, skb->data) &&
        passes_at_a_glance(type, ip))
        return NETFILTER_ACCEPT;
    return examine_at_netfilter(skb);
}
