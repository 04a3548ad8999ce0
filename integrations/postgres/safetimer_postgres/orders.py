"""The operator's commands that change a host's part."""

import os
import pwd
import subprocess
from dataclasses import replace
from pathlib import Path

from . import files
from .peer import ask_all
from .record import Part, Record, Store
from .server import Server, environment
from .settings import Settings
from .trouble import TroubleError


def account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise TroubleError(f"there is no user {user!r}") from None


def run_as(user: str, *command: str | Path) -> subprocess.CompletedProcess[str]:
    owner = account(user)
    return subprocess.run(
        command,
        capture_output=True,
        errors="replace",
        user=owner.pw_uid,
        group=owner.pw_gid,
        extra_groups=os.getgrouplist(user, owner.pw_gid),
        cwd="/",
        env=environment(),
    )


def make_state_dir(settings: Settings) -> None:
    owner, path = account(settings.user), Path(settings.state_dir)
    if not path.exists():
        path.mkdir(0o700)
        os.chown(path, owner.pw_uid, owner.pw_gid)
        files.sync_directory(path.parent)


def become(user: str) -> None:
    owner = account(user)
    os.chdir("/")
    os.initgroups(user, owner.pw_gid)
    os.setgid(owner.pw_gid)
    os.setuid(owner.pw_uid)


def become_owner(settings: Settings) -> Store:
    make_state_dir(settings)
    become(settings.user)
    return Store(settings, wait=False)


def clone(settings: Settings) -> None:
    store = become_owner(settings)
    peers = ask_all(settings, settings.sides()[1]).values()
    if not (peer := next((it for it in peers if it.state.startswith("primary")), None)):
        raise TroubleError("no other host answers as a primary, so nothing can be copied")
    # A half-rewound directory must stay marked as one.
    part = Part.REWINDING if store.record.part is Part.REWINDING else Part.COPY_ORDERED
    store.save(Record(part, peer.lineage, peer.epoch))


def force(settings: Settings) -> None:
    store = become_owner(settings)
    for host, peer in ask_all(settings, settings.sides()[1]).items():
        if peer.candidate:
            raise TroubleError(f"{host} needs no force to be primary: it is {peer.state}")
    if store.record.part is Part.REWINDING:
        raise TroubleError("a rewind of this host's data did not finish, so it is not a database")
    Server(settings, store.lock).control_state()
    store.save(replace(store.record, forced=True))
