"""The OSD's side of the ledger: it waits until no order against it can land."""

import time
from collections.abc import Callable

from . import ledger
from .ledger import Incarnation, Order
from .monitors import Monitors, TransientError
from .report import Remarks

RETRY = 0.5

IsDead = Callable[[Incarnation], bool]


def admit(monitors: Monitors, is_dead: IsDead, osd: int, me: Incarnation) -> None:
    """Returns once this incarnation may boot."""

    def forget_earlier_lives() -> None:
        for key, holder in ledger.read(monitors).lives.get(osd, {}).items():
            if holder is None or is_dead(holder):
                ledger.remove(monitors, key)

    _retry(osd, lambda: ledger.add_life(monitors, osd, me.id, me))
    _retry(osd, lambda: _require_no_order(monitors, is_dead, osd))
    _retry(osd, forget_earlier_lives)


def withdraw(monitors: Monitors, is_dead: IsDead, osd: int) -> None:
    """Returns once the OSD may boot without SafeTimer. Its life is one that never ends."""
    _retry(osd, lambda: ledger.add_life(monitors, osd, f"withdrawn-{monitors.nonce}", None))
    _retry(osd, lambda: _require_no_order(monitors, is_dead, osd))


def _retry(osd: int, step: Callable[[], None]) -> None:
    remarks = Remarks()
    while True:
        try:
            return step()
        except TransientError as why:
            remarks.say(f"osd.{osd} waits: {why}")
            time.sleep(RETRY)


def _require_no_order(monitors: Monitors, is_dead: IsDead, osd: int) -> None:
    for key, order in ledger.read(monitors).orders.items():
        if order is None:
            raise TransientError(f"the order {key} cannot be read")
        if osd in order.osds:
            if why := _why_it_may_land(monitors, is_dead, order):
                raise TransientError(f"the order {key} may still land, as {why}")
            ledger.remove(monitors, key)


def _why_it_may_land(monitors: Monitors, is_dead: IsDead, order: Order) -> str | None:
    """Looks in the order in which a copy travels, so that none can slip past."""
    if not is_dead(order.bridge):
        return f"{order.bridge.member} is not proven dead"
    # A dead bridge opens no new session, but what it has sent can arrive on an old one.
    quorum = monitors.quorum()
    if quorum.absent:
        return f"mon.{quorum.absent[0]} is out of the quorum, and may hold it"
    for monitor in quorum.present:
        if monitors.has_session(monitor, order.nonce):
            return f"mon.{monitor} still has the dead bridge's session"
    # A commit needs every monitor's answer, which reaches the leader after what it had forwarded.
    ledger.commit_barrier(monitors)
    if monitors.quorum() != quorum:
        return "the monitors held an election"
    return None
