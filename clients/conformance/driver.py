"""The Python library's driver; see README.md."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import safetimer

KINDS: dict[type[safetimer.Error], str] = {
    safetimer.UnavailableError: "unavailable",
    safetimer.AgentTimeoutError: "timeout",
    safetimer.NotGatedError: "not-gated",
    safetimer.RefusedError: "refused",
    safetimer.EndedError: "ended",
    safetimer.ProtocolError: "protocol",
}


class Driver:
    agent = safetimer.Agent()
    member: safetimer.Member
    watch: safetimer.Watch
    role: safetimer.Role

    def obey(self, words: list[str]) -> tuple[object, ...]:
        match words:
            case ["agent", run_dir, millis]:
                self.agent = safetimer.Agent(run_dir, patience=int(millis) / 1000)
            case ["attach"]:
                me = self.member = self.agent.attach()
                return me.name, me.host, me.incarnation, round(me.timeout * 1000)
            case ["heartbeat"]:
                return (str(self.member.heartbeat()).lower(),)
            case ["extend", millis]:
                self.member.extend(int(millis) / 1000)
            case ["check", *question]:
                return astuple(self.agent.check(*question))
            case ["watch"]:
                self.watch = self.agent.watch()
            case ["next"]:
                event = next(self.watch)
                lead = ("role",) if isinstance(event, safetimer.Holder) else ()
                return lead + astuple(event)
            case ["acquire", role]:
                self.role = self.member.acquire(role)
                return (self.role.epoch,)
            case ["acquire", role, priority, millis]:
                limit = int(millis) / 1000
                self.role = self.member.acquire(role, priority=int(priority), timeout=limit)
                return (self.role.epoch,)
            case ["yield"]:
                return (self.role.wait_for_yield(),)
            case ["end"]:
                return (self.role.wait_for_end(),)
            case ["release"]:
                self.role.release()
            case ["crowd"]:
                with ThreadPoolExecutor(8) as threads:
                    return (sum(threads.map(lambda _: self.is_well(), range(8))),)
        return ()

    def is_well(self) -> bool:
        self.member.extend(60)
        return self.member.heartbeat() and not self.agent.check(self.member.name).is_dead


driver = Driver()
for line in sys.stdin:
    try:
        answer = driver.obey(line.split())
        print("ok", *("-" if word is None else word for word in answer), flush=True)
    except safetimer.Error as error:
        print("error", KINDS[type(error)], error, flush=True)
