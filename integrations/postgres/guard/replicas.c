// Other replicas and subscribers must not get ahead of the standbys.
//
// A WAL sender sends whatever is on the primary's disk. After a failover, a receiver that had more
// than the successor can never follow it. So each message waits, as a commit does.

#define _GNU_SOURCE
#include <endian.h>
#include <stddef.h>
#include <string.h>

#include "server.h"

// From libpq/libpq.h: PQcommMethods. Only a WAL sender's stream uses the last.
struct methods {
    void (*others[5])(void);
    void (*send_without_blocking)(char kind, const char *body, size_t length);
};

SERVER const struct methods *PqCommMethods;
SERVER void *MyLatch;
SERVER void SetLatch(void *latch);

// A letter, and then where the data begins, where the sender's WAL ends, and the time.
enum { DATA_HEADER = 25, KEEPALIVE = 18 };

static const struct methods *servers_methods;
static struct methods own_methods;
static uint64_t replicated;

static uint64_t lsn_at(const char *bytes) {
    uint64_t lsn;
    memcpy(&lsn, bytes, sizeof lsn);
    return be64toh(lsn);
}

// How far the message takes its receiver.
static uint64_t reach(const char *body, size_t length) {
    if (length >= KEEPALIVE && body[0] == 'k')
        return lsn_at(body + 1);
    if (length < DATA_HEADER || body[0] != 'w')
        return 0;
    uint64_t start = lsn_at(body + 1);
    bool is_logical = start == lsn_at(body + 9);
    return is_logical ? start : start + length - DATA_HEADER;
}

static bool feeds_a_standby(void) {
    return !strcmp(GetConfigOption("session_authorization", false, false), "safetimer");
}

static void send_when_replicated(char kind, const char *body, size_t length) {
    uint64_t lsn = kind == 'd' ? reach(body, length) : 0;
    if (lsn > replicated && !feeds_a_standby()) {
        await_standbys(lsn);
        replicated = lsn;
        // The wait may have used up a wake-up that was meant for the sender's own loop.
        SetLatch(MyLatch);
    }
    servers_methods->send_without_blocking(kind, body, length);
}

void hold_back_replicas(void) {
    if (!am_walsender)
        return;
    servers_methods = PqCommMethods;
    own_methods = *servers_methods;
    own_methods.send_without_blocking = send_when_replicated;
    PqCommMethods = &own_methods;
}
