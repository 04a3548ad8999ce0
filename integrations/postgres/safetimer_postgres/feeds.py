"""The slots through which standbys stream from the primary, one for each incarnation.

A slot admits one WAL sender at a time, so a standby that has reconnected cannot count as two. It
also keeps the catalog rows that the standby's copies of logical slots need.
"""

import json

from .server import Server
from .slots import OWN_PREFIX, own_name

# A slot's excess is the WAL that it keeps beyond what the server would keep without it.
QUERY = f"""select coalesce(json_object_agg(slot_name, json_build_array(wal_status = 'lost',
    coalesce(pg_current_wal_lsn() - restart_lsn - pg_size_bytes(current_setting('wal_keep_size'))
      - pg_size_bytes(current_setting('max_wal_size')), 0))), '{{}}')
  from pg_replication_slots where starts_with(slot_name, '{OWN_PREFIX}')"""
# A standby has this long to shrink its excess. If it fails, it does without a slot for as long,
# which is time enough for a checkpoint to remove the WAL.
TRIAL = 60.0


class Feeds:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._trials: dict[str, tuple[float, int]] = {}
        self._banned_until: dict[str, float] = {}

    def provide(self, now: float, row: str, wanted: list[str], needed: list[str]) -> None:
        """Takes the result of `QUERY`. Commits wait for the incarnations that are `needed`."""
        existing: dict[str, tuple[bool | None, int]] = json.loads(row)
        lost = {name for name, (is_lost, _) in existing.items() if is_lost}
        kept = {own_name(it) for it in needed} - lost
        self._judge(now, {name: excess for name, (_, excess) in existing.items() if excess > 0})
        welcome = {own_name(it) for it in wanted} - self._banned_until.keys() - lost
        for name in existing.keys() - welcome - kept:
            found = f"from pg_replication_slots where slot_name = '{name}'"
            self._server.sql(
                f"select pg_terminate_backend(active_pid) {found} and active",
                f"select pg_drop_replication_slot(slot_name) {found} and not active",
            )
        for name in welcome - existing.keys():
            self._server.sql(f"select pg_create_physical_replication_slot('{name}')")

    def _judge(self, now: float, excesses: dict[str, int]) -> None:
        self._banned_until = {it: end for it, end in self._banned_until.items() if end > now}
        self._trials = {it: self._trials.get(it, (now, excesses[it])) for it in excesses}
        for name, (began, before) in self._trials.items():
            if now - began > TRIAL:
                self._trials[name] = (now, excesses[name])
                if excesses[name] >= before:
                    self._banned_until[name] = now + TRIAL
