"""A standby's copies of the primary's replication slots.

A server reads slots from its disk only as it starts, and before version 16 a standby cannot make
a logical one. So the files are copied first, and the copies are then advanced after the originals.
"""

import threading
from collections.abc import Callable

from . import files, slots
from .history import format_lsn
from .server import Server
from .slots import Slot
from .trouble import TroubleError, say
from .upstream import Upstream
from .wal import Wal

INTERVAL = 1.0
# A copy that cannot be advanced would keep its WAL until the disk was full.
MOST_FAILURES = 60
# Without these, decoding could skip transactions, or fail on a catalog that was rewritten.
DECODING_AIDS = ["pg_logical/snapshots", "pg_logical/mappings"]
BEFORE_OUR_WAL = "its reader has yet to pass the start of this host's WAL"
PENDING = "it restarts for it within a minute"


class Carrier:
    """`uncarried` has the reason for each slot that a failover would lose."""

    def __init__(
        self, server: Server, upstream: Upstream, primary_has_slots: Callable[[], bool]
    ) -> None:
        self.uncarried: dict[str, str] = {}
        self.has_logical = False
        self._server = server
        self._upstream = upstream
        self._primary_has_slots = primary_has_slots
        self._room = 0
        self._primary_is_full = self._can_decode = self._is_hot = False
        self._has_wal_for: set[str] = set()
        self._failures: dict[str, tuple[int, str]] = {}
        self._stopped = threading.Event()

    def install(self) -> bool:
        """Replaces the stopped server's slots. Returns whether it must run as a hot standby."""
        originals = self._originals() if self._primary_has_slots() else {}
        slots.remove(self._server)
        wanted = [(name, it) for name, it in originals.items() if not self._obstacle(it)]
        for name, slot in wanted[: self._room]:
            self._copy(name, slot)
        self._is_hot = bool(originals) or self._server.settings.standby_reads
        return self._is_hot

    def needs_restart(self) -> str:
        """The name of a slot that only a restart would bring here, if there is one."""
        return next((name for name, why in self.uncarried.items() if why == PENDING), "")

    def keep_up(self) -> None:
        """Runs until `stop`. The server must have caught up with the copies."""
        while not self._stopped.is_set():
            if self._primary_has_slots() or slots.stored(self._server):
                try:
                    self._follow()
                except (TroubleError, OSError) as error:
                    say(f"cannot follow the primary's replication slots: {error}")
                    self._stopped.wait(INTERVAL * 5)
            else:
                self.uncarried = {}
            self._stopped.wait(INTERVAL)

    def stop(self) -> None:
        self._stopped.set()

    def _originals(self) -> dict[str, Slot]:
        room = "select current_setting('max_replication_slots')"
        listed, _, most = self._upstream.ask(slots.QUERY, room).rpartition("\n")
        found = {name: it for name, it in slots.parse(listed).items() if it.usable}
        self._primary_is_full = len(found) + len(self._server.settings.hosts) - 1 > int(most)
        if found and not self._room:
            self._room = int(self._server.setting("max_replication_slots"))
            self._can_decode = self._server.setting("wal_level") == "logical"
        return found

    def _obstacle(self, slot: Slot) -> str:
        if not slot.database:
            return ""
        if not self._can_decode:
            return "this host's wal_level is not `logical`"
        if self._primary_is_full:
            return "the primary's max_replication_slots leaves none for each standby"
        return BEFORE_OUR_WAL if slot.restart < Wal(self._server).oldest() else ""

    def _copy(self, name: str, slot: Slot) -> None:
        folders = [f"pg_replslot/{name}", *DECODING_AIDS * bool(slot.database)]
        found = self._upstream.read_folders(folders, "^state$|[.]snap$|^map-")
        if f"pg_replslot/{name}/state" not in found:
            return
        draft = self._server.data / "pg_replslot" / f"{name}.tmp"
        draft.mkdir(0o700)
        for path, content in found.items():
            target = draft / "state" if path.endswith("/state") else self._server.data / path
            if not target.exists():
                files.replace(target, content)
        draft.rename(draft.with_suffix(""))
        files.sync_directory(draft.parent)
        self.has_logical |= bool(slot.database)

    def _follow(self) -> None:
        if self._is_hot and self._server.phase() != "ready":
            self.uncarried = dict.fromkeys(slots.stored(self._server), "its server is starting")
            return
        copies = slots.parse(self._server.sql(slots.QUERY)) if self._is_hot else {}
        originals = self._originals()
        for name, copy in list(copies.items()):
            is_hopeless = self._failures.get(name, (0, ""))[0] >= MOST_FAILURES
            if name not in originals or not copy.can_stand_for(originals[name]) or is_hopeless:
                self._change(f"pg_drop_replication_slot('{name}')")
                del copies[name]
        self._has_wal_for &= copies.keys()
        self._failures = {name: it for name, it in self._failures.items() if name in originals}
        reasons = {name: self._carry(name, it, copies) for name, it in originals.items()}
        self.uncarried = {name: why for name, why in reasons.items() if why}

    def _carry(self, name: str, slot: Slot, copies: dict[str, Slot]) -> str:
        """Returns why it is not carried, if it is not."""
        count, why = self._failures.get(name, (0, ""))
        if name not in copies:
            if len(copies) >= self._room:
                return "this host's max_replication_slots is too low"
            if count >= MOST_FAILURES:
                return f"its copy was given up, until this standby's unit is restarted: {why}"
            if slot.database or not self._is_hot:
                return self._obstacle(slot) or PENDING
        try:
            if name not in copies:
                self._change(f"pg_create_physical_replication_slot('{name}', {slot.restart > 0})")
                copies |= slots.parse(self._server.sql(slots.QUERY))
            elif slot.position > copies[name].position:
                goal = f"least('{format_lsn(slot.position)}', pg_last_wal_replay_lsn())"
                self._change(
                    f"pg_replication_slot_advance('{name}', {goal})",
                    f"{goal} > '{format_lsn(copies[name].position)}'",
                    slot.database,
                )
        except TroubleError as error:
            self._failures[name] = (count + 1, str(error))
            return str(error)
        self._failures.pop(name, None)
        if name not in self._has_wal_for and 0 < slot.restart < Wal(self._server).oldest():
            return BEFORE_OUR_WAL
        if name in copies and copies[name].restart <= slot.restart:
            self._has_wal_for.add(name)
        return ""

    def _change(self, call: str, condition: str = "true", database: str = "") -> None:
        """Once the server is promoted, the slots are their readers' own."""
        statement = f"select {call} where pg_is_in_recovery() and {condition}"
        self._server.sql(statement, limit=0, database=database or "postgres")
