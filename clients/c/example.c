// Run it on each host with `safetimer run --restart -- ./example`. It is also valid C++.

#include <inttypes.h>
#include <stdio.h>

#include <safetimer.h>

int main(void) {
    safetimer_member *me;
    safetimer_role *role;
    if (safetimer_attach(NULL, &me) ||
        safetimer_acquire(me, "scheduler", 100, SAFETIMER_FOREVER, &role)) {
        fprintf(stderr, "%s\n", safetimer_message());
        return 1;
    }
    fprintf(stderr, "%s leads in epoch %" PRIu64 "\n", safetimer_name(me), safetimer_epoch(role));
    while (safetimer_role_wait(role, 200) == SAFETIMER_HOLDING) {
        // If this loop hangs, the kernel mutes the process, and a standby takes over.
        if (safetimer_heartbeat(me) || safetimer_extend(me, 5000))
            break;
        safetimer_report worker;
        safetimer_check(NULL, "worker", NULL, &worker);
        int dead = worker.verdict == SAFETIMER_DEAD;
        fputs(dead ? "reassigning its jobs\n" : "leaving the worker alone\n", stderr);
    }
    safetimer_release(role);
    safetimer_member_free(me);
    return 0;
}
