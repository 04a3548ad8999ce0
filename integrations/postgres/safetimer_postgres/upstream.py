"""The primary's server, as the host that is about to follow it sees it."""

import json

from .configuration import CAPACITIES
from .history import History, Kinship, history_name, kinship, parse_forks, parse_lsn
from .server import AS_SENDER, PSQL_FLAGS, Server
from .wal import Extent, Wal

PATIENCE = 30.0


class Upstream:
    def __init__(self, server: Server, host: str, port: int) -> None:
        self._server = server
        self.host = host
        self.conninfo = server.conninfo(host, port)
        system, timeline, *_ = self._run("replication=true", "IDENTIFY_SYSTEM").split("|")
        self.history_file = self._read(history_name(int(timeline)), 0, 1 << 29)
        self.history = History(system, int(timeline), parse_forks(self.history_file))

    def kinship(self, wal: Wal) -> Kinship:
        copy = wal.survey()
        if (found := kinship(copy, self.history)) is not Kinship.ANCESTOR:
            return found
        if any(self._contradicts(wal, it) for it in wal.landmarks()):
            return Kinship.BRANCHED
        # A primary that starts with no recovery keeps its timeline, even if it was restored.
        end = copy.reach.get(self.history.timeline, 0)
        flushed = parse_lsn(self.ask("select pg_current_wal_flush_lsn()"))
        last = wal.extent(self.history.timeline, wal.last_record(self.history.timeline))
        is_ahead = end > flushed or (last.offset and self._contradicts(wal, last))
        return Kinship.AHEAD if is_ahead else found

    def capacities(self) -> dict[str, int]:
        values = self.ask(*(f"select current_setting('{it}')" for it in CAPACITIES))
        return dict(zip(CAPACITIES, map(int, values.split()), strict=True))

    def has_segment(self, segment: str) -> bool:
        """Of any timeline."""
        listed = "pg_ls_dir('pg_wal', true, false) name"
        return bool(self.ask(f"select name from {listed} where substr(name, 9) = '{segment}'"))

    def read_folders(self, folders: list[str], pattern: str) -> dict[str, bytes]:
        """The files in these folders whose names match, by their paths in the data directory."""
        content = "pg_read_binary_file(path, 0, (pg_stat_file(path, true)).size, true)"
        found = self.ask(f"""select
            coalesce(json_object_agg(path, encode({content}, 'hex')), '{{}}')
          from unnest(array{folders}) folder, pg_ls_dir(folder, true, false) name,
            concat(folder, '/', name) path where name ~ '{pattern}'""")
        return {path: bytes.fromhex(it) for path, it in json.loads(found).items() if it}

    def ask(self, *statements: str) -> str:
        return self._run(AS_SENDER, *statements)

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
        return bytes.fromhex(self.ask(f"select encode({content}, 'hex')"))

    def _run(self, options: str, *commands: str) -> str:
        arguments = [*PSQL_FLAGS, f"{self.conninfo} {options}"]
        arguments += [f"--command={it}" for it in commands]
        return self._server.tool("psql", *arguments, limit=PATIENCE).strip()
