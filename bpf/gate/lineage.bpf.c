// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Follows the descendants of each member's command, and reports any that is outside its gated
// cgroup. Where it can, it stops that process too, in case nobody is awake to read the report.
#include "common/kernel.h"

enum { STORAGE_CREATE = 1, KERNEL_THREAD = 1 << 21, SIGNAL_STOP = 19 };

// A task that is deeper than this below its gated cgroup counts as outside.
#define MAX_DEPTH 128

struct kernfs_node {
    __u64 id;
} RELOCATED;

struct cgroup_root {
    int hierarchy_id;
} RELOCATED;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} RELOCATED;

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
} RELOCATED;

struct css_set {
    struct cgroup *dfl_cgrp;
} RELOCATED;

struct task_struct {
    struct css_set *cgroups;
    struct task_struct *group_leader;
    unsigned int flags;
    int exit_code;
} RELOCATED;

struct member {
    __u64 escapes;
    __u64 status; // As `wait` gives it, once the command has ended.
};

// A move shows only where a task has gone, so each carries the cgroup that it belongs in.
struct mark {
    __u64 cgroup;
    __u64 is_command;
};

// By the id of the gated cgroup.
MAP(members, BPF_MAP_TYPE_HASH, __u64, struct member, 4096);

// The members whose processes must stay inside. Under host scope they need not.
MAP(enforced, BPF_MAP_TYPE_HASH, __u64, __u8, 4096);

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct mark);
} marks SEC(".maps");

// It only wakes the reader, so nothing is lost when it is full.
RING(wakeups, 1 << 16);

// The innermost gated cgroup around a task, or 0.
static __always_inline __u64 enclosing(struct task_struct *task) {
    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        __u64 id = cgroup->kn->id;
        if (bpf_map_lookup_elem(&members, &id))
            return id;
        struct cgroup_subsys_state *parent = cgroup->self.parent;
        if (!parent)
            break;
        cgroup = parent->cgroup;
    }
    return 0;
}

// A task that was there before this program has no mark of its own.
static __always_inline __u64 home_of(struct task_struct *task) {
    struct mark *mark = bpf_task_storage_get(&marks, task, 0, 0);
    if (!mark)
        mark = bpf_task_storage_get(&marks, task->group_leader, 0, 0);
    return mark ? mark->cgroup : enclosing(task);
}

static __always_inline void check(struct cgroup *cgroup, __u64 home) {
    struct member *member = bpf_map_lookup_elem(&members, &home);
    if (!member)
        return;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        if (cgroup->kn->id == home)
            return;
        struct cgroup_subsys_state *parent = cgroup->self.parent;
        if (!parent)
            break;
        cgroup = parent->cgroup;
    }
    __sync_fetch_and_add(&member->escapes, 1);
    bpf_ringbuf_output(&wakeups, &home, sizeof(home), 0);
    // Only the running task can be signalled. One that another has moved is caught when it next
    // forks or executes a program, as `su` does before its command runs.
    if (bpf_map_lookup_elem(&enforced, &home) && home_of(bpf_get_current_task_btf()) == home)
        bpf_send_signal(SIGNAL_STOP);
}

static __always_inline void adopt(struct task_struct *task, struct cgroup *place, __u64 home) {
    // KVM has a kernel thread join its caller's cgroup, and go back before it exits.
    if (!home || task->flags & KERNEL_THREAD)
        return;
    struct mark mark = {.cgroup = home};
    bpf_task_storage_get(&marks, task, &mark, STORAGE_CREATE);
    check(place, home);
}

// The child has its cgroup by now, also under CLONE_INTO_CGROUP, and has not run.
SEC("tp_btf/task_newtask")
int on_birth(__u64 *args) {
    struct task_struct *child = (struct task_struct *)args[0];
    adopt(child, child->cgroups->dfl_cgrp, home_of(bpf_get_current_task_btf()));
    return 0;
}

// A thread that calls `execve` takes the place of its leader, whose mark goes.
SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *args) {
    struct task_struct *task = (struct task_struct *)args[0];
    adopt(task, task->cgroups->dfl_cgrp, home_of(task));
    return 0;
}

// The task is the process's leader, which stays where it was if it has exited before its threads.
SEC("tp_btf/cgroup_attach_task")
int on_move(__u64 *args) {
    struct cgroup *place = (struct cgroup *)args[0];
    struct task_struct *task = (struct task_struct *)args[2];
    bool is_v2 = place->root->hierarchy_id == 0;
    if (is_v2)
        adopt(task, place, home_of(task));
    return 0;
}

// Only the command's parent can ask how it ended, and that may be slow or frozen.
SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *args) {
    struct task_struct *task = (struct task_struct *)args[0];
    struct mark *mark = bpf_task_storage_get(&marks, task, 0, 0);
    if (!mark || !mark->is_command)
        return 0;
    __u64 home = mark->cgroup;
    struct member *member = bpf_map_lookup_elem(&members, &home);
    if (member)
        member->status = task->exit_code;
    return 0;
}
