"""The operator's commands that change a host's part."""

import os
import pwd
import secrets
import subprocess
from dataclasses import replace
from pathlib import Path

from . import files
from .peer import ask
from .record import Part, Record, Store
from .server import DATABASE_USER, Server, environment
from .settings import Settings
from .trouble import TroubleError

# pg_rewind calls these.
FUNCTIONS = (
    "pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), pg_read_binary_file(text), "
    "pg_read_binary_file(text, bigint, bigint, boolean)"
)


def account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise TroubleError(f"there is no user {user!r}") from None


def make_state_dir(settings: Settings) -> None:
    owner, path = account(settings.user), Path(settings.state_dir)
    if not path.exists():
        path.mkdir(0o700)
        os.chown(path, owner.pw_uid, owner.pw_gid)
        files.sync_directory(path.parent)


def become_owner(settings: Settings) -> Store:
    make_state_dir(settings)
    owner = account(settings.user)
    os.chdir("/")
    os.initgroups(settings.user, owner.pw_gid)
    os.setgid(owner.pw_gid)
    os.setuid(owner.pw_uid)
    return Store(settings, wait=False)


def locate(config_dir: Path, bin_dir: Path | None, user: str) -> tuple[Path, Path]:
    """The data directory, and that of the programs."""
    if not (config_dir / "postgresql.conf").exists():
        raise TroubleError(f"{config_dir} has no postgresql.conf")
    bin_dir = bin_dir or Path("/usr/lib/postgresql/15/bin")
    owner = account(user)
    asked = subprocess.run(
        [bin_dir / "postgres", "-D", config_dir, "-C", "data_directory"],
        capture_output=True,
        text=True,
        user=owner.pw_uid,
        group=owner.pw_gid,
        extra_groups=[],
        cwd="/",
        env=environment(),
    )
    if asked.returncode:
        raise TroubleError(f"PostgreSQL cannot read its configuration: {asked.stderr.strip()}")
    return Path(asked.stdout.strip()).resolve(), bin_dir.absolute()


def adopt(settings: Settings, empty_unlogged: bool) -> None:
    """Makes this host's stopped cluster the first primary."""
    store = become_owner(settings)
    server = Server(settings, store.lock)
    server.refuse_stranger()
    if store.record.part is not Part.NONE:
        raise TroubleError(f"this host already has a part, in {settings.state_dir}")
    if server.control_state() != "shut down":
        raise TroubleError(f"{server.data} must be a primary that was shut down cleanly")
    forks = ("base/*/*_init", "pg_tblspc/*/*/*/*_init")
    if not empty_unlogged and any(any(server.data.glob(pattern)) for pattern in forks):
        raise TroubleError(
            "every promotion empties unlogged tables, and this cluster has some; "
            "make them logged, or pass --empty-unlogged"
        )
    server.single_user(
        f"do $$ begin if to_regrole('{DATABASE_USER}') is null then "
        f"create role {DATABASE_USER}; end if; end $$\n"
        f"alter role {DATABASE_USER} login replication password '{settings.password}'\n"
        f"grant execute on function {FUNCTIONS} to {DATABASE_USER}\n"
        f"grant pg_read_all_stats to {DATABASE_USER}\n"
    )
    store.save(Record(Part.PRIMARY, secrets.token_hex(8), alone=True))


def clone(settings: Settings) -> None:
    store = become_owner(settings)
    peer = ask(settings, settings.sides()[1])
    if not peer or not peer.state.startswith("primary"):
        raise TroubleError("the other host does not answer as a primary, so nothing can be copied")
    # A half-rewound directory must stay marked as one.
    part = Part.REWINDING if store.record.part is Part.REWINDING else Part.COPY_ORDERED
    store.save(Record(part, peer.lineage, peer.epoch))


def force(settings: Settings) -> None:
    store = become_owner(settings)
    peer = ask(settings, settings.sides()[1])
    if peer and peer.candidate:
        raise TroubleError(f"the other host needs no force to be primary: it is {peer.state}")
    if store.record.part is Part.REWINDING:
        raise TroubleError("a rewind of this host's data did not finish, so it is not a database")
    Server(settings, store.lock).control_state()
    store.save(replace(store.record, forced=True))
