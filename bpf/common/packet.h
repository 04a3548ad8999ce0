// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The packets between agents, and the checks that both rules make of them.
#pragma once

#include "common/event.h"
#include "common/siphash.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "packets are little-endian, and are read in place"
#endif

// These match crates/protocol, which checks every packet again.
#define MAGIC 0x524d5453 // "STMR"
#define VERSION 2
#define MAX_PACKET 1024
#define MAX_WORDS (MAX_PACKET / 8)
#define MAX_HOSTS 1024
#define MAX_WATCHERS 16
enum {
    KIND_SENT_HEARTBEAT = 1,
    KIND_NOTICE,
    KIND_BARRIER,
    KIND_QUORUM_HEARTBEAT,
    KIND_ACK,
    KIND_QUESTION,
    KIND_REPLY,
    KIND_ASIDE
};

struct header {
    __u32 magic;
    __u8 version;
    __u8 kind;
    __u16 length;
    __u32 generation;
    __u32 timeout_micros;
    __u64 digest;
    __u64 sender;
    __u64 session;
    __u64 sequence;
    __u64 hardware_address_and_ids; // Six bytes, then the count of words of ids or entries.
};
#define HEADER_WORDS (sizeof(struct header) / 8)
#define MIN_PACKET (sizeof(struct header) + 8) // The tag comes last.

static __always_inline __u64 counted_words(const struct header *header) {
    return header->hardware_address_and_ids >> 48;
}

// Under `quorum`, those six bytes are the second half of the label whose first is the digest.
#define LABEL_NEXT_BITS ((1ull << 48) - 1)

struct peer {
    __u64 fingerprint;
    __u64 index;
    __u64 heard; // Under `quorum`, when a good packet last came from this address.
};

struct settings {
    __u64 netns;
    __u64 keys[2][2]; // The second is only accepted, and only with `second_key`.
    __u64 digest;
    __u64 session;
    __u64 half_interval; // Between heartbeats, in nanoseconds.
    __u64 timeout;
    __u64 watchers[MAX_WATCHERS]; // Their fingerprints, then zeros.
    struct address address;
    __u32 generation;
    __u16 port;
    __u8 ipv6;
    __u8 veth;
    __u8 second_key;
    __u8 ipsec; // Whether the kernel has it.
};

// The socket priority that marks heartbeats, so that other packets cost one comparison.
#define HEARTBEAT_PRIORITY 7

const volatile struct settings settings;

MAP(peers, BPF_MAP_TYPE_HASH, struct address, struct peer, MAX_HOSTS);

// A packet of at least MIN_PACKET bytes has to pass `check_header`, then have a good tag, and then
// pass `check_sender`. Each rule feeds the hash itself, since they reach a packet in different
// ways.
static __always_inline enum why check_header(const struct header *header, __u64 length) {
    if (header->magic != MAGIC)
        return WHY_MALFORMED;
    if (header->version != VERSION)
        return WHY_VERSION;
    if (length != header->length || length % 8 || length > MAX_PACKET ||
        counted_words(header) >= length / 8 - HEADER_WORDS)
        return WHY_MALFORMED;
    return WHY_NONE;
}

static __always_inline void start_tag(__u64 v[4], __u32 second_key) {
    sip_start(v, settings.keys[second_key & 1][0], settings.keys[second_key & 1][1]);
}

// `peer` is the host that has the packet's source address, if any has.
static __always_inline enum why check_sender(const struct header *header, const struct peer *peer) {
    if (!peer || peer->fingerprint != header->sender)
        return WHY_STRANGER;
    if (header->generation != settings.generation || header->digest != settings.digest)
        return WHY_MISMATCH;
    return WHY_NONE;
}
