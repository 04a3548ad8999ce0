"""Replication slots, as a server lists them and as a stopped one stores them."""

import json
import shutil
from dataclasses import dataclass

from .server import Server

OWN_PREFIX = "safetimer_"
# The recipe's own, and those that a subscription has while it copies a table.
USERS = f"not temporary and slot_name !~ '^({OWN_PREFIX}|pg_[0-9]+_sync_)'"
USABLE = """wal_status is distinct from 'lost'
  and (database is null or confirmed_flush_lsn is not null and restart_lsn is not null)"""
QUERY = f"""select coalesce(json_object_agg(slot_name, json_build_array(
    coalesce(database, ''), coalesce(plugin, ''), coalesce(restart_lsn, '0/0') - '0/0',
    coalesce(confirmed_flush_lsn, restart_lsn, '0/0') - '0/0', {USABLE},
    database is null and (xmin is not null or catalog_xmin is not null))), '{{}}')
  from pg_replication_slots where {USERS}"""
COUNT = f"select count(*) from pg_replication_slots where {USERS} and {USABLE}"


@dataclass(frozen=True)
class Slot:
    """A physical one has no `database`. It keeps WAL from `restart`, and is read to `position`.

    It `pins_rows` if it is physical and holds vacuum back. Advancing a copy would never end that.
    """

    database: str
    plugin: str
    restart: int
    position: int
    usable: bool
    pins_rows: bool

    def can_stand_for(self, original: "Slot") -> bool:
        """One that keeps no WAL yet cannot be advanced."""
        alike = (self.database, self.plugin) == (original.database, original.plugin)
        is_sound = self.usable and not self.pins_rows
        return alike and is_sound and bool(self.restart) == bool(original.restart)


def parse(row: str) -> dict[str, Slot]:
    return {name: Slot(*it) for name, it in json.loads(row).items()}


def own_name(incarnation: str) -> str:
    return OWN_PREFIX + "".join(filter(str.isalnum, incarnation.lower()))


def stored(server: Server) -> list[str]:
    names = (it.name for it in (server.data / "pg_replslot").iterdir())
    return sorted(it for it in names if not it.endswith(".tmp"))


def remove(server: Server, prefix: str = "") -> None:
    """Of a stopped server."""
    for slot in sorted((server.data / "pg_replslot").glob(f"{prefix}*")):
        if slot.exists():
            # The server removes what is left of one with this suffix.
            doomed = slot.with_suffix(".tmp")
            if doomed != slot:
                shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(slot.rename(doomed))
