"""Run it on each host with `safetimer run --restart -- python3 scheduler.py`."""

import safetimer

agent = safetimer.Agent()
me = agent.attach()
with me.acquire("scheduler") as role:
    print(f"{me.name} leads in epoch {role.epoch}")
    while not role.wait_for_yield(timeout=0.2) and me.heartbeat():
        # If this loop hangs, the kernel mutes the process, and a standby takes over.
        me.extend(5)
        worker = agent.check("worker")
        print("reassigning its jobs" if worker.is_dead else "leaving the worker alone")
