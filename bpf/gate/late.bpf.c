// SPDX-License-Identifier: GPL-2.0-only OR MIT
// A packet that has passed a member's gate can wait for ARP, for seconds if the link is down. This
// program runs after that wait, and asks the same record again.
#include "common/gate.h"

#define MAX_LEVELS 32
#define LOOPBACK 1

// Members' records, by the ids of their cgroups. Every agent and `run --lease` of a network
// namespace shares it, whatever its release, so a change needs new names for the map and program.
RECORDS(safetimer_owned, 4096, BPF_F_NO_PREALLOC);

SEC("tc")
int safetimer_late(struct __sk_buff *skb) {
    // It is on loopback only to be found there.
    if (skb->ifindex == LOOPBACK)
        return TC_NEXT;
    for (int level = 1; level <= MAX_LEVELS; level++) {
        __u64 cgroup = bpf_skb_ancestor_cgroup_id(skb, level);
        if (!cgroup)
            break;
        struct gate *gate = find_gate(&safetimer_owned, cgroup);
        if (gate && !is_open(gate)) {
            mute(gate);
            return TC_DROP;
        }
    }
    return TC_NEXT;
}
