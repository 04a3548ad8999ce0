"""Making a data directory fit to follow the primary."""

import os
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

from . import files
from .record import Part, Store
from .server import AS_SENDER, Server, output
from .trouble import TroubleError, say

OWN_WAL_IS_GONE = re.compile("could not (find previous|read) WAL record")


def rewind(server: Server, store: Store, source: str) -> None:
    """Only for a directory whose WAL runs past the fork.

    Recovery ends with a checkpoint. If that came before the fork, pg_rewind would not undo it.
    """
    # pg_rewind accepts "shut down in recovery" too, but then overlooks WAL that was not replayed.
    if server.control_state() != "shut down":
        server.single_user()
    arguments = ("-D", server.data, f"--source-server={source}", "--no-ensure-shutdown")
    # A rewind that fails halfway costs a whole new copy, so most failures are met in a dry run.
    trial = server.attempt("pg_rewind", "--dry-run", *arguments)
    if trial.returncode and OWN_WAL_IS_GONE.search(trial.stderr):
        store.save(replace(store.record, part=Part.COPY_ORDERED))
        raise TroubleError("this host no longer has the WAL for a rewind, and takes a new copy")
    output("pg_rewind", trial)
    store.save(replace(store.record, part=Part.REWINDING))
    server.tool("pg_rewind", *arguments)


def copy(server: Server, source: str) -> None:
    """Replaces the data directory with a base backup, and keeps the old one beside it."""
    data = server.data
    draft = data.with_name(f"{data.name}.safetimer-partial")
    if data.is_mount():
        raise TroubleError(f"{data} is a mount point, so it cannot be set aside")
    if draft.exists():
        shutil.rmtree(draft)
    query = "--command=select sum(pg_database_size(oid)) from pg_database"
    needed = int(server.tool("psql", "-XAtw", f"{source} {AS_SENDER}", query))
    if needed > shutil.disk_usage(data.parent).free:
        raise TroubleError(f"a copy needs {needed >> 20} MiB free in {data.parent}")
    server.tool("pg_basebackup", "-D", draft, "-d", source, "--checkpoint=fast", "--no-password")
    if data.exists() and os.listdir(data):
        kept = Path(f"{data}.kept-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}")
        data.rename(kept)
        say(f"the old data directory is now {kept}; remove it when you no longer need it")
    draft.rename(data)
    files.sync_directory(data.parent)
