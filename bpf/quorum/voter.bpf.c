// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The `quorum` rule's one hook. It answers heartbeats and questions in place and sends them back,
// so a watcher votes however long its agent is stalled.
#include "common/datagram.h"
#include "common/stop.h"
#include "quorum/ballot.h"
#include "quorum/slots.h"

enum { FOR_THIS_HOST = 0, KEEP_ZERO_CHECKSUM = 1 << 5 };
enum outcome { OUTCOME_REJECTED, OUTCOME_TAKEN, OUTCOME_ANSWERED };

// Acknowledgements go straight to the heartbeat thread.
RING(acks, 256 * 1024);
RING(events, 512 * 1024);

// Which of a session's latest heartbeats have been seen, so that one that was overtaken still
// counts. Each word has the number of a block of 16, and a bit for each of them.
struct window {
    __u64 words[8];
};
static const struct window unseen;

// An upgrade passes it on, as it does the slots.
MAP(sequences, BPF_MAP_TYPE_LRU_HASH, __u64, struct window, 4 * MAX_HOSTS);

// Set in the new agent until an upgrade commits. The packets then go on to the old one's voter.
__u64 dormant;

struct delivery {
    struct event event;
    __u8 packet[MAX_PACKET];
};

// A packet in a buffer.
struct visit {
    struct header header;
    struct event event;
    __u32 offset;
    __u32 length;
    __u32 checksum_change;
    // Tells its two addresses from those of the sender's other paths. Each path's copy of a
    // heartbeat is granted, since the answer to the first may be the one that is lost.
    __u32 path;
};

static __always_inline __u32 mix(__u32 hash, const struct address *address) {
    for (int i = 0; i < 4; i++) {
        hash = (hash ^ address->words[i]) * 0x9e3779b1;
        hash ^= hash >> 15;
    }
    return hash;
}

// Functions are global so that the verifier walks each just once, and so that no chain of calls
// nears its 512 bytes of stack, which Linux 6.1 counts in steps of 32.
__noinline __u64 tag_of(struct __sk_buff *skb, __u32 offset, __u32 words, __u32 second) {
    __u64 v[4], word;
    start_tag(v, second);
    for (__u32 i = 0; i < MAX_WORDS; i++) {
        barrier_var(words);
        if (i >= words || bpf_skb_load_bytes(skb, offset + i * 8, &word, 8))
            break;
        sip_absorb(v, word);
    }
    return sip_finish(v, words);
}

// Adds its change to that of the checksum, and returns the sum.
__noinline __u32 answer_at(struct __sk_buff *skb, __u32 offset, __u32 may_take, __u32 may_retire,
                           __u32 change) {
    struct entry asked;
    if (bpf_skb_load_bytes(skb, offset, &asked, sizeof(asked)))
        return change;
    struct entry entry = asked;
    answer(&entry, may_take, may_retire);
    // If this fails the request comes back as it was, which grants and vouches nothing.
    if (bpf_skb_store_bytes(skb, offset, &entry, sizeof(entry), 0))
        return change;
    return bpf_csum_diff((void *)&asked, sizeof(asked), (void *)&entry, sizeof(entry), change);
}

// Returns the change to the checksum.
__noinline __u32 answer_all(struct __sk_buff *skb, __u32 packet, __u32 entries, __u32 may_take,
                            __u32 may_retire) {
    __u32 change = 0;
    for (__u32 i = 0; i < MAX_PACKET / sizeof(struct entry); i++) {
        barrier_var(entries);
        if (i >= entries)
            break;
        __u32 offset = packet + sizeof(struct header) + i * sizeof(struct entry);
        change = answer_at(skb, offset, may_take, may_retire, change);
    }
    return change;
}

static __always_inline enum why check(struct __sk_buff *skb, struct visit *visit) {
    struct header *header = &visit->header;
    __u32 length = visit->length;
    struct peer *peer = bpf_map_lookup_elem(&peers, &visit->event.source);
    visit->event.host = peer ? peer->index : NO_HOST;
    if (length < MIN_PACKET || bpf_skb_load_bytes(skb, visit->offset, header, sizeof(*header)))
        return WHY_MALFORMED;
    enum why why = check_header(header, length);
    if (why != WHY_NONE)
        return why;
    __u64 tag;
    if (bpf_skb_load_bytes(skb, visit->offset + length - 8, &tag, 8))
        return WHY_MALFORMED;
    if (tag != tag_of(skb, visit->offset, length / 8 - 1, false) &&
        (!settings.second_key || tag != tag_of(skb, visit->offset, length / 8 - 1, true)))
        return WHY_UNAUTHENTIC;
    if (!peer || peer->fingerprint != header->sender)
        return WHY_STRANGER;
    peer->heard = bpf_ktime_get_boot_ns();
    // The agent reads the labels of the rest, since notices also pass between generations.
    bool is_for_voter = header->kind == KIND_QUORUM_HEARTBEAT || header->kind == KIND_QUESTION ||
                        header->kind == KIND_SENT_HEARTBEAT;
    return is_for_voter && !is_known(header) ? WHY_MISMATCH : WHY_NONE;
}

// Of two CPUs that race, one calls its packet stale, which costs the sender a repeat.
static __always_inline bool is_fresh(const struct visit *visit) {
    const struct header *header = &visit->header;
    __u64 key = header->session ^ visit->path;
    struct window *window = bpf_map_lookup_elem(&sequences, &key);
    if (!window) {
        bpf_map_update_elem(&sequences, &key, &unseen, BPF_NOEXIST);
        window = bpf_map_lookup_elem(&sequences, &key);
        if (!window)
            return false;
    }
    __u64 block = header->sequence >> 4, *word = &window->words[block % 8], old = READ_ONCE(*word);
    __u64 new = (old > block << 16 ? old : block << 16) | 1 << header->sequence % 16;
    return old >> 16 <= block && new != old &&__sync_val_compare_and_swap(word, old, new) == old;
}

static __always_inline void fill(struct delivery *delivery, struct __sk_buff *skb,
                                 const struct visit *visit) {
    delivery->event = visit->event;
    __u64 length = visit->length - 1;
    barrier_var(length);
    bpf_skb_load_bytes(skb, visit->offset, delivery->packet, (length & (MAX_PACKET - 1)) + 1);
}

// A packet that finds the queue full is lost, which the rule allows for.
static __always_inline void deliver(struct __sk_buff *skb, const struct visit *visit) {
    __u8 kind = visit->header.kind;
    if ((kind == KIND_ACK || kind == KIND_REPLY) && visit->header.session != settings.session)
        return;
    void *ring = kind == KIND_ACK ? (void *)&acks : (void *)&events;
    struct delivery *delivery = bpf_ringbuf_reserve(ring, sizeof(*delivery), 0);
    if (!delivery)
        return;
    fill(delivery, skb, visit);
    bpf_ringbuf_submit(delivery, 0);
}

// Makes an answer of a request whose entries have been answered. Returns the sum of the changes to
// the checksum, or a negative number.
__noinline __s64 seal(struct __sk_buff *skb, __u32 offset, __u32 length, __u32 change) {
    struct header asked;
    __u64 old_tag;
    __u32 end = offset + length - 8;
    if (bpf_skb_load_bytes(skb, offset, &asked, sizeof(asked)) ||
        bpf_skb_load_bytes(skb, end, &old_tag, 8))
        return -1;
    struct header header = asked;
    header.kind++;
    header.sender = terms.fingerprint;
    if (bpf_skb_store_bytes(skb, offset, &header, sizeof(header), 0))
        return -1;
    change = bpf_csum_diff((void *)&asked, sizeof(asked), (void *)&header, sizeof(header), change);
    __u64 tag = tag_of(skb, offset, length / 8 - 1, false);
    if (bpf_skb_store_bytes(skb, end, &tag, 8, 0))
        return -1;
    return (__u32)bpf_csum_diff((void *)&old_tag, 8, (void *)&tag, 8, change);
}

// For a packet that has passed `check`.
static __always_inline enum outcome serve(struct __sk_buff *skb, struct visit *visit, bool own) {
    struct header *header = &visit->header;
    visit->event.at = bpf_ktime_get_boot_ns();
    bool heartbeat = header->kind == KIND_QUORUM_HEARTBEAT;
    __u64 words = counted_words(header), id;
    if (header->kind == KIND_NOTICE && words && is_known(header) &&
        !bpf_skb_load_bytes(skb, visit->offset + sizeof(*header), &id, 8))
        shut_gate(id);
    if (!heartbeat && header->kind != KIND_QUESTION) {
        deliver(skb, visit);
        return OUTCOME_TAKEN;
    }
    if (!is_admitted(header))
        return OUTCOME_TAKEN;
    __u32 fresh = heartbeat && is_fresh(visit);
    visit->event.why = heartbeat && !fresh ? WHY_STALE : WHY_NONE;

    bool has_records = visit->length > (HEADER_WORDS + words + 1) * 8;
    struct delivery *delivery = 0;
    if (has_records && !own)
        delivery = bpf_ringbuf_reserve(&events, sizeof(*delivery), 0);
    // The verifier of Linux 6.1 loses track of a reservation that is tested twice.
    if (delivery) {
        fill(delivery, skb, visit);
        visit->checksum_change = answer_all(skb, visit->offset, words / 4, fresh, own);
        // Only now, so that a standby which learns of a goodbye finds the slots free.
        bpf_ringbuf_submit(delivery, 0);
    } else {
        visit->checksum_change = answer_all(skb, visit->offset, words / 4, fresh, own);
    }
    __s64 change = seal(skb, visit->offset, visit->length, visit->checksum_change);
    visit->checksum_change = change;
    header->kind++;
    return change < 0 ? OUTCOME_TAKEN : OUTCOME_ANSWERED;
}

#define SWAP(skb, offset, bytes)                                                                   \
    ({                                                                                             \
        __u8 pair[2 * (bytes)];                                                                    \
        bpf_skb_load_bytes(skb, offset, pair, 2 * (bytes)) ||                                      \
            bpf_skb_store_bytes(skb, offset, pair + (bytes), bytes, 0) ||                          \
            bpf_skb_store_bytes(skb, (offset) + (bytes), pair, bytes, 0);                          \
    })

// Swapping fields changes no checksum.
__noinline int send_back(struct __sk_buff *skb, __u32 udp, __u32 checksum_change) {
    if (SWAP(skb, 0, 6) || SWAP(skb, udp, 2) ||
        (settings.ipv6 ? SWAP(skb, udp - 32, 16) : SWAP(skb, udp - 8, 4)) ||
        bpf_l4_csum_replace(skb, udp + 6, 0, checksum_change, KEEP_ZERO_CHECKSUM))
        return TC_DROP;
    skb->priority = HEARTBEAT_PRIORITY;
    return bpf_redirect(skb->ifindex, 0);
}

static __always_inline bool is_own(const struct address *address) {
    const struct peer *peer = bpf_map_lookup_elem(&peers, address);
    return peer && peer->fingerprint == terms.fingerprint;
}

// Fills in the source and the path, if this is a datagram from another host to the agent.
static __noinline bool is_for_agent(struct __sk_buff *skb, __u32 udp, struct address *source,
                                    __u32 *path) {
    union ip_and_udp ip;
    struct datagram datagram;
    if (bpf_skb_load_bytes(skb, ETHERNET, &ip, settings.ipv6 ? 48 : 28) ||
        !read_udp(&ip, &datagram) || datagram.destination_port != settings.port)
        return false;
    *source = datagram.source;
    *path = mix(mix(0, source), &datagram.destination);
    return is_own(&datagram.destination) && !is_own(source) && skb->pkt_type == FOR_THIS_HOST &&
           !skb->vlan_present && skb->len == udp + 8 + datagram.length;
}

// What the helper tells of a security association.
struct bpf_xfrm_state {
    __u32 words[7];
};

// An IPsec tunnel's packets come in on the link a second time, decrypted. An answer that was sent
// back from here would skip encryption, so the agent's socket has to send it.
static __noinline bool was_decrypted(struct __sk_buff *skb) {
    struct bpf_xfrm_state association;
    return settings.ipsec && !bpf_skb_get_xfrm_state(skb, 0, &association, sizeof(association), 0);
}

// Whatever is not a good packet goes on up the stack. The agent's socket gets those that are for
// its port, and `on_socket` then says what is wrong with them.
static __noinline int on_datagram(struct __sk_buff *skb) {
    __u32 udp = ETHERNET + (settings.ipv6 ? 40 : 20);
    struct address source;
    __u32 path;
    if (skb->protocol != ip_protocol() || !is_for_agent(skb, udp, &source, &path))
        return TC_NEXT;
    struct visit visit = {
        .event.source = source, .offset = udp + 8, .length = skb->len - udp - 8, .path = path};
    if (READ_ONCE(dormant) || is_superseded() || was_decrypted(skb) ||
        check(skb, &visit) != WHY_NONE)
        return TC_NEXT;
    if (serve(skb, &visit, false) != OUTCOME_ANSWERED)
        return TC_DROP;
    return send_back(skb, udp, visit.checksum_change);
}

SEC("tc")
int safetimer_voter(struct __sk_buff *skb) {
    return may_be_udp(skb) ? on_datagram(skb) : TC_NEXT;
}

// A host with another configuration that still runs members has leases from elsewhere, as when a
// change is rolled through a running cluster. Any slot that is not in use here may be theirs.
static __always_inline void heed_other_cluster(const struct header *header) {
    __u64 words = counted_words(header);
    __u64 until = bpf_ktime_get_boot_ns() + header->timeout_micros * 1000ull;
    bool has_members = (header->kind == KIND_SENT_HEARTBEAT && words > 0) ||
                       (header->kind == KIND_QUORUM_HEARTBEAT && words * 8 > sizeof(struct entry));
    if (has_members && until > READ_ONCE(lost_at))
        READ_ONCE(lost_at) = until;
}

// The agent runs this on its own packets, and on those that reached its socket. The buffer holds
// 16 zeros, which the kernel takes for an Ethernet header, the source address, then the packet.
SEC("tc")
int on_socket(struct __sk_buff *skb) {
    struct visit visit = {.offset = 32, .length = skb->len - 32};
    if (bpf_skb_load_bytes(skb, 16, &visit.event.source, 16))
        return OUTCOME_REJECTED;
    visit.path = mix(0, &visit.event.source);
    enum why why = check(skb, &visit);
    if (why == WHY_MISMATCH)
        heed_other_cluster(&visit.header);
    if (why != WHY_NONE) {
        visit.event.kind = EVENT_REJECTED;
        visit.event.why = why;
        if (may_report(why, bpf_ktime_get_boot_ns()))
            bpf_ringbuf_output(&events, &visit.event, sizeof(visit.event), 0);
        return OUTCOME_REJECTED;
    }
    bool own = visit.header.sender == terms.fingerprint;
    enum outcome outcome = serve(skb, &visit, own);
    if (outcome != OUTCOME_ANSWERED || !own)
        return outcome;
    deliver(skb, &visit);
    return OUTCOME_TAKEN;
}

const enum outcome *outcome_type;
