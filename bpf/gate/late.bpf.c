// SPDX-License-Identifier: GPL-2.0-only OR MIT
// A packet that has passed a member's gate can wait for ARP, for seconds if the link is down. This
// program runs after that wait, and asks the same record again.
#include "common/gate.h"

#define MAX_LEVELS 32
#define LOOPBACK 1

// Members' records, by the ids of their cgroups. Every agent and `run --lease` of a network
// namespace shares these maps, whatever its release, so a change needs new names for them and for
// the program.
RECORDS(safetimer_owned, 4096, BPF_F_NO_PREALLOC);

// Word 0 is the era, which gets a random value after each new record. Each other word has a cgroup
// and the era in which its ancestors were searched, above the level of the only one with a record.
#define REMEMBERED 256
#define LEVEL_BITS 6
MAP(safetimer_seen, BPF_MAP_TYPE_ARRAY, __u32, __u64, 1 + REMEMBERED);

enum { NO_LEVEL = MAX_LEVELS + 1, FOUND = 1 << LEVEL_BITS };

static __always_inline int judge(struct gate *gate) {
    return !gate || is_open(gate) || mute(gate) ? TC_NEXT : TC_DROP;
}

static __noinline int search(struct __sk_buff *skb, __u64 *seen, __u64 tag) {
    // Each record adds its level and FOUND. The sum starts from a value that the verifier does not
    // know, or Linux 6.1 would walk the loop once for each value that it can take.
    __u64 start = READ_ONCE(*seen), sum = start;
    barrier_var(sum);
    for (int level = 1; level <= MAX_LEVELS; level++) {
        __u64 cgroup = bpf_skb_ancestor_cgroup_id(skb, level);
        if (!cgroup)
            break;
        struct gate *gate = find_gate(&safetimer_owned, cgroup);
        if (!gate)
            continue;
        if (judge(gate) == TC_DROP)
            return TC_DROP;
        sum += FOUND + level;
    }
    barrier_var(sum);
    sum -= start;
    if (sum < 2 * FOUND)
        READ_ONCE(*seen) = tag | (sum ? sum - FOUND : NO_LEVEL);
    return TC_NEXT;
}

SEC("tc")
int safetimer_late(struct __sk_buff *skb) {
    // It is on loopback only to be found there.
    __u64 cgroup = skb->ifindex == LOOPBACK ? 0 : bpf_skb_cgroup_id(skb);
    __u32 place = 1 + cgroup % REMEMBERED;
    __u64 *era = only_value(&safetimer_seen), *seen = bpf_map_lookup_elem(&safetimer_seen, &place);
    if (!cgroup || !era || !seen)
        return TC_NEXT;
    __u64 tag = (cgroup ^ READ_ONCE(*era)) << LEVEL_BITS, level = READ_ONCE(*seen) ^ tag;
    if (level == NO_LEVEL)
        return TC_NEXT;
    if (!level || level > MAX_LEVELS)
        return search(skb, seen, tag);
    return judge(find_gate(&safetimer_owned, bpf_skb_ancestor_cgroup_id(skb, level)));
}
