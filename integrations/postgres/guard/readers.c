// Who may connect to a server that is not the primary.
//
// A standby runs with `hot_standby` if it serves reads or keeps slots. The server would then let
// anybody in, also through the service address in the moments before a promotion has finished.

#define _GNU_SOURCE
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server.h"

// From utils/elog.h. The code is 57P03, on which libpq tries the next of several hosts.
enum { FATAL = 22, CANNOT_CONNECT_NOW = 5 | 7 << 6 | ('P' - '0') << 12 | 3 << 24 };

SERVER bool RecoveryInProgress(void);
SERVER bool errstart(int level, const char *domain);
SERVER int errcode(int code);
SERVER int errmsg_internal(const char *format, ...);
SERVER void errfinish(const char *file, int line, const char *function);

// The recipe's own `psql` is in the postmaster's process group.
static bool is_keeper(int client) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.pid > 0 &&
           getpgid(peer.pid) == getpgid(getppid());
}

static bool came_through(int client, const char *address) {
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    char text[NI_MAXHOST];
    if (getsockname(client, (struct sockaddr *)&own, &size))
        return true;
    return own.ss_family != AF_UNIX && (getnameinfo((struct sockaddr *)&own, size, text,
                                                    sizeof text, NULL, 0, NI_NUMERICHOST) ||
                                        !strcmp(text, address));
}

static const char *objection(int client) {
    const char *address = getenv("SAFETIMER_POSTGRES_ADDRESS");
    const char *invitation = getenv("SAFETIMER_POSTGRES_READS");
    if (!address || came_through(client, address))
        return "this server is not the primary yet; try again";
    if (am_walsender)
        return "this server is a standby; replicate from the service address";
    if (!invitation)
        return "this server is a standby, and `standby_reads` is off; use the service address";
    return access(invitation, F_OK) ? "this standby is catching up, and serves no reads yet" : NULL;
}

void refuse_unwanted_reader(int client) {
    const char *reason = RecoveryInProgress() && !is_keeper(client) ? objection(client) : NULL;
    if (reason && errstart(FATAL, NULL)) {
        errcode(CANNOT_CONNECT_NOW);
        errmsg_internal("%s", reason);
        errfinish(__FILE__, __LINE__, __func__);
    }
}
