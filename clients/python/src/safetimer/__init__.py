"""The client of SafeTimer, a failure detector that says "dead" only with proof.

Any process can check and watch through an `Agent`. One that was started by `safetimer run` can
also attach to its own `Member`, to send heartbeats, set a deadline and hold a `Role`. Times are
in seconds.
"""

from ._agent import Agent, Watch
from ._errors import (
    AgentTimeoutError,
    EndedError,
    Error,
    NotGatedError,
    ProtocolError,
    RefusedError,
    UnavailableError,
)
from ._events import Holder, Report, Verdict
from ._member import Member, Role

__all__ = [
    "Agent",
    "AgentTimeoutError",
    "EndedError",
    "Error",
    "Holder",
    "Member",
    "NotGatedError",
    "ProtocolError",
    "RefusedError",
    "Report",
    "Role",
    "UnavailableError",
    "Verdict",
    "Watch",
]
