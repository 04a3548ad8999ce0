// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Proof that a heartbeat has left the NIC. A successful send() shows only that it was queued.
//
// A veth has delivered the frame when its transmit function returns 0. Any other driver has only
// put it on a ring, so the proof is the driver freeing that very buffer afterwards.
#pragma once

#include "sent/state.h"

struct departure {
    __u64 sequence;
    __u64 host;
};

struct flight {
    __u64 skb;
    struct departure departure;
    __u64 carrier_losses;
    __u64 handed_over;
    __u64 watch; // A drop goes unseen if the tracepoints were off at any time since.
};

// The heartbeat that this CPU is handing to the driver right now.
MAP(handing_over, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct flight, 1);
// Heartbeats on the ring, by buffer. An evicted one just goes unproven.
MAP(on_ring, BPF_MAP_TYPE_LRU_HASH, __u64, struct flight, 2048);

static __always_inline bool read_heartbeat(const struct sk_buff *skb, struct departure *out) {
    const __u8 *network = skb->head + skb->mac_header + ETHERNET;
    struct datagram datagram;
    struct header header;
    __be16 protocol;
    if (bpf_probe_read_kernel(&protocol, 2, network - 2) ||
        find_udp(network, MAX_HEADERS, protocol, &datagram) != FOUND_UDP ||
        bpf_probe_read_kernel(&header, sizeof(header), network + datagram.offset))
        return false;
    if (header.magic != MAGIC || header.kind != KIND_SENT_HEARTBEAT ||
        header.session != settings.session)
        return false;
    struct peer *peer = bpf_map_lookup_elem(&peers, &datagram.destination);
    if (!peer)
        return false;
    *out = (struct departure){.sequence = header.sequence, .host = peer->index};
    return true;
}

// Drivers also free the frames that they flush when the link or the device goes away.
static __always_inline void prove(struct flight *flight, const struct net_device *dev) {
    __u64 usable = LINK_STATE_START | LINK_STATE_PRESENT;
    bool up = (dev->state & (usable | LINK_STATE_NOCARRIER)) == usable;
    if (!up || (__u32)dev->carrier_down_count.counter != flight->carrier_losses || !flight->watch ||
        flight->watch != READ_ONCE(state.departures))
        return;
    struct event event = {.kind = EVENT_DEPARTURE,
                          .nonce = flight->departure.sequence,
                          .host = flight->departure.host};
    bpf_ringbuf_output(&proofs, &event, sizeof(event), 0);
}

// Some drivers reset a ring with the carrier up, and only their stopped queue shows it. They stop
// it for a full ring too, so a young heartbeat still counts: a flush can then fake one proof for a
// member, which `max_lost` allows for, but not a run of them.
static __always_inline bool may_be_flushed(const struct flight *flight, const struct sk_buff *skb) {
    if (bpf_ktime_get_boot_ns() < flight->handed_over + settings.half_interval)
        return false;
    const __u8 *queues = (void *)BPF_CORE_READ(skb, dev, _tx);
    const struct netdev_queue *queue =
        (void *)(queues + skb->queue_mapping * bpf_core_type_size(struct netdev_queue));
    unsigned long queue_state;
    return bpf_core_read(&queue_state, sizeof(queue_state), &queue->state) ||
           (queue_state & QUEUE_STOPPED_BY_DRIVER);
}

SEC("tp_btf/net_dev_start_xmit")
int on_handover(__u64 *args) {
    const struct sk_buff *skb = (void *)args[0];
    const struct net_device *dev = (void *)args[1];
    if (skb->priority != HEARTBEAT_PRIORITY || !is_our_port(dev))
        return 0;
    struct flight *flight = only_value(&handing_over);
    if (!flight || !read_heartbeat(skb, &flight->departure))
        return 0;
    flight->skb = (__u64)skb;
    flight->watch = READ_ONCE(state.departures);
    flight->carrier_losses = (__u32)dev->carrier_down_count.counter;
    flight->handed_over = bpf_ktime_get_boot_ns();
    if (!settings.veth)
        bpf_map_update_elem(&on_ring, &flight->skb, flight, BPF_ANY);
    return 0;
}

// The buffer may be gone by now, so its address is only compared.
SEC("tp_btf/net_dev_xmit")
int on_handed_over(__u64 *args) {
    __u64 skb = args[0];
    int status = args[1];
    struct flight *flight = only_value(&handing_over);
    if (!flight || flight->skb != skb)
        return 0;
    flight->skb = 0;
    if (!settings.veth) {
        if (status != 0)
            bpf_map_delete_elem(&on_ring, &skb);
    } else if (status == 0) {
        prove(flight, (void *)args[2]);
    }
    return 0;
}

SEC("tp_btf/consume_skb")
int on_consumed(__u64 *args) {
    const struct sk_buff *skb = (void *)args[0];
    if (skb->priority != HEARTBEAT_PRIORITY)
        return 0;
    __u64 key = (__u64)skb;
    struct flight *found = bpf_map_lookup_elem(&on_ring, &key);
    if (!found)
        return 0;
    struct flight flight = *found;
    bpf_map_delete_elem(&on_ring, &key);

    // Freed inside the transmit function is how some drivers drop a frame.
    struct flight *current = only_value(&handing_over);
    if (!current || current->skb == key)
        return 0;
    // The heartbeat may have been dropped, and its address reused for another buffer.
    struct departure now;
    if (read_heartbeat(skb, &now) && now.sequence == flight.departure.sequence &&
        now.host == flight.departure.host && !may_be_flushed(&flight, skb))
        prove(&flight, skb->dev);
    return 0;
}

SEC("tp_btf/kfree_skb")
int on_dropped(__u64 *args) {
    const struct sk_buff *skb = (void *)args[0];
    __u64 key = (__u64)skb;
    if (skb->priority == HEARTBEAT_PRIORITY)
        bpf_map_delete_elem(&on_ring, &key);
    return 0;
}
