// A commit that is cancelled must not report success.
//
// The server cannot undo a commit that waits for the standby. On a cancel it stops waiting, makes
// the rows visible and reports success, with only a warning, and a failover can then lose them.
// Drivers' timeouts cancel by default. So a cancel in a commit closes the client's connection, and
// the commit goes on waiting, unseen.

#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "server.h"

// From access/xact.h: XactEvent.
enum { COMMIT = 0, ABORT = 2, PREPARE = 4, PRE_COMMIT = 5, PRE_PREPARE = 7 };

typedef void utility_function(void *statement, const char *text, bool read_only, int context,
                              void *parameters, void *environment, void *destination, void *done);

SERVER volatile sig_atomic_t QueryCancelPending, ClientConnectionLost, InterruptPending;
SERVER volatile sig_atomic_t ProcDiePending;
SERVER volatile uint32_t InterruptHoldoffCount;
SERVER utility_function *ProcessUtility_hook;
SERVER utility_function standard_ProcessUtility;
SERVER void RegisterXactCallback(void (*callback)(int event, void *argument), void *argument);
SERVER uint32_t GetTopTransactionIdIfAny(void);
SERVER void ProcessInterrupts(void);
SERVER void SyncRepWaitForLSN(uint64_t lsn, bool commit);
SERVER int CreateCommandTag(void *statement);
SERVER const char *GetCommandTagName(int tag);

static int client;
static volatile sig_atomic_t is_committing;
static struct sigaction servers_action;
static utility_function *next_utility;

static void hang_up(void) {
    int saved = errno;
    shutdown(client, SHUT_RDWR);
    errno = saved;
    // The wait ignores these. Afterwards they keep a procedure or a pipeline from going on.
    ClientConnectionLost = InterruptPending = true;
}

static void on_cancel(int signal) {
    if (is_committing)
        hang_up();
    // Until the server holds interrupts off, a cancel can still abort the transaction.
    if (!is_committing || !InterruptHoldoffCount)
        servers_action.sa_handler(signal);
}

static void begin_commit(void) {
    is_committing = true;
    // One that has just come would end the wait. This raises its error instead, if it may.
    if (QueryCancelPending)
        ProcessInterrupts();
    if (QueryCancelPending)
        hang_up();
}

static void on_transaction(int event, void *unused) {
    (void)unused;
    // A transaction with no id has written nothing, and does not wait.
    if (event == PRE_PREPARE || (event == PRE_COMMIT && GetTopTransactionIdIfAny()))
        begin_commit();
    else if (event == COMMIT || event == ABORT || event == PREPARE)
        is_committing = false;
}

// These two wait outside any commit of their own. The end of their transaction clears the mark.
static void on_utility(void *statement, const char *text, bool read_only, int context,
                       void *parameters, void *environment, void *destination, void *done) {
    const char *tag = GetCommandTagName(CreateCommandTag(statement));
    if (!strcmp(tag, "COMMIT PREPARED") || !strcmp(tag, "ROLLBACK PREPARED"))
        begin_commit();
    next_utility(statement, text, read_only, context, parameters, environment, destination, done);
}

void await_standbys(uint64_t lsn) {
    begin_commit();
    InterruptHoldoffCount++;
    SyncRepWaitForLSN(lsn, false);
    InterruptHoldoffCount--;
    is_committing = false;
    if (ProcDiePending)
        hang_up();
}

void guard_against_cancels(int socket) {
    client = socket;
    sigaction(SIGINT, NULL, &servers_action);
    struct sigaction action = servers_action;
    action.sa_handler = on_cancel;
    sigaction(SIGINT, &action, NULL);
    RegisterXactCallback(on_transaction, NULL);
    next_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = on_utility;
}
