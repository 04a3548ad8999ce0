"""What is needed of this host's agent."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator

import safetimer

from .ledger import Incarnation
from .report import FatalError

# Seconds to wait for the agent's status.
PATIENCE = 10


def rule() -> str:
    """The rule by which the cluster proves a death. The client library does not tell it."""
    run_dir = os.environ.get("SAFETIMER_RUN_DIR") or "/run/safetimer"
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(PATIENCE)
        line.connect(os.path.join(run_dir, "control.sock"))
        line.sendall(b'{"version":1,"request":"status"}\n')
        with line.makefile("rb") as replies:
            for reply in map(json.loads, replies):
                if reply.get("reply") == "status":
                    return str(reply["rule"])
    raise FatalError("the agent did not give its status; see whether `safetimer status` works")


def is_dead(who: Incarnation) -> bool:
    try:
        return safetimer.Agent().check(who.member, who.id).is_dead
    except safetimer.Error:
        return False


def verdicts() -> Iterator[tuple[Incarnation, safetimer.Verdict]]:
    """Ends when the agent goes away."""
    with contextlib.suppress(safetimer.Error), safetimer.Agent().watch() as watch:
        for event in watch:
            if isinstance(event, safetimer.Report) and event.incarnation:
                yield Incarnation(event.member, event.incarnation), event.verdict


class Watchdog:
    """Fences this process's member unless it is fed every `period`. It refuses an ungated one."""

    def __init__(self, period: float) -> None:
        self._member = safetimer.Agent().attach()
        self._period = period
        self.incarnation = Incarnation(self._member.name, self._member.incarnation)
        self._member.extend(period)

    def feed(self) -> None:
        # The next try may still be in time, and otherwise the gate closes by itself.
        with contextlib.suppress(safetimer.Error):
            self._member.extend(self._period)
