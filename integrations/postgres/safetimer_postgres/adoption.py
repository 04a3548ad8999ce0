"""`init`: making a stopped cluster the first primary, or else leaving it as it was."""

import os
import re
import secrets
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from . import files
from .configuration import NO_TARGET, SUPPORTED, VERSIONS
from .orders import become_owner, run_as
from .record import Part, Record, Store
from .server import DATABASE_USER, GRANT_CONNECT, Server, major_version, output
from .settings import Settings
from .trouble import TroubleError, say

# pg_rewind calls these.
FUNCTIONS = (
    "pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), pg_read_binary_file(text), "
    "pg_read_binary_file(text, bigint, bigint, boolean)"
)
TOOLS = ("psql", "pg_ctl", "pg_controldata", "pg_waldump", "pg_rewind", "pg_basebackup")
INTERRUPTIONS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def debian_bin_dir(config_dir: Path) -> Path:
    """No program can be asked where the data is before the right one has been chosen."""
    text = (config_dir / "postgresql.conf").read_text(errors="replace")
    named = re.findall(r"^\s*data_directory\s*=?\s*'([^']+)'", text, re.MULTILINE)
    try:
        version = major_version(Path(named[-1]) if named else config_dir)
    except TroubleError as error:
        raise TroubleError(f"{error}; if the data is elsewhere, pass --bin-dir") from None
    return Path(f"/usr/lib/postgresql/{version}/bin")


def locate(config_dir: Path, bin_dir: Path | None, user: str) -> tuple[Path, Path]:
    """The data directory, and that of the programs."""
    if not (config_dir / "postgresql.conf").exists():
        raise TroubleError(f"{config_dir} has no postgresql.conf")
    bin_dir = (bin_dir or debian_bin_dir(config_dir)).absolute()
    for name in ("postgres", *TOOLS):
        if not (bin_dir / name).exists():
            raise TroubleError(f"there is no {bin_dir / name}; install it, or pass --bin-dir")
    asked = run_as(user, bin_dir / "postgres", "-D", config_dir, "-C", "data_directory", *NO_TARGET)
    if asked.returncode:
        raise TroubleError(f"PostgreSQL cannot read its configuration: {asked.stderr.strip()}")
    return Path(asked.stdout.strip()).resolve(), bin_dir


def adopt(settings: Settings, path: Path, empty_unlogged: bool) -> bool:
    """Writes the settings to `path`, and converts the cluster. A failure has been reported."""
    # It takes a second or so, and must not be left half done.
    signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTIONS)
    state_dir = Path(settings.state_dir)
    new_state_dir = not state_dir.exists()
    files.replace(path, settings.text())
    # The child gives up root, which is needed to take the file back.
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            convert(settings, become_owner(settings), empty_unlogged)
            os._exit(0)
        except Exception as error:
            say(f"{error}. The cluster is as it was.")
        finally:
            os._exit(2)
    if os.waitpid(child, 0)[1] == 0:
        return True
    path.unlink()
    if new_state_dir:
        with suppress(OSError):
            state_dir.rmdir()
    return False


def convert(settings: Settings, store: Store, empty_unlogged: bool) -> None:
    server, state_dir = Server(settings, store.lock), Path(settings.state_dir)
    server.refuse_stranger()
    if store.record.part is not Part.NONE:
        raise TroubleError(f"this host already has a part, in {state_dir}")
    check_cluster(server, empty_unlogged)
    with ExitStack() as undo:
        undo.callback((state_dir / "postgresql.conf").unlink, missing_ok=True)
        check_configuration(server)
        if not server.is_barred():
            undo.callback((server.data / "standby.signal").unlink, missing_ok=True)
        server.bar_primary()
        undo.callback((state_dir / "record.json").unlink, missing_ok=True)
        store.save(Record(Part.PRIMARY, secrets.token_hex(8)))
        # This cannot be undone, so it comes last. One line is one transaction.
        server.single_user(
            "set password_encryption = 'scram-sha-256'; "
            f"do $$ begin if to_regrole('{DATABASE_USER}') is null then "
            f"create role {DATABASE_USER}; end if; end $$; "
            f"alter role {DATABASE_USER} login replication password '{settings.password}'; "
            f"grant execute on function {FUNCTIONS} to {DATABASE_USER}; "
            f"{GRANT_CONNECT}; grant pg_read_all_stats to {DATABASE_USER}\n"
        )
        undo.pop_all()


def check_cluster(server: Server, empty_unlogged: bool) -> None:
    version = server.version()
    if version not in VERSIONS:
        raise TroubleError(f"{server.data} is of PostgreSQL {version}, and {SUPPORTED}")
    if (programs := int(server.setting("server_version_num")) // 10000) != version:
        raise TroubleError(
            f"{server.data} is of PostgreSQL {version}, but {server.settings.bin_dir} has "
            f"{programs}; pass the right --bin-dir"
        )
    if server.control_state() != "shut down":
        unbar = (
            "if it is no replica, remove its standby.signal, then " if server.is_barred() else ""
        )
        raise TroubleError(
            f"{server.data} must be a primary that was shut down cleanly; {unbar}start and stop it"
        )
    if not empty_unlogged and server.has_unlogged_tables():
        raise TroubleError(
            "every failover empties unlogged tables, and this cluster has some; "
            "make them logged, or pass --empty-unlogged"
        )


def check_configuration(server: Server) -> None:
    options = server.configure({})
    if server.version() >= 15:
        # To work this out, the server checks its settings and loads its libraries, as at a start.
        server.setting("shared_memory_size", *options)
    else:
        # With nowhere to listen, it gives up just after that.
        deaf = ("--listen_addresses=", "--unix_socket_directories=")
        legible = ("--lc_messages=C", "--log_destination=stderr")
        where = ("-D", server.settings.config_dir, *NO_TARGET)
        done = server.attempt("postgres", *where, *options, *deaf, *legible, limit=60)
        if "no socket created" not in done.stderr:
            output("postgres", done)
    hosts = len(server.settings.hosts)
    # Each standby takes one to stream, and another to ask questions or to copy.
    if int(server.setting("max_wal_senders", *options)) < (senders := 2 * (hosts - 1)):
        raise TroubleError(
            f"{hosts} hosts need wal_level = replica, and max_wal_senders of {senders} or more"
        )
    if hosts > 2 and int(server.setting("max_replication_slots", *options)) < hosts - 1:
        raise TroubleError(f"{hosts} hosts need max_replication_slots of {hosts - 1} or more")
    if not server.setting("unix_socket_directories", *options).startswith("/"):
        raise TroubleError("unix_socket_directories must begin with a directory's absolute path")
