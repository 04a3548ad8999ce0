// What the module uses of the server.
//
// One build serves every supported version, and needs no server headers, because it uses none of
// the server's structures but for one first field. All of this is tested on each version.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Programs that lack these come before the server, and load this too: `setpriv`, or any wrapper.
#define SERVER extern __attribute__((weak))

#define OURS __attribute__((visibility("hidden")))

SERVER bool am_walsender;
SERVER const char *GetConfigOption(const char *name, bool missing_ok, bool restrict_privileged);

// Call these in a client's backend, once the client has logged in. `client` is its socket.
OURS void refuse_unwanted_reader(int client);
OURS void guard_against_cancels(int client);
OURS void hold_back_replicas(void);

// Returns once the standbys have flushed that much WAL, or with the client's connection closed.
OURS void await_standbys(uint64_t lsn);
