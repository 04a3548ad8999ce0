"""A host's time as primary."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from . import archive, feeds, replication, senders, slots
from .life import Life
from .server import DATABASE_USER, GRANT_CONNECT
from .session import Session
from .standbys import Standbys
from .trouble import TroubleError, say

LOOK_INTERVAL = 1.0
STAMP_INTERVAL = 10.0
GRANT_RETRY = 10.0
OWN_GRANT = f"""select true from pg_database, aclexplode(datacl)
  where datname = 'postgres' and privilege_type = 'CONNECT'
  and grantee = '{DATABASE_USER}'::regrole"""
QUERIES = (replication.QUERY, archive.QUERY, senders.QUERY, feeds.QUERY, slots.COUNT)


class Tenure:
    def __init__(self, life: Life) -> None:
        self._life = life
        # When the whole network fails, this host must be muted before it blames a standby.
        self._standbys = Standbys(self, LOOK_INTERVAL + 2 * life.member.timeout)
        self._freezes = life.clock.freezes
        self._archive = archive.Archive(life.server)
        self._session = Session(life.server)
        self._feeds = feeds.Feeds(life.server)

    def serve(self) -> None:
        life, standbys = self._life, self._standbys
        port = life.server.port()
        threading.Thread(target=self._grant_connect, daemon=True).start()
        # pg_rewind takes the source's timeline from its last checkpoint.
        checkpointed = self.begin_checkpoints()
        looked_at = next_stamp = -math.inf
        complaint = ""
        while True:
            now = time.monotonic()
            standbys.declare_dead()
            if now - looked_at >= self._look_interval():
                complaint, looked_at = self._look(), now
            if now >= next_stamp:
                life.stamp()
                next_stamp = now + STAMP_INTERVAL
            life.gossip.tell(
                serves_on=port if checkpointed() else 0,
                vouches_for=" ".join(standbys.vouched().values()),
                roster=standbys.roster,
                roster_serial=standbys.roster_serial,
            )
            state = "primary" if standbys.vouched() else "primary-alone"
            life.report(state, standbys.describe() + complaint + self._warn_of_hole())
            life.pause(max(0.02, self._look_interval() / 4))

    def _look_interval(self) -> float:
        if self._standbys.is_held_up():
            return 0
        peers = self._life.gossip.peers().values()
        is_joined = any(it.state == "catching-up" for it in peers)
        return LOOK_INTERVAL if self._standbys.is_settled() and not is_joined else 0.2

    def _warn_of_hole(self) -> str:
        hole = self._archive.hole
        return hole and f"; the archive lacks {hole}, so only later base backups get past that"

    def _grant_connect(self) -> None:
        """The first release's `init` did not."""
        while True:
            try:
                if not self._life.server.sql(OWN_GRANT):
                    writable = "set default_transaction_read_only = off"
                    self._life.server.sql(writable, GRANT_CONNECT, limit=0)
                return
            except TroubleError as error:
                say(f"cannot let {DATABASE_USER} connect: {error}")
                time.sleep(GRANT_RETRY)

    def _look(self) -> str:
        """Returns what to add to the state, if anything has failed."""
        life, standbys = self._life, self._standbys
        try:
            answer = self._session.ask(*QUERIES)
        except TroubleError as error:
            # A commit that waits for a dead standby can hold a lock that every login needs.
            if not life.senders.end_orphans():
                standbys.let_go()
            return f"; {error}"
        table, archiver, receivers, own_slots, users_slots = answer.splitlines()
        seen, peers = replication.Replication.parse(table), life.gossip.peers()
        now, freezes = life.clock.now(), life.clock.freezes
        if freezes != self._freezes:
            self._freezes = freezes
            standbys.excuse(now)
        standbys.observe(now, seen, peers)
        streaming = {host: it for host, it in peers.items() if it.incarnation in seen.streams}
        life.gossip.tell(
            unarchived=self._archive.observe(archiver),
            lags={host: seen.lags(it.incarnation) for host, it in streaming.items()},
            slots=int(users_slots),
        )
        life.senders.note(receivers)
        life.senders.end_orphans()
        wanted = [it.incarnation for it in peers.values() if it.wants_slot]
        try:
            self._feeds.provide(now, own_slots, wanted, standbys.names())
        except TroubleError as error:
            return f"; it cannot give each standby a replication slot: {error}"
        return ""

    def wait_for_standbys(self, names: list[str]) -> None:
        self._life.server.wait_for_standbys(names)

    def begin_checkpoints(self) -> Callable[[], bool]:
        ended = threading.Event()

        def insist() -> None:
            while not ended.is_set():
                try:
                    self._life.server.sql("checkpoint", "checkpoint", limit=0)
                    ended.set()
                except TroubleError as error:
                    say(f"cannot make a checkpoint: {error}")
                    time.sleep(5)

        threading.Thread(target=insist, daemon=True).start()
        return ended.is_set

    def record_heirs(self, hosts: list[str]) -> None:
        self._life.save(replace(self._life.store.record, heirs=tuple(hosts)))

    def is_dead(self, host: str, incarnation: str) -> bool:
        return self._life.is_dead(host, incarnation)

    def still_holds_role(self) -> bool:
        return self._life.still_holds_role()
