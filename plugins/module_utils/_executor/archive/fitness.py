"""Finds out what a host lacks of an archive, and whether it could run what is in it. Nothing is changed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from ..._codes import Code
from ..._collect import etcd_members, member_settings, node_files
from ..._collect.shared_files import path_of_program
from ..._findings import Finding, Problem, error
from ..._io import age, large_files
from ..._io.files import Tree
from ..._model.archive import ArchivedFile, MemberSettings
from ..._model.archive_steps import CheckFitness, HostFitness
from ..._model.components import KUBELET
from ..._model.snapshot import HostSnapshot
from .. import programs

_COPIES_ON_DISK = 3
"""A member holds the encrypted snapshot, the clear one, and the data that is made from it."""
_WAL_BYTES = 2 * 64 * 2**20


def is_missing(tree: Tree, host: HostSnapshot, file: ArchivedFile) -> bool:
    """An empty or cut file counts as missing."""
    located = tree.locate(file.path)
    if file.is_folder:
        return bool(file.link) and not tree.exists(file.path)
    if not os.path.exists(located):
        return True
    if any(node_files.in_real_folder(tree, path) == file.path for path in host.lost_files):
        return True
    return not os.path.getsize(located) and bool(file.depends_on or file.partner)


def _etcd_version(member: MemberSettings) -> str:
    if member.image:
        return member_settings.version_of_image(member.image)
    if not os.access(member.program, os.X_OK):
        return ""
    return member_settings.version_in(programs.run(member.program, "--version"))


def _obstacles(tree: Tree, step: CheckFitness, members: Mapping[str, MemberSettings]) -> Iterator[Finding]:
    if step.node and step.node.manifests and not path_of_program(KUBELET):
        fix = f"Install a container runtime, and the kubelet of version {step.node.kubernetes_version}."
        yield error(Code.ARCHIVE_UNFIT, KUBELET, "This program is not installed.", fix)
    try:
        age.path_of()
        for snapshot in step.snapshots:
            if member := members.get(snapshot.store):
                size = _COPIES_ON_DISK * snapshot.size + _WAL_BYTES
                large_files.require_room(tree.locate(member.data_folder), size, f"Restoring {snapshot.store}")
    except Problem as failure:
        yield failure.finding


def check(tree: Tree, host: HostSnapshot, step: CheckFitness) -> HostFitness:
    members = {**(step.node.members if step.node else {}), **member_settings.members(tree)}
    archived_files = step.node.files if step.node else ()
    without_data = [name for name, member in members.items() if not tree.names_in(f"{member.data_folder}/member")]
    return HostFitness(
        missing=tuple(file.path for file in archived_files if is_missing(tree, host, file)),
        members=members,
        etcd_versions={name: _etcd_version(member) for name, member in members.items()},
        without_data=tuple(without_data),
        kubernetes_version=member_settings.kubernetes_version(tree),
        answering=tuple(filter(etcd_members.has_listener, step.other_peers)),
        obstacles=tuple(_obstacles(tree, step, members)),
    )
