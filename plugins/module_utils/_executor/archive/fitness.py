"""Finds out what a host lacks of an archive, and whether it could run what is in it. Nothing is changed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from ..._codes import Code
from ..._collect import etcd_members, member_settings, node_files
from ..._collect.shared_files import path_of_program
from ..._findings import Finding, Problem, error
from ..._io import age, large_files, transfer_folder, units
from ..._io.files import Tree
from ..._model.archive import ArchivedFile, ArchivedNode, MemberSettings
from ..._model.archive_steps import CheckFitness, HostFitness
from ..._model.components import API_SERVER, KUBELET
from ..._model.snapshot import HostSnapshot
from .. import programs
from . import etcd_data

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
    return not os.path.getsize(located) and file.size > 0


def _etcd_version(member: MemberSettings) -> str:
    if member.image:
        return member_settings.version_of_image(member.image)
    if not os.access(member.program, os.X_OK):
        return ""
    return member_settings.version_in(programs.run(member.program, "--version"))


def _kubelet_version() -> str:
    return member_settings.version_in(programs.run(KUBELET, "--version")) if path_of_program(KUBELET) else ""


def _can_run_static_pods(tree: Tree, node: ArchivedNode) -> bool:
    """kubeadm's package, and not the kubelet's, has the file that gives the kubelet its flags."""
    unit = units.read(tree, KUBELET)
    has_flags = bool(unit and any(word.startswith("--config") for word in unit.arguments))
    gets_its_unit = any(file.path.startswith(f"/etc/systemd/system/{KUBELET}.service") for file in node.files)
    return bool(path_of_program(KUBELET)) and (has_flags or gets_its_unit)


def _obstacles(tree: Tree, host: HostSnapshot, node: ArchivedNode | None) -> Iterator[Finding]:
    if node and API_SERVER in node.manifests and not host.kubelet and not _can_run_static_pods(tree, node):
        fix = f"Install a container runtime, and the packages kubelet and kubeadm of version {node.kubernetes_version}."
        yield error(
            Code.ARCHIVE_UNFIT, KUBELET, "The program is not installed, or its unit lacks kubeadm's flags.", fix
        )
    try:
        age.path_of()
    except Problem as failure:
        yield failure.finding


def _lack_of_room(tree: Tree, step: CheckFitness, members: Mapping[str, MemberSettings]) -> Finding | None:
    snapshots = [snapshot for snapshot in step.snapshots if snapshot.store in members]
    try:
        for snapshot in snapshots:
            folder = members[snapshot.store].data_folder
            size = _COPIES_ON_DISK * snapshot.size + _WAL_BYTES - etcd_data.size_of_workspace(tree, folder)
            large_files.require_room(tree.locate(folder), size, f"Restoring {snapshot.store}")
        size_of_part = sum(snapshot.size for snapshot in snapshots)
        large_files.require_room(tree.locate(transfer_folder.FOLDER), size_of_part, "Receiving the archive")
    except Problem as failure:
        return failure.finding
    return None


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
        kubelet_version=_kubelet_version(),
        lack_of_room=_lack_of_room(tree, step, members),
        obstacles=tuple(_obstacles(tree, host, step.node)),
    )
