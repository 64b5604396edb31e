"""Writes and reads tar files in one pass, through pipes."""

from __future__ import annotations

import hashlib
import io
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol, cast

from .files import PRIVATE

CHUNK_BYTES = 2**18


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Hashing:
    """Passes a stream on, and keeps its SHA-256."""

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self.hash = hashlib.sha256()

    def read(self, size: int, /) -> bytes:
        data = self._stream.read(size)
        self.hash.update(data)
        return data


class TarWriter:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar

    def add_stream(self, name: str, size: int, stream: Readable) -> None:
        member = tarfile.TarInfo(name)
        member.size = size
        member.mode = PRIVATE
        member.mtime = int(time.time())
        self._tar.addfile(member, cast("IO[bytes]", stream))  # tarfile always says how much to read.

    def add(self, name: str, data: bytes) -> None:
        self.add_stream(name, len(data), io.BytesIO(data))


@contextmanager
def writing(output: IO[bytes]) -> Iterator[TarWriter]:
    undeclared: dict[str, Any] = {"copybufsize": CHUNK_BYTES}  # The type stubs lack this option.
    with tarfile.open(fileobj=output, mode="w|", bufsize=CHUNK_BYTES, **undeclared) as tar:
        yield TarWriter(tar)


def members_of(source: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yields each member with its content, which is None unless the member is a regular file."""
    with tarfile.open(fileobj=source, mode="r|", bufsize=CHUNK_BYTES) as tar:
        for member in tar:
            yield member, tar.extractfile(member) if member.isreg() else None
