"""Writes that survive a power cut."""

import os
from pathlib import Path


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, content: str | bytes) -> None:
    """Leaves either the old content or the new, readable by the owner alone."""
    draft = path.with_name(f"{path.name}.tmp")
    try:
        write(draft, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    draft.replace(path)
    sync_directory(path.parent)


def write(path: Path, content: str | bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
