"""Tells, from successive lists of an OSD's operations, which of its queues stand still.

Age alone says nothing: an operation that waits for a peer, for peering or for a map grows old on a
healthy OSD, and so does one in a long queue that moves.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

# The flag points of an operation that no worker has taken yet.
RECEIVED = "no flag points reached"
QUEUED = "queued for pg"

# As in "osd_op(client.4151.0:7 2.1f 2:f8a1:::x:head [read 0~9] snapc 0=[] ondisk e31)" and
# "osd_repop(client.4151.0:8 2.1fs0 e31/29)".
PG = re.compile(r"\w+\((?:\S+ )??([0-9]+\.([0-9a-f]+))(?:s[0-9]+)?[ )]")
EPOCH = re.compile(r".* e([0-9]+)[/ )]", re.DOTALL)


@dataclass(frozen=True, order=True)
class Waiting:
    since: str
    description: str
    pg: str


def waiting(ops: Iterable[Mapping[str, Any]], shards: int, epoch: int) -> dict[int, set[Waiting]]:
    """The operations that wait for a worker, by the shard whose workers will take them."""
    queues = defaultdict(set)
    for op in ops:
        point, description = op["type_data"]["flag_point"], op["description"]
        if point == RECEIVED:
            # An old client's operation is held at this point until the OSD has the client's map.
            needs = EPOCH.match(description)
            if not needs or int(needs[1]) > epoch:
                continue
        elif point != QUEUED:
            continue
        if pg := PG.match(description):
            queues[int(pg[2], 16) % shards].add(Waiting(op["initiated_at"], description, pg[1]))
    return dict(queues)


class Queues:
    def __init__(self) -> None:
        self._before: dict[int, set[Waiting]] = {}
        self._peering_before = 0

    def standing(self, queues: dict[int, set[Waiting]], peering: int) -> dict[int, set[str]]:
        """The shards from which nothing has left since the last call, with the groups that wait.

        `peering` counts peering steps. They go ahead of operations, so they are progress too.
        """
        before = self._before if peering == self._peering_before else {}
        self._before, self._peering_before = queues, peering
        return {
            shard: {op.pg for op in ops}
            for shard, ops in before.items()
            if ops <= queues.get(shard, set())
        }
