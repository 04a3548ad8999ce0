// SPDX-License-Identifier: GPL-2.0-only OR MIT
// The gate. Each incarnation gets its own copy and its own record, which starts out closed.
#include "common/gate.h"

struct record safetimer_lease SEC(".maps");

// A refused send fails with EPERM. A lost one looks like congestion, which any program survives.
enum { REFUSE, PASS, LOSE };

SEC("cgroup_skb/egress")
int safetimer_gate(void *skb) {
    struct gate *gate = only_value(&safetimer_lease);
    if (is_open(gate))
        return PASS;
    mute(gate);
    return gate && !READ_ONCE(gate->shut) ? LOSE : REFUSE;
}
