"""A host's time as primary."""

import math
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import safetimer

from . import archive, senders
from .life import Life
from .partner import QUERY, STALL, Partner, Replication
from .record import Part
from .server import DATABASE_USER, GRANT_CONNECT
from .trouble import TroubleError, say
from .wal import Wal

LOOK_INTERVAL = 1.0
STAMP_INTERVAL = 10.0
GRANT_RETRY = 10.0
SLOTS_NAMED = 5
OWN_GRANT = f"""select true from pg_database, aclexplode(datacl)
  where datname = 'postgres' and privilege_type = 'CONNECT'
  and grantee = '{DATABASE_USER}'::regrole"""


class Tenure:
    def __init__(self, life: Life) -> None:
        self._life = life
        # When the whole network fails, this host must be muted before it blames its standby.
        self._partner = Partner(self, max(STALL, LOOK_INTERVAL + 2 * life.member.timeout))
        self._freezes = life.clock.freezes
        self._archive = archive.Archive(life.server)

    def serve(self) -> None:
        life = self._life
        self._promote()
        port = life.server.port()
        threading.Thread(target=self._grant_connect, daemon=True).start()
        # pg_rewind takes the source's timeline from its last checkpoint.
        checkpointed = self.begin_checkpoints()
        looked_at = next_stamp = -math.inf
        complaint = ""
        while True:
            now = time.monotonic()
            self._partner.declare_dead()
            if now - looked_at >= (LOOK_INTERVAL if self._partner.vouches_for() else 0.2):
                complaint, looked_at = self._look(), now
            if now >= next_stamp:
                life.stamp()
                next_stamp = now + STAMP_INTERVAL
            life.peer.status = replace(
                life.peer.status,
                serves_on=port if checkpointed() else 0,
                vouches_for=self._partner.vouches_for(),
            )
            state = "primary" if self._partner.vouches_for() else "primary-alone"
            life.report(state, self._partner.describe() + complaint + self._warn_of_hole())
            life.pause(0.1)

    def _promote(self) -> None:
        life, old = self._life, self._life.store.record
        # Now in case this host crashes, and again for a file that the server has yet to finish.
        self._archive.inherit(*life.unarchived)
        # This is on the disk before the first commit, and is what the other host will be told.
        life.save(
            replace(
                old,
                part=Part.PRIMARY,
                lineage=secrets.token_hex(8) if old.forced else old.lineage,
                epoch=max(life.epoch or 0, old.epoch + 1),
                alone=True,
                forced=False,
                timeline=0,
            )
        )
        life.server.promote()
        life.report("promoting", "the server is replaying the last of its WAL")
        while life.server.phase() != "ready":
            life.pause(0.02)
        life.server.bar_primary()
        self._archive.inherit(*life.unarchived)
        life.save(replace(life.store.record, timeline=Wal(life.server).current))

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
        try:
            answer = self._life.server.sql(QUERY, archive.QUERY, senders.QUERY)
        except TroubleError as error:
            return f"; {error}"
        table, archiver, *rows = answer.splitlines()
        unarchived = self._archive.observe(archiver)
        self._life.peer.status = replace(self._life.peer.status, unarchived=unarchived)
        seen, heard = Replication.parse(table), self._life.peer.heard()
        now, freezes = self._life.clock.now(), self._life.clock.freezes
        if freezes != self._freezes:
            self._freezes = freezes
            self._partner.excuse(now)
        self._partner.observe(now, seen, heard.status.incarnation if heard else "")
        self._life.senders.note(rows)
        self._life.senders.end_orphans()
        if not seen.slots:
            return ""
        named = ", ".join(seen.slots[:SLOTS_NAMED]) + ", ..." * (len(seen.slots) > SLOTS_NAMED)
        return f"; a failover or a switchover loses its replication slots ({named})"

    def wait_for_standby(self, name: str) -> None:
        self._life.server.wait_for_standby(name)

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

    def record_alone(self, alone: bool) -> None:
        self._life.save(replace(self._life.store.record, alone=alone))

    def is_dead(self, incarnation: str) -> bool:
        return self._life.peer_is_dead(incarnation)

    def still_holds_role(self) -> bool:
        with suppress(safetimer.Error):
            return self._life.member.heartbeat()
        return False
