"""PostgreSQL's server and tools, on this host's data directory."""

import os
import select
import signal
import socket
import struct
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import configuration, files
from .configuration import CAPACITIES, NO_TARGET, Recovery, quoted
from .settings import Settings
from .trouble import TroubleError

DATABASE_USER = "safetimer"
SIGNAL_SET_ASIDE = "standby.signal.safetimer"
INVITATION = "readers-welcome"
SSL_REQUEST = struct.pack("!II", 8, 80877103)

# What is stored for the database `postgres`, or for a role, must not upset the recipe's sessions.
SESSION = "options='-c search_path=pg_catalog -c statement_timeout=0 -c role=none'"
# Such a session takes a WAL sender's slot, and not one of max_connections. pg_hba.conf treats it
# as any other session in its database.
AS_SENDER = f"replication=database {SESSION}"
# PUBLIC has this right only until somebody revokes it.
GRANT_CONNECT = f"grant connect on database postgres to {DATABASE_USER}"
PSQL_FLAGS = ("-XAtqw", "--set=ON_ERROR_STOP=1")
# psql's exit code.
NO_CONNECTION = 2


def environment() -> dict[str, str]:
    # PostgreSQL would talk to the watchdog, and PGHOST and the like would mislead its tools.
    hidden = ("PG", "NOTIFY_SOCKET", "WATCHDOG_", "SAFETIMER_POSTGRES_")
    return {key: it for key, it in os.environ.items() if not key.startswith(hidden)}


def major_version(data: Path) -> int:
    try:
        return int((data / "PG_VERSION").read_text().partition(".")[0])
    except (OSError, ValueError) as error:
        raise TroubleError(f"{data} is not a PostgreSQL data directory: {error}") from None


def output(name: str, done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        complaint = " ".join(done.stderr.split())[-400:]
        raise TroubleError(f"{name} failed with code {done.returncode}: {complaint}")
    return done.stdout


class Server:
    def __init__(self, settings: Settings, lock: int) -> None:
        self.settings = settings
        self.data = Path(settings.data_dir)
        self.process: subprocess.Popen[bytes] | None = None
        self._state = Path(settings.state_dir)
        self._guard = configuration.open_guard()
        self._inherited = (lock, self._guard)
        self._overrides: dict[str, object] = {}
        self._is_hot = False

    def attempt(
        self, name: str, *arguments: object, script: str = "", limit: float = 0
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [Path(self.settings.bin_dir, name), *map(str, arguments)],
                input=script,
                capture_output=True,
                errors="replace",
                timeout=limit or None,
                env=self._environment(name) | {"LANGUAGE": "C"},
                pass_fds=self._inherited,
            )
        except subprocess.TimeoutExpired:
            raise TroubleError(f"{name} took more than {limit:g} s") from None

    def tool(self, name: str, *arguments: object, script: str = "", limit: float = 0) -> str:
        return output(name, self.attempt(name, *arguments, script=script, limit=limit))

    def sql(self, *statements: str, limit: float = 2, database: str = "postgres") -> str:
        target = self._target(database)
        commands = [f"--command={statement}" for statement in statements]
        # Clients that are superusers can fill even the reserved slots.
        for session in (SESSION, AS_SENDER):
            done = self.attempt("psql", *PSQL_FLAGS, f"{target} {session}", *commands, limit=limit)
            if done.returncode != NO_CONNECTION:
                break
        return output("psql", done).strip()

    def open_psql(self) -> subprocess.Popen[bytes]:
        target = f"{self._target('postgres')} {SESSION}"
        return subprocess.Popen(
            [Path(self.settings.bin_dir, "psql"), *PSQL_FLAGS, target],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment(),
        )

    def single_user(self, script: str = "") -> None:
        """Recovers from any crash, runs the script and shuts down, with no socket open."""
        # Its checkpoints must not recycle the WAL that pg_rewind is about to read.
        keep = ("--wal_keep_size=1000GB", "--wal_log_hints=on", "--full_page_writes=on")
        durable = ("--fsync=on", "--synchronous_commit=local")
        quiet = ["--exit_on_error=on", "--log_statement=none", "--log_min_error_statement=panic"]
        # Only the end of its log is reported, and that must be the error.
        quiet += ["--log_checkpoints=off"]
        where = ("--single", "-D", self.settings.config_dir, *NO_TARGET)
        # standby.signal outranks a restore's leftover, which would now begin a new timeline.
        (self.data / "recovery.signal").unlink(missing_ok=True)
        barred = self.is_barred()
        try:
            if barred:
                (self.data / "standby.signal").rename(self.data / SIGNAL_SET_ASIDE)
            self.tool("postgres", *where, *keep, *durable, *quiet, "postgres", script=script)
        finally:
            if barred:
                self.bar_primary()

    def control(self) -> dict[str, str]:
        """The control file, by the labels that pg_controldata prints."""
        lines = (
            line.partition(":") for line in self.tool("pg_controldata", self.data).splitlines()
        )
        return {label: value.strip() for label, _, value in lines}

    def control_state(self) -> str:
        return self.control()["Database cluster state"]

    def version(self) -> int:
        return major_version(self.data)

    def setting(self, name: str, *options: str) -> str:
        """What the configuration files give for it, with these options on the command line."""
        question = ("-D", self.settings.config_dir, "-C", name, *NO_TARGET)
        return self.tool("postgres", *question, *options).strip()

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
        (self.data / SIGNAL_SET_ASIDE).unlink(missing_ok=True)

    def is_barred(self) -> bool:
        """Whether nobody but the recipe has taken standby.signal away."""
        return any((self.data / name).exists() for name in ("standby.signal", SIGNAL_SET_ASIDE))

    def refuse_stranger(self) -> None:
        pid = self._lock_file()[0]
        with suppress(OSError):
            if pid and Path("/proc", pid, "cwd").samefile(self.data):
                raise TroubleError(f"PostgreSQL already runs on {self.data} as process {pid}")

    def has_unlogged_tables(self) -> bool:
        forks = ("base/*/*_init", "pg_tblspc/*/*/*/*_init")
        return any(any(self.data.glob(pattern)) for pattern in forks)

    def configure(self, capacities: dict[str, int]) -> list[str]:
        """Writes the server's configuration, and returns the options that go with it."""
        # The programs may have been replaced since `run` began.
        configuration.refuse_unsupported(self.settings.bin_dir, self.tool("postgres", "--version"))
        own = self.setting("shared_preload_libraries")
        libraries = f"{own}{',' if own else ''}/proc/self/fd/{self._guard}"
        raised = {name: it for name, it in capacities.items() if it > int(self.setting(name))}
        self._overrides = {"shared_preload_libraries": libraries, **raised}
        self.wait_for_standbys([])
        options = configuration.fixed(self.version())
        options += [f"config_file={self._state}/postgresql.conf", f"data_directory={self.data}"]
        options += [f"{name}={value}" for name, value in self._overrides.items()]
        return [f"--{option}" for option in options]

    def start(self, recovery: Recovery) -> None:
        """Starts a standby."""
        self.bar_primary()
        capacities = {}
        if recovery.hot:
            control = self.control()
            for name, label in CAPACITIES.items():
                capacities[name] = max(int(control[label]), recovery.capacities.get(name, 0))
        self._is_hot = recovery.hot
        self._launch([*self.configure(capacities), *recovery.options()])

    def start_as_primary(self) -> None:
        """Only for the holder of the role. Call `bar_primary` once it is ready."""
        options = self.configure({})
        (self.data / "recovery.signal").unlink(missing_ok=True)
        self.bar_primary()
        (self.data / "standby.signal").rename(self.data / SIGNAL_SET_ASIDE)
        self._launch(options)

    def _launch(self, options: list[str]) -> None:
        # These are for guard/readers.c.
        told = {"SAFETIMER_POSTGRES_ADDRESS": self.settings.service_ip()}
        if self.settings.standby_reads:
            told["SAFETIMER_POSTGRES_READS"] = str(self._state / INVITATION)
        (self._state / INVITATION).unlink(missing_ok=True)
        # With the agent dead, nothing else would end a fenced server, whose Unix socket is open.
        command = ["setpriv", "--pdeathsig", "QUIT"]
        command += [f"{self.settings.bin_dir}/postgres", "-D", self.settings.config_dir]
        self.process = subprocess.Popen(
            [*command, *NO_TARGET, *options],
            stdin=subprocess.DEVNULL,
            env=self._environment("postgres") | told,
            pass_fds=self._inherited,
        )

    def exceeds(self, capacities: dict[str, int]) -> bool:
        """Whether it runs with more than both its own files and these ask for."""
        return any(int(str(self._overrides.get(name, 0))) > it for name, it in capacities.items())

    def invite_readers(self) -> None:
        (self._state / INVITATION).touch()

    def wait_for_standbys(self, names: list[str]) -> None:
        """Makes commits wait for every standby of these names."""
        text = configuration.text(self.settings.config_dir, self._overrides, names)
        files.replace(self._state / "postgresql.conf", text)
        self.signal(signal.SIGHUP)

    def can_be_promoted(self) -> bool:
        """After a crash, the postmaster says `standby` long before it can be promoted.

        A hot one never says that, and may not get as far as `ready` without a primary.
        """
        runs = self.answers(0.1) if self._is_hot else self.phase() == "standby"
        return runs and self.control_state() == "in archive recovery"

    def is_primary(self) -> bool:
        """A hot standby is `ready` too."""
        if self.phase() != "ready":
            return False
        if not self._is_hot:
            return True
        left_recovery = not (self.data / "standby.signal").exists()
        self._is_hot = not (left_recovery and self.control_state() == "in production")
        return not self._is_hot

    def promote(self) -> None:
        self.tool("pg_ctl", "promote", "--no-wait", "-D", self.data)

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def signal_child(self, pid: int, kind: bytes, number: int) -> bool:
        """False, and does nothing, unless that is this server's child with `kind` in its title."""
        with suppress(OSError), open(os.pidfd_open(pid), "rb", buffering=0) as handle:
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            title = Path(f"/proc/{pid}/cmdline").read_bytes()
            if self.process and int(parent) == self.process.pid and kind in title:
                signal.pidfd_send_signal(handle.fileno(), number)
                return True
        return False

    def stop(self, *, cleanly: bool, meanwhile: Callable[[], None] = lambda: None) -> None:
        if self.process:
            self.signal(signal.SIGINT if cleanly else signal.SIGQUIT)
            if self.process.returncode is None:
                # Another thread may have just reaped it.
                with (
                    suppress(ProcessLookupError),
                    open(os.pidfd_open(self.process.pid), "rb", buffering=0) as handle,
                ):
                    while not select.select([handle], [], [], 0.1)[0]:
                        meanwhile()
            # `wait` would hang if a stop signal had interrupted `poll` with their lock held.
            self.process.poll()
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

    def _target(self, database: str) -> str:
        port, directory = self._lock_file()[3:5]
        return f"host={quoted(directory)} port={quoted(port)} dbname={quoted(database)}"

    def _environment(self, program: str) -> dict[str, str]:
        preload = f"/proc/self/fd/{self._guard} {os.environ.get('LD_PRELOAD', '')}"
        return environment() | ({"LD_PRELOAD": preload} if program == "postgres" else {})

    def _lock_file(self) -> list[str]:
        lines = []
        with suppress(FileNotFoundError):
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        return lines + [""] * 8
