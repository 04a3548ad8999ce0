// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Checks and stamps a packet that has come in.
#pragma once

#include "common/stop.h"
#include "sent/evidence.h"

enum hook { HOOK_GRO, HOOK_FRAGS, HOOK_LIST, HOOK_RECEIVE, HOOK_RX, HOOK_TC, HOOKS };

// A frame, as either kind of hook has it.
struct frame {
    const __u8 *mac;
    const __u8 *data; // What follows the Ethernet header.
    __u32 length;     // Of that, and how much of it is in one piece.
    __u32 readable;
    __u32 place; // That of its link in `state.links`.
    __be16 protocol;
    bool from_ring;
};

// A stray is answered for so long after its last heartbeat, in case this host's rings stall.
#define STRAY_TIMEOUTS 64

struct scratch {
    struct event event;
    union {
        struct header header;
        __u64 words[MAX_WORDS];
    };
};

// One for each hook, because one hook can interrupt another but never itself.
MAP(scratches, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct scratch, HOOKS);

// The functions that take a hook are global, so that the verifier walks each just once.
__noinline int check_tag(__u32 hook, __u32 second) {
    struct scratch *packet = bpf_map_lookup_elem(&scratches, &hook);
    if (!packet)
        return WHY_UNREADABLE;
    __u64 sealed = (packet->header.length / 8 - 1) & (MAX_WORDS - 1);
    __u64 v[4], tag = packet->words[sealed];
    start_tag(v, second);
    for (__u64 i = 0; i < MAX_WORDS; i++) {
        barrier_var(sealed); // Or the compiler merges the two bounds into one that hides this one.
        if (i >= sealed)
            break;
        sip_absorb(v, packet->words[i]);
    }
    return sip_finish(v, sealed) == tag ? WHY_NONE : WHY_UNAUTHENTIC;
}

// Returns whether the agent needs to see the packet.
__noinline int stamp_heartbeat(__u32 hook) {
    struct scratch *packet = bpf_map_lookup_elem(&scratches, &hook);
    if (!packet)
        return false;
    struct header *header = &packet->header;
    struct stamp *session = stamp_of(header->session);
    if (!session)
        return true;

    __u64 time = packet->event.at;
    bool wanted = header->sequence > READ_ONCE(session->sequence);
    if (wanted) {
        struct host_stamps *host = &state.hosts[packet->event.host & (MAX_HOSTS - 1)];
        stamp(&host->last_seen, time);
        READ_ONCE(host->hardware_address) = header->hardware_address_and_ids << 16 >> 16;
        // The time goes first, for the branch below to find on another CPU.
        stamp(&session->last_seen, time);
        raise(&session->sequence, header->sequence);
        // One with no members tells the agent only that an earlier mismatch is over.
        wanted = header->length > MIN_PACKET || READ_ONCE(host->rejected);
    } else {
        // A replay must not keep the dead alive, yet an overtaken packet may be the only one that
        // lists a member. The newer packet was built later, so its stamp serves for this one.
        packet->event.why = WHY_STALE;
        // While the tracepoints come or go, tc can see a packet that one of them has seen too.
        wanted = READ_ONCE(state.arrivals) != CHANGING && may_report(WHY_STALE, time);
        time = READ_ONCE(session->last_seen);
    }

    __u64 ids = counted_words(header);
    for (__u64 i = 0; i < MAX_WORDS - HEADER_WORDS; i++) {
        barrier_var(ids);
        if (i >= ids)
            break;
        wanted |= stamp_id(packet->words[HEADER_WORDS + i], time) != 0;
    }
    return wanted;
}

__noinline int reject(__u32 hook, enum why why) {
    struct scratch *packet = bpf_map_lookup_elem(&scratches, &hook);
    if (!packet)
        return 0;
    struct event *event = &packet->event;
    bool ours = packet->header.magic == MAGIC;
    // It may have been a heartbeat: one from a known host, or from one that is missing from
    // [hosts].
    if (event->host != NO_HOST)
        note(&state.hosts[event->host & (MAX_HOSTS - 1)].rejected, why);
    if (event->host != NO_HOST || ours)
        note(&state.rejected, why);
    event->kind = EVENT_REJECTED;
    event->why = why;
    event->timeout_micros = ours ? packet->header.timeout_micros : 0;
    if (may_report(why, event->at))
        bpf_ringbuf_output(&events, event, sizeof(*event), 0);
    return 0;
}

static __always_inline bool is_watcher(__u64 fingerprint) {
    for (int i = 0; i < MAX_WATCHERS; i++)
        if (settings.watchers[i] == fingerprint)
            return true;
    return false;
}

// For an authentic packet that is rejected. Its sender may be missing from this host's watchers, or
// be expected at another address, and then its silence there proves nothing.
__noinline int heed_stray(__u32 hook, __u64 mac) {
    struct scratch *packet = bpf_map_lookup_elem(&scratches, &hook);
    if (!packet)
        return 0;
    struct header *header = &packet->header;
    // The digest covers the watchers' names, and only watchers hold roles.
    if (header->kind != KIND_SENT_HEARTBEAT ||
        (header->digest == settings.digest && !is_watcher(header->sender)))
        return 0;
    struct event *event = &packet->event;
    __u64 timeout = header->timeout_micros * 1000ull;
    if (timeout < settings.timeout)
        timeout = settings.timeout;
    event->bars_roles = counted_words(header) > 0;
    if (event->bars_roles && !raise(&state.stray_until, event->at + timeout))
        READ_ONCE(state.stray_until) = event->at + timeout;

    struct stray *stray = &state.strays[header->sender % MAX_WATCHERS];
    __builtin_memcpy(stray->address, &event->source, sizeof(stray->address));
    READ_ONCE(stray->mac_and_port) = mac | (__u64)event->source_port << 48;
    READ_ONCE(stray->until) = event->at + timeout * STRAY_TIMEOUTS;
    return 0;
}

// Copies the payload to the scratch, and checks all that does not depend on who sent it.
static __always_inline enum why authenticate(__u32 hook, struct scratch *packet,
                                             const struct frame *frame,
                                             const struct datagram *datagram) {
    struct header *header = &packet->header;
    const __u8 *payload = frame->data + datagram->offset;
    __u64 present = frame->length - datagram->offset, length = datagram->length;
    __u64 readable = frame->readable - datagram->offset;
    header->magic = 0;
    if (length < MIN_PACKET || present < sizeof(*header))
        return WHY_MALFORMED;
    if (readable < sizeof(*header) || bpf_probe_read_kernel(header, sizeof(*header), payload))
        return WHY_UNREADABLE;
    enum why why = check_header(header, length);
    if (why != WHY_NONE)
        return why;
    barrier_var(
        length); // The verifier has to see the bound on the very register that it copies by.
    if (length > present || length > MAX_PACKET)
        return WHY_MALFORMED;
    if (readable < length || bpf_probe_read_kernel(packet->words, length, payload))
        return WHY_UNREADABLE;
    why = check_tag(hook, false);
    return why == WHY_UNAUTHENTIC && settings.second_key ? check_tag(hook, true) : why;
}

static __always_inline void note_veth_path(const struct frame *frame,
                                           const struct event *heartbeat) {
    if (frame->from_ring) {
        READ_ONCE(state.ring_used) = heartbeat->at;
        READ_ONCE(state.ring_user) = heartbeat->host + 1;
    } else if (READ_ONCE(state.ring_user) == heartbeat->host + 1) {
        READ_ONCE(state.ring_user) = 0;
    }
}

// A stalled ring is silent, so time alone cannot clear this. A veth has rings only with GRO on.
static __always_inline bool heartbeats_take_rings(const struct net_device *dev, __u64 now) {
    return now < READ_ONCE(state.ring_used) + 1000000000 ||
           (READ_ONCE(state.ring_user) && (dev->features & FEATURE_GRO));
}

// How many queues a round has to reach. A port that no barrier has come in by has at least one.
__noinline int count_queues(void) {
    __u32 sum = 0;
    for (int place = 0; place < MAX_LINKS; place++) {
        __u32 queues = READ_ONCE(state.links[place].queues);
        // Arithmetic in place of branches, which the verifier would walk in every combination.
        __u32 is_port = (part_at(place) + 1) / (PART_PORT + 1);
        sum += is_port * (queues + ((queues - 1) >> 31));
    }
    return sum;
}

// Says which queue a barrier has come through.
static __always_inline void locate_barrier(__u32 hook, struct event *event, __u32 place,
                                           const struct sk_buff *skb) {
    event->watch = watch_on_arrivals();
    event->cpu = bpf_get_smp_processor_id();
    event->in_poll = hook == HOOK_GRO || hook == HOOK_FRAGS || hook == HOOK_LIST;
    __u32 queues = skb->dev->real_num_rx_queues;
    if (!settings.veth && skb->queue_mapping) {
        event->queue = skb->queue_mapping;
    } else if (event->in_poll) {
        event->queue = skb->napi_id;
    } else if (settings.veth) {
        // This veth has no rings: its sender runs this hook. Unless heartbeats do take rings that
        // barriers bypass, in which case no set of barriers can be complete.
        queues = heartbeats_take_rings(skb->dev, event->at) ? queues + 1 : 1;
    }
    if (place < MAX_LINKS)
        READ_ONCE(state.links[place].queues) = queues;
    event->queue += place << 24;
    event->queues = count_queues();
    __u32 *waiting = only_value(&barrier_in_poll);
    if (waiting && event->in_poll)
        *waiting = true;
}

static __always_inline int receive(__u32 hook, const struct frame *frame,
                                   const struct datagram *datagram, const struct sk_buff *skb) {
    enum part part = part_at(frame->place);
    struct scratch *packet = bpf_map_lookup_elem(&scratches, &hook);
    if (!packet)
        return note_loss(WHY_HOOK_MISSED);
    enum why why = authenticate(hook, packet, frame, datagram);
    // On another port, only our own key shows that a packet is from this cluster.
    bool our_port = datagram->destination_port == settings.port;
    if (!our_port && why != WHY_NONE)
        return 0;

    struct header *header = &packet->header;
    struct peer *peer = bpf_map_lookup_elem(&peers, &datagram->source);
    packet->event = (struct event){
        .at = bpf_ktime_get_boot_ns(),
        .source = datagram->source,
        .source_port = datagram->source_port,
        .host = peer ? peer->index : NO_HOST,
    };
    if (why != WHY_NONE)
        return reject(hook, why);
    if (header->kind == KIND_BARRIER) {
        if (part != PART_PORT || header->session != settings.session)
            return 0;
        packet->event.kind = EVENT_BARRIER;
        packet->event.nonce = header->sequence;
        // At tc there is none, and the barrier shows only that its way works.
        if (skb)
            locate_barrier(hook, &packet->event, frame->place, skb);
        bpf_ringbuf_output(&events, &packet->event, sizeof(packet->event), 0);
        return 0;
    }
    why = is_our_address(&datagram->source) ? WHY_STRANGER : check_sender(header, peer);
    if (why == WHY_NONE && !our_port)
        why = WHY_MISMATCH;
    if (why != WHY_NONE) {
        __u64 mac = 0;
        bpf_probe_read_kernel(&mac, 6, frame->mac + 6);
        if (!is_our_address(&datagram->source))
            heed_stray(hook, mac);
        return reject(hook, why);
    }

    if (header->kind == KIND_NOTICE && counted_words(header))
        shut_gate(packet->words[HEADER_WORDS]);
    if (header->kind == KIND_SENT_HEARTBEAT) {
        __u8 first_byte = 0;
        bpf_probe_read_kernel(&first_byte, 1, frame->mac);
        // No barrier covers another port's rings. A broadcast reaches ours as well.
        if (part == PART_NONE)
            return first_byte == 0xff ? 0 : reject(hook, WHY_WRONG_DEVICE);
        if (settings.veth)
            note_veth_path(frame, &packet->event);
        if (!stamp_heartbeat(hook))
            return 0;
        packet->event.broadcast = first_byte == 0xff;
    }
    __u64 length = header->length;
    barrier_var(length);
    if (length > MAX_PACKET)
        return note_loss(WHY_BACKLOG);
    if (header->kind != KIND_ACK) {
        if (bpf_ringbuf_output(&events, packet, sizeof(struct event) + length, 0))
            note_loss(WHY_BACKLOG);
    } else if (header->session == settings.session) {
        bpf_ringbuf_output(&proofs, packet, sizeof(struct event) + length, 0);
    }
    return 0;
}
