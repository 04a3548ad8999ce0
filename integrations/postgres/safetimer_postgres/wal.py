"""What a stopped data directory's control file and WAL say of its past."""

import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from . import files
from .history import Copy, History, format_forks, format_lsn, history_name, parse_forks, parse_lsn
from .server import Server
from .trouble import TroubleError

# The start of every page: a magic number, flags, the timeline and the page's own LSN.
PAGE_HEADER = struct.Struct("=HHIQ")
LONG_PAGE_HEADER = 40
TAIL_PAGES = 8
# It has the record's CRC.
RECORD_HEADER = 24
LABEL = re.compile(r"^CHECKPOINT LOCATION: ([0-9A-F]+/[0-9A-F]+)$", re.MULTILINE)
RECORD = re.compile(r"^rmgr: .*? lsn: ([0-9A-F]+/[0-9A-F]+),", re.MULTILINE)
# What pg_waldump says if it has read all that there is.
END_OF_WAL = ("error in WAL record at", "could not find a valid record after")


@dataclass(frozen=True)
class Extent:
    """Some bytes of WAL, which are the same in any of these files."""

    names: list[str]
    offset: int
    length: int


class Wal:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._directory = server.data / "pg_wal"
        control = server.control()
        self._system = control["Database system identifier"]
        self._size = int(control["Bytes per WAL segment"])
        self._page = int(control["WAL block size"])
        if not 0 < self._page < self._size:
            raise TroubleError(f"{server.data} is damaged, or of another version of PostgreSQL")
        self._checkpoint = parse_lsn(control["Latest checkpoint location"])
        self._checkpoint_timeline = int(control["Latest checkpoint's TimeLineID"])
        self._replayed = parse_lsn(control["Minimum recovery ending location"])
        self._replayed_timeline = int(control["Min recovery ending loc's timeline"])
        # A promotion puts its timeline in the control file before it accepts any write.
        self.current = max(self._checkpoint_timeline, self._replayed_timeline)
        self._marks = [(self._checkpoint_timeline, self._checkpoint)]
        if self._replayed:
            self._marks.append((self._replayed_timeline, self._replayed - 1))

    def history(self) -> History:
        """That of the newest timeline that the data can reach without leaving any WAL behind.

        A server with a `restore_command` fetches the history files of timelines that are not its
        own. One that does fit may be from a promotion that was interrupted.
        """
        for later in self._futures():
            left = (it for it in later.forks if it >= self.current)
            if all(later.passes(it, self.last_record(it)) for it in left):
                return later
        return self._history_of(self.current)

    def survey(self) -> Copy:
        history = self.history()
        names = self._directory.glob("[0-9A-F]" * 24)
        later = {int(it.name[:8], 16) for it in names if int(it.name[:8], 16) > self.current}
        written = {it for it in later if self._segments(it)}
        # No other history file may hide a timeline on which the copy could have gone its own way.
        hidden = written - history.since(self.current)
        history = next((it for it in self._futures() if hidden & it.since(self.current)), history)
        ahead = history.since(self.current - 1)
        reach = {timeline: self.last_record(timeline) for timeline in ahead}
        for timeline, lsn in self._marks:
            reach[timeline] = max(reach.get(timeline, 0), lsn)
        return Copy(history, reach, frozenset(written - ahead))

    def position(self) -> tuple[int, int]:
        """The timeline of `history`, and its last record."""
        timeline = self.history().timeline
        return timeline, self.last_record(timeline)

    def oldest(self) -> int:
        """Where the unbroken run of WAL files that ends with the newest begins."""
        present = self._present()
        start = max(present, default=0)
        while start - self._size in present:
            start -= self._size
        return start

    def last_segment(self) -> str:
        """The name of the newest file, without its timeline."""
        return self._file_name(0, max(self._present(), default=0))[8:]

    def last_record(self, timeline: int) -> int:
        """Where the last whole record in that timeline's files begins, or 0."""
        starts = self._segments(timeline)
        # Reading a whole file is slow, and its last few pages nearly always do.
        for start in [self._tail(timeline, it) for it in starts[:1]] + starts:
            span = ("-s", format_lsn(start), "-e", format_lsn(starts[0] + self._size))
            # Unless it is given names, it takes the size of a segment from any file, even of zeros.
            names = (self._file_name(timeline, it) for it in (start, starts[0]))
            done = self._server.attempt("pg_waldump", "-p", self._directory, *span, *names)
            if records := RECORD.findall(done.stdout):
                return parse_lsn(records[-1])
            if done.returncode and not any(it in done.stderr for it in END_OF_WAL):
                raise TroubleError(
                    f"pg_waldump cannot read {self._directory}: {done.stderr.strip()}"
                )
        return 0

    def landmarks(self) -> Iterator[Extent]:
        """The headers of the records with which a copy that became a primary would have begun."""
        history = self.history()
        lineage = [*history.forks, history.timeline]
        begins = dict(zip(lineage[1:], history.forks.values(), strict=True))
        records = [self._first_checkpoint()]
        if (
            self._replayed_timeline > self._checkpoint_timeline
            and self._replayed_timeline in begins
        ):
            records.append((self._replayed_timeline, begins[self._replayed_timeline]))
        for timeline, lsn in records:
            # A new timeline's first file begins with a copy of its parent's last.
            file_end = lsn - lsn % self._size + self._size
            later = [it for it, begin in begins.items() if lsn < begin < file_end]
            yield self.extent(timeline, lsn, *later)

    def extent(self, timeline: int, lsn: int, *later: int) -> Extent:
        """The header of that record, in its own timeline's file and in those of the `later`."""
        names, offset = [self._file_name(it, lsn) for it in (timeline, *later)], lsn % self._size
        in_one_page = 0 < offset % self._page <= self._page - RECORD_HEADER
        return Extent(names, offset, RECORD_HEADER + (0 if in_one_page else LONG_PAGE_HEADER))

    def first_missing(self) -> int | None:
        """After a rewind, the first gap in the WAL up to the newest file. The rest is streamed."""
        if not (self._server.data / "backup_label").exists():
            return None
        # Its first line is START WAL LOCATION, the redo point of the checkpoint.
        label = (self._server.data / "backup_label").read_text(errors="replace")
        start, present = parse_lsn(label.split()[3]), self._present()
        needed = range(start - start % self._size, max(present, default=start + 1), self._size)
        return next((it for it in needed if it not in present), None)

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        """Empty if there is no such file."""
        with suppress(FileNotFoundError), (self._directory / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)
        return b""

    def add_history(self, history: History, content: bytes) -> None:
        """A server cannot be started towards a timeline whose history it lacks."""
        if content != self.read(history_name(history.timeline)):
            files.replace(self._directory / history_name(history.timeline), content)
        # A standby asks for no history file that it has, even if that is another server's.
        for timeline in history.forks.keys() - {1}:
            forks = history.ancestor(timeline).forks
            with suppress(TroubleError):
                if self._history_of(timeline).forks == forks:
                    continue
            files.replace(self._directory / history_name(timeline), format_forks(forks))
        # The primary skips any number that is taken in the archive. A standby would ask it for
        # that timeline's history for ever, unless it has a file of the name.
        for skipped in set(range(2, history.timeline)) - history.forks.keys():
            if not (path := self._directory / history_name(skipped)).exists():
                files.replace(path, "# This timeline is not in the cluster's past.\n")

    def _history_of(self, timeline: int) -> History:
        return History(self._system, timeline, parse_forks(self.read(history_name(timeline))))

    def _futures(self) -> Iterator[History]:
        """The later timelines here that the control file allows, newest first."""
        own = self._history_of(self.current)
        known = (int(it.stem, 16) for it in self._directory.glob("[0-9A-F]" * 8 + ".history"))
        for timeline in sorted((it for it in known if it > self.current), reverse=True):
            try:
                later = self._history_of(timeline)
            except TroubleError:
                continue
            # The file of a timeline that a standby only passes through may be missing.
            agrees = later.includes(own) or not own.forks
            if agrees and all(later.passes(*mark) for mark in self._marks):
                yield later

    def _first_checkpoint(self) -> tuple[int, int]:
        """The timeline and LSN of the checkpoint from which the server would start."""
        with suppress(FileNotFoundError):
            label = (self._server.data / "backup_label").read_text(errors="replace")
            if not (found := LABEL.search(label)):
                raise TroubleError(f"the backup_label in {self._server.data} is damaged")
            # The label that pg_rewind writes does not say on which timeline that is.
            lsn = parse_lsn(found[1])
            history = self.history()
            left_later = (it for it, fork in history.forks.items() if lsn < fork)
            return next(left_later, history.timeline), lsn
        return self._checkpoint_timeline, self._checkpoint

    def _present(self) -> set[int]:
        """The first LSN of each file that is in use, on any timeline of `history`."""
        history = self.history()
        return {lsn for it in (*history.forks, history.timeline) for lsn in self._segments(it)}

    def _segments(self, timeline: int) -> list[int]:
        """The first LSN of each file that is in use, newest first. Others await recycling."""
        starts = []
        for path in self._directory.glob(f"{timeline:08X}" + "[0-9A-F]" * 16):
            start = (int(path.name[8:16], 16) << 32) + int(path.name[16:], 16) * self._size
            if self._has_page(timeline, start):
                starts.append(start)
        return sorted(starts, reverse=True)

    def _tail(self, timeline: int, start: int) -> int:
        """The LSN of a page that is a little before the last one in use, in that file."""
        pages = range(start, start + self._size, self._page)
        used = bisect_left(pages, True, key=lambda it: not self._has_page(timeline, it))
        return pages[max(0, used - TAIL_PAGES)]

    def _has_page(self, timeline: int, lsn: int) -> bool:
        header = self.read(self._file_name(timeline, lsn), lsn % self._size, PAGE_HEADER.size)
        return len(header) == PAGE_HEADER.size and PAGE_HEADER.unpack(header)[3] == lsn

    def _file_name(self, timeline: int, lsn: int) -> str:
        return f"{timeline:08X}{lsn >> 32:08X}{(lsn & 0xFFFFFFFF) // self._size:08X}"
