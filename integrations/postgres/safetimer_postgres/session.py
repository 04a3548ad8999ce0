"""A session on the local server for a question that is asked often. A login costs far more."""

import os
import select
import subprocess
import time
from contextlib import suppress

from .server import Server

# DROP DATABASE and CREATE DATABASE ... TEMPLATE wait 5 s for sessions to leave.
LIFE = 3.5
END = b"end of answer\n"


class Session:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._psql: subprocess.Popen[bytes] | None = None
        self._opened_at = 0.0

    def ask(self, *statements: str, limit: float = 1) -> str:
        """After a failure, it asks once more in a new session, whose error is raised."""
        script = "".join(f"{it};\n" for it in statements).encode() + b"\\echo " + END
        if not self._psql:
            self._psql, self._opened_at = self._server.open_psql(), time.monotonic()
        answer = b""
        with suppress(OSError):
            answer = converse(self._psql, script, limit)
        if not answer.endswith(END):
            self._psql.kill()
            self._close(self._psql)
            return self._server.sql(*statements)
        if time.monotonic() - self._opened_at > LIFE - limit:
            self._close(self._psql)
        return answer.removesuffix(END).decode(errors="replace").strip()

    def _close(self, psql: subprocess.Popen[bytes]) -> None:
        self._psql = None
        with suppress(OSError):
            psql.communicate()


def converse(psql: subprocess.Popen[bytes], script: bytes, limit: float) -> bytes:
    assert psql.stdin
    assert psql.stdout
    psql.stdin.write(script)
    answer = b""
    while not answer.endswith(END) and select.select([psql.stdout], [], [], limit)[0]:
        if not (more := os.read(psql.stdout.fileno(), 1 << 16)):
            break
        answer += more
    return answer
