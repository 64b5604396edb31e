"""Reads a snapshot of etcd's database from its JSON gateway, as `etcdctl snapshot save` would write it."""

from __future__ import annotations

import binascii
import hashlib
import json
from collections.abc import Iterable, Iterator

from .._codes import Code
from .._findings import Problem, problem, quoted

_HASH_BYTES = 32


def _lines_in(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from lines
    if unfinished:
        yield unfinished


class SnapshotReader:
    """etcd sends the database in pieces, and then its SHA-256. The last read fails unless the two agree."""

    def __init__(self, chunks: Iterable[bytes], subject: str) -> None:
        self._lines = _lines_in(chunks)
        self._subject = subject
        self.hash = hashlib.sha256()
        """The hash of all that has arrived."""
        first_piece, self._remaining = self._next_message()
        self.hash.update(first_piece)
        self._unread = bytearray(first_piece)
        self.size = len(first_piece) + self._remaining + _HASH_BYTES

    def _failed(self, message: str) -> Problem:
        return problem(Code.ETCD_UNHEALTHY, self._subject, message, "Check that etcd is healthy, and run this again.")

    def _next_message(self) -> tuple[bytes, int]:
        """Returns a piece, and how many bytes of the database follow it."""
        try:
            message = json.loads(next(self._lines, b""))
            if "result" not in message:
                raise self._failed(f"etcd broke off its snapshot: {quoted(json.dumps(message))}.")
            return binascii.a2b_base64(message["result"]["blob"]), int(message["result"].get("remaining_bytes", 0))
        except (ValueError, LookupError, TypeError):
            raise self._failed("etcd's snapshot has ended early.") from None

    def _receive(self) -> None:
        is_database_whole = not self._remaining
        piece, self._remaining = self._next_message()
        if is_database_whole and piece != self.hash.digest():
            raise self._failed("The snapshot does not have the SHA-256 that etcd gives for it.")
        self.hash.update(piece)
        self._unread += piece

    def read(self, size: int, /) -> bytes:
        """Returns exactly that many bytes. The caller must not ask for more than `size` in all."""
        while len(self._unread) < size:
            self._receive()
        data = bytes(memoryview(self._unread)[:size])
        del self._unread[:size]
        return data
