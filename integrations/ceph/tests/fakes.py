"""Monitors that keep just what the ledger's protocol looks at."""

from safetimer_ceph import ledger
from safetimer_ceph.ledger import Incarnation
from safetimer_ceph.monitors import MissingError, Quorum

OLD = Incarnation("osd.0", "01d")
NEW = Incarnation("osd.0", "2e3")
BRIDGE = Incarnation("ceph-bridge@x", "b1")


class World:
    """OSD 0 is up in the map as OLD, which is dead."""

    def __init__(self):
        self.store = {f"{ledger.ROOT}lives/0/{OLD.id}": OLD.mark()}
        self.booted = OLD.mark()
        self.dead = {OLD}
        self.destroyed = False
        self.flags = []
        self.dead_epoch = 0
        self.sessions = set()
        self.absent = []
        self.election = 1
        # Whom each `osd down` has hit.
        self.hit = []

    def is_dead(self, who):
        return who in self.dead

    def apply(self, prefix, key=None, val=None, **_):
        if prefix == "config-key dump":
            return dict(self.store)
        if prefix == "osd metadata":
            if self.destroyed:
                raise MissingError
            return {"container_name": self.booted} if self.booted else {}
        if prefix == "osd dump":
            return {
                "flags_set": self.flags,
                "osds": [{"osd": 0, "up_from": 5, "state": ["exists", "up"]}],
                "osd_xinfo": [{"osd": 0, "dead_epoch": self.dead_epoch}],
            }
        if prefix == "config-key set":
            self.store[key] = val
        elif prefix == "config-key rm":
            self.store.pop(key, None)
        else:
            assert prefix == "osd down"
            self.hit.append(self.booted)
        return None


class Monitors:
    def __init__(self, world, nonce):
        self.world = world
        self.nonce = nonce
        self.connection = 1
        world.sessions.add(nonce)

    def command(self, prefix, **arguments):
        return self.world.apply(prefix, **arguments)

    def quorum(self):
        return Quorum(self.world.election, ["m"], self.world.absent)

    def has_session(self, monitor, nonce):
        return nonce in self.world.sessions

    def addresses(self):
        return set()

    def line(self, addresses):
        return self.connection
