"""Whether the agent would give this host's standby the role."""

import json
import os
import socket
import threading
import time
from contextlib import suppress

INTERVAL = 1.0


class Standing:
    """It asks on a thread of its own, since the agent may be slow to answer."""

    def __init__(self, incarnation: str, role: str) -> None:
        self.in_maintenance = False
        self.cut_off = False
        # Whether a majority of the watchers needs the primary's host.
        self.needs_primarys_vote = False
        self._incarnation = incarnation
        self._role = role
        self._asked = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()
        # A failover must not wait for it.
        self._asked.wait(0.02)

    def obstacle(self) -> str:
        if self.in_maintenance:
            return "its host is in maintenance; `safetimer maintenance off` there ends that"
        return "its host is cut off from the service address's network" if self.cut_off else ""

    def _follow(self) -> None:
        while True:
            self._ask()
            self._asked.set()
            time.sleep(INTERVAL)

    def _ask(self) -> None:
        with socket.socket(socket.AF_UNIX) as line, suppress(OSError, ValueError, KeyError):
            line.settimeout(INTERVAL)
            line.connect(os.path.join(os.environ["SAFETIMER_RUN_DIR"], "control.sock"))
            line.sendall(b'{"version":1,"request":"status"}\n')
            with line.makefile("rb") as replies:
                status = json.loads(replies.readline())
            own = (it for it in status["members"] if it["incarnation"] == self._incarnation)
            self.cut_off = any((it["candidacy"] or {}).get("cut_off") for it in own)
            self.in_maintenance = status["maintenance"]
            holders = {it["host"] for it in status["roles"] if it["role"] == self._role}
            watchers = [it for it in status["hosts"] if it["watcher"]]
            heard = {it["host"] for it in watchers if it["answers"] or it["host"] == status["host"]}
            self.needs_primarys_vote = 2 * len(heard - holders) <= len(watchers)
