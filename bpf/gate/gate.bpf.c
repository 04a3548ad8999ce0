// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The gate. Each incarnation gets its own copy and its own record, which starts out closed.
#include "common/gate.h"

struct record safetimer_lease SEC(".maps");

enum { DROP, PASS };

SEC("cgroup_skb/egress")
int safetimer_gate(void *skb) {
    struct gate *gate = only_value(&safetimer_lease);
    return is_open(gate) || mute(gate) ? PASS : DROP;
}
