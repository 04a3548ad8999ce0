"""The primary's WAL senders. A shutdown waits for each, even if its receiver's host has gone."""

import json
import signal
from collections.abc import Callable

from .server import DATABASE_USER, Server

# A base backup must not pass for the standby, whose name is the bare incarnation.
COPY_PREFIX = "copy:"
QUERY = f"""select coalesce(json_object_agg(pid,
    case usename when '{DATABASE_USER}' then application_name end), '{{}}')
  from pg_stat_replication where application_name != 'psql'"""


class Senders:
    def __init__(self, server: Server, is_dead: Callable[[str], bool]) -> None:
        self._server = server
        self._is_dead = is_dead
        self._receivers: dict[str, str | None] = {}

    def note(self, row: str) -> None:
        """Takes the result of `QUERY`, which a server that is shutting down no longer answers."""
        self._receivers = json.loads(row)

    def end_orphans(self) -> bool:
        """Returns whether there were any.

        It can take two calls, since a sender blocks again as it tells its receiver why.
        """
        own = ((pid, it.removeprefix(COPY_PREFIX)) for pid, it in self._receivers.items() if it)
        return sum(self._end(pid) for pid, name in own if self._is_dead(name)) > 0

    def end_all_but_standbys(self) -> None:
        """Other replicas get the rest from the successor, and must not hold a switchover up."""
        self.end_orphans()
        for pid, name in self._receivers.items():
            if name is None:
                self._end(pid)

    def _end(self, pid: str) -> bool:
        self._server.signal_child(int(pid), b" walsender ", signal.SIGTERM)
        # One that is stopped would go on counting as a standby.
        return self._server.signal_child(int(pid), b" walsender ", signal.SIGCONT)
