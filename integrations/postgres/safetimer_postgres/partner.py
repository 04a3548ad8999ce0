"""The primary's dealings with its standby: when commits wait for it, and when it is vouched for."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

STALL = 3.0
REMINDER = 1.0
CLOSE_ENOUGH = 16 << 20

# A standby that has run past a fork reports positions on its own branch. It is sent nothing
# beyond the fork, so only what it was sent counts.
QUERY = """select json_build_object(
  'flushed', pg_current_wal_flush_lsn() - '0/0',
  'names', current_setting('synchronous_standby_names'),
  'waiting', (select count(*) from pg_stat_activity where wait_event = 'SyncRep'),
  'slots', (select json_agg(slot_name order by slot_name) from pg_replication_slots
    where not temporary),
  'standbys', (select json_object_agg(application_name, json_build_array(
      least(coalesce(flush_lsn, '0/0'), coalesce(sent_lsn, '0/0')) - '0/0',
      least(coalesce(replay_lsn, '0/0'), coalesce(sent_lsn, '0/0')) - '0/0') order by backend_start)
    from pg_stat_replication where state = 'streaming'))"""


@dataclass(frozen=True)
class Replication:
    """`standbys` has how far each streaming standby has flushed, and how far it has replayed.

    `waiting` counts the commits that wait for a standby.
    """

    flushed: int
    names: str
    standbys: dict[str, list[int]]
    waiting: int = 0
    slots: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> "Replication":
        table = json.loads(text)
        standbys, slots = table["standbys"] or {}, tuple(table["slots"] or ())
        return Replication(table["flushed"], table["names"], standbys, table["waiting"], slots)


class Primary(Protocol):
    def wait_for_standby(self, name: str) -> None: ...

    def begin_checkpoints(self) -> Callable[[], bool]:
        """Returns a test of whether they have ended."""

    def record_alone(self, alone: bool) -> None: ...

    def is_dead(self, incarnation: str) -> bool: ...

    def still_holds_role(self) -> bool: ...


class Partner:
    """A standby is named by its incarnation, so nothing that is known of it outlives a restart."""

    def __init__(self, primary: Primary, patience: float = STALL) -> None:
        self._primary = primary
        self._patience = patience
        self._forget()

    def _forget(self) -> None:
        self.name = ""
        self._seen_alone = False
        self._remind_at: float | None = None
        self._promised = False
        self._dismissed = False
        self._settled: Callable[[], bool] | None = None
        self._goal: int | None = None
        self._progress = (0, 0.0)
        self._excused = False

    def vouches_for(self) -> str:
        return self.name if self._promised and not self._dismissed else ""

    def describe(self) -> str:
        if self._dismissed:
            return "commits wait until the stalled standby has ended"
        if self._promised:
            return "its standby is in sync"
        if self.name:
            return "its standby is catching up"
        if self._seen_alone:
            return "it has no standby, and commits alone"
        return "it has no standby, but commits may still wait for one"

    def declare_dead(self) -> None:
        """Goes on alone if the standby is proven dead. Nothing else undoes a promise."""
        # The standby may have held the role before it died. The heartbeat must come second.
        if self.name and self._primary.is_dead(self.name) and self._primary.still_holds_role():
            self._go_alone()

    def excuse(self, now: float) -> None:
        """After a freeze, the standby gets its whole time again, since it may have to reconnect.

        That is once for each stall, so that a run of blips cannot hide one.
        """
        if not self._excused:
            self._progress, self._excused = (self._progress[0], now), True

    def observe(self, now: float, seen: Replication, peer: str) -> None:
        if not self.name:
            if peer in seen.standbys and seen.flushed - seen.standbys[peer][0] < CLOSE_ENOUGH:
                self.name, self._progress, self._excused = peer, (0, now), False
                self._primary.wait_for_standby(peer)
            else:
                self._confirm_alone(now, seen)
            return
        flushed, replayed = seen.standbys.get(self.name, (0, 0))
        in_force = seen.names == f'"{self.name}"'
        if in_force and (flushed >= seen.flushed or flushed > self._progress[0]):
            self._progress, self._excused = (flushed, now), False
        stalled = now - self._progress[1] > self._patience
        if self._promised:
            self._dismissed |= stalled or not in_force
        elif stalled:
            self._go_alone()
        elif in_force:
            self._approach(seen.flushed, replayed)

    def _confirm_alone(self, now: float, seen: Replication) -> None:
        # The setting is the postmaster's. It is the checkpointer that lets the commits go.
        self._seen_alone = not seen.names and not seen.waiting
        if self._seen_alone:
            self._remind_at = None
        elif self._remind_at is None:
            self._remind_at = now + REMINDER
        elif now >= self._remind_at:
            self._remind_at = now + REMINDER
            self._primary.wait_for_standby("")

    def _approach(self, flushed: int, replayed: int) -> None:
        if self._settled is None:
            # Commits wait only once the checkpointer has read the new setting, and no view shows
            # that. It has by the end of the second checkpoint that is asked for.
            self._settled = self._primary.begin_checkpoints()
        elif self._goal is None:
            # `flushed` may be from before they ended, so the goal is taken from the next look.
            self._goal = -1 if self._settled() else None
        elif self._goal < 0:
            self._goal = flushed
        # Only replay shows that the standby's WAL fits its data, and that it can be promoted.
        elif replayed >= self._goal:
            self._primary.record_alone(False)
            self._promised = True

    def _go_alone(self) -> None:
        self._primary.record_alone(True)
        self._primary.wait_for_standby("")
        self._forget()
