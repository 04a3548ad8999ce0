"""What a host remembers of its part, across restarts."""

import dataclasses
import fcntl
import json
import os
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from . import files
from .settings import Settings
from .trouble import TroubleError


class Part(StrEnum):
    NONE = "none"
    PRIMARY = "primary"
    STANDBY = "standby"
    COPY_ORDERED = "copy-ordered"
    REWINDING = "rewinding"


@dataclass(frozen=True)
class Record:
    """It never says that a standby is in sync: that belongs to one incarnation, and ends with it.

    A `lineage` names a history in which no acknowledged commit was given up, so `force` begins a
    new one. `epoch` is the latest tenure that this host led or followed, and `succession` the
    latest that began with a failover or a switchover. A primary's `heirs` are the hosts that can
    be promoted. `stamp` dates the data directory. `timeline` is the one on which it took commits
    as primary, if that is known. The data is an `untried_copy` until it has first been in sync.
    """

    part: Part = Part.NONE
    lineage: str = ""
    epoch: int = 0
    heirs: tuple[str, ...] = ()
    forced: bool = False
    stamp: int = 0
    timeline: int = 0
    succession: int = 0
    untried_copy: bool = False


def encode(record: Record) -> str:
    return json.dumps({"version": 1, "alone": not record.heirs, **dataclasses.asdict(record)})


def decode(text: str, hosts: list[str]) -> Record:
    """A primary that was not alone, and names no heirs, may have been succeeded by any host."""
    optional = {"timeline": 0, "succession": 0, "untried_copy": False, "heirs": hosts}
    table = {**optional, **json.loads(text)}
    if table["version"] != 1:
        raise ValueError("this program reads only version 1")
    kinds = {it.name: it.type for it in dataclasses.fields(Record)} | {"part": str, "heirs": list}
    if any(type(table[name]) is not kind for name, kind in (kinds | {"alone": bool}).items()):
        raise ValueError("a value has the wrong type")
    heirs = () if table["alone"] else tuple(map(str, table["heirs"] or hosts))
    values = {name: table[name] for name in kinds} | {"part": Part(table["part"]), "heirs": heirs}
    return Record(**values)


class Store:
    """The record, and a lock on it and the data directory.

    Every child inherits `lock`, so a new incarnation reads nothing until the last process of the
    one before it has gone.
    """

    def __init__(self, settings: Settings, *, wait: bool) -> None:
        self._path = Path(settings.state_dir, "record.json")
        self._data = Path(settings.data_dir)
        self.lock = os.open(settings.state_dir, os.O_RDONLY)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise TroubleError("stop safetimer-postgres.service on this host first") from None
        try:
            self.record = decode(self._path.read_text(), settings.hosts)
        except FileNotFoundError:
            self.record = Record()
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            os.close(self.lock)
            raise TroubleError(
                f"cannot read {self._path} ({error!r}); remove it, then use `clone` or `force`"
            ) from None

    def save(self, record: Record) -> None:
        if record != self.record:
            files.replace(self._path, encode(record))
            self.record = record

    def stamp(self) -> None:
        """Makes every copy of the data directory that was taken until now recognisable as one."""
        # The time of day only helps to date copies from other hosts.
        stamp = max(self.record.stamp, self._data_stamp(), int(time.time())) + 1
        files.replace(self._data / "safetimer.stamp", f"{stamp}\n")
        self.save(dataclasses.replace(self.record, stamp=stamp))
        if (wal := self._data / "pg_wal").stat().st_dev != self._data.stat().st_dev:
            # This copy is never read. Writing it shows that the other disk has not hung.
            files.replace(wal / "safetimer.stamp", f"{stamp}\n")

    def is_old_copy(self) -> bool:
        return self._data_stamp() < self.record.stamp or (self._data / "backup_label").exists()

    def _data_stamp(self) -> int:
        try:
            return int((self._data / "safetimer.stamp").read_text())
        except (FileNotFoundError, ValueError):
            return 0
