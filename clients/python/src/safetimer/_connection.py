import json
import math
import select
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ._errors import (
    AgentTimeoutError,
    EndedError,
    NotGatedError,
    ProtocolError,
    RefusedError,
    UnavailableError,
)

VERSION = 1
MAX_REPLY = 65536
MAX_ANNOUNCED_MILLIS = 60 * 60 * 1000

T = TypeVar("T")


def garbled(why: str) -> ProtocolError:
    return ProtocolError(f"cannot understand the agent: {why}")


@dataclass(frozen=True)
class Reply:
    """An object from the agent, and a reading of the monotonic clock from after it arrived."""

    keys: dict[str, Any]
    received_ns: int = 0

    def get(self, key: str, kind: type[T]) -> T:
        value = self.keys.get(key)
        if not isinstance(value, kind) or isinstance(value, bool):
            raise garbled(f"`{key}` is missing, or of the wrong type")
        return value

    def optional(self, key: str, kind: type[T]) -> T | None:
        return None if self.keys.get(key) is None else self.get(key, kind)


class Connection:
    """One request and its replies. One thread may read while another sends or closes."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._unread = b""
        self._received_ns = 0
        # A blocking connect would wait for ever on a stopped agent whose backlog is full.
        self._socket.setblocking(False)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            raise UnavailableError(
                f"no agent is listening on {path} ({error}); start `safetimer agent`, "
                "or point SAFETIMER_RUN_DIR at its run directory"
            ) from error
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def send(self, request: str, **keys: object) -> None:
        line = json.dumps({"version": VERSION, "request": request, **keys}) + "\n"
        # An agent that turns a connection away says why first, and the next read finds that.
        with suppress(OSError):
            self._socket.sendall(line.encode(), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        # This wakes a reader, and reaches the agent even if a forked child has the socket too.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def expect(self, kind: str, limit: float | None = None) -> Reply:
        """Skips to a reply of this kind, within the limit plus the time that is announced."""
        deadline = math.inf if limit is None else time.monotonic() + limit
        announced = 0.0
        while True:
            reply = self._read(deadline + announced)
            match reply.get("reply", str):
                case found if found == kind:
                    return reply
                case "wait":
                    millis = reply.optional("millis", int) or 0
                    announced = max(0, min(millis, MAX_ANNOUNCED_MILLIS)) / 1000
                case "refused":
                    raise RefusedError(reply.get("message", str))
                case "ungated":
                    raise NotGatedError(reply.get("message", str))
                case "ended":
                    cause, reason = reply.get("cause", str), reply.get("reason", str)
                    raise EndedError(f"this member has ended ({cause}): {reason}")

    def _read(self, deadline: float) -> Reply:
        while True:
            line, newline, rest = self._unread.partition(b"\n")
            if len(line) >= MAX_REPLY:
                raise garbled(f"a reply is longer than {MAX_REPLY} bytes")
            if newline:
                break
            self._fill(deadline)
        self._unread = rest
        with suppress(ValueError, RecursionError):
            if isinstance(keys := json.loads(line.decode()), dict):
                return Reply(keys, self._received_ns)
        raise garbled("a reply is not a JSON object")

    def _fill(self, deadline: float) -> None:
        left = deadline - time.monotonic()
        if not left > 0:
            raise AgentTimeoutError("no answer came from the agent in time")
        try:
            # The wait is short in case another thread has just closed the descriptor.
            if self._socket.fileno() >= 0:
                self._poll.poll(min(left, 1) * 1000)
            data = self._socket.recv(8192)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._received_ns = time.monotonic_ns()
        if not data:
            raise UnavailableError("the agent closed the connection")
        self._unread += data


@dataclass(frozen=True)
class Endpoint:
    """Where an agent listens, and how long to wait for it."""

    path: str
    patience: float

    def call(self, request: str, answer: str, **keys: object) -> Reply:
        with closing(Connection(self.path)) as connection:
            connection.send(request, **keys)
            return connection.expect(answer, self.patience)

    def stream(self, request: str, **keys: object) -> Connection:
        """Returns once the agent has accepted a request whose replies may take any time."""
        connection = Connection(self.path)
        try:
            connection.send(request, **keys)
            connection.expect("wait", self.patience)
        except BaseException:
            connection.close()
            raise
        return connection
