// SPDX-License-Identifier: GPL-2.0-only OR MIT
// A packet that has passed a member's gate can wait for ARP, for seconds if the link is down. This
// program runs after that wait, and asks the same record again.
#include "record.h"

#define MAX_LEVELS 32
#define LOOPBACK 1
#define NO_PREALLOCATION 1

// Members' records, by the ids of their cgroups. Every agent and `run --lease` of a network
// namespace shares it, whatever its release, so a change needs new names for the map and program.
struct {
    __uint(type, MAP_TYPE_HASH_OF_MAPS);
    __uint(map_flags, NO_PREALLOCATION);
    __type(key, __u64);
    __uint(max_entries, 4096);
    __array(values, struct record);
} safetimer_owned SEC(".maps");

SEC("tc")
int safetimer_late(struct __sk_buff *skb) {
    // It is on loopback only to be found there.
    if (skb->ifindex == LOOPBACK)
        return TC_NEXT;
    for (int level = 1; level <= MAX_LEVELS; level++) {
        __u64 cgroup = bpf_skb_ancestor_cgroup_id(skb, level);
        if (!cgroup)
            break;
        __u32 zero = 0;
        void *record = bpf_map_lookup_elem(&safetimer_owned, &cgroup);
        struct gate *gate = record ? bpf_map_lookup_elem(record, &zero) : 0;
        if (!gate)
            continue;
        if (READ_ONCE(gate->shut) || bpf_ktime_get_boot_ns() > READ_ONCE(gate->valid_until)) {
            __sync_fetch_and_add(&gate->muted, 1);
            return TC_DROP;
        }
    }
    return TC_NEXT;
}
