from dataclasses import dataclass
from enum import StrEnum

from ._connection import Reply


class Verdict(StrEnum):
    """What is known of an incarnation."""

    ALIVE = "alive"
    """Its heartbeats arrive."""
    SUSPECT = "suspect"
    """Nothing is proven. It may still be sending."""
    DEAD = "dead"
    """Its gate is closed for good."""


@dataclass(frozen=True)
class Report:
    """A verdict, and why it was given. `cause` is a stable word, and `reason` is for people."""

    verdict: Verdict
    member: str
    host: str | None
    incarnation: str | None
    cause: str
    reason: str

    @property
    def is_dead(self) -> bool:
        """Whether it is proven that the incarnation's gate will never pass another packet."""
        return self.verdict is Verdict.DEAD

    def __bool__(self) -> bool:
        # Otherwise `if agent.check(name):` would fail over from every member.
        raise TypeError("a Report is neither true nor false; use its is_dead or its verdict")


@dataclass(frozen=True)
class Holder:
    """Who holds a role. A vacant one has no host, and the `sent` rule gives no epoch."""

    role: str
    host: str | None
    incarnation: str | None
    epoch: int | None


def read_report(reply: Reply, verdict_key: str) -> Report:
    word = reply.get(verdict_key, str)
    return Report(
        Verdict(word) if word in tuple(Verdict) else Verdict.SUSPECT,
        reply.get("member", str),
        reply.optional("host", str),
        reply.get("incarnation", str),
        reply.get("cause", str),
        reply.get("reason", str),
    )


def read_event(reply: Reply) -> Report | Holder | None:
    word = reply.get("event", str)
    if word == "role":
        return Holder(
            reply.get("role", str),
            reply.optional("host", str),
            reply.optional("incarnation", str),
            reply.optional("epoch", int),
        )
    return read_report(reply, "event") if word in tuple(Verdict) else None
