"""Writes a node's missing files as the archive has them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping

from ..._io import backups, files, key_files, machine, trust_stores
from ..._io.files import Tree
from ..._key_material.encryption_keys import Key
from ..._model import archive
from ..._model.archive import ArchivedFile, ArchivedNode
from ..._model.archive_steps import PutBackFiles
from ..._model.components import ENCRYPTION, KUBELET
from ..._model.snapshot import HostSnapshot
from .. import keyring
from .fitness import is_missing
from .receiving import received_path

_USUAL_FOLDER_MODE = 0o755


def _make_folder(tree: Tree, path: str, archived: Mapping[str, ArchivedFile]) -> None:
    if os.path.isdir(tree.locate(path)):
        return
    _make_folder(tree, posixpath.dirname(path), archived)
    folder = archived.get(path) or ArchivedFile(path, _USUAL_FOLDER_MODE, os.getuid(), os.getgid())
    os.mkdir(tree.locate(path), 0o700)
    os.chown(tree.locate(path), folder.user, folder.group)
    os.chmod(tree.locate(path), folder.mode)


def _write(tree: Tree, file: ArchivedFile, content: bytes) -> None:
    def give_attributes(staged: str) -> None:
        os.chown(staged, file.user, file.group)
        is_secret = ENCRYPTION in file.depends_on or key_files.has_new_key(b"", content)
        os.chmod(staged, file.mode & ~0o007 if is_secret else file.mode)

    files.write(tree.locate(file.link or file.path), content, adjust=give_attributes)


def _link(tree: Tree, file: ArchivedFile) -> None:
    path = tree.unfollowed(file.path)
    staged = files.staged_name(path)
    os.symlink(file.link, staged)
    files.put_in_place(staged, path)


def _in_order(node: ArchivedNode, wanted: list[ArchivedFile]) -> list[ArchivedFile]:
    """The manifests come last, since a running kubelet starts a pod as soon as its manifest is there."""
    manifest_folders = {posixpath.dirname(path) for path in node.manifests.values()}
    return sorted(wanted, key=lambda file: (posixpath.dirname(file.path) in manifest_folders, bool(file.link)))


def _put_back_files(tree: Tree, node: ArchivedNode, wanted: list[ArchivedFile], backup_name: str) -> None:
    folders = {file.path: file for file in node.files if file.is_folder}
    backup = backups.new_folder(tree, backup_name)
    for file in _in_order(node, wanted):
        target = file.link or file.path
        _make_folder(tree, posixpath.dirname(file.path), folders)
        _make_folder(tree, target if file.is_folder else posixpath.dirname(target), folders)
        is_target_there = os.path.exists(tree.locate(target))
        is_only_link_lost = file.link and is_target_there and tree.locate(file.path) != tree.locate(target)
        if not file.is_folder and not is_only_link_lost:
            if is_target_there:
                backups.add(tree, backup, target)
            _write(tree, file, tree.read(received_path(node.name_of(file.path))))
        if file.link:
            _link(tree, file)


def _fits_its_other_half(tree: Tree, node: ArchivedNode, file: ArchivedFile) -> bool:
    """A leaf that was renewed after the backup has another key. Its lost half is left to the repair."""
    return tree.read(file.partner) == tree.read(received_path(node.name_of(file.partner)))


def _still_wanted(tree: Tree, host: HostSnapshot, node: ArchivedNode, step: PutBackFiles) -> list[ArchivedFile]:
    """Someone may have brought a file back since the host was checked."""
    missing = {file.path: file for file in step.files if is_missing(tree, host, file)}
    wanted = []
    for file in missing.values():
        has_other_half = file.partner and file.partner not in missing and os.path.exists(tree.locate(file.partner))
        if not has_other_half or _fits_its_other_half(tree, node, file):
            wanted.append(file)
    return wanted


def _load_units(node: ArchivedNode, paths: list[str]) -> None:
    """Not every package enables the kubelet, so a node that gets its manifests back would be down after a reboot."""
    unit_files = [path for path in paths if path.startswith("/etc/systemd/")]
    services = [posixpath.basename(path) for path in unit_files if path.endswith(".service")]
    if not set(paths).isdisjoint(node.manifests.values()):
        services.append(f"{KUBELET}.service")
    if unit_files or services:
        machine.load_units(list(dict.fromkeys(services)))


def put_back(tree: Tree, host: HostSnapshot, step: PutBackFiles, backup_name: str) -> None:
    keyring.keep(tree, [Key.load(tree.read(received_path(archive.key_name(key)))) for key in step.encryption_keys])
    if not step.node:
        return
    wanted = _still_wanted(tree, host, step.node, step)
    _put_back_files(tree, step.node, wanted, backup_name)
    if tree == files.HOST:
        paths = [file.path for file in wanted]
        trust_stores.regenerate(paths)
        _load_units(step.node, paths)
