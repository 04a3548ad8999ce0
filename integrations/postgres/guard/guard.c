// Loaded by the postmaster, this keeps stored settings from weakening commits.
//
// PostgreSQL ranks a setting by its source. ALTER DATABASE and ALTER ROLE outrank the command line,
// and ALTER SYSTEM outranks every file that can be reloaded. Only code in the server can claim a
// higher rank. Undoing such a setting from outside would come too late for the first commits.
//
// One build serves every supported version, and needs no server headers, because it uses none of
// the server's structures. What it does use is declared here, and tested on each version.

#include <stdbool.h>
#include <stdlib.h>

// From utils/guc.h: GucContext, GucSource, and GUC_DISALLOW_IN_AUTO_FILE.
enum { CONTEXT_SIGHUP = 2 };
enum { SOURCE_CLIENT = 9, SOURCE_OVERRIDE = 10, SOURCE_SESSION = 13 };
enum { NO_ALTER_SYSTEM_UNTIL_15 = 0x0800, NO_ALTER_SYSTEM = 0x2000 };

extern int ParallelWorkerNumber;
extern void (*ClientAuthentication_hook)(void *port, int status);
const char *GetConfigOption(const char *name, bool missing_ok, bool restrict_privileged);
void SetConfigOption(const char *name, const char *value, int context, int source);
void DefineCustomStringVariable(const char *name, const char *summary, const char *description,
                                char **value, const char *initial, int context, int flags,
                                bool (*check)(char **, void **, int),
                                void (*assign)(const char *, void *), const char *(*show)(void));

typedef const void *(*magic_function)(void);
magic_function load_external_function(const char *file, const char *name, bool required,
                                      void **handle);

static char *standby;
static void (*next_authentication_hook)(void *port, int status);

// The server demands a description of the structures that a module was built for. This one fits
// any, so it gives that of a module that every server has.
const void *Pg_magic_func(void) {
    return load_external_function("$libdir/plpgsql", "Pg_magic_func", true, NULL)();
}

static void assign_standby(const char *names, void *extra) {
    (void)extra;
    // A parallel worker commits nothing, and is in the midst of copying its leader's settings.
    if (ParallelWorkerNumber < 0)
        SetConfigOption("synchronous_standby_names", names, CONTEXT_SIGHUP, SOURCE_OVERRIDE);
}

// This is RESET. It brings the rank down to that of a client, whose own options are applied next.
static void on_authentication(void *port, int status) {
    if (next_authentication_hook)
        next_authentication_hook(port, status);
    SetConfigOption("synchronous_commit", NULL, CONTEXT_SIGHUP, SOURCE_SESSION);
}

void _PG_init(void) {
    bool old = atoi(GetConfigOption("server_version_num", false, false)) < 160000;

    // The default, which outranks all that is stored for a database or a role.
    SetConfigOption("synchronous_commit", "on", CONTEXT_SIGHUP, SOURCE_CLIENT);
    // A subscription's worker overrides that with `off`. It would let its publisher forget rows
    // that the standby lacks, so a process with no client is held to `on` by a higher rank still.
    SetConfigOption("synchronous_commit", "on", CONTEXT_SIGHUP, SOURCE_SESSION);
    next_authentication_hook = ClientAuthentication_hook;
    ClientAuthentication_hook = on_authentication;

    DefineCustomStringVariable("safetimer.standby", "The standby for which commits wait.", NULL,
                               &standby, "", CONTEXT_SIGHUP,
                               old ? NO_ALTER_SYSTEM_UNTIL_15 : NO_ALTER_SYSTEM, NULL,
                               assign_standby, NULL);
}
