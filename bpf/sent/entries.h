// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The two places at which packets are taken in.
//
// The tracepoints see each frame where the driver hands it to the stack. That is ahead of GRO, RPS,
// tc and netfilter, so each ring's packets are seen in the ring's own order, and a barrier cannot
// overtake a heartbeat. But every frame on the machine pays for them, so they are attached only
// while a silence may have to be proven. At other times a program at tc stands in.
#pragma once

#include "sent/ingress.h"

#define LOOPBACK 1

static __always_inline int at_driver(__u32 hook, const struct sk_buff *skb) {
    const struct net_device *dev = skb->dev;
    if (!in_our_namespace(dev) || dev->ifindex == LOOPBACK)
        return 0;
    struct frame frame = {
        .mac = skb->head + skb->mac_header,
        .data = skb->data,
        .length = skb->len,
        .readable = skb->len - skb->data_len,
        .place = place_of(dev->ifindex),
        .protocol = skb->protocol,
        .from_ring = hook == HOOK_GRO,
    };
    // The frames of a VLAN or a bridge were seen on their port already.
    enum part part = part_at(frame.place);
    if (part == PART_UPPER)
        return 0;
    struct datagram datagram;
    enum found found = find_udp(frame.data, frame.readable, frame.protocol, &datagram);
    if (found == FOUND_SHORT && part != PART_NONE && skb->data_len &&
        skb->len <= MAX_HEADERS + MAX_PACKET)
        note_loss(WHY_HOOK_MISSED);
    if (found != FOUND_UDP || !is_our_address(&datagram.destination))
        return 0;
    return receive(hook, &frame, &datagram, skb);
}

// Every way in which a driver can hand over a frame.
#define RECEIVE_HOOK(name, tracepoint, hook)                                                       \
    SEC("tp_btf/" tracepoint) int name(__u64 *args) {                                              \
        return at_driver(hook, (void *)args[0]);                                                   \
    }

RECEIVE_HOOK(on_gro, "napi_gro_receive_entry", HOOK_GRO)
RECEIVE_HOOK(on_frags, "napi_gro_frags_entry", HOOK_FRAGS)
RECEIVE_HOOK(on_list, "netif_receive_skb_list_entry", HOOK_LIST)
RECEIVE_HOOK(on_receive, "netif_receive_skb_entry", HOOK_RECEIVE)
RECEIVE_HOOK(on_rx, "netif_rx_entry", HOOK_RX)

// It takes the agent's packets off the stack. So one that reaches the agent's socket has come by a
// way that only the tracepoints see, and the agent attaches them.
static __noinline int at_tc(struct __sk_buff *context) {
    const struct sk_buff *skb = (void *)context;
    const __u8 *mac = BPF_CORE_READ(skb, data);
    __u32 readable = context->len - BPF_CORE_READ(skb, data_len);
    if (readable < ETHERNET)
        return TC_NEXT;
    struct frame frame = {
        .mac = mac,
        .data = mac + ETHERNET,
        .length = context->len - ETHERNET,
        .readable = readable - ETHERNET,
        .protocol = context->protocol,
        .from_ring = context->napi_id,
    };
    struct datagram datagram;
    if (find_udp(frame.data, frame.readable, frame.protocol, &datagram) != FOUND_UDP ||
        !is_our_address(&datagram.destination))
        return TC_NEXT;
    // GRO may have merged several.
    if (context->gso_size)
        return TC_NEXT;
    frame.place = place_of(context->ifindex);
    if (!watch_on_arrivals())
        receive(HOOK_TC, &frame, &datagram, 0);
    __u32 magic = 0;
    bpf_skb_load_bytes(context, ETHERNET + datagram.offset, &magic, sizeof(magic));
    return magic == MAGIC && datagram.destination_port == settings.port ? TC_DROP : TC_NEXT;
}

SEC("tc")
int safetimer_stamp(struct __sk_buff *skb) {
    __be16 type = skb->protocol;
    bool is_tagged = type == bpf_htons(TYPE_VLAN) || type == bpf_htons(TYPE_QINQ);
    return is_tagged || may_be_udp(skb) ? at_tc(skb) : TC_NEXT;
}
