// What the module uses of the server.
//
// One build serves every supported version, and needs no server headers, because it uses none of
// the server's structures but for one first field. All of this is tested on each version.
#pragma once

#include <stdbool.h>

// Programs that lack these come before the server, and load this too: `setpriv`, or any wrapper.
#define SERVER extern __attribute__((weak))

// Call it in a client's backend, once the client has logged in. `port` is the server's `Port`.
__attribute__((visibility("hidden"))) void guard_against_cancels(void *port);
