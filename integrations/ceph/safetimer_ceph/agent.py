"""What is needed of this host's agent."""

import contextlib
from collections.abc import Iterator

import safetimer

from .ledger import Incarnation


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
