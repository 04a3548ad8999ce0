"""A held connection to the Ceph monitors."""

import contextlib
import errno
import json
import os
import socket
from dataclasses import dataclass
from typing import Any

from .report import FatalError

SETTINGS = {
    "rados_mon_op_timeout": "15",
    "client_mount_timeout": "15",
    # A monitor that answers no ping is left after 4 to 8 s, instead of 30.
    "mon_client_ping_interval": "1",
    "ms_connection_idle_timeout": "4",
    # librados's own check takes an answer that overtakes it for a very old one, and reconnects.
    "mon_client_ping_timeout": "0",
    # A new connection gets its first ping only after this interval, which must not let it go idle.
    "mon_client_hunt_interval": "3",
    "mon_client_hunt_interval_min_multiple": "1",
    "mon_client_hunt_interval_max_multiple": "1",
}


class TransientError(Exception):
    """A step may succeed later. If it was a command, that may have taken effect, or may yet."""


class MissingError(TransientError):
    """What a command asked about does not exist."""


@dataclass(frozen=True)
class Access:
    cluster: str
    conf: str | None
    name: str


@dataclass(frozen=True)
class Quorum:
    election: int
    present: list[str]
    absent: list[str]


class Monitors:
    def __init__(self, access: Access) -> None:
        try:
            import rados
        except ImportError as error:
            raise FatalError(f"install python3-rados: {error}") from error
        try:
            self._rados = rados.Rados(
                name=access.name, clustername=access.cluster, conffile=access.conf or ""
            )
        except rados.Error as error:
            where = access.conf or f"/etc/ceph/{access.cluster}.conf"
            raise FatalError(f"cannot read {where}: {error}") from error
        for option, value in SETTINGS.items():
            self._rados.conf_set(option, value)
        try:
            self._rados.connect()
        except rados.Error as error:
            self.close()
            message = f"cannot connect to the monitors as {access.name}: {error}"
            timed_out = getattr(error, "errno", None) == errno.ETIMEDOUT
            raise (TransientError if timed_out else FatalError)(message) from error
        # It marks each of this client's sessions, on any monitor and across reconnections.
        self.nonce = int(self._rados.get_addrs().rstrip("]").rpartition("/")[2])

    def close(self) -> None:
        self._rados.shutdown()

    def command(self, prefix: str, target: str | None = None, **arguments: object) -> Any:
        request = json.dumps({"prefix": prefix, "format": "json", **arguments})
        code, output, why = self._rados.mon_command(request, b"", target=target)
        if code in (-errno.EACCES, -errno.EPERM):
            raise FatalError(f"the key's capabilities do not allow `{prefix}`")
        if code != 0:
            kind = MissingError if code == -errno.ENOENT else TransientError
            raise kind(f"`{prefix}` failed: {why or os.strerror(-code)}")
        # The store hands back its values as they are, whatever their encoding.
        return json.loads(output.decode(errors="replace")) if output.strip() else None

    def quorum(self) -> Quorum:
        status = self.command("quorum_status")
        present = status["quorum_names"]
        absent = [mon["name"] for mon in status["monmap"]["mons"] if mon["name"] not in present]
        return Quorum(status["election_epoch"], present, absent)

    def has_session(self, monitor: str, nonce: int) -> bool:
        nonces = {
            address.get("nonce")
            for session in self.command("sessions", target=monitor)
            for address in session.get("addrs", {}).get("addrvec", [])
        }
        # An answer in a form that this version cannot read must not pass for "none".
        if self.nonce not in nonces:
            raise TransientError(f"mon.{monitor} does not list even the session that asked")
        return nonce in nonces

    def addresses(self) -> set[str]:
        return {
            address["addr"]
            for mon in self.command("mon dump")["mons"]
            for address in mon["public_addrs"]["addrvec"]
        }

    def line(self, addresses: set[str]) -> int | None:
        """Identifies this process's one connection to any of `addresses`, if there is just one.

        librados sends a command again when it reconnects, and does not tell. It has not, if the
        connection is the same after the answer as before the command.
        """
        lines = []
        for fd in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                copy = os.dup(int(fd))
                try:
                    if _peer(copy) in addresses:
                        lines.append(os.fstat(copy).st_ino)
                finally:
                    os.close(copy)
        return lines[0] if len(lines) == 1 else None


def _peer(fd: int) -> str | None:
    borrowed = socket.socket(fileno=fd)
    try:
        if borrowed.family == socket.AF_INET:
            return "{}:{}".format(*borrowed.getpeername())
        if borrowed.family == socket.AF_INET6:
            return "[{}]:{}".format(*borrowed.getpeername())
        return None
    finally:
        borrowed.detach()
