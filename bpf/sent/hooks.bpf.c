// SPDX-License-Identifier: GPL-2.0-only OR MIT
// One agent's hooks. They leave all but its own packets alone.
#include "sent/departure.h"
#include "sent/entries.h"

// Puts these types into the object's BTF, from which the agent's are generated.
const struct event *event_type;
const enum event_kind *event_kind_type;
const enum why *why_type;
const enum part *part_type;
