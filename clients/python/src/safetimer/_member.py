import threading
import time
from contextlib import closing
from typing import Self

from ._connection import Connection, Endpoint, Reply
from ._errors import AgentTimeoutError, EndedError, Error


class Role:
    """A role that this member holds until the incarnation ends. Threads may share it.

    `epoch` is greater than that of every earlier holder, or None under the `sent` rule. Leaving a
    `with` block releases the role.
    """

    def __init__(self, connection: Connection, granted: Reply, patience: float) -> None:
        self.epoch = granted.optional("epoch", int)
        self._connection = connection
        self._patience = patience
        self._changed = threading.Condition()
        self._reason: str | None = None
        self._end: Error | None = None
        threading.Thread(target=self._listen, name="safetimer-role", daemon=True).start()

    def wait_for_yield(self, timeout: float | None = None) -> str | None:
        """Waits for a switchover or the end, and returns the reason; None at the timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: self._reason, timeout)

    def wait_for_end(self, timeout: float | None = None) -> str | None:
        """Waits until the role is lost, and returns the reason; None at the timeout."""
        with self._changed:
            end = self._changed.wait_for(lambda: self._end, timeout)
        return None if end is None else str(end)

    def release(self) -> None:
        """Gives the role up, which ends the incarnation. When this returns, the gate is shut."""
        with closing(self._connection), self._changed:
            self._connection.send("leave", cause="released")
            end = self._changed.wait_for(lambda: self._end, self._patience)
        if not isinstance(end, EndedError):
            raise end or AgentTimeoutError("the agent has not confirmed the release")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _listen(self) -> None:
        try:
            with closing(self._connection):
                while True:
                    self._note(self._connection.expect("yield").get("reason", str), None)
        except Error as end:
            self._note(str(end), end)

    def _note(self, reason: str, end: Error | None) -> None:
        with self._changed:
            self._reason, self._end = self._reason or reason, end
            self._changed.notify_all()


class Member:
    """The incarnation that this process belongs to. Threads and forks may share it.

    It has a `name`, a `host`, the cluster's `timeout`, and an `incarnation` for peers to pass to
    `Agent.check`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        attached = endpoint.call("attach", "attached")
        self.name = attached.get("member", str)
        self.host = attached.get("host", str)
        self.incarnation = attached.get("incarnation", str)
        self.timeout = attached.get("timeout_ms", int) / 1000
        self._endpoint = endpoint
        self._clock_lead = clock_lead(attached)

    def heartbeat(self) -> bool:
        """Sends a heartbeat, and returns whether it was proven before the lease lapsed.

        False is final: the gate is shut. It does not move the deadline of `extend`.
        """
        try:
            self._call("heartbeat", "proven")
        except EndedError:
            return False
        return True

    def extend(self, seconds: float) -> None:
        """Fences the member after this long (1 ms to 24 hours), unless it is called again by then.

        The gate obeys the earlier of this deadline and the proven lease. If it is too late, this
        raises `EndedError`.
        """
        from_us = time.monotonic_ns() // 1000 + self._clock_lead
        self._call("extend", "extended", from_us=from_us, millis=max(0, round(seconds * 1000)))

    def acquire(self, role: str, *, priority: int = 100, timeout: float | None = None) -> Role:
        """Stands by until this member holds the role, or withdraws with `AgentTimeoutError`.

        The standby with the highest priority, from 0 to 255, takes a vacant role.
        """
        connection = self._endpoint.stream("acquire", role=role, priority=priority)
        try:
            return Role(connection, connection.expect("granted", timeout), self._endpoint.patience)
        except BaseException as error:
            connection.close()
            if isinstance(error, AgentTimeoutError):
                raise AgentTimeoutError(f"the role {role} was not granted in time") from None
            raise

    def _call(self, request: str, answer: str, **keys: object) -> None:
        lead = clock_lead(self._endpoint.call(request, answer, **keys))
        # Threads may race here, but every reading is a safe one, and a lock would not survive fork.
        self._clock_lead = max(self._clock_lead, lead)


def clock_lead(reply: Reply) -> int:
    """The agent's clock is at least this many microseconds ahead of ours."""
    return reply.get("clock_us", int) - reply.received_ns // 1000 - 1
