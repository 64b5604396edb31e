"""Writes files that are too large to be kept in memory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, NamedTuple

from .._codes import Code
from .._findings import problem
from . import files

MEBIBYTE = 2**20


class NewFile(NamedTuple):
    stream: IO[bytes]
    path: str
    """A path by which another process can open the file."""


def in_mebibytes(size: float) -> str:
    return f"{size / MEBIBYTE:,.1f} MiB"


def require_room(folder: str, size: int, purpose: str) -> None:
    """The folder need not exist yet."""
    existing = folder
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    free = shutil.disk_usage(existing).free
    if free < size:
        message = f"{purpose} needs {in_mebibytes(size)} on this disk, and {in_mebibytes(free)} are free."
        raise problem(Code.WRITE_FAILED, folder, message, "Free some space, and run this again.")


@contextmanager
def _hidden_until_whole(target: str) -> Iterator[NewFile]:
    staged = files.staged_name(target)
    try:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, files.PRIVATE), "wb") as stream:
            yield NewFile(stream, staged)
            os.fsync(stream.fileno())
        files.put_in_place(staged, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


@contextmanager
def _unnamed_until_whole(descriptor: int, target: str) -> Iterator[NewFile]:
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    with open(descriptor, "wb") as stream:
        yield NewFile(stream, path)
        os.fsync(descriptor)
        folder = os.open(os.path.dirname(target), os.O_RDONLY)
        try:
            # Only with a folder's descriptor does Python follow the link in /proc.
            os.link(path, os.path.basename(target), dst_dir_fd=folder)
            os.fsync(folder)
        finally:
            os.close(folder)


def creating(target: str) -> AbstractContextManager[NewFile]:
    """Gives a private file that gets its name only when the block has ended well, so that even a kill leaves nothing.

    NFS and macOS have no unnamed files. There a kill leaves a hidden file that ends in .partial.
    """
    try:
        descriptor = os.open(os.path.dirname(target), os.O_TMPFILE | os.O_WRONLY, files.PRIVATE)
    except (AttributeError, OSError):
        return _hidden_until_whole(target)
    return _unnamed_until_whole(descriptor, target)
