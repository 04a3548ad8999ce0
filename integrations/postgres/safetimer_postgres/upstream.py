"""The primary's server, as the host that is about to follow it sees it."""

from .history import History, Kinship, history_name, kinship, parse_forks
from .server import AS_SENDER, Server
from .wal import Extent, Wal

PATIENCE = 30.0


class Upstream:
    def __init__(self, server: Server, host: str, port: int) -> None:
        self._server = server
        self.conninfo = server.conninfo(host, port)
        system, timeline, *_ = self._ask("replication=true", "IDENTIFY_SYSTEM").split("|")
        self.history_file = self._read(history_name(int(timeline)), 0, 1 << 29)
        self.history = History(system, int(timeline), parse_forks(self.history_file))

    def kinship(self, wal: Wal) -> Kinship:
        found = kinship(wal.survey(), self.history)
        if found is Kinship.ANCESTOR and any(self._contradicts(wal, it) for it in wal.landmarks()):
            return Kinship.BRANCHED
        return found

    def _contradicts(self, wal: Wal, extent: Extent) -> bool:
        """Two servers can write different WAL under one history, so the WAL itself is compared.

        One may have been started without standby.signal, or both promoted at the same LSN. If the
        primary's WAL of that time is gone, it has none to send that the copy could go on with.
        """
        own, primary = (
            {read(name, extent.offset, extent.length) for name in extent.names} - {b""}
            for read in (wal.read, self._read)
        )
        # A file that was not received as far as this has zeros, which are no match.
        return bool(own and primary) and not any(any(it) for it in own & primary)

    def _read(self, name: str, offset: int, length: int) -> bytes:
        """Empty if there is no such file in its pg_wal."""
        size = f"least({length}, (pg_stat_file('pg_wal/{name}', true)).size)"
        content = f"pg_read_binary_file('pg_wal/{name}', {offset}, {size}, true)"
        return bytes.fromhex(self._ask(AS_SENDER, f"select encode({content}, 'hex')"))

    def _ask(self, options: str, command: str) -> str:
        target = f"{self.conninfo} {options}"
        return self._server.tool("psql", "-XAtw", target, "-c", command, limit=PATIENCE).strip()
