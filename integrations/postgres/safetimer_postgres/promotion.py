"""From the grant of the role to a server that takes commits."""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from .archive import Archive
from .life import Life
from .record import Part
from .trouble import TroubleError
from .wal import Wal

# A reader of a hot standby can hold replay back.
READERS_GRACE = 0.2
END_READERS = """select pg_terminate_backend(pid) from pg_stat_activity
  where backend_type = 'client backend' and pid != pg_backend_pid() and pg_is_in_recovery()"""


@dataclass(frozen=True)
class Predecessor:
    """The last word of the primary that a standby has followed.

    `rivals` are the other incarnations that it may have vouched for, by their hosts.
    """

    rivals: dict[str, str]
    unarchived: str
    timeline: int


def promote(life: Life, last: Predecessor | None) -> None:
    """With no predecessor, this host was the last primary itself, or is forced."""
    server, archive = life.server, Archive(life.server)
    if last:
        # Now in case this host crashes, and again for a file that the server has yet to finish.
        archive.inherit(last.unarchived, last.timeline)
    record_tenure(life, last)
    if last and last.rivals:
        outlive(life, last.rivals)
    server.promote()
    life.report("promoting", "the server is replaying the last of its WAL")
    if life.settings.standby_reads:
        threading.Thread(target=end_readers, args=(life,), daemon=True).start()
    await_server(life)
    if last:
        archive.inherit(last.unarchived, last.timeline)


def start_again(life: Life) -> None:
    """For the last primary, whose server was shut down cleanly and is still stopped."""
    record_tenure(life, None)
    life.server.start_as_primary()
    life.report("promoting", "the server is starting")
    await_server(life)
    life.awaits_start = False


def record_tenure(life: Life, last: Predecessor | None) -> None:
    """This is on the disk before the first commit, and is what the other hosts will be told."""
    old = life.store.record
    epoch = max(life.epoch or 0, old.epoch + 1)
    life.save(
        replace(
            old,
            part=Part.PRIMARY,
            lineage=secrets.token_hex(8) if old.forced else old.lineage,
            epoch=epoch,
            succession=epoch if last else old.succession,
            heirs=tuple(last.rivals) if last else (),
            forced=False,
            timeline=0,
        )
    )


def outlive(life: Life, rivals: dict[str, str]) -> None:
    """Each could win the role next, and would lack all that this host had committed."""
    began = life.clock.now()
    while alive := [host for host, it in rivals.items() if not life.is_dead(host, it)]:
        slow = life.clock.now() - began > 0.5
        if slow:
            life.report("promoting", f"it waits for the standby on {alive[0]} to restart or fail")
        life.pause(0.05 if slow else 0.003)
    # One of them may have held the role before it died. The heartbeat must come second.
    while not life.still_holds_role():
        life.pause(0.05)
    life.save(replace(life.store.record, heirs=()))


def end_readers(life: Life) -> None:
    time.sleep(READERS_GRACE)
    if life.gossip.status.state == "promoting":
        with suppress(TroubleError):
            life.server.sql(END_READERS)


def await_server(life: Life) -> None:
    while not life.server.is_primary():
        life.pause(0.02)
    life.server.bar_primary()
    life.save(replace(life.store.record, timeline=Wal(life.server).current))
