"""What a host does while it runs no server. This reads no clock, file or socket."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from .record import Part, Record

CLONE = "`safetimer-postgres clone` sets its data aside and copies the primary's"
NO_COPY = "this host has no copy of the database yet; run `safetimer-postgres clone` on it"
FORCE = "start that host, or if it is lost for good, see `safetimer-postgres force`"


@dataclass(frozen=True)
class Status:
    """What one incarnation tells the other hosts.

    It is a `candidate` from before it can be given the role until it ends. `timeline` and
    `last_record` are where its WAL ended when its server was last seen stopped, if that is known.
    It `could_resume` as primary if only no other host were a candidate. `offers` has its role and
    service address, if its release tells them.

    Of a primary: `serves_on` is its server's port, once that can be followed. `vouches_for` names,
    between spaces, the incarnations that have every acknowledged commit, and will have for as long
    as they live. `roster` has them by host, and any that are about to join them. `lags` has, for
    each host that streams, the bytes that it has yet to flush and to replay, and the seconds by
    which its replay is behind. `unarchived` says what it has yet to archive. `slots` counts its
    users' replication slots.

    Of a standby: `roster_serial` is that of the latest roster that it knows. It `wants_slot` if it
    streams through one. `slots` counts the primary's slots that it does not carry. One that
    `hears_primary` lets a standby that does not give up sooner. It `needs_primarys_vote` if no
    majority of the watchers would be left without the primary's host.
    """

    incarnation: str
    lineage: str = ""
    epoch: int = 0
    candidate: bool = False
    serves_on: int = 0
    vouches_for: str = ""
    state: str = "starting"
    detail: str = "it has only just started"
    timeline: int = 0
    last_record: int = 0
    could_resume: bool = False
    unarchived: str = ""
    succession: int = 0
    roster: dict[str, str] = field(default_factory=dict)
    roster_serial: int = 0
    lags: dict[str, list[float]] = field(default_factory=dict)
    slots: int = 0
    wants_slot: bool = False
    hears_primary: bool = False
    needs_primarys_vote: bool = False
    offers: str = ""

    def vouches(self, incarnation: str) -> bool:
        return incarnation in self.vouches_for.split()


# The other hosts that answer, by their addresses.
Peers = Mapping[str, Status]


class Step(Enum):
    WAIT = auto()
    STAND = auto()
    FOLLOW = auto()
    REWIND = auto()
    COPY = auto()


def is_behind(own: Status, peer: Status) -> bool:
    """A standby gets only WAL that the primary has flushed, so it has more only after a restore."""
    if peer.candidate or not own.timeline:
        return False
    same = (peer.lineage, peer.epoch, peer.timeline) == (own.lineage, own.epoch, own.timeline)
    return same and peer.last_record > own.last_record


def find_primary(peers: Peers) -> str | None:
    serving = (host for host, it in peers.items() if it.serves_on)
    return max(serving, key=lambda host: peers[host].epoch, default=None)


def decide(mine: Record, old_copy: bool, own: str, peers: Peers) -> tuple[Step, str]:
    """The next step and its reason."""
    if primary := find_primary(peers):
        return join(mine, old_copy, primary, peers[primary])
    for host, peer in peers.items():
        if peer.candidate:
            return Step.WAIT, f"{host} is taking the role"
    if mine.forced:
        return Step.STAND, "the operator has forced it"
    if mine.part is Part.NONE:
        return Step.WAIT, NO_COPY
    if mine.part in (Part.COPY_ORDERED, Part.REWINDING):
        return Step.WAIT, "this host needs a new copy, and there is no primary to take it from"
    if mine.part is Part.STANDBY:
        return Step.WAIT, f"another host was primary, and may have committed alone; {FORCE}"
    if old_copy:
        return Step.WAIT, "the data directory is an old copy; `force` the host with the best data"
    for host, peer in peers.items():
        if peer.epoch > mine.epoch:
            return Step.WAIT, f"{host} knows of a primary since this one; {FORCE}"
    if not mine.heirs:
        return Step.STAND, "it was the last primary, and no standby could succeed it"
    for host in sorted(set(mine.heirs) - {own}):
        if host not in peers:
            return Step.WAIT, f"{host} does not answer, and may have been promoted; {FORCE}"
        if peers[host].lineage != mine.lineage:
            return Step.WAIT, f"{host} no longer knows whether it was promoted; {FORCE}"
    return Step.STAND, "it was the last primary, as each host that could succeed it confirms"


def join(mine: Record, old_copy: bool, host: str, primary: Status) -> tuple[Step, str]:
    if mine.part is Part.COPY_ORDERED:
        return Step.COPY, f"it takes a new copy from {host}"
    if mine.part is Part.NONE:
        return Step.WAIT, NO_COPY
    if primary.lineage != mine.lineage or primary.epoch < mine.epoch:
        return Step.WAIT, f"this host may have acknowledged commits that the primary lacks; {CLONE}"
    if mine.part is Part.REWINDING:
        return Step.COPY, "a rewind did not finish, so the data directory cannot be trusted"
    # A standby can have had WAL that its primary's successor never got, and so nobody was told of.
    # With no successor, WAL that the primary lacks means that the primary was restored.
    may_have_overrun = mine.part is Part.PRIMARY or primary.succession > mine.epoch
    # Crash recovery of an old copy would write WAL before the fork, where pg_rewind does not look.
    if may_have_overrun and not old_copy:
        return Step.REWIND, f"{host} has become primary"
    return Step.FOLLOW, f"{host} is primary"
