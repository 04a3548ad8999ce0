"""Whether one copy of a database is in the past of another. This reads no file or socket."""

from dataclasses import dataclass
from enum import Enum

from .trouble import TroubleError


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def history_name(timeline: int) -> str:
    return f"{timeline:08X}.history"


def parse_forks(content: bytes) -> dict[int, int]:
    """From a timeline's history file: each of its ancestors, and where that was left."""
    rows = (line.split() for line in content.decode(errors="replace").splitlines())
    try:
        return {int(row[0]): parse_lsn(row[1]) for row in rows if row and row[0][0] != "#"}
    except (ValueError, IndexError):
        raise TroubleError("a timeline's history file in pg_wal is damaged") from None


def format_forks(forks: dict[int, int]) -> str:
    return "".join(f"{it}\t{format_lsn(lsn)}\n" for it, lsn in forks.items())


@dataclass(frozen=True)
class History:
    system: str
    timeline: int
    forks: dict[int, int]

    def includes(self, other: "History") -> bool:
        """Two servers can give one number to different timelines, so the forks must agree too."""
        earlier = self.ancestor(other.timeline).forks
        return other.timeline in (*self.forks, self.timeline) and other.forks == earlier

    def passes(self, timeline: int, lsn: int) -> bool:
        """Whether that byte of that timeline is in this one, or on the way to it."""
        return timeline == self.timeline or lsn < self.forks.get(timeline, -1)

    def since(self, timeline: int) -> set[int]:
        """The timelines that come after that one."""
        return {it for it in (*self.forks, self.timeline) if it > timeline}

    def ancestor(self, timeline: int) -> "History":
        earlier = {it: lsn for it, lsn in self.forks.items() if it < timeline}
        return History(self.system, timeline, earlier)


@dataclass(frozen=True)
class Copy:
    """A stopped data directory.

    `reach` has the last byte that it is known to hold of each timeline that it has yet to leave,
    be that in its WAL or in its pages. `strays` are later timelines that are not in its history,
    but of which it has WAL files.
    """

    history: History
    reach: dict[int, int]
    strays: frozenset[int] = frozenset()


class Kinship(Enum):
    """Each value ends a sentence about the copy."""

    ANCESTOR = "is in the primary's past"
    OVERRAN = "has WAL from after the primary's timeline began, which the primary lacks"
    BRANCHED = "has been a primary by itself, and may have taken writes that the primary lacks"
    AHEAD = "has WAL that the primary lacks, as if the primary had been restored from a backup"
    UNRELATED = "is of another database system than the primary"


def kinship(copy: Copy, primary: History) -> Kinship:
    if copy.history.system != primary.system:
        return Kinship.UNRELATED
    if not primary.includes(copy.history):
        return Kinship.BRANCHED
    if any(copy.reach.get(timeline, -1) >= fork for timeline, fork in primary.forks.items()):
        return Kinship.OVERRAN
    # The server would take those files for the primary's.
    if copy.strays & primary.since(0):
        return Kinship.BRANCHED
    return Kinship.ANCESTOR
