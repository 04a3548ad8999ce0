"""Feeds an OSD's watchdog, except while one of its dispatch queues is seen to stand still.

A probe that cannot see keeps feeding. The admin socket serves one command at a time, so its
silence may only mean that somebody has run `ceph tell 'osd.*' compact`.
"""

import json
import socket
import time
from collections.abc import Callable

from .queues import Queues, by_shard
from .report import Remarks

LONGEST_INTERVAL = 0.5
# Seconds for which a probe may be blind before it says so. A starting OSD has no socket yet.
PATIENCE = 30


class Probe:
    def __init__(self, path: str, feed: Callable[[], None], period: float) -> None:
        self._path = path
        self._feed = feed
        self._interval = min(period / 8, LONGEST_INTERVAL)
        self._queues = Queues()
        self._shards = 0
        # The shards that stood still at the last look.
        self._stalled: set[int] = set()
        self._remarks = Remarks()

    def run(self, wanted: Callable[[], bool]) -> None:
        seen = time.monotonic()
        while wanted():
            if (why := self.step()) is None:
                seen = time.monotonic()
            elif time.monotonic() - seen > PATIENCE:
                self._remarks.say(f"the probe cannot see the OSD's queues at {self._path}: {why}")
            time.sleep(self._interval)

    def step(self) -> str | None:
        """Looks once, and returns the reason if it could not."""
        why = None
        try:
            stalled = self._look()
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            self._queues, stalled, why = Queues(), set(), repr(error)
        # Only one shard's unbroken stall may run the watchdog down.
        self._stalled = self._stalled & stalled
        if not self._stalled:
            self._feed()
            self._stalled = stalled
        return why

    def _look(self) -> set[int]:
        if not self._shards:
            # A starting OSD logs an error for each command that it does not know yet.
            if "dump_op_pq_state" not in json.loads(self._ask("help")):
                return set()
            self._shards = len(json.loads(self._ask("dump_op_pq_state")))
        status = json.loads(self._ask("status"))
        active = status["state"] == "active"
        ops = json.loads(self._ask("dump_ops_in_flight"))["ops"] if active else []
        shards = by_shard(ops, self._shards, status["newest_map"])
        queued = any(shard.waiting for shard in shards.values())
        standing = self._queues.standing(shards, self._peering_steps() if queued else 0)
        return {shard for shard, pgs in standing.items() if any(map(self._serves, sorted(pgs)))}

    def _peering_steps(self) -> int:
        counters = json.loads(self._ask("perf dump", logger="recoverystate_perf"))
        return sum(state["avgcount"] for state in counters["recoverystate_perf"].values())

    def _serves(self, pg: str) -> bool:
        """Operations for a group that the OSD has yet to create look queued, but wait for peers.

        The question takes the group's lock. It hangs if a stuck worker holds that, so the watchdog
        is not fed meanwhile.
        """
        answer = self._ask("list_unfound", feeding=False, pgid=pg)
        return answer.startswith("{") or "not primary" in answer

    def _ask(self, prefix: str, feeding: bool = True, **arguments: str) -> str:
        request = json.dumps({"prefix": prefix, "format": "json", **arguments})
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(self._interval if feeding else None)
            line.connect(self._path)
            line.sendall(request.encode() + b"\0")
            length = int.from_bytes(self._receive(line, 4), "big")
            return self._receive(line, length).decode(errors="replace")

    def _receive(self, line: socket.socket, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            try:
                part = line.recv(min(length - len(data), 1 << 20))
            except TimeoutError:
                self._feed()
                continue
            if not part:
                raise ConnectionError("the OSD hung up")
            data += part
        return bytes(data)
