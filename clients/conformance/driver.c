// The C library's driver; see README.md.

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <safetimer.h>

enum { CROWD = 8 };

static const char *const KINDS[] = {"",        "unavailable", "timeout",  "not-gated",
                                    "refused", "ended",       "protocol", "invalid"};
static const char *const VERDICTS[] = {"suspect", "alive", "dead"};

static char run_dir[256], answer[2048];
static safetimer_agent agent;
static safetimer_member *member;
static safetimer_watch *watch;
static safetimer_role *role;

#define ANSWER(...) snprintf(answer, sizeof answer, __VA_ARGS__)

static const char *or_dash(const char *text) {
    return *text ? text : "-";
}

static const char *epoch_text(uint64_t epoch) {
    static char text[24];
    snprintf(text, sizeof text, "%" PRIu64, epoch);
    return epoch ? text : "-";
}

static void show(const safetimer_report *it) {
    ANSWER("%s %s %s %s %s %s", VERDICTS[it->verdict], it->member, or_dash(it->host),
           or_dash(it->incarnation), it->cause, it->reason);
}

static void *find_well(void *well) {
    safetimer_report report;
    *(int *)well = !safetimer_extend(member, 60000) && !safetimer_heartbeat(member) &&
                   !safetimer_check(&agent, safetimer_name(member), NULL, &report) &&
                   report.verdict != SAFETIMER_DEAD;
    return NULL;
}

static int crowd(void) {
    pthread_t threads[CROWD];
    int well[CROWD], count = 0;
    for (int i = 0; i < CROWD; i++)
        if (pthread_create(&threads[i], NULL, find_well, &well[i]))
            abort();
    for (int i = 0; i < CROWD; i++) {
        pthread_join(threads[i], NULL);
        count += well[i];
    }
    return count;
}

static safetimer_status attach(void) {
    safetimer_member *me;
    safetimer_status status = safetimer_attach(&agent, &me);
    if (status)
        return status;
    safetimer_member_free(member);
    member = me;
    ANSWER("%s %s %s %" PRIu64, safetimer_name(me), safetimer_host(me), safetimer_incarnation(me),
           safetimer_timeout_ms(me));
    return status;
}

static safetimer_status next(void) {
    safetimer_event event;
    safetimer_status status = safetimer_watch_next(watch, SAFETIMER_FOREVER, &event);
    const safetimer_holder *it = &event.holder;
    if (event.kind == SAFETIMER_HOLDER)
        ANSWER("role %s %s %s %s", it->role, or_dash(it->host), or_dash(it->incarnation),
               epoch_text(it->epoch));
    else
        show(&event.report);
    return status;
}

static safetimer_status acquire(const char *name, const char *priority, const char *limit) {
    safetimer_role *held;
    safetimer_status status = safetimer_acquire(member, name, priority ? atoi(priority) : 100,
                                                limit ? atoi(limit) : SAFETIMER_FOREVER, &held);
    if (!status)
        ANSWER("%s", epoch_text(safetimer_epoch(role = held)));
    return status;
}

static void await(safetimer_standing least) {
    while (safetimer_role_wait(role, 50) < least) {
    }
    ANSWER("%s", safetimer_message());
}

static safetimer_status obey(char *const words[]) {
    safetimer_status status = SAFETIMER_OK;
    safetimer_report report;
    if (!strcmp(words[0], "agent")) {
        snprintf(run_dir, sizeof run_dir, "%s", words[1]);
        agent = (safetimer_agent){run_dir, atoi(words[2])};
    } else if (!strcmp(words[0], "attach")) {
        status = attach();
    } else if (!strcmp(words[0], "heartbeat")) {
        status = safetimer_heartbeat(member);
        ANSWER(status ? "false" : "true");
        status = status == SAFETIMER_ENDED ? SAFETIMER_OK : status;
    } else if (!strcmp(words[0], "extend")) {
        status = safetimer_extend(member, atoi(words[1]));
    } else if (!strcmp(words[0], "check")) {
        status = safetimer_check(&agent, words[1], words[2], &report);
        show(&report);
    } else if (!strcmp(words[0], "watch")) {
        safetimer_watch_close(watch);
        status = safetimer_watch_open(&agent, &watch);
    } else if (!strcmp(words[0], "next")) {
        status = next();
    } else if (!strcmp(words[0], "acquire")) {
        status = acquire(words[1], words[2], words[3]);
    } else if (!strcmp(words[0], "yield")) {
        await(SAFETIMER_YIELDING);
    } else if (!strcmp(words[0], "end")) {
        await(SAFETIMER_LOST);
    } else if (!strcmp(words[0], "release")) {
        status = safetimer_release(role);
    } else if (!strcmp(words[0], "crowd")) {
        ANSWER("%d", crowd());
    }
    return status;
}

int main(void) {
    char line[512], *words[4];
    while (fgets(line, sizeof line, stdin)) {
        for (int i = 0; i < 4; i++)
            words[i] = strtok(i ? NULL : line, " \n");
        answer[0] = 0;
        safetimer_status status = obey(words);
        if (status)
            printf("error %s %s\n", KINDS[status], safetimer_message());
        else
            printf("ok %s\n", answer);
        fflush(stdout);
    }
    return 0;
}
