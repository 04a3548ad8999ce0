"""The bridge's side of the ledger: it turns proven deaths into `osd down`."""

import itertools
from collections.abc import Container, Iterable

from . import ledger
from .admission import IsDead
from .ledger import Incarnation, Ledger, Order
from .monitors import MissingError, Monitors, TransientError
from .report import FatalError, Remarks, say


class Bridge:
    def __init__(self, monitors: Monitors, is_dead: IsDead, me: Incarnation) -> None:
        self._monitors = monitors
        self._is_dead = is_dead
        self._me = me
        self._serials = itertools.count()
        # For each OSD, the lives whose deaths need nothing more.
        self._settled: dict[int, set[str]] = {}
        self._spared = Remarks()

    def sweep(self, alive: Container[Incarnation]) -> bool:
        """Marks down every OSD that is proven dead, and returns whether it should look again soon.

        `alive` only saves questions to the agent.
        """
        records = ledger.read(self._monitors)
        # Any order of ours is either answered or unsent, because one in doubt ends this process.
        for key, order in records.orders.items():
            if order and order.bridge == self._me:
                ledger.remove(self._monitors, key)
        silent = [
            osd
            for osd, lives in records.lives.items()
            if set(lives) != self._settled.get(osd)
            and all(holder and holder not in alive for holder in lives.values())
        ]
        ended = [osd for osd in silent if self._has_ended(records, osd)]
        if ended and (due := self._not_yet_dead(records, ended)):
            self._condemn(due)
        return bool(silent)

    def _has_ended(self, records: Ledger, osd: int) -> bool:
        holders = records.lives.get(osd, {}).values()
        return bool(holders) and all(holder and self._is_dead(holder) for holder in holders)

    def _settle(self, records: Ledger, osds: Iterable[int]) -> None:
        self._settled.update((osd, set(records.lives[osd])) for osd in osds)

    def _not_yet_dead(self, records: Ledger, osds: list[int]) -> list[int]:
        osdmap = self._monitors.command("osd dump")
        dead_epochs = {it["osd"]: it["dead_epoch"] for it in osdmap["osd_xinfo"]}
        living = {
            it["osd"]: it["state"] + osdmap["flags_set"]
            for it in osdmap["osds"]
            if 0 < it["up_from"] >= dead_epochs[it["osd"]]
        }
        self._settle(records, (osd for osd in osds if osd not in living))
        due = [osd for osd in osds if osd in living]
        # `osd down` itself ignores the flag.
        if spared := [osd for osd in due if "nodown" in living[osd]]:
            self._spared.say(f"nodown is set, so the death of {_names(spared)} is not reported")
        return [osd for osd in due if osd not in spared]

    def _condemn(self, osds: list[int]) -> None:
        addresses = self._monitors.addresses()
        order = Order(self._me, self._monitors.nonce, osds)
        key = ledger.add_order(self._monitors, next(self._serials), order)
        # Only what is read from here on counts: a later life waits for the order to be removed.
        records = ledger.read(self._monitors)
        doomed = []
        for osd in osds:
            if not self._has_ended(records, osd):
                continue
            booted = self._last_booted(osd)
            if booted is None:
                say(f"osd.{osd} last booted without SafeTimer, and is left to Ceph")
                self._settle(records, [osd])
            elif self._is_dead(booted):
                doomed.append(osd)
        if doomed:
            self._send(doomed, addresses)
            self._settle(records, doomed)
        ledger.remove(self._monitors, key)

    def _last_booted(self, osd: int) -> Incarnation | None:
        try:
            metadata = self._monitors.command("osd metadata", id=osd)
        except MissingError:
            # It has been destroyed, and must not hold up the orders against others.
            return None
        return Incarnation.from_mark(metadata.get("container_name"))

    def _send(self, osds: list[int], addresses: set[str]) -> None:
        """Returns only if the order was sent once and answered, so that no copy is left to land."""
        line = self._monitors.line(addresses)
        if line is None:
            raise TransientError("the connection to the monitors is changing")
        doubt = (
            f"the order against {_names(osds)} is in doubt, which only this bridge's end settles"
        )
        try:
            self._monitors.command("osd down", ids=list(map(str, osds)), definitely_dead=True)
        except TransientError as why:
            raise FatalError(f"{doubt}: {why}") from why
        say(f"marked {_names(osds)} down and dead")
        if self._monitors.line(addresses) != line:
            raise FatalError(f"{doubt}: it may have been sent twice")


def _names(osds: list[int]) -> str:
    return ", ".join(f"osd.{osd}" for osd in osds)
