/*
 * The client of SafeTimer, a failure detector that says "dead" only with proof.
 *
 * Any process can check and watch. One that was started by `safetimer run` can also attach to its
 * own member, to send heartbeats, set a deadline and hold a role.
 *
 * Threads may share an agent and a member. A watch or a role is for one thread at a time. The
 * library starts no thread, and neither handles nor raises a signal.
 */
#ifndef SAFETIMER_H
#define SAFETIMER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* No failure says that another member is dead. Later versions may add failures. */
typedef enum safetimer_status {
    SAFETIMER_OK = 0,
    SAFETIMER_UNAVAILABLE, /* No agent listens, or it closed the connection. */
    SAFETIMER_TIMEOUT,     /* No answer came in time. */
    SAFETIMER_NOT_GATED,   /* This process was not started by `safetimer run`. */
    SAFETIMER_REFUSED,     /* The agent refused the request. */
    SAFETIMER_ENDED,       /* This process's own incarnation has ended, and its gate is shut. */
    SAFETIMER_PROTOCOL,    /* The agent's reply cannot be understood. */
    SAFETIMER_INVALID      /* A required argument is NULL. */
} safetimer_status;

/* Explains this thread's latest failure, or why its role is no longer simply held. Never NULL. */
const char *safetimer_message(void);

/* For a `limit_ms`. A limit of 0 only looks. */
#define SAFETIMER_FOREVER (-1)

/* This host's agent. A NULL pointer to it means both defaults. */
typedef struct safetimer_agent {
    const char *run_dir;  /* NULL: $SAFETIMER_RUN_DIR, or else /run/safetimer. */
    uint32_t patience_ms; /* How long a call waits beyond what the agent announces. 0: 5 s. */
} safetimer_agent;

/* Verdicts */

typedef enum safetimer_verdict {
    SAFETIMER_SUSPECT = 0, /* Nothing is proven. It may still be sending. */
    SAFETIMER_ALIVE,       /* Its heartbeats arrive. */
    SAFETIMER_DEAD         /* Its gate is closed for good. */
} safetimer_verdict;

typedef struct safetimer_report {
    safetimer_verdict verdict;
    char member[64];
    char host[64];        /* Empty if unknown. */
    char incarnation[64]; /* Empty if unknown. */
    char cause[64];       /* A stable word for the reason. */
    char reason[512];
} safetimer_report;

/*
 * Gives the verdict on one incarnation, or, if that is NULL, on the name, which is dead only if all
 * of its are. After a failure the verdict is SAFETIMER_SUSPECT.
 */
safetimer_status safetimer_check(const safetimer_agent *agent, const char *member,
                                 const char *incarnation, safetimer_report *report);

typedef struct safetimer_holder {
    char role[64];
    char host[64];        /* Empty if the role is vacant. */
    char incarnation[64]; /* Empty if the role is vacant. */
    uint64_t epoch;       /* 0 if the role is vacant, and under the `sent` rule. */
} safetimer_holder;

/* The field that `kind` does not name is all zeros. After a failure, so is `kind`. */
typedef enum safetimer_event_kind { SAFETIMER_REPORT = 1, SAFETIMER_HOLDER } safetimer_event_kind;

typedef struct safetimer_event {
    safetimer_event_kind kind;
    safetimer_report report;
    safetimer_holder holder;
} safetimer_event;

/* The present verdicts and holders, then each change. */
typedef struct safetimer_watch safetimer_watch;

safetimer_status safetimer_watch_open(const safetimer_agent *agent, safetimer_watch **watch);
/* After a failure other than SAFETIMER_TIMEOUT, open a new watch. */
safetimer_status safetimer_watch_next(safetimer_watch *watch, int64_t limit_ms,
                                      safetimer_event *event);
void safetimer_watch_close(safetimer_watch *watch);

/* The incarnation that this process belongs to */

typedef struct safetimer_member safetimer_member;

safetimer_status safetimer_attach(const safetimer_agent *agent, safetimer_member **member);
/* Frees memory. The member lives on, and its deadline stands. */
void safetimer_member_free(safetimer_member *member);

/* These strings last as long as `member`. Peers pass the incarnation to safetimer_check(). */
const char *safetimer_name(const safetimer_member *member);
const char *safetimer_host(const safetimer_member *member);
const char *safetimer_incarnation(const safetimer_member *member);
/* The cluster's timeout. */
uint64_t safetimer_timeout_ms(const safetimer_member *member);

/*
 * Sends a heartbeat. Returns SAFETIMER_OK if it was proven before the lease lapsed, and
 * SAFETIMER_ENDED if not. It does not move the deadline of safetimer_extend().
 */
safetimer_status safetimer_heartbeat(const safetimer_member *member);

/*
 * Fences the member after `millis` (1 ms to 24 hours), counted from this call, unless it is called
 * again by then. The gate obeys the earlier of this deadline and the proven lease.
 */
safetimer_status safetimer_extend(const safetimer_member *member, uint64_t millis);

/* Roles */

typedef struct safetimer_role safetimer_role;

typedef enum safetimer_standing {
    SAFETIMER_HOLDING = 0,
    SAFETIMER_YIELDING, /* The holder should finish its work, and release the role. */
    SAFETIMER_LOST      /* The incarnation has ended, or the agent has gone. */
} safetimer_standing;

/*
 * Stands by until this member holds the role, or withdraws with SAFETIMER_TIMEOUT at the limit. The
 * standby with the highest priority takes a vacant role, and 100 is usual.
 */
safetimer_status safetimer_acquire(const safetimer_member *member, const char *name,
                                   uint8_t priority, int64_t limit_ms, safetimer_role **role);
/* Greater than that of every earlier holder. It is 0 under the `sent` rule. */
uint64_t safetimer_epoch(const safetimer_role *role);
/* Waits until the standing changes or the limit has passed, and returns it as it then is. */
safetimer_standing safetimer_role_wait(safetimer_role *role, int64_t limit_ms);
/* Ends the incarnation, and always frees `role`. After SAFETIMER_OK, the gate is shut. */
safetimer_status safetimer_release(safetimer_role *role);

#ifdef __cplusplus
}
#endif

#endif
