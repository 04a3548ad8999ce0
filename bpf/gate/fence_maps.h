// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The state of the address and host gates. A later agent adopts these maps, so any change to one
// needs a new name for it, or a new LAYOUT in crates/kernel/src/fence/tables.rs.
#pragma once

#include "common/address.h"
#include "common/gate.h"

#define MAX_ADDRESSES 256
#define MAX_EXEMPTIONS 32

// Whose gate this is. Every version must be able to read it, so it never changes.
struct owner {
    __u64 layout;
    __u64 run_dir; // A hash of the path.
    struct address address;
    __u64 port;
};

struct service {
    __u64 holder; // The token of a record, or zero on a standby.
    __u32 link;   // This and the prefix are for the agent that has to remove the address.
    __u32 prefix;
};

enum exemption_kind { EXEMPT_NOTHING, EXEMPT_TCP, EXEMPT_UDP, EXEMPT_TO, EXEMPT_FROM };

struct exemption {
    enum exemption_kind kind;
    __u32 port;
    struct address network;
    struct address mask;
};

struct exemptions {
    struct exemption list[MAX_EXEMPTIONS];
};

MAP(safetimer_owner, BPF_MAP_TYPE_ARRAY, __u32, struct owner, 1);
MAP(safetimer_addrs, BPF_MAP_TYPE_HASH, struct address, struct service, MAX_ADDRESSES);
// The token of the record that the whole host obeys, or zero.
MAP(safetimer_host, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1);
MAP(safetimer_allow, BPF_MAP_TYPE_ARRAY, __u32, struct exemptions, 1);

// Members' records, by token. A change here waits for an RCU grace period, so a record is entered
// at the join, and a failover changes only the maps above.
RECORDS(safetimer_gates, 1024, 0);

// A map may reuse an element that a program is still reading, hence the second look at the token.
static __always_inline struct gate *record_of(__u64 token) {
    struct gate *gate = find_gate(&safetimer_gates, token);
    return gate && gate->token == token ? gate : 0;
}

// By the last byte of an address: the token of the member that holds every service address which
// ends so, or one of these. The agent makes it unsure before it changes such an address.
enum { ENDING_UNSURE, ENDING_UNUSED };
MAP(safetimer_ends, BPF_MAP_TYPE_ARRAY, __u32, __u64, 256);

// The key of an address. One that is link-local is another on each link, so its key names the link,
// in a form that no service address has.
static __always_inline struct address key_of(const struct address *address, __u32 link) {
    if (address->words[0] != bpf_htonl(0xfe800000) || address->words[1] || !link)
        return *address;
    return (struct address){{bpf_htonl(0xff000000), link, address->words[2], address->words[3]}};
}
