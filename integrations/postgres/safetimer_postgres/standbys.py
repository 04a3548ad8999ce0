"""Which standbys commits wait for, and which are vouched for. This reads no clock or socket."""

from collections.abc import Callable
from typing import Protocol

from .configuration import standby_names
from .partner import STALL, Partner
from .policy import Peers
from .replication import Replication

REMINDER = 1.0
CLOSE_ENOUGH = 16 << 20


class Primary(Protocol):
    def wait_for_standbys(self, names: list[str]) -> None: ...

    def begin_checkpoints(self) -> Callable[[], bool]:
        """Returns a test of whether they have ended."""

    def record_heirs(self, hosts: list[str]) -> None: ...

    def is_dead(self, host: str, incarnation: str) -> bool: ...

    def still_holds_role(self) -> bool: ...


class Standbys:
    """Commits wait for all of them, so that any one can be promoted without asking the others.

    A stalled one gets `haste` seconds while another keeps up, and otherwise at least `STALL`.
    """

    def __init__(self, primary: Primary, haste: float) -> None:
        self.roster: dict[str, str] = {}
        self.roster_serial = 0
        self._primary = primary
        self._haste = haste
        self._partners: dict[str, Partner] = {}
        self._seen_alone = False
        self._remind_at: float | None = None

    def names(self) -> list[str]:
        return [it.name for it in self._partners.values()]

    def vouched(self) -> dict[str, str]:
        return {host: it.name for host, it in self._heirs().items() if not it.dismissed}

    def is_settled(self) -> bool:
        """Whether the server can be looked at less often."""
        return 0 < len(self.vouched()) == len(self._partners)

    def is_held_up(self) -> bool:
        """Whether commits wait until the server is next looked at."""
        return any(it.leaving for it in self._partners.values())

    def describe(self) -> str:
        if any(it.dismissed for it in self._partners.values()):
            return "commits wait until the stalled standby has ended"
        if (count := len(self.vouched())) > 1:
            return f"its {count} standbys are in sync"
        if count:
            return "its standby is in sync"
        if self._partners:
            return "its standby is catching up"
        if self._seen_alone:
            return "it has no standby, and commits alone"
        return "it has no standby, but commits may still wait for one"

    def declare_dead(self) -> None:
        """Goes on without those that are proven dead. Nothing else undoes a promise."""
        for host, it in self._partners.items():
            # It may have held the role before it died. The heartbeat must come second.
            if not it.leaving and self._primary.is_dead(host, it.name):
                it.leaving = self._primary.still_holds_role()
        if sum(not it.leaving for it in self._partners.values()) <= 1:
            self.let_go()

    def let_go(self) -> None:
        """Stops waiting for those that leave.

        WAL senders reload one by one, and meanwhile one that leaves can count in place of one that
        stays. So it must have ended, or have nothing that they lack, unless only one stays.
        """
        staying = {host: it for host, it in self._partners.items() if not it.leaving}
        if len(staying) < len(self._partners):
            self._partners, self._seen_alone = staying, False
            self._primary.record_heirs(list(self._heirs()))
            self._primary.wait_for_standbys(self.names())
            self._update_roster()

    def excuse(self, now: float) -> None:
        for it in self._partners.values():
            it.excuse(now)

    def observe(self, now: float, seen: Replication, peers: Peers) -> None:
        self._remind(now, seen)
        best = max((seen.stream(it).flushed for it in self.vouched().values()), default=0)
        for it in self._partners.values():
            is_spare = seen.stream(it.name).flushed < best
            it.watch(now, seen, self._haste if is_spare else max(STALL, self._haste))
            it.approach(seen, self._primary.begin_checkpoints)
        if self._can_let_go(seen):
            self.let_go()
        self._update_roster()
        self._promise(peers)
        self._admit(now, seen, peers)

    def _heirs(self) -> dict[str, Partner]:
        return {host: it for host, it in self._partners.items() if it.promised and not it.leaving}

    def _remind(self, now: float, seen: Replication) -> None:
        # The setting is the postmaster's. It is the checkpointer that lets the commits go.
        obeys = seen.names == standby_names(self.names()) and (seen.names or not seen.waiting)
        self._seen_alone = bool(obeys) and not self._partners
        if obeys:
            self._remind_at = None
        elif self._remind_at is None:
            self._remind_at = now + REMINDER
        elif now >= self._remind_at:
            self._remind_at = now + REMINDER
            self._primary.wait_for_standbys(self.names())

    def _can_let_go(self, seen: Replication) -> bool:
        leaving = [it for it in self._partners.values() if it.leaving]
        reach = max((seen.stream(it.name).sent for it in leaving), default=0)
        have_it = (seen.stream(it.name).flushed >= reach for it in self._heirs().values())
        return len(self._partners) - len(leaving) <= 1 or all(have_it)

    def _update_roster(self) -> None:
        roster = {host: it.name for host, it in self._partners.items() if it.ready}
        self.roster, self.roster_serial = roster, self.roster_serial + (roster != self.roster)

    def _promise(self, peers: Peers) -> None:
        """An heir that is promoted waits for the others to end, so it must know of them all."""
        for host, it in self._partners.items():
            if it.promised or it.leaving or not it.ready:
                continue
            heirs = self._heirs()
            told = {(peer.incarnation, peer.roster_serial) for peer in peers.values()}
            if all((heir.name, self.roster_serial) in told for heir in heirs.values()):
                self._primary.record_heirs([*heirs, host])
                it.promised = True

    def _admit(self, now: float, seen: Replication, peers: Peers) -> None:
        names = self.names()
        strays = any(it.counts and name not in names for name, it in seen.streams.items())
        # While WAL senders reload, a newcomer could count in place of one that is absent.
        is_whole = all(it in seen.streams for it in names) and seen.names == standby_names(names)
        if names and (strays or not is_whole):
            return
        for host, peer in peers.items():
            stream = seen.streams.get(peer.incarnation)
            is_close = stream and seen.flushed - stream.flushed < CLOSE_ENOUGH
            if not is_close or host in self._partners:
                continue
            # Its last word and its WAL sender both outlast it.
            if not self._primary.is_dead(host, peer.incarnation):
                self._partners[host] = Partner(peer.incarnation, now)
                self._seen_alone = False
                self._primary.wait_for_standbys(self.names())
                return
