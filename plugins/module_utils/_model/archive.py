"""A backup archive's list of contents, and the names of its members. These are a stored format.

The archive is a tar file of regular files, encrypted with age. contents.json is its last member.
"""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from .._codes import Code
from .._findings import Problem, problem, quoted
from .encryption import StoredData

CONTENTS = "contents.json"
ROTATION = "rotation"
"""Among an archive's authorities, this name stands for the state of the cluster's last rotation."""
MAX_NODE_BYTES = 32 * 2**20
MAX_NODE_FILES = 2000
_VERSION = 1


def snapshot_name(store: str) -> str:
    return f"etcd/{store}.db"


def key_name(key_id: str) -> str:
    return f"encryption-keys/{quote(key_id, safe='')}.json"


def is_plain_path(path: str) -> bool:
    """Whether the path is absolute, and has no empty part, `.` or `..`."""
    return path.startswith("/") and not path.startswith("//") and posixpath.normpath(path) == path and "\0" not in path


def damaged(subject: str, message: str) -> Problem:
    return problem(Code.ARCHIVE_DAMAGED, subject, message, "Use another copy of this archive, or an earlier archive.")


class ArchivedFile(NamedTuple):
    """A file or folder of a node."""

    path: str
    mode: int
    user: int
    group: int
    is_folder: bool = False
    size: int = 0
    link: str = ""
    """If the path is a symbolic link, this is the absolute path that it leads to."""
    partner: str = ""
    """The other half, if this file is a leaf certificate or its key."""
    depends_on: tuple[str, ...] = ()
    """The keys, CA certificates and authorities whose replacement makes this file useless, by ID, fingerprint or name."""


class MemberSettings(NamedTuple):
    """How a host runs its member of one etcd cluster."""

    name: str
    peer_urls: tuple[str, ...]
    data_folder: str
    image: str = ""
    """The static pod's image. It is empty if the member runs on the host."""
    program: str = ""
    """The path of the program, if the member runs on the host."""
    has_wal_folder: bool = False
    owner: tuple[int, ...] = (0, 0)
    """The user and the group of the data folder."""


class ArchivedNode(NamedTuple):
    name: str
    """The host's name in the inventory."""
    host_name: str
    addresses: tuple[str, ...]
    """The host's own addresses that its API server and its etcd members advertise."""
    files: tuple[ArchivedFile, ...]
    members: Mapping[str, MemberSettings]
    """The host's member of each etcd cluster, by component."""
    manifests: Mapping[str, str]
    """The path of each component's manifest."""
    kubernetes_version: str = ""
    left_out: tuple[str, ...] = ()
    """The files that were too large or too many, and that no component is known to need."""

    def name_of(self, path: str) -> str:
        """Returns the name of the tar member that holds the node's file at this path."""
        return f"nodes/{quote(self.name, safe='')}{path}"


class ArchivedSnapshot(NamedTuple):
    store: str
    """The etcd cluster: etcd, etcd-events, or etcd-N for a further one of --etcd-servers-overrides."""
    version: str
    revision: int
    size: int


class Contents(NamedTuple):
    cluster: str
    """The inventory's kubetrust_cluster."""
    cluster_id: str
    """The UID of the namespace kube-system."""
    taken: float
    authorities: Mapping[str, tuple[str, ...]]
    """The IDs of each authority's keys, by its name in cert_rotate_authorities."""
    ca_fingerprints: Mapping[str, tuple[str, ...]]
    retired_keys: tuple[str, ...]
    nodes: tuple[ArchivedNode, ...] = ()
    snapshots: tuple[ArchivedSnapshot, ...] = ()
    encryption_keys: tuple[str, ...] = ()
    """The IDs of all encryption keys in the archive, former ones included."""
    stored: tuple[StoredData, ...] = ()
    """How many objects of each resource the snapshots hold under each key."""

    @property
    def id(self) -> str:
        return f"{self.cluster_id} {self.taken:.0f}"

    def member_names(self) -> Iterator[str]:
        """Yields the name of each tar member, but for contents.json."""
        yield from (snapshot_name(snapshot.store) for snapshot in self.snapshots)
        yield from map(key_name, self.encryption_keys)
        for node in self.nodes:
            yield from (node.name_of(file.path) for file in node.files if not file.is_folder)


def _node_as_stored(node: ArchivedNode) -> dict[str, Any]:
    files = [file._asdict() for file in node.files]
    members = {component: member._asdict() for component, member in node.members.items()}
    return {**node._asdict(), "files": files, "members": members}


def dump(contents: Contents, digests: Mapping[str, str]) -> bytes:
    """`digests` has each member's SHA-256. They are no part of Contents, since one could confirm a guess at a weak key."""
    stored = {"version": _VERSION, **contents._asdict(), "sha256": digests}
    stored["nodes"] = [_node_as_stored(node) for node in contents.nodes]
    stored["snapshots"] = [snapshot._asdict() for snapshot in contents.snapshots]
    stored["stored"] = [
        {"resource": data.resource, "key": data.key, "objects": data.objects} for data in contents.stored
    ]
    return json.dumps(stored, indent=1).encode()


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _loaded_node(stored: Mapping[str, Any]) -> ArchivedNode:
    fields = _with_tuples(stored)
    fields["files"] = tuple(ArchivedFile(**_with_tuples(file)) for file in stored["files"])
    fields["members"] = {name: MemberSettings(**_with_tuples(member)) for name, member in stored["members"].items()}
    return ArchivedNode(**fields)


def _loaded_contents(stored: Mapping[str, Any]) -> Contents:
    fields = _with_tuples(stored)
    fields["taken"] = float(stored["taken"])
    fields["authorities"] = _with_tuples(stored["authorities"])
    fields["ca_fingerprints"] = _with_tuples(stored["ca_fingerprints"])
    fields["nodes"] = tuple(map(_loaded_node, stored["nodes"]))
    fields["snapshots"] = tuple(ArchivedSnapshot(**snapshot) for snapshot in stored["snapshots"])
    fields["stored"] = tuple(StoredData(example="", **data) for data in stored["stored"])
    return Contents(**fields)


def _paths_on_hosts(contents: Contents) -> Iterator[str]:
    for node in contents.nodes:
        yield from (member.data_folder for member in node.members.values())
        for file in node.files:
            yield file.path
            yield file.link or file.path


def load(data: bytes, subject: str) -> tuple[Contents, dict[str, str]]:
    """Returns what `dump` was given."""
    try:
        stored = json.loads(data)
        if stored.pop("version") > _VERSION:
            message = "A later release of kubetrust.pki wrote this archive."
            raise problem(Code.ARCHIVE_UNFIT, subject, message, "Restore it with that release.")
        digests = dict(stored.pop("sha256"))
        contents = _loaded_contents(stored)
        crooked_paths = [path for path in _paths_on_hosts(contents) if not is_plain_path(path)]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged(subject, f"The archive's {CONTENTS} is damaged.") from None
    if crooked_paths:
        raise damaged(subject, f"The archive names a path that leads outside its place: {quoted(crooked_paths[0])}.")
    return contents, digests
