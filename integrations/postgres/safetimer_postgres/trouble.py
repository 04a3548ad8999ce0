"""What the operator is told."""

import sys


class TroubleError(Exception):
    """Something that the operator can mend. The message says what."""


def say(message: str) -> None:
    print(f"safetimer-postgres: {message}", file=sys.stderr, flush=True)
