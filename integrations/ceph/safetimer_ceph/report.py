"""What is said to the operator."""

import sys


class FatalError(Exception):
    """Ends the program with this message."""


def say(message: str) -> None:
    # Parts of a message come from the monitors' store, and must not drive the terminal.
    text = "".join(char if char.isprintable() else " " for char in message)
    sys.stderr.write(f"safetimer-ceph: {text}\n")
    sys.stderr.flush()


class Remarks:
    """Says a lasting condition once, however often it is seen in a row."""

    def __init__(self) -> None:
        self._last = ""

    def say(self, message: str) -> None:
        if message != self._last:
            say(message)
        self._last = message

    def clear(self) -> None:
        self._last = ""
