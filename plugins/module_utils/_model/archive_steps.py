"""The steps that write a backup archive, and that restore a cluster from one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Union

from .._findings import Finding
from .._x509.names import Endpoint
from .archive import ArchivedFile, ArchivedNode, ArchivedSnapshot, Contents, MemberSettings
from .records import Restoring
from .snapshot import LastBackup


class WrittenArchive(NamedTuple):
    path: str
    """Where the archive lies on the host, until the run gives up its lock."""
    size: int
    contents: Contents


class HostFitness(NamedTuple):
    """What CheckFitness has found."""

    missing: tuple[str, ...] = ()
    """The paths of the archived files that the host lacks, or has empty or cut."""
    members: Mapping[str, MemberSettings] = {}
    """The host's members, as its own files configure them or else as the archive does."""
    etcd_versions: Mapping[str, str] = {}
    """The version that each member runs or would run. It is empty if it is not known."""
    without_data: tuple[str, ...] = ()
    """The members whose data is gone."""
    kubernetes_version: str = ""
    """The version in the host's own manifests, if it has any."""
    kubelet_version: str = ""
    answering: tuple[Endpoint, ...] = ()
    """Those of the other peers that answer."""
    lack_of_room: Finding | None = None
    obstacles: tuple[Finding, ...] = ()


class Inbox(NamedTuple):
    """Where and for whom the controller puts a host's part of an archive."""

    path: str
    recipient: str
    """The public half of an age key that lasts as long as the run."""


class NewMember(NamedTuple):
    settings: MemberSettings
    snapshot: ArchivedSnapshot
    initial_cluster: str
    """All members of the restored etcd cluster, as --initial-cluster takes them."""


@dataclass(frozen=True)
class PackNode:
    """Returns this node's files and encryption keys, encrypted for the host that writes the archive."""

    label: str
    recipient: bytes


@dataclass(frozen=True)
class WriteArchive:
    """Streams etcd's snapshots and all nodes' files through age. Returns a WrittenArchive."""

    label: str
    recipients: tuple[str, ...]
    heading: Contents
    """The part of the contents that the controller knows."""
    stores: Mapping[str, tuple[Endpoint, ...]]
    """The client URLs of each etcd cluster."""
    packs: tuple[bytes, ...]
    """What PackNode has returned on the other nodes."""


@dataclass(frozen=True)
class SaveArchive:
    """The controller fetches the archive, and then deletes the cluster's oldest ones."""

    source: str
    size: int
    target: str
    family: str
    """The start of the name of each archive of this cluster."""
    keep: int
    """How many of them stay. With 0, all do."""


@dataclass(frozen=True)
class RecordBackup:
    record: LastBackup


@dataclass(frozen=True)
class CheckFitness:
    """Returns a HostFitness."""

    label: str
    node: ArchivedNode | None
    """This host's part of the archive, if it has one."""
    snapshots: tuple[ArchivedSnapshot, ...]
    """The snapshots that are to be restored."""
    other_peers: tuple[Endpoint, ...]
    """The peer URLs of the members that are on no host of the play."""


@dataclass(frozen=True)
class OpenInbox:
    """Returns an Inbox."""

    label: str


@dataclass(frozen=True)
class ReceivePart:
    """The controller sends some members of the archive. The host makes each new etcd member's data, beside the old."""

    archive: str
    identity: str
    """The path of the identity file, on the controller."""
    archive_id: str
    inbox: Inbox
    names: tuple[str, ...]
    new_members: tuple[NewMember, ...] = ()
    token: str = ""
    """The new etcd cluster's token. A member that still has its old data cannot join that cluster."""
    revision_bump: int = 0


@dataclass(frozen=True)
class DiscardNewData:
    data_folders: tuple[str, ...]


@dataclass(frozen=True)
class StopControlPlane:
    """Stops this host's kubelet, its control plane and its etcd members."""


@dataclass(frozen=True)
class ReplaceData:
    """Moves each member's data aside, and puts in its place what ReceivePart has made."""

    data_folders: tuple[str, ...]
    record: Restoring


@dataclass(frozen=True)
class PutBackFiles:
    """Writes files that ReceivePart has brought, and adds encryption keys to the keyring."""

    node: ArchivedNode | None
    files: tuple[ArchivedFile, ...]
    encryption_keys: tuple[str, ...]


@dataclass(frozen=True)
class AwaitNodes:
    """Waits until the API server reads Secrets, and these Nodes are Ready and have renewed their Leases. Returns the time."""

    label: str
    names: tuple[str, ...]
    renewed_after: float


@dataclass(frozen=True)
class EndRestore:
    """Records that the restore has ended, so that the next one does not take it for its own earlier run."""

    record: Restoring


ArchiveStep = Union[
    PackNode, WriteArchive, SaveArchive, RecordBackup, CheckFitness, OpenInbox, ReceivePart, DiscardNewData, StopControlPlane,
    ReplaceData, PutBackFiles, AwaitNodes, EndRestore,
]  # fmt: skip
WITH_OUTPUT = (PackNode, WriteArchive, CheckFitness, OpenInbox, AwaitNodes)
WITHOUT_OUTPUT = (
    SaveArchive, RecordBackup, ReceivePart, DiscardNewData, StopControlPlane, ReplaceData, PutBackFiles, EndRestore,
)  # fmt: skip
ALL = (*WITH_OUTPUT, *WITHOUT_OUTPUT)
PREPARATIONS = (*WITH_OUTPUT, ReceivePart, DiscardNewData)
"""These steps change nothing that the cluster uses."""
