"""What a procedure needs to know of a host beyond its snapshot: unfinished work, backups and kept keys."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from .._collect import keyring
from .._collect.host import Scope, read_files
from .._findings import Problem
from .._io import backups, journal, kubeconfig_file
from .._io.files import Tree
from .._io.journal import Journal
from .._key_material import tokens
from .._location import JOINING_RECORD, KEYRING, REQUESTS, RESTORING_RECORD, ROTATION_RECORD, STATE, kept_key
from .._model.host_records import HostRecords, Undone
from .._model.records import Damaged, Joining, Restoring, Rotation
from .._model.snapshot import HostSnapshot

_Record = TypeVar("_Record")


def _staged_files(tree: Tree, host: HostSnapshot) -> list[str]:
    """Returns the staged files in every folder that a run writes to. They may hold private keys."""
    paths = [*host.written, *host.hard_links, ROTATION_RECORD]
    paths += [service.manifest for service in host.services if service.manifest]
    paths += [holder.subject for holder in host.holders if not holder.user_id]
    folders = {posixpath.dirname(path) for path in paths}
    folders |= {posixpath.dirname(kept_key("any")), REQUESTS, KEYRING}
    by_real_path = {}  # Links can give one file several paths.
    for folder in sorted(folders):
        for path in tree.expand(f"{folder}/.*.partial"):
            by_real_path[tree.locate(path)] = path
    return list(by_real_path.values())


def _leftovers(tree: Tree, host: HostSnapshot) -> tuple[str, ...]:
    """Returns the files that earlier runs left behind and that can be deleted."""
    leftovers = _staged_files(tree, host)
    for kubeconfig in host.kubeconfigs:
        lock = f"{kubeconfig.path}.lock"
        if kubeconfig_file.is_ours(tree.locate(lock)):
            leftovers.append(lock)
    leftovers += backups.partial_copies(tree)
    if Journal(tree).is_damaged():
        leftovers.append(journal.PATH)
    # The scratch folder holds what prune_backups left, or an earlier release that ran kubeadm.
    leftovers += tree.expand(f"{STATE}/scratch/*")
    return tuple(leftovers)


def _with_files_of(restored: HostSnapshot, host: HostSnapshot) -> HostSnapshot:
    """Returns the host's snapshot with the files of `restored`. What was observed on the live host is kept."""
    current_kubeconfigs = {(kubeconfig.path, kubeconfig.server): kubeconfig for kubeconfig in host.kubeconfigs}
    kubeconfigs = []
    for kubeconfig in restored.kubeconfigs:
        current = current_kubeconfigs.get((kubeconfig.path, kubeconfig.server))
        if current:
            kubeconfigs.append(kubeconfig._replace(resolved=current.resolved, is_local=current.is_local))
        else:
            kubeconfigs.append(kubeconfig)
    api_server = host.api_server
    if api_server:
        api_server = api_server._replace(encryption=restored.encryption)
    return replace(
        host,
        api_server=api_server,
        kubeconfigs=tuple(kubeconfigs),
        pairs=restored.pairs,
        ca_files=restored.ca_files,
        key_files=restored.key_files,
        uses=restored.uses,
        file_problems=restored.file_problems,
        kubeconfig_problems=restored.kubeconfig_problems,
        lost_files=restored.lost_files,
    )


def _undone(tree: Tree, host: HostSnapshot, scope: Scope, backup: str) -> Undone | None:
    """Predicts how the host would look if this backup were restored."""
    copies = backups.copies_of_run(tree, backup)
    if not copies:
        return None
    missing_file = f"{backups.HOME}/none"  # This stands in for a file that did not exist before that run.
    redirections = {tree.locate(path): tree.locate(copy or missing_file) for path, copy in copies.items()}
    overlay = backups.Overlay(tree.root, redirections)
    restored = read_files(scope, overlay)[0]
    differing = tuple(path for path in copies if tree.text(path) != overlay.text(path))
    return Undone(backup, differing, _with_files_of(restored, host))


def _record(tree: Tree, path: str, load: Callable[[bytes, str], _Record]) -> _Record | None:
    if not tree.exists(path):
        return None
    try:
        return load(tree.read(path), path)
    except Damaged:
        return None


def _kept_keys(tree: Tree) -> dict[str, bytes]:
    """Returns the public half of each key that a rotation keeps, by the key's name."""
    public_halves = {}
    for path in tree.expand(kept_key("*")):
        name = posixpath.basename(path).removesuffix(".key")
        with suppress(Problem):
            public_halves[name] = keyring.public_half(tree.read(path), path)
    return public_halves


def _encryption_keys(tree: Tree, host: HostSnapshot) -> tuple[str, ...]:
    if not host.api_server:
        return ()
    return tuple(keyring.keys_by_id(tree, host))


def _pod_token_keys(tree: Tree, host: HostSnapshot) -> dict[str, tuple[str, ...]]:
    """Returns the IDs of the keys that signed each pod's mounted tokens, by the pod's UID."""
    if not host.kubelet:
        return {}
    signers: dict[str, tuple[str, ...]] = {}
    folder = f"{host.kubelet.folder}/pods"
    for path in tree.expand(f"{folder}/*/volumes/kubernetes.io~projected/*/*"):
        if key_id := tokens.key_id(tree.text(path)):
            uid = path[len(folder) :].split("/")[1]
            signers[uid] = (*signers.get(uid, ()), key_id)
    return signers


def observe_work(
    tree: Tree, host: HostSnapshot, scope: Scope, *, undo: str = "", reads_tokens: bool = False
) -> HostRecords:
    return HostRecords(
        unfinished=Journal(tree).read(),
        written_at=Journal(tree).written_at(),
        leftovers=_leftovers(tree, host),
        backups=tuple(backups.names(tree)),
        backups_of_copies=tuple(backups.names_of_copies(tree)),
        undone=_undone(tree, host, scope, undo) if undo else None,
        rotation=_record(tree, ROTATION_RECORD, Rotation.load),
        joining=_record(tree, JOINING_RECORD, Joining.load),
        restoring=_record(tree, RESTORING_RECORD, Restoring.load),
        kept_keys=_kept_keys(tree),
        encryption_keys=_encryption_keys(tree, host),
        pod_token_keys=_pod_token_keys(tree, host) if reads_tokens else {},
    )
