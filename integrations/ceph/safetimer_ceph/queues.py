"""Tells, from successive lists of an OSD's operations, which of its queues stand still.

Age alone says nothing: an operation that waits for a peer, for peering or for a map grows old on a
healthy OSD, and so does one in a long queue that moves, or one that the scheduler holds back.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# The flag points of an operation that no worker has taken yet.
RECEIVED = "no flag points reached"
QUEUED = "queued for pg"

# As in "osd_op(client.4151.0:7 2.1f 2:f8a1:::x:head [read 0~9] snapc 0=[] ondisk e31)" and
# "osd_repop(client.4151.0:8 2.1fs0 e31/29)".
PG = re.compile(r"\w+\((?:\S+ )??([0-9]+\.([0-9a-f]+))(?:s[0-9]+)?[ )]")
EPOCH = re.compile(r".* e([0-9]+)[/ )]", re.DOTALL)

# Clients' operations, and the replication of their writes. All else may be recovery or scrubbing,
# which mClock holds back for as long as it likes, even while the workers are idle.
FOR_A_CLIENT = re.compile(r"(osd_op|osd_repop|osd_repop_reply|MOSDECSubOpWrite(Reply)?)\(")


@dataclass(frozen=True)
class Operation:
    since: str
    # A worker decodes an operation, which changes its description but not this beginning of it.
    name: str
    pg: str

    @property
    def holds_a_client(self) -> bool:
        return FOR_A_CLIENT.match(self.name) is not None


@dataclass
class Shard:
    """The operations that wait for its workers, and those that they have taken."""

    waiting: set[Operation] = field(default_factory=set)
    taken: set[Operation] = field(default_factory=set)

    def has_moved_since(self, before: "Shard") -> bool:
        return bool(before.waiting - self.waiting or self.taken - before.taken)


def by_shard(ops: Iterable[Mapping[str, Any]], count: int, epoch: int) -> dict[int, Shard]:
    shards: dict[int, Shard] = defaultdict(Shard)
    for op in ops:
        point, description = op["type_data"]["flag_point"], op["description"]
        if point == RECEIVED:
            # An old client's operation is held at this point until the OSD has the client's map.
            needs = EPOCH.match(description)
            if not needs or int(needs[1]) > epoch:
                continue
        if pg := PG.match(description):
            shard = shards[int(pg[2], 16) % count]
            place = shard.waiting if point in (RECEIVED, QUEUED) else shard.taken
            place.add(Operation(op["initiated_at"], pg[0], pg[1]))
    return dict(shards)


class Queues:
    def __init__(self) -> None:
        self._before: dict[int, Shard] = {}
        self._peering_before = 0

    def standing(self, shards: dict[int, Shard], peering: int) -> dict[int, set[str]]:
        """The shards that have taken nothing since the last call, with the groups of their clients.

        `peering` counts peering steps. They go ahead of operations, so they are progress too.
        """
        before = self._before if peering == self._peering_before else {}
        self._before, self._peering_before = shards, peering
        return {
            number: groups
            for number, shard in before.items()
            if not shards.get(number, Shard()).has_moved_since(shard)
            and (groups := {op.pg for op in shard.waiting if op.holds_a_client})
        }
