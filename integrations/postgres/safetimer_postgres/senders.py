"""The primary's WAL senders. A shutdown waits for each, even if its receiver's host has gone."""

import signal
from collections.abc import Callable

from .server import DATABASE_USER, Server

# A base backup must not pass for the standby, whose name is the bare incarnation.
COPY_PREFIX = "copy:"
QUERY = f"""select pid, application_name from pg_stat_replication
  where usename = '{DATABASE_USER}' and application_name not in ('', 'psql')"""


class Senders:
    def __init__(self, server: Server, is_dead: Callable[[str], bool]) -> None:
        self._server = server
        self._is_dead = is_dead
        self._incarnations: dict[int, str] = {}

    def note(self, rows: list[str]) -> None:
        """Takes the result of `QUERY`, which a server that is shutting down no longer answers."""
        pairs = (row.partition("|") for row in rows)
        self._incarnations = {int(pid): name.removeprefix(COPY_PREFIX) for pid, _, name in pairs}

    def end_orphans(self) -> None:
        """It can take two calls, since a sender blocks again as it tells its receiver why."""
        for pid, incarnation in self._incarnations.items():
            if self._is_dead(incarnation):
                self._server.signal_child(pid, b" walsender ", signal.SIGTERM)
