"""The time for which this incarnation has run. A muted member is frozen, and then resumes."""

import threading
import time
from collections.abc import Callable

TICK = 0.1
LONGEST_STEP = 0.25


class Clock:
    """For patience with a disk or the other host. Whether news is fresh is a matter of real time.

    It leaves out all but the start of a gap between two readings, and counts those in `freezes`.
    A keeper that is stopped in another way is fenced by its watchdog.
    """

    def __init__(self, real: Callable[[], float] = time.monotonic) -> None:
        self.freezes = 0
        self._real = real
        self._lock = threading.Lock()
        self._read_at = real()
        self._run = 0.0

    def start(self) -> None:
        threading.Thread(target=self._tick, daemon=True).start()

    def now(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, self._real()
            step = self._read_at - before
            self.freezes += step > LONGEST_STEP
            self._run += min(step, LONGEST_STEP)
            return self._run

    def _tick(self) -> None:
        while True:
            self.now()
            time.sleep(TICK)
