class Error(Exception):
    """A call that failed. No failure says that another member is dead."""


class UnavailableError(Error, ConnectionError):
    """No agent listens, or it closed the connection."""


class AgentTimeoutError(Error, TimeoutError):
    """No answer came in time."""


class NotGatedError(Error):
    """This process was not started by `safetimer run`."""


class RefusedError(Error):
    """The agent refused the request, and the message says why."""


class EndedError(Error):
    """This process's own incarnation has ended, and its gate is shut."""


class ProtocolError(Error):
    """The agent's reply cannot be understood."""
