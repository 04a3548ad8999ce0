"""Keeps the WAL archive whole through a failover.

With `archive_mode = on`, a standby takes every file that it receives for archived. So the primary
tells it how far that is true, and on promotion it hands the rest to its own archiver.
"""

import json
import re
import signal
from contextlib import suppress
from pathlib import Path

from . import files
from .server import Server
from .trouble import say

SEGMENT = re.compile(r"[0-9A-F]{24}")
QUERY = """select coalesce((select json_build_array(
    pg_walfile_name(pg_current_wal_flush_lsn()), last_failed_wal, failed_count,
    (select pid from pg_stat_activity where backend_type = 'archiver'))
  from pg_stat_archiver where current_setting('archive_mode') = 'on'), 'null')"""


class Archive:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._marks = server.data / "pg_wal" / "archive_status"
        # The files that the last primary may have archived after its last word.
        self._doubts = Path(server.settings.state_dir, "archive-doubts")
        self._first_failure = ("", 0)
        self._inherited: set[str] = set()
        self.hole = ""

    def inherit(self, first: str, timeline: int) -> None:
        """`first` is the oldest file that the last primary had not archived, if that is known.

        `timeline` is the one that it was on.
        """
        if not SEGMENT.fullmatch(first):
            return
        # What this host's archiver has had since the first call must not go to it again.
        known = self._marked("done") + self._marked("ready")
        owed = {it for it in known if first <= it < f"{timeline + 1:08X}"} - self._inherited
        self._inherited |= owed
        files.replace(self._doubts, "\n".join(sorted(self._inherited)))
        for name in owed:
            self._mark(name, "done", "ready")
        # pg_rewind copies the primary's marks, and nothing clears them on a standby.
        for name in (it for it in self._marked("ready") if it < first):
            self._mark(name, "ready", "done")
        files.sync_directory(self._marks)
        if not any(self._marks.parent.glob(f"????????{first[8:]}*")):
            self.hole = f"; the archive lacks WAL from {first} on, so take a new base backup"

    def observe(self, row: str, timeline: int) -> str:
        """Takes the result of `QUERY`. Returns the oldest file that is not archived, if any is."""
        if (seen := json.loads(row)) is None:
            return ""
        current, failed, failures, archiver = seen
        ready = sorted(self._marked("ready"))
        if ready and ready[0] == failed and self._is_duplicate(failed, failures, timeline):
            self._mark(failed, "ready", "done")
            files.replace(self._doubts, "\n".join(self._read_doubts()[1:]))
            say(f"the archive refuses {failed}, so the last primary is taken to have stored it")
            # It would otherwise rest for a minute.
            self._server.signal_child(archiver or 0, b" archiver ", signal.SIGUSR1)
        return str(min([current, *ready]))

    def _is_duplicate(self, name: str, failures: int, timeline: int) -> bool:
        """The usual `archive_command` refuses a file that it has, and would then never go on.

        Duplicates come first, and the archive must have taken this timeline's history file.
        """
        works = (self._marks / f"{timeline:08X}.history.done").exists()
        if not works or self._read_doubts()[:1] != [name]:
            return False
        if self._first_failure[0] != name:
            self._first_failure = (name, failures)
        return failures > self._first_failure[1]

    def _marked(self, mark: str) -> list[str]:
        return [it.stem for it in self._marks.glob(f"*.{mark}") if SEGMENT.fullmatch(it.stem)]

    def _mark(self, name: str, old: str, new: str) -> None:
        with suppress(FileNotFoundError):
            (self._marks / f"{name}.{old}").rename(self._marks / f"{name}.{new}")

    def _read_doubts(self) -> list[str]:
        with suppress(FileNotFoundError):
            return self._doubts.read_text().split()
        return []
