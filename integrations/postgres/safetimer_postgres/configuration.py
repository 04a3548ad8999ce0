"""What the recipe adds to PostgreSQL's own settings."""

import os
import re
from importlib import resources
from pathlib import Path

from .trouble import TroubleError

VERSIONS = range(14, 19)
SUPPORTED = f"only {VERSIONS[0]} to {VERSIONS[-1]} are supported"

# postgresql.conf can override these.
DEFAULTS = """\
listen_addresses = '*'
wal_keep_size = '1GB'
wal_receiver_status_interval = '1s'
"""

# A point-in-time restore leaves these behind. With one, a standby ends or is promoted by itself.
# With two, the server does not even tell its settings.
NO_TARGET = tuple(f"--recovery_target{it}=" for it in ("", "_lsn", "_name", "_time", "_xid"))

# No file and no ALTER SYSTEM can override these, since they are on the command line. None can be
# set for a database or a role.
FIXED = (
    # A standby, and a server that has not finished its promotion, would give stale reads.
    "hot_standby=off",
    "fsync=on",
    # A second fsync can succeed once the kernel has dropped the pages on which the first failed.
    "data_sync_retry=off",
    # pg_rewind needs both.
    "full_page_writes=on",
    "wal_log_hints=on",
    "restart_after_crash=off",
    "recovery_min_apply_delay=0",
    "primary_slot_name=",
    # A promotion can have to wait this long.
    "wal_retrieve_retry_interval=100ms",
)


def quoted(text: object) -> str:
    """For postgresql.conf and for connection strings."""
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def refuse_unsupported(bin_dir: str, banner: str) -> None:
    """`banner` is from `postgres --version`. In another version, guard/'s constants may differ."""
    found = re.search(r"\(PostgreSQL\) (\d+)", banner)
    if not found:
        raise TroubleError(f"{bin_dir}/postgres does not tell its version: {banner.strip()}")
    if int(found[1]) not in VERSIONS:
        raise TroubleError(f"{bin_dir} has PostgreSQL {found[1]}, and {SUPPORTED}")


def fixed(version: int) -> list[str]:
    return [*FIXED, *(["promote_trigger_file="] if version < 16 else [])]


def text(config_dir: str, libraries: str, standby: str) -> str:
    """The file that the server reads in place of postgresql.conf."""
    names = f'"{standby}"' if standby else ""
    return (
        # guard.c reads this line, even when the server rejects the rest.
        f"# Commits wait for: {names}\n"
        f"{DEFAULTS}include {quoted(Path(config_dir, 'postgresql.conf'))}\n"
        # Every reload would log an error if this differed from the command line.
        f"shared_preload_libraries = {quoted(libraries)}\n"
    )


def open_guard() -> int:
    """A descriptor of guard/ as built. It is in memory, because /var may be `noexec`."""
    descriptor = os.memfd_create("safetimer-guard")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(resources.files("safetimer_postgres").joinpath("guard.so").read_bytes())
    return descriptor
