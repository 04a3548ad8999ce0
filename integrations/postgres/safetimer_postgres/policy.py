"""What a host does while it runs no server. This reads no clock, file or socket."""

from dataclasses import dataclass
from enum import Enum, auto

from .record import Part, Record

CLONE = "`safetimer-postgres clone` sets its data aside and copies the primary's"
FORCE = "if that host is lost for good, see `safetimer-postgres force`"


@dataclass(frozen=True)
class Status:
    """What one incarnation tells the other host.

    It is a `candidate` from before it can be given the role until it ends. `serves_on` is its
    server's port, once that is a primary that can be followed. `vouches_for` is the incarnation
    that has every acknowledged commit, and will have for as long as it lives. `timeline` and
    `last_record` are where its WAL ended when its server was last seen stopped, if that is known.
    It `could_resume` as primary if only the other host were no candidate. `unarchived` says
    what a primary has yet to archive.
    """

    incarnation: str
    lineage: str = ""
    epoch: int = 0
    candidate: bool = False
    serves_on: int = 0
    vouches_for: str = ""
    state: str = "starting"
    detail: str = ""
    timeline: int = 0
    last_record: int = 0
    could_resume: bool = False
    unarchived: str = ""


class Step(Enum):
    WAIT = auto()
    STAND = auto()
    FOLLOW = auto()
    REWIND = auto()
    COPY = auto()


def is_behind(own: Status, peer: Status | None) -> bool:
    """A standby gets only WAL that the primary has flushed, so it has more only after a restore."""
    if not peer or peer.candidate or not own.timeline:
        return False
    same = (peer.lineage, peer.epoch, peer.timeline) == (own.lineage, own.epoch, own.timeline)
    return same and peer.last_record > own.last_record


def decide(mine: Record, old_copy: bool, peer: Status | None) -> tuple[Step, str]:
    """The next step and its reason. `peer` is None if the other host does not answer."""
    if peer and peer.serves_on:
        return join(mine, old_copy, peer)
    if peer and peer.candidate:
        return Step.WAIT, "the other host is taking the role"
    if mine.forced:
        return Step.STAND, "the operator has forced it"
    if mine.part is Part.NONE:
        return Step.WAIT, f"this host has no part yet; {CLONE}"
    if mine.part in (Part.COPY_ORDERED, Part.REWINDING):
        return Step.WAIT, "this host needs a new copy, and there is no primary to take it from"
    if mine.part is Part.STANDBY:
        return Step.WAIT, f"the other host was primary, and may have committed alone; {FORCE}"
    if old_copy:
        return Step.WAIT, "the data directory is an old copy; `force` the host with the best data"
    if peer and peer.epoch > mine.epoch:
        return Step.WAIT, "the other host has been primary since this one was"
    if mine.alone:
        return Step.STAND, "it was the last primary, and no standby could succeed it"
    if peer is None:
        return Step.WAIT, f"the other host does not answer, and may have been promoted; {FORCE}"
    if peer.lineage != mine.lineage:
        return Step.WAIT, f"the other host no longer knows whether it was promoted; {FORCE}"
    return Step.STAND, "it was the last primary, as the other host confirms"


def join(mine: Record, old_copy: bool, primary: Status) -> tuple[Step, str]:
    if mine.part is Part.COPY_ORDERED:
        return Step.COPY, "the operator has ordered it"
    if mine.part is Part.NONE:
        return Step.WAIT, f"this host has no part yet; {CLONE}"
    if primary.lineage != mine.lineage or primary.epoch < mine.epoch:
        return Step.WAIT, f"this host may have acknowledged commits that the primary lacks; {CLONE}"
    if mine.part is Part.REWINDING:
        return Step.COPY, "a rewind did not finish, so the data directory cannot be trusted"
    # Crash recovery of an old copy would write WAL before the fork, where pg_rewind does not look.
    if mine.part is Part.PRIMARY and not old_copy:
        return Step.REWIND, "the other host has succeeded this one"
    return Step.FOLLOW, "the other host is primary"
