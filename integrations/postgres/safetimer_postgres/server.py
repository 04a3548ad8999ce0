"""PostgreSQL's server and tools, on this host's data directory."""

import os
import signal
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

from . import files
from .settings import Settings
from .trouble import TroubleError

DATABASE_USER = "safetimer"
SSL_REQUEST = struct.pack("!II", 8, 80877103)

# postgresql.conf can override these.
DEFAULTS = """\
listen_addresses = '*'
wal_keep_size = '1GB'
wal_receiver_status_interval = '1s'
"""

# Nothing can override these, since they are on the command line.
FIXED = (
    # A standby, and a server that has not finished its promotion, would give stale reads.
    "hot_standby=off",
    "synchronous_commit=on",
    "fsync=on",
    # pg_rewind needs both.
    "full_page_writes=on",
    "wal_log_hints=on",
    "restart_after_crash=off",
    "recovery_target_timeline=latest",
    "recovery_min_apply_delay=0",
    "primary_slot_name=",
    "promote_trigger_file=",
    # A promotion can have to wait this long.
    "wal_retrieve_retry_interval=100ms",
)


def quoted(text: object) -> str:
    """For postgresql.conf and for connection strings."""
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def environment() -> dict[str, str]:
    # PostgreSQL would talk to the watchdog, and PGHOST and the like would mislead its tools.
    hidden = ("PG", "NOTIFY_SOCKET", "WATCHDOG_", "SAFETIMER_POSTGRES_")
    return {key: it for key, it in os.environ.items() if not key.startswith(hidden)}


class Server:
    def __init__(self, settings: Settings, lock: int) -> None:
        self.settings = settings
        self.data = Path(settings.data_dir)
        self.process: subprocess.Popen[bytes] | None = None
        self._state = Path(settings.state_dir)
        self._lock = lock

    def tool(self, name: str, *arguments: object, script: str = "", limit: float = 0) -> str:
        try:
            done = subprocess.run(
                [Path(self.settings.bin_dir, name), *map(str, arguments)],
                input=script,
                capture_output=True,
                errors="replace",
                timeout=limit or None,
                env=environment() | {"LANGUAGE": "C"},
                pass_fds=[self._lock],
            )
        except subprocess.TimeoutExpired:
            raise TroubleError(f"{name} took more than {limit:g} s") from None
        if done.returncode:
            complaint = " ".join(done.stderr.split())[-400:]
            raise TroubleError(f"{name} failed with code {done.returncode}: {complaint}")
        return done.stdout

    def sql(self, *statements: str, limit: float = 2) -> str:
        port, directory = self._lock_file()[3:5]
        target = f"host={quoted(directory)} port={quoted(port)} dbname=postgres"
        commands = (f"--command={statement}" for statement in statements)
        flags = ("-XAtqw", "--set=ON_ERROR_STOP=1")
        return self.tool("psql", *flags, target, *commands, limit=limit).strip()

    def single_user(self, script: str = "") -> None:
        """Recovers from any crash, runs the script and shuts down, with no socket open."""
        (self.data / "standby.signal").unlink(missing_ok=True)
        # Its checkpoints must not recycle the WAL that pg_rewind is about to read.
        keep = ("--wal_keep_size=1000GB", "--wal_log_hints=on")
        quiet = ("--exit_on_error=on", "--log_statement=none", "--log_min_error_statement=panic")
        try:
            where = ("--single", "-D", self.settings.config_dir)
            self.tool("postgres", *where, *keep, *quiet, "postgres", script=script)
        finally:
            self.bar_primary()

    def control_state(self) -> str:
        for line in self.tool("pg_controldata", self.data).splitlines():
            if line.startswith("Database cluster state:"):
                return line.partition(":")[2].strip()
        raise TroubleError("pg_controldata does not give the cluster's state")

    def conninfo(self, host: str, port: int) -> str:
        passfile = self._state / "pgpass"
        files.replace(passfile, f"*:*:*:{DATABASE_USER}:{self.settings.password}\n")
        return (
            f"host={host} port={port} user={DATABASE_USER} dbname=postgres "
            f"passfile={quoted(passfile)} connect_timeout=5 keepalives_idle=5 "
            "keepalives_interval=1 tcp_user_timeout=15000"
        )

    def bar_primary(self) -> None:
        """Whoever starts this directory next, even by hand, gets a standby."""
        files.replace(self.data / "standby.signal", "")

    def is_barred(self) -> bool:
        return (self.data / "standby.signal").exists()

    def refuse_stranger(self) -> None:
        pid = self._lock_file()[0]
        with suppress(OSError):
            if pid and Path("/proc", pid, "cwd").samefile(self.data):
                raise TroubleError(f"PostgreSQL already runs on {self.data} as process {pid}")

    def start(self, conninfo: str) -> None:
        """Starts a standby, which is the only way that the server is ever started."""
        self.bar_primary()
        self.wait_for_standby("")
        options = [*FIXED, f"config_file={self._state}/postgresql.conf"]
        options += [f"data_directory={self.data}", f"primary_conninfo={conninfo}"]
        # With the agent dead, nothing else would end a fenced server, whose Unix socket is open.
        command = ["setpriv", "--pdeathsig", "QUIT"]
        command += [f"{self.settings.bin_dir}/postgres", "-D", self.settings.config_dir]
        self.process = subprocess.Popen(
            command + [f"--{option}" for option in options],
            stdin=subprocess.DEVNULL,
            env=environment(),
            pass_fds=[self._lock],
        )

    def wait_for_standby(self, name: str) -> None:
        """Makes commits wait for the standby of that name, or for none if it is empty."""
        own = quoted(Path(self.settings.config_dir, "postgresql.conf"))
        names = quoted(f'"{name}"' if name else "")
        text = f"{DEFAULTS}include {own}\nsynchronous_standby_names = {names}\n"
        files.replace(self._state / "postgresql.conf", text)
        self.signal(signal.SIGHUP)

    def promote(self) -> None:
        self.tool("pg_ctl", "promote", "--no-wait", "-D", self.data)

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def stop(self, *, cleanly: bool) -> None:
        if self.process:
            self.signal(signal.SIGINT if cleanly else signal.SIGQUIT)
            self.process.wait()
            self.process = None

    def phase(self) -> str:
        """`starting`, `standby`, `ready` or `stopping`."""
        lines = self._lock_file()
        ours = self.process and lines[0] == str(self.process.pid)
        return lines[7].strip() if ours and lines[7] else "starting"

    def port(self) -> int:
        return int(self._lock_file()[3])

    def answers(self, limit: float) -> bool:
        """Whether the postmaster forks a process that replies. This needs no login or free slot."""
        port, directory = self._lock_file()[3:5]
        with socket.socket(socket.AF_UNIX) as line, suppress(OSError):
            line.settimeout(limit)
            line.connect(f"{directory}/.s.PGSQL.{port}")
            line.sendall(SSL_REQUEST)
            return bool(line.recv(1))
        return False

    def _lock_file(self) -> list[str]:
        lines = []
        with suppress(FileNotFoundError):
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        return lines + [""] * 8
