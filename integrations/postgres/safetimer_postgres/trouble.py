"""What the operator is told."""

import sys


class TroubleError(Exception):
    """Something that the operator can mend. The message says what."""


def say(message: str) -> None:
    # The server writes to the same pipe, so a line goes out in one piece.
    print(f"safetimer-postgres: {message}\n", end="", file=sys.stderr, flush=True)
