// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Shuts the gate of an incarnation that another host has reported dead. Its lease has lapsed by
// then, unless this host's clock stood still. On waking, such a host should not have to run its
// agent before it falls silent.
#pragma once

#include "common/gate.h"

// This host's records, by incarnation.
RECORDS(own_gates, 1024, 0);

static __always_inline void shut_gate(__u64 id) {
    struct gate *gate = find_gate(&own_gates, id);
    if (gate)
        READ_ONCE(gate->shut) = 1;
}
