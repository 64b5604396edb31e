"""Searches a Go process's heap for public data: no API tells which client certificate a component has loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator

_CHUNK, _OVERLAP, _LIMIT = 2**22, 2**15, 2**31
_WRITABLE_ANONYMOUS = re.compile(r"^(\w+)-(\w+) rw-p 0+ 00:00 0 ", re.MULTILINE)


def _chunks(pid: int) -> Iterator[bytes]:
    with open(f"/proc/{pid}/maps", encoding="ascii", errors="replace") as maps:
        regions = [(int(start, 16), int(end, 16)) for start, end in _WRITABLE_ANONYMOUS.findall(maps.read())]
    if sum(end - start for start, end in regions) > _LIMIT:
        raise OSError("too large to search quickly")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in regions:
            for offset in range(start, end, _CHUNK):
                memory.seek(offset)
                yield memory.read(min(_CHUNK + _OVERLAP, end - offset))


def _certificates_around(chunk: bytes, subject: bytes) -> Iterator[bytes]:
    for found in re.finditer(re.escape(subject), chunk):
        before = max(0, found.start() - 1024)
        # A certificate and the signed part inside it both start with a SEQUENCE of two length bytes.
        for start in re.finditer(rb"\x30\x82(..)\x30\x82", chunk[before : found.start()], re.DOTALL):
            first = before + start.start()
            yield chunk[first : first + 4 + int.from_bytes(start[1], "big")]


def search(pid: int, wanted: set[bytes], subject: bytes) -> tuple[set[bytes], set[bytes]] | None:
    """Which of `wanted` it holds, and what look like certificates for `subject`. None if it may not be read."""
    held: set[bytes] = set()
    candidates: set[bytes] = set()
    try:
        for chunk in _chunks(pid):
            held |= {one for one in wanted - held if one in chunk}
            candidates.update(_certificates_around(chunk, subject))
    except OSError:
        return None
    return held, candidates
