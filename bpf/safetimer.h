// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What the programs share with each other and with the agent, whose types are generated from here.
#pragma once

#include "kernel.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "packets are little-endian, and are read in place"
#endif

// One incarnation's gate. A later agent must be able to shut it, and a map of maps takes records of
// only one size, so a new field comes out of `spare`.
struct gate {
    __u64 token; // Random, so that a later agent can tell this record from any other.
    __u64 incarnation;
    __u64 valid_until;
    __u64 shut; // Apart from valid_until, so that a late extension cannot undo it.
    __u64 muted;
    __u64 spare[11];
};

// These match crates/protocol, which checks every packet again.
#define MAGIC 0x524d5453 // "STMR"
#define VERSION 2
#define MAX_PACKET 1024
#define MAX_WORDS (MAX_PACKET / 8)
#define MAX_HOSTS 1024
#define MAX_WATCHERS 16
enum {
    KIND_HEARTBEAT = 1,
    KIND_NOTICE,
    KIND_BARRIER,
    KIND_RENEWAL,
    KIND_ACK,
    KIND_QUESTION,
    KIND_REPLY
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

// An IPv6 address, or an IPv4 address mapped into one.
struct address {
    __u32 words[4];
};

struct peer {
    __u64 fingerprint;
    __u64 index;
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

enum event_kind { EVENT_PACKET, EVENT_REJECTED, EVENT_BARRIER, EVENT_POLL_END };

// Why a packet was rejected, or may have been lost. Evidence is a time with one of these in its
// low bits, so that a single atomic maximum keeps the two together.
enum why {
    WHY_NONE,
    WHY_MALFORMED,
    WHY_VERSION,
    WHY_UNAUTHENTIC,
    WHY_MISMATCH,
    WHY_STRANGER,
    WHY_WRONG_DEVICE,
    WHY_UNREADABLE,
    WHY_STALE,
    WHY_RING_OVERRUN,
    WHY_HOOK_MISSED,
    WHY_BACKLOG,
};
#define WHY_MASK 15

#define NO_HOST 0xffffffff

// The packet follows it, in EVENT_PACKET.
struct event {
    __u64 at;
    __u64 nonce;
    struct address source;
    __u32 kind;
    __u32 why;
    __u32 host;
    __u32 timeout_micros;
    __u32 cpu;
    __u32 queue;
    __u32 queues;
    __u16 source_port;
    __u8 in_poll;
    __u8 broadcast;
    __u8 bars_roles; // A rejected heartbeat whose sender may hold a role.
};

struct departure {
    __u64 sequence;
    __u64 host;
};

struct stamp {
    __u64 last_seen;
    __u64 sequence; // Only of a session.
};

struct host_stamps {
    __u64 last_seen;
    __u64 rejected;
    __u64 hardware_address;
};

// A host that sends authentic heartbeats here, which are rejected.
struct stray {
    __u64 until; // It is sent this host's own until then.
    __u64 address[2];
    __u64 mac_and_port;
};

// Mapped into the agent. It writes the first three fields, and the programs write the rest.
struct state {
    __u64 nic;    // The device that has the rings.
    __u64 device; // The device that has the address: the NIC, or a VLAN on it.
    __u64 half_ring;
    __u64 loss;
    __u64 rejected;
    __u64 stray_until; // Until then, a host whose heartbeats are rejected may hold any role.
    __u64 ring_used;   // When a heartbeat last came through a veth's ring.
    __u64 ring_user;   // Its host plus one, until that host's heartbeats bypass the ring.
    __u64 reported[WHY_MASK + 1];
    struct stray strays[MAX_WATCHERS]; // By their fingerprints.
    struct host_stamps hosts[MAX_HOSTS];
};
