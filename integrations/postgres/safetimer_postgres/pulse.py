"""Whether the postmaster is at work, asked as cheaply as can be done ten times a second."""

import math
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

from .server import Server

# A probe that makes it fork costs milliseconds.
FULL_PROBE_INTERVAL = 1.0
PENDING = re.compile(rb"^ShdPnd:\s*(\w+)", re.MULTILINE)


class Pulse:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._answered_at = -math.inf

    def beats(self, limit: float) -> bool:
        if time.monotonic() - self._answered_at < FULL_PROBE_INTERVAL:
            return self._takes_signal(limit)
        if answered := self._server.answers(limit):
            self._answered_at = time.monotonic()
        return answered

    def _takes_signal(self, limit: float) -> bool:
        """SIGUSR1 only makes it look for requests from its children."""
        process, pause = self._server.process, 0.001
        with suppress(OSError):
            self._server.signal(signal.SIGUSR1)
            while process and process.returncode is None and limit > 0:
                found = PENDING.search(Path(f"/proc/{process.pid}/status").read_bytes())
                if found and not int(found[1], 16) >> (signal.SIGUSR1 - 1) & 1:
                    return True
                time.sleep(pause)
                limit, pause = limit - pause, min(2 * pause, 0.02)
        return False
