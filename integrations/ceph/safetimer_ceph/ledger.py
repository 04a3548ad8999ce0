"""The records by which bridges and starting OSDs keep out of each other's way.

`osd down` names no incarnation, so no OSD may boot while such an order can still land. Each side
writes its own record to the monitors' key-value store, and only then reads the other's:

- An OSD writes a *life*, and boots once no order names it.
- A bridge writes an *order*, and sends it only if every life of the OSD is proven dead.

Whichever writes second sees the other. No key is used twice, so a write that arrives late or twice
can only bring back a record, which makes somebody wait.
"""

import json
import re
from dataclasses import dataclass, field

from .monitors import Monitors

ROOT = "safetimer/v1/"
BARRIER = ROOT + "barrier"
LIFE = re.compile(re.escape(ROOT) + r"lives/([0-9]{1,10})/")
ORDERS = ROOT + "orders/"
MARK = re.compile(r"safetimer/v1/([^/]+)/([0-9a-f]+)")


@dataclass(frozen=True)
class Incarnation:
    member: str
    id: str

    def mark(self) -> str:
        return f"{ROOT}{self.member}/{self.id}"

    @staticmethod
    def from_mark(mark: object) -> "Incarnation | None":
        found = MARK.fullmatch(mark) if isinstance(mark, str) else None
        return Incarnation(found[1], found[2]) if found else None


@dataclass(frozen=True)
class Order:
    bridge: Incarnation
    nonce: int
    osds: list[int]


@dataclass
class Ledger:
    """Both tables are by key. None is a record that nothing can prove dead or void."""

    lives: dict[int, dict[str, Incarnation | None]] = field(default_factory=dict)
    orders: dict[str, Order | None] = field(default_factory=dict)


def read(monitors: Monitors) -> Ledger:
    ledger = Ledger()
    for key, value in monitors.command("config-key dump", key=ROOT).items():
        if life := LIFE.match(key):
            ledger.lives.setdefault(int(life[1]), {})[key] = Incarnation.from_mark(value)
        elif key.startswith(ORDERS):
            ledger.orders[key] = _parse_order(value)
    return ledger


def _parse_order(text: str) -> Order | None:
    try:
        record = json.loads(text)
        bridge = Incarnation.from_mark(record["bridge"])
        nonce, osds = record["nonce"], record["osds"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    if bridge and isinstance(osds, list) and all(type(it) is int for it in [nonce, *osds]):
        return Order(bridge, nonce, osds)
    return None


def add_life(monitors: Monitors, osd: int, name: str, holder: Incarnation | None) -> None:
    value = holder.mark() if holder else "withdrawn"
    monitors.command("config-key set", key=f"{ROOT}lives/{osd}/{name}", val=value)


def add_order(monitors: Monitors, serial: int, order: Order) -> str:
    key = f"{ORDERS}{order.bridge.id}-{serial}"
    record = {"bridge": order.bridge.mark(), "nonce": order.nonce, "osds": order.osds}
    monitors.command("config-key set", key=key, val=json.dumps(record))
    return key


def remove(monitors: Monitors, key: str) -> None:
    monitors.command("config-key rm", key=key)


def commit_barrier(monitors: Monitors) -> None:
    monitors.command("config-key set", key=BARRIER, val=str(monitors.nonce))
