"""Makes an etcd member's data from a snapshot, and puts it in place of the old data, which is kept.

All of this happens within the member's data folder, since that is often a disk of its own, and a rename must not leave it.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Iterable

from ..._codes import Code
from ..._findings import problem
from ..._io import files, key_files, machine, units
from ..._io.files import Tree
from ..._location import RESTORING_RECORD
from ..._model.archive import MemberSettings
from ..._model.archive_steps import NewMember, ReplaceData
from ..._model.components import ETCDS, KUBELET
from ..._model.snapshot import HostSnapshot
from ..restarting import Restarter
from ..waiting import wait_until
from . import etcd_tool

_EXIT_SECONDS = 10


def _workspace(tree: Tree, data_folder: str) -> str:
    return f"{tree.locate(data_folder)}/kubetrust-restore"


def discard(tree: Tree, data_folders: Iterable[str]) -> None:
    for data_folder in data_folders:
        shutil.rmtree(_workspace(tree, data_folder), ignore_errors=True)


def size_of_workspace(tree: Tree, data_folder: str) -> int:
    """Returns how much a killed run has left there."""
    walked = os.walk(_workspace(tree, data_folder))
    return sum(os.path.getsize(f"{parent}/{name}") for parent, _folders, names in walked for name in names)


def new_snapshot_path(tree: Tree, member: MemberSettings) -> str:
    """Makes an empty workspace that only root can enter, and returns the snapshot's place in it."""
    data_folder = member.data_folder
    discard(tree, [data_folder])
    if not os.path.isdir(tree.locate(data_folder)):
        os.makedirs(tree.locate(data_folder), 0o700)
        os.chown(tree.locate(data_folder), *member.owner)
    os.mkdir(_workspace(tree, data_folder), 0o700)
    return f"{_workspace(tree, data_folder)}/snapshot.db"


def _give_to_owner_of(model: str, folder: str) -> None:
    owner = os.stat(model)
    for parent, _folders, names in os.walk(folder):
        for path in (parent, *(f"{parent}/{name}" for name in names)):
            os.chown(path, owner.st_uid, owner.st_gid)


def make(tree: Tree, member: NewMember, token: str, revision_bump: int) -> None:
    """Marking the skipped revisions as compacted ends every watch, so that no controller keeps a cache from later."""
    workspace = _workspace(tree, member.settings.data_folder)
    etcd_tool.restore(
        member.settings,
        workspace,
        f"{workspace}/snapshot.db",
        f"--data-dir={workspace}/data",
        f"--name={member.settings.name}",
        f"--initial-advertise-peer-urls={','.join(member.settings.peer_urls)}",
        f"--initial-cluster={member.initial_cluster}",
        f"--initial-cluster-token={token}",
        f"--bump-revision={revision_bump}",
        "--mark-compacted",
    )
    os.unlink(f"{workspace}/snapshot.db")
    _give_to_owner_of(tree.locate(member.settings.data_folder), f"{workspace}/data/member")


def stop_control_plane(tree: Tree, host: HostSnapshot, timeout: float) -> None:
    """The kubelet goes first, or it would start the others again.

    An API server is killed, since at an orderly stop it takes itself out of the Service `kubernetes`. The snapshot's
    kube-proxy then replaces the present one, and in nftables mode it may never fill the emptied rule again.
    """
    if units.read(tree, KUBELET):
        machine.stop_unit(KUBELET)
    restarter = Restarter(host, time.time(), timeout)
    pods = [service for service in host.services if service.manifest and not service.is_foreign]
    restarter.kill([pod for pod in pods if pod.component not in ETCDS])
    members = [service for service in host.services if service.component in ETCDS]
    for member in members:
        if member.unit:
            machine.stop_unit(member.unit)
    restarter.stop(members)


def _is_idle(member_folder: str) -> bool:
    """A running etcd holds a lock on its database."""
    try:
        with open(f"{member_folder}/snap/db", "rb") as database:
            fcntl.flock(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def replace(tree: Tree, step: ReplaceData, backup_name: str) -> None:
    member_folders = {data_folder: f"{tree.locate(data_folder)}/member" for data_folder in step.data_folders}
    if not wait_until(_EXIT_SECONDS, lambda: all(map(_is_idle, member_folders.values()))):
        message = "An etcd still runs on this host's data, so that was not replaced."
        fix = "Find what starts etcd, such as configuration management, and stop that. Then run the same command again."
        raise problem(Code.REPAIR_FAILED, "etcd", message, fix)
    key_files.store(tree, RESTORING_RECORD, step.record._replace(is_data_in_place=False).dump())
    for data_folder, member_folder in member_folders.items():
        if os.path.exists(member_folder):
            os.rename(member_folder, f"{member_folder}.before-{backup_name}")
        files.put_in_place(f"{_workspace(tree, data_folder)}/data/member", member_folder)
    discard(tree, step.data_folders)
    key_files.store(tree, RESTORING_RECORD, step.record.dump())
