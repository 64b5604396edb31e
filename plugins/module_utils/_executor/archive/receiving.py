"""Receives a host's part of an archive, which the controller has encrypted to a key that lasts for this run alone."""

from __future__ import annotations

import hashlib
import os
import shutil
import tarfile
from contextlib import suppress

from ..._codes import Code
from ..._findings import problem
from ..._io import age, key_files, tar_streams, transfer_folder
from ..._io.files import Tree
from ..._io.lock import PENDING_KEYS
from ..._model import archive
from ..._model.archive_steps import Inbox, ReceivePart
from . import etcd_data

_IDENTITY = f"{PENDING_KEYS}/age-identity"
_OPEN_FOR_DELIVERY = 0o733


def received_path(name: str) -> str:
    """Returns where a small member of the archive waits. That folder is in memory, and goes with the run's lock."""
    return f"{PENDING_KEYS}/{hashlib.sha256(name.encode()).hexdigest()}"


def open_inbox(tree: Tree) -> Inbox:
    identity, recipient = age.new_identity()
    key_files.store(tree, _IDENTITY, identity)
    folder = transfer_folder.new_path(tree)
    os.mkdir(folder)
    os.chmod(folder, _OPEN_FOR_DELIVERY)
    return Inbox(f"{folder}/part.tar.age", recipient)


def _unpack(tree: Tree, step: ReceivePart) -> None:
    snapshot_paths = {}
    for member in step.new_members:
        name = archive.snapshot_name(member.snapshot.store)
        snapshot_paths[name] = etcd_data.new_snapshot_path(tree, member.settings)
    try:
        with age.decrypting(step.inbox.path, tree.read(_IDENTITY)) as clear, suppress(tarfile.TarError):
            for entry, content in tar_streams.members_of(clear):
                if content and entry.name in snapshot_paths:
                    with open(snapshot_paths[entry.name], "xb") as file:
                        shutil.copyfileobj(content, file, tar_streams.CHUNK_BYTES)
                elif content:
                    key_files.store(tree, received_path(entry.name), content.read())
    except age.AgeFailed as failure:
        message = f"This host's part of the archive did not arrive whole: {failure}."
        raise problem(Code.REPAIR_FAILED, "the archive", message, "Run the same command again.") from None
    finally:
        transfer_folder.clear(tree)


def receive(tree: Tree, step: ReceivePart) -> None:
    try:
        _unpack(tree, step)
        for member in step.new_members:
            etcd_data.make(tree, member, step.token, step.revision_bump)
    except BaseException:
        etcd_data.discard(tree, [member.settings.data_folder for member in step.new_members])
        raise
