// Loaded by the postmaster, this keeps stored settings from weakening commits.
//
// PostgreSQL ranks a setting by its source. ALTER DATABASE and ALTER ROLE outrank the command line,
// and ALTER SYSTEM outranks every file that can be reloaded. Only code in the server can claim a
// higher rank. Undoing such a setting from outside would come too late for the first commits.
//
// The server gives up a whole reload for one error in any of the operator's files, and has no hook
// that runs before that. So this module is also in LD_PRELOAD, and takes the standby's name from
// the recipe's file as each process opens it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server.h"

// From utils/guc.h: GucContext and GucSource.
enum { CONTEXT_POSTMASTER = 1, CONTEXT_SIGHUP = 2 };
enum { SOURCE_CLIENT = 9, SOURCE_OVERRIDE = 10, SOURCE_SESSION = 13 };

SERVER char *ConfigFileName;
SERVER void (*ClientAuthentication_hook)(void *port, int status);
SERVER bool IsInParallelMode(void);
SERVER void SetConfigOption(const char *name, const char *value, int context, int source);

typedef const void *(*magic_function)(void);
SERVER magic_function load_external_function(const char *file, const char *name, bool required,
                                             void **handle);

// The first line of the recipe's file is this, and then the value.
static const char STANDBY_LINE[] = "# Commits wait for: ";

static bool has_read_standby;
static void (*next_authentication_hook)(void *port, int status);

// The server demands a description of the structures that a module was built for. This one fits
// any, so it gives that of a module that every server has.
const void *Pg_magic_func(void) {
    return load_external_function("$libdir/plpgsql", "Pg_magic_func", true, NULL)();
}

static void read_standby(FILE *file) {
    char line[512] = "";
    if (pread(fileno(file), line, sizeof line - 1, 0) < 0)
        return;
    char *end = strchr(line, '\n');
    // A parallel query can read the file, through pg_file_settings, but cannot change a setting.
    if (!end || strncmp(line, STANDBY_LINE, strlen(STANDBY_LINE)) || IsInParallelMode())
        return;
    *end = '\0';
    SetConfigOption("synchronous_standby_names", line + strlen(STANDBY_LINE), CONTEXT_SIGHUP,
                    SOURCE_OVERRIDE);
    has_read_standby = true;
}

static FILE *open_with(const char *function, const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, function);
    FILE *file = next(path, mode);
    if (file && &ConfigFileName && ConfigFileName && !strcmp(path, ConfigFileName))
        read_standby(file);
    return file;
}

FILE *fopen(const char *path, const char *mode) {
    return open_with("fopen", path, mode);
}
FILE *fopen64(const char *path, const char *mode) {
    return open_with("fopen64", path, mode);
}

// The server's own commands, such as archive_command, may not have the descriptor.
static void leave_preload_list(void) {
    char *list = getenv("LD_PRELOAD");
    char *own = list ? strstr(list, "/proc/self/fd/") : NULL;
    if (own)
        memset(own, ' ', strcspn(own, ": "));
}

// pg_rewind cannot talk to a WAL sender, so the recipe's role may use the reserved connections.
// Outside the server's structures, only the process's title says yet who has logged in.
static void share_reserved_connections(void) {
    const char *cluster = GetConfigOption("cluster_name", false, false);
    char title[128];
    snprintf(title, sizeof title, "postgres: %s%ssafetimer postgres ", cluster,
             *cluster ? ": " : "");
    if (strncmp(program_invocation_name, title, strlen(title)))
        return;
    SetConfigOption("superuser_reserved_connections", "0", CONTEXT_POSTMASTER, SOURCE_OVERRIDE);
    // This one came with version 16.
    if (GetConfigOption("reserved_connections", true, false))
        SetConfigOption("reserved_connections", "0", CONTEXT_POSTMASTER, SOURCE_OVERRIDE);
}

static void on_authentication(void *port, int status) {
    if (next_authentication_hook)
        next_authentication_hook(port, status);
    // This is RESET. It brings the rank down to that of a client, whose own options come next.
    SetConfigOption("synchronous_commit", NULL, CONTEXT_SIGHUP, SOURCE_SESSION);
    share_reserved_connections();
    // The first field of a `Port` is its socket.
    int client = *(int *)port;
    if (status == 0)
        refuse_unwanted_reader(client);
    guard_against_cancels(client);
    hold_back_replicas();
}

void _PG_init(void) {
    if (!has_read_standby) {
        fputs("safetimer-postgres: the server ignores LD_PRELOAD, so commits would not wait for a "
              "standby; take any file capabilities off `postgres`\n",
              stderr);
        exit(1);
    }
    leave_preload_list();

    // The default, which outranks all that is stored for a database or a role.
    SetConfigOption("synchronous_commit", "on", CONTEXT_SIGHUP, SOURCE_CLIENT);
    // A subscription's worker overrides that with `off`. It would let its publisher forget rows
    // that the standby lacks, so a process with no client is held to `on` by a higher rank still.
    SetConfigOption("synchronous_commit", "on", CONTEXT_SIGHUP, SOURCE_SESSION);
    next_authentication_hook = ClientAuthentication_hook;
    ClientAuthentication_hook = on_authentication;
}
