"""What the recipe adds to PostgreSQL's own settings."""

import os
import re
from dataclasses import dataclass, field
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
max_standby_streaming_delay = '1s'
"""

# A point-in-time restore leaves these behind. With one, a standby ends or is promoted by itself.
# With two, the server does not even tell its settings.
NO_TARGET = tuple(f"--recovery_target{it}=" for it in ("", "_lsn", "_name", "_time", "_xid"))

# No file and no ALTER SYSTEM can override these, since they are on the command line. None can be
# set for a database or a role.
FIXED = (
    "fsync=on",
    # A second fsync can succeed once the kernel has dropped the pages on which the first failed.
    "data_sync_retry=off",
    # pg_rewind needs both.
    "full_page_writes=on",
    "wal_log_hints=on",
    "restart_after_crash=off",
    "recovery_min_apply_delay=0",
    # A promotion can have to wait this long.
    "wal_retrieve_retry_interval=100ms",
)

# A standby that takes connections stops if it has less of these than its primary had. Each comes
# with its label in the control file.
CAPACITIES = {
    "max_connections": "max_connections setting",
    "max_worker_processes": "max_worker_processes setting",
    "max_wal_senders": "max_wal_senders setting",
    "max_prepared_transactions": "max_prepared_xacts setting",
    "max_locks_per_transaction": "max_locks_per_xact setting",
}


@dataclass(frozen=True)
class Recovery:
    """How a standby runs.

    One that is `hot` takes connections, of which guard/readers.c refuses those that are unwanted.
    `capacities` are its primary's. With `feedback`, that keeps the rows which the standby needs.
    """

    timeline: int
    conninfo: str = ""
    slot: str = ""
    hot: bool = False
    feedback: bool = False
    capacities: dict[str, int] = field(default_factory=dict)

    def options(self) -> list[str]:
        return [
            # With `latest`, it would follow any that a restored backup had put in the archive.
            f"--recovery_target_timeline={self.timeline}",
            f"--primary_conninfo={self.conninfo}",
            f"--primary_slot_name={self.slot}",
            f"--hot_standby={'on' if self.hot else 'off'}",
            *["--hot_standby_feedback=on"] * self.feedback,
        ]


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


def standby_names(standbys: list[str]) -> str:
    """The `synchronous_standby_names` with which commits wait for all of them."""
    names = ", ".join(f'"{it}"' for it in standbys)
    return f"{len(standbys)} ({names})" if len(standbys) > 1 else names


def text(config_dir: str, overrides: dict[str, object], standbys: list[str]) -> str:
    """The file that the server reads in place of postgresql.conf."""
    return (
        # guard.c reads this line, even when the server rejects the rest.
        f"# Commits wait for: {standby_names(standbys)}\n"
        f"{DEFAULTS}include {quoted(Path(config_dir, 'postgresql.conf'))}\n"
        # Every reload would log an error if these differed from the command line.
        + "".join(f"{name} = {quoted(value)}\n" for name, value in overrides.items())
    )


def open_guard() -> int:
    """A descriptor of guard/ as built. It is in memory, because /var may be `noexec`."""
    descriptor = os.memfd_create("safetimer-guard")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(resources.files("safetimer_postgres").joinpath("guard.so").read_bytes())
    return descriptor
