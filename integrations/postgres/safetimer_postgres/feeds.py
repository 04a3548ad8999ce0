"""The slots through which standbys stream from the primary, one for each incarnation.

A slot admits one WAL sender at a time, so a standby that has reconnected cannot count as two. It
also keeps the catalog rows that the standby's copies of logical slots need.
"""

import json

from .server import Server
from .slots import OWN_PREFIX, own_name

# Without the slot, the server would keep no more WAL than this.
QUERY = f"""select coalesce(json_object_agg(slot_name, wal_status = 'lost'
    or pg_current_wal_lsn() - restart_lsn > pg_size_bytes(current_setting('wal_keep_size'))
      + pg_size_bytes(current_setting('max_wal_size'))), '{{}}')
  from pg_replication_slots where starts_with(slot_name, '{OWN_PREFIX}')"""
# Time enough for a checkpoint to remove the WAL.
BAN = 60.0


class Feeds:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._banned_until: dict[str, float] = {}

    def provide(self, now: float, row: str, wanted: list[str], needed: list[str]) -> None:
        """Takes the result of `QUERY`. Commits wait for the incarnations that are `needed`."""
        existing: dict[str, bool | None] = json.loads(row)
        kept = {own_name(it) for it in needed}
        self._banned_until = {it: end for it, end in self._banned_until.items() if end > now}
        for name, is_far_behind in existing.items():
            if is_far_behind and name not in kept:
                self._banned_until[name] = now + BAN
        welcome = {own_name(it) for it in wanted} - self._banned_until.keys()
        for name in existing.keys() - welcome - kept:
            found = f"from pg_replication_slots where slot_name = '{name}'"
            self._server.sql(
                f"select pg_terminate_backend(active_pid) {found} and active",
                f"select pg_drop_replication_slot(slot_name) {found} and not active",
            )
        for name in welcome - existing.keys():
            self._server.sql(f"select pg_create_physical_replication_slot('{name}')")
