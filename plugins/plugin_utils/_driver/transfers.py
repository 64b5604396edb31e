"""The controller's half of the steps that move an archive. It comes before the call in which the host does its half."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Protocol, Union

from ...module_utils._codes import Code
from ...module_utils._findings import problem
from ...module_utils._io import age, files, large_files, tar_streams
from ...module_utils._model.archive_steps import ReceivePart, SaveArchive
from .._procedures.archive.backup import ENDING
from . import archive_file

Transfer = Union[SaveArchive, ReceivePart]
KINDS = (SaveArchive, ReceivePart)
_STAMP = r"\d{8}T\d{6}Z"


class Connection(Protocol):
    """The part of an Ansible connection that moves files."""

    def put_file(self, in_path: str, out_path: str) -> object: ...

    def fetch_file(self, in_path: str, out_path: str) -> object: ...


def _prune(step: SaveArchive) -> None:
    """Only files with this cluster's name and ID are deleted. The new archive stays even if a clock has gone back."""
    target = Path(step.target)
    own_name = re.compile(re.escape(step.family) + _STAMP + re.escape(ENDING))
    earlier = sorted(file for file in target.parent.iterdir() if own_name.fullmatch(file.name) and file != target)
    for file in earlier[::-1][step.keep - 1 :]:
        file.unlink()


def _save(step: SaveArchive, connection: Connection) -> None:
    folder = Path(step.target).parent
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for leftover in folder.glob(f".{step.family}*{ENDING}.*.partial"):
        leftover.unlink()
    large_files.require_room(str(folder), step.size, "The archive")
    with large_files.creating(step.target) as file:
        connection.fetch_file(step.source, file.path)
        arrived = os.path.getsize(file.path)
        if arrived != step.size:
            message = f"Only {arrived} of the archive's {step.size} bytes have arrived, so it was not kept."
            raise problem(Code.WRITE_FAILED, step.target, message, "Check the free space, and run this again.")
    if step.keep:
        _prune(step)


def _send(step: ReceivePart, connection: Connection, scratch: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=scratch) as sealed:
        try:
            with age.encrypting([step.inbox.recipient], sealed) as clear, tar_streams.writing(clear) as part:
                contents = archive_file.copy_members(step.archive, step.identity, set(step.names), part)
        except age.AgeFailed as failure:
            fix = "Free some space in Ansible's local_tmp, and run this again."
            raise problem(Code.WRITE_FAILED, str(scratch), f"age failed: {failure}.", fix) from None
        if contents.id != step.archive_id:
            raise problem(Code.ARCHIVE_UNFIT, step.archive, "The file was replaced during this run.", "Run this again.")
        connection.put_file(sealed.name, step.inbox.path)


def make(step: Transfer, connection: Connection, scratch: Path) -> None:
    try:
        if isinstance(step, SaveArchive):
            _save(step, connection)
        else:
            _send(step, connection, scratch)
    except OSError as failure:
        raise files.write_failed(f"{failure.filename or 'a file'} on the controller", failure) from None
