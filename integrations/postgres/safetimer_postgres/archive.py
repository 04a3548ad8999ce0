"""Keeps the WAL archive whole through a failover.

With `archive_mode = on`, a standby takes every file that it receives for archived. So the primary
tells it how far that is true, and on promotion it hands the rest to its own archiver.
"""

import json
import re
import signal
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from . import files
from .doubts import Doubts
from .server import Server
from .trouble import say

SEGMENT = re.compile(r"[0-9A-F]{24}")
HISTORIES_TOLD = 32
QUERY = """select coalesce((select json_build_array(
    pg_walfile_name(pg_current_wal_flush_lsn()), last_archived_wal, last_failed_wal, failed_count,
    (select pid from pg_stat_activity where backend_type = 'archiver'))
  from pg_stat_archiver where current_setting('archive_mode') = 'on'), 'null')"""


class Archive:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._marks = server.data / "pg_wal" / "archive_status"
        self._path = Path(server.settings.state_dir, "archive.json")
        self._doubts, self.hole = Doubts(), ""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            stored = json.loads(self._path.read_text())
            self._doubts, self.hole = Doubts(**stored["doubts"]), stored["hole"]
        self._first_failure = ("", 0)
        self._archived = ""

    def disown(self) -> None:
        """For a standby. pg_rewind copies the primary's marks, and nothing else clears them."""
        for name in self._marked("ready"):
            self._mark(name, "ready", "done")
        self._path.unlink(missing_ok=True)

    def inherit(self, told: str, timeline: int) -> None:
        """Takes the last primary's last word from `observe`, and the timeline that it was on."""
        if not told:
            return
        first, *histories = told.split()
        received = (it for it in self._marked("done") if SEGMENT.fullmatch(it))
        owed = {it for it in received if first <= it < f"{timeline + 1:08X}"} | set(histories)
        # What this host's archiver has had since an earlier call must not go to it again.
        owed -= set(self._doubts.names)
        self._doubts.names += sorted(owed)
        if not any(self._marks.parent.glob(f"????????{first[8:]}*")):
            self.hole = self.hole or first
        self._save()
        self._offer(sorted(owed))

    def observe(self, row: str) -> str:
        """Takes the result of `QUERY`. Returns the first segment and the history files to come."""
        if (seen := json.loads(row)) is None:
            return ""
        current, archived, failed, failures, archiver = seen
        before = asdict(self._doubts)
        if archived != self._archived and SEGMENT.fullmatch(archived or ""):
            again, given_up = self._doubts.handle_success()
            self._offer(again)
            for name in given_up:
                say(f"the archive takes others and refuses {name}, so the last primary stored it")
        elif failed in self._marked("ready") and self._keeps_failing(failed, failures):
            self._offer(self._doubts.handle_failure(failed))
        self._archived = archived
        if asdict(self._doubts) != before:
            self._save()
            for name in self._doubts.aside:
                self._mark(name, "ready", "done")
            # It would otherwise rest for a minute.
            self._server.signal_child(archiver or 0, b" archiver ", signal.SIGUSR1)
        pending = sorted({*self._doubts.aside} - {*self._doubts.refused} | {*self._marked("ready")})
        histories = [it for it in pending if it.endswith(".history")][:HISTORIES_TOLD]
        return " ".join([min([current, *filter(SEGMENT.fullmatch, pending)]), *histories])

    def _keeps_failing(self, name: str, failures: int) -> bool:
        if self._first_failure[0] != name:
            self._first_failure = (name, failures)
        again = failures > self._first_failure[1]
        if again:
            self._first_failure = ("", 0)
        return again

    def _offer(self, names: list[str]) -> None:
        for name in names:
            if (self._marks.parent / name).exists():
                self._mark(name, "done", "ready")
                (self._marks / f"{name}.ready").touch()
            elif not (self._marks.parent / f"{name}.partial").exists():
                self.hole = self.hole or name
        files.sync_directory(self._marks)

    def _save(self) -> None:
        files.replace(self._path, json.dumps({"doubts": asdict(self._doubts), "hole": self.hole}))

    def _marked(self, mark: str) -> list[str]:
        return [it.stem for it in self._marks.glob(f"*.{mark}")]

    def _mark(self, name: str, old: str, new: str) -> None:
        with suppress(FileNotFoundError):
            (self._marks / f"{name}.{old}").rename(self._marks / f"{name}.{new}")
