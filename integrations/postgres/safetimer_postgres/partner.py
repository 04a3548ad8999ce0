"""One standby that commits wait for: whether it has caught up, and whether it has stalled."""

from collections.abc import Callable

from .replication import Replication

STALL = 3.0


class Partner:
    """It is named by its incarnation, so nothing that is known of it outlives a restart.

    It is `ready` once it has every acknowledged commit, and `promised` once it may be told so.
    One that is `dismissed` has been asked to end. For one that is `leaving`, nothing need wait.
    """

    def __init__(self, name: str, now: float) -> None:
        self.name = name
        self.ready = self.promised = self.dismissed = self.leaving = False
        self._settled: Callable[[], bool] | None = None
        self._goal: int | None = None
        self._progress = (0, now)
        self._excused = False

    def excuse(self, now: float) -> None:
        """After a freeze, the standby gets its whole time again, since it may have to reconnect.

        That is once for each stall, so that a run of blips cannot hide one.
        """
        if not self._excused:
            self._progress, self._excused = (self._progress[0], now), True

    def is_waited_for(self, seen: Replication) -> bool:
        return f'"{self.name}"' in seen.names

    def watch(self, now: float, seen: Replication, patience: float) -> None:
        flushed, in_force = seen.stream(self.name).flushed, self.is_waited_for(seen)
        if in_force and (flushed >= seen.flushed or flushed > self._progress[0]):
            self._progress, self._excused = (flushed, now), False
        stalled = now - self._progress[1] > patience
        if self.promised:
            self.dismissed |= stalled or not in_force
        else:
            self.leaving |= stalled

    def approach(
        self, seen: Replication, begin_checkpoints: Callable[[], Callable[[], bool]]
    ) -> None:
        if self.ready or self.leaving or not self.is_waited_for(seen):
            return
        if self._settled is None:
            # Commits wait only once the checkpointer has read the new setting, and no view shows
            # that. It has by the end of the second checkpoint that is asked for.
            self._settled = begin_checkpoints()
        elif self._goal is None:
            # `flushed` may be from before they ended, so the goal is taken from the next look.
            self._goal = -1 if self._settled() else None
        elif self._goal < 0:
            self._goal = seen.flushed
        else:
            # Only replay shows that the standby's WAL fits its data, and that it can be promoted.
            self.ready = seen.stream(self.name).replayed >= self._goal
