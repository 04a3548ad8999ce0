import os
import threading
from typing import Self

from ._connection import Connection, Endpoint, Reply
from ._errors import UnavailableError
from ._events import Holder, Report, Verdict, read_event, read_report
from ._member import Member


class Watch:
    """An iterator over the present verdicts and holders, then over each change.

    It stops only when it is closed, which any thread may do. After an error, start a new one.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reading = threading.Lock()
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Report | Holder:
        with self._reading:
            try:
                while not self._closed:
                    if (event := read_event(self._connection.expect("event"))) is not None:
                        return event
            except UnavailableError:
                if not self._closed:
                    raise
        raise StopIteration

    def close(self) -> None:
        self._closed = True
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Agent:
    """This host's agent.

    It holds no connection, so threads and forks may share it, and it works across restarts of the
    agent. `run_dir` defaults to $SAFETIMER_RUN_DIR, or else to /run/safetimer. `patience` is how
    long a call waits beyond the time that the agent announces.
    """

    def __init__(self, run_dir: str | os.PathLike[str] | None = None, patience: float = 5) -> None:
        if not patience > 0:
            raise ValueError(f"the patience must be positive, and is {patience}")
        run_dir = run_dir or os.environ.get("SAFETIMER_RUN_DIR") or "/run/safetimer"
        self._endpoint = Endpoint(os.path.join(run_dir, "control.sock"), patience)

    def attach(self) -> Member:
        """The member that this process belongs to. It must be running under `safetimer run`."""
        return Member(self._endpoint)

    def check(self, member: str, incarnation: str | None = None) -> Report:
        """The verdict on one incarnation, or on a name, which is dead only if all of its are."""
        answer = self._endpoint.call("is_dead", "answer", member=member, incarnation=incarnation)
        about = answer.optional("about", dict)
        if about is None:
            reason = "this host knows no such member or incarnation"
            return Report(Verdict.SUSPECT, member, None, None, "unknown-member", reason)
        return read_report(Reply(about), "verdict")

    def watch(self) -> Watch:
        """The present verdicts and holders, then each change."""
        return Watch(self._endpoint.stream("watch"))
