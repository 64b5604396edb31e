"""Reads a backup archive on the controller. What is decrypted stays in memory, or goes straight into age again."""

from __future__ import annotations

import codecs
import tarfile
from collections.abc import Callable, Collection
from typing import IO

from ...module_utils._codes import Code
from ...module_utils._findings import Problem, listed, problem, quoted
from ...module_utils._io import age, tar_streams
from ...module_utils._io.files import HOST, MAX_BYTES
from ...module_utils._io.tar_streams import CHUNK_BYTES, Hashing, TarWriter
from ...module_utils._model import archive
from ...module_utils._model.archive import CONTENTS, Contents, damaged

_MOST_MEMBERS = 50_000
_MAX_CONTENTS_BYTES = 32 * 2**20
_Visit = Callable[[tarfile.TarInfo, Hashing], None]


def _require_a_plain_member(member: tarfile.TarInfo, count: int, path: str) -> None:
    name = quoted(member.name, 200)
    if not archive.is_plain_path(f"/{member.name}"):
        raise damaged(path, f"The archive holds a path that leads outside its place: {name}.")
    if not member.isreg() or member.issparse():
        raise damaged(path, f"The archive holds {name}, which is no regular file, and so may lead outside its place.")
    limit = _MAX_CONTENTS_BYTES if member.name == CONTENTS else MAX_BYTES
    if count > _MOST_MEMBERS or (member.size > limit and not member.name.startswith("etcd/")):
        raise damaged(path, f"The archive holds more, or larger, files than a backup writes. It was read up to {name}.")


def _scan(clear: IO[bytes], path: str, visit: _Visit) -> tuple[bytes, dict[str, str]]:
    """Returns the list of contents, and the SHA-256 of each other member."""
    listing = b""
    digests: dict[str, str] = {}
    for count, (member, content) in enumerate(tar_streams.members_of(clear)):
        _require_a_plain_member(member, count, path)
        if not content or member.name in digests:
            raise damaged(path, f"The archive holds {quoted(member.name, 200)} twice.")
        if member.name == CONTENTS:
            listing = content.read()
            continue
        hashing = Hashing(content)
        visit(member, hashing)
        while hashing.read(CHUNK_BYTES):
            pass
        digests[member.name] = hashing.hash.hexdigest()
    return listing, digests


def _explained(failure: age.AgeFailed, path: str, identity_path: str) -> Problem:
    said = str(failure)
    if "no identity matched" in said:
        message = f"This identity is not one that {path} was encrypted to."
        fix = "Give the identity file of one of the keys that were in cert_backup_recipients."
        return problem(Code.INVALID_INPUT, identity_path, message, fix)
    if "identit" in said or "passphrase" in said or 'reading "-"' in said:
        fix = "Give the file that age-keygen wrote, with no passphrase on it."
        return problem(Code.INVALID_INPUT, identity_path, f"age cannot use this identity: {said}.", fix)
    return damaged(path, f"The file is cut or changed, or is no age file: {said}.")


def _read(path: str, identity_path: str, visit: _Visit) -> Contents:
    """Raises unless the whole file is sound. age's complaint goes first, since a cut file is also a cut tar."""
    lines = HOST.read(identity_path).removeprefix(codecs.BOM_UTF8).splitlines()
    identity = b"".join(line.strip() + b"\n" for line in lines)  # age refuses the spaces that pasting can add.
    if not HOST.exists(path):
        raise problem(Code.UNREADABLE, path, "The file does not exist on the controller.", "Check cert_restore_file.")
    listing = b""
    digests: dict[str, str] = {}
    try:
        with age.decrypting(path, identity) as clear:
            try:
                listing, digests = _scan(clear, path, visit)
            except tarfile.TarError:
                listing = b""
    except age.AgeFailed as failure:
        raise _explained(failure, path, identity_path) from None
    if not listing:
        raise damaged(path, f"The file is no whole archive of kubetrust.pki: it lacks {CONTENTS}.")
    contents, listed_digests = archive.load(listing, path)
    names = {*digests, *listed_digests, *contents.member_names()}
    if differing := sorted(name for name in names if name not in digests or digests[name] != listed_digests.get(name)):
        raise damaged(path, f"These files differ from the archive's list of contents: {listed(differing, 4)}.")
    return contents


def verify(path: str, identity_path: str) -> Contents:
    return _read(path, identity_path, lambda _member, _content: None)


def copy_members(path: str, identity_path: str, names: Collection[str], part: TarWriter) -> Contents:
    """Verifies the archive once more, while it copies those members."""

    def copy(member: tarfile.TarInfo, content: Hashing) -> None:
        if member.name in names:
            part.add_stream(member.name, member.size, content)

    return _read(path, identity_path, copy)
