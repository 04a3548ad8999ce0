// SPDX-License-Identifier: GPL-2.0-only OR MIT
// A watcher's slots under the `quorum` rule. crates/safety/src/quorum/slot.rs is the same logic.
#pragma once

#include "common/packet.h"

enum { OP_PEEK, OP_TAKE, OP_RELEASE, OP_RETIRE, OP_SEAL, OP_KEEP };
enum { GRANTED = 1, RELEASED = 2, SEALED = 4 };

// A slot whose occupant may yet resume is kept so many times longer than others.
#define LONG_LIFE 1440

struct entry {
    __u64 key;
    __u64 id;
    union {
        struct {
            __u32 silence_micros;
            __u32 others_micros;
        };
        __u64 token; // In a grant.
    };
    __u8 op;
    __u8 flags;
    __u8 cause;
    __u8 unused;
    __u32 cookie;
};

struct bpf_spin_lock {
    __u32 val;
};

// An upgrade passes these on, so a change needs a new LAYOUT in crates/kernel/src/voter.rs.
struct slot {
    struct bpf_spin_lock lock;
    __u8 released;
    __u8 sealed; // No grant has carried the present token.
    __u16 cause;
    __u64 key; // A deleted slot's memory can be reused while another CPU still points at it.
    __u64 occupant;
    __u64 last_seen;
    __u64 prior; // No other id that may still have a lease has been granted the slot since.
    __u64 token; // It never repeats, and changes with the occupant and at a seal.
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, struct slot);
    __uint(max_entries, 65536);
} slots SEC(".maps");

struct terms {
    __u64 fingerprint;
    __u64 life; // The silence after which a slot may be forgotten, past any question's reach.
};

const volatile struct terms terms;

// The silence after which a slot is free, in nanoseconds. It changes with the generation.
__u64 slot_hold;

// Until then, an earlier agent of this host, or the watchers of another configuration, may have
// granted any slot that is not in the map to any id.
__u64 lost_at;

static __always_inline __u64 since(__u64 now, __u64 earlier) {
    return now > earlier ? now - earlier : 0;
}

static __always_inline __u32 in_micros(__u64 nanos) {
    return nanos / 1000 > 0xffffffff ? 0xffffffff : nanos / 1000;
}

// Turns a request into its answer. With no slot to stamp, the answer grants and vouches nothing.
static __always_inline void answer(struct entry *entry, bool may_take, bool may_retire) {
    __u64 key = entry->key, id = entry->id, now = bpf_ktime_get_boot_ns();
    __u8 op = entry->op, cause = entry->cause;
    // A heartbeat that a release has overtaken must find the slot released, so that takes it too.
    bool take = (op == OP_TAKE || op == OP_RELEASE) && may_take && id;
    bool keep = op == OP_KEEP && may_take && id;
    *entry = (struct entry){.key = key, .op = op, .cookie = entry->cookie};

    struct slot *slot = bpf_map_lookup_elem(&slots, &key);
    __u64 lost = READ_ONCE(lost_at), hold = READ_ONCE(slot_hold);
    if (!slot && take && since(now, lost) >= hold) {
        // The session is random, and the clock outruns the changes of an earlier slot of this key.
        struct slot vacant = {
            .key = key, .last_seen = lost, .prior = lost, .token = settings.session + now};
        bpf_map_update_elem(&slots, &key, &vacant, BPF_NOEXIST);
        slot = bpf_map_lookup_elem(&slots, &key);
        if (!slot)
            return;
    }
    if (!slot) {
        entry->silence_micros = entry->others_micros = in_micros(since(now, lost));
        return;
    }

    bpf_spin_lock(&slot->lock);
    if (slot->key != key) {
        bpf_spin_unlock(&slot->lock);
        return;
    }
    __u64 silence = since(now, slot->last_seen);
    if (take && slot->occupant != id && (slot->released || silence >= hold)) {
        if (!slot->released)
            slot->prior = slot->last_seen;
        slot->occupant = id;
        slot->released = slot->cause = 0;
        slot->token++;
    }
    if (take && slot->occupant == id)
        slot->sealed = 0;
    if (slot->occupant == id && id && !slot->released) {
        if (take || (keep && !slot->sealed)) {
            entry->flags = op == OP_RELEASE ? 0 : GRANTED;
            slot->last_seen += silence;
            silence = 0;
        }
        if (op == OP_RELEASE) {
            slot->released = RELEASED;
            slot->cause = cause;
        }
    }
    if (op == OP_SEAL && slot->occupant && silence >= hold) {
        slot->sealed = SEALED;
        slot->token++;
    }
    __u64 life = slot->released || slot->sealed ? terms.life : terms.life * LONG_LIFE;
    bool retire = op == OP_RETIRE && may_retire && silence >= life;
    if (retire)
        slot->key = ~key;
    __u64 prior = slot->prior, token = slot->token;
    entry->id = slot->occupant;
    entry->flags |= slot->released | slot->sealed;
    entry->cause = slot->cause;
    bpf_spin_unlock(&slot->lock);

    entry->silence_micros = in_micros(silence);
    entry->others_micros = in_micros(since(now, prior));
    if (entry->flags & GRANTED)
        entry->token = token;
    if (retire)
        bpf_map_delete_elem(&slots, &key);
}
