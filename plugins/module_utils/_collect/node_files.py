"""Lists the files that a control-plane node or an etcd host needs on a new disk, and says which keys each depends on."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress

from .._distributions.catalog import distribution_of
from .._distributions.kubeadm import HOME, HOST_ETCD
from .._findings import Problem
from .._io.files import Tree
from .._location import ROTATION_RECORD, SIGNER_SUFFIX, kept_key, key_beside
from .._model.archive import ROTATION, ArchivedFile
from .._model.components import ENCRYPTION, ETCDS, KUBELET
from .._model.snapshot import HostSnapshot
from .._x509 import certificates, chain, embedded, keys

_KUBELET_SETTINGS = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/var/lib/kubelet/instance-config.yaml",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
)
_UNITS = "/etc/systemd/system"
_KUBEADMS_BACKUPS = f"{HOME}/tmp"
"""An upgrade leaves whole copies of etcd's data there."""


def real_path(tree: Tree, path: str) -> str:
    """Returns the host's path with every link followed."""
    return tree.locate(path).removeprefix(tree.root.rstrip("/"))


def in_real_folder(tree: Tree, path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(real_path(tree, folder), name)


def _units_of(tree: Tree, component: str) -> list[str]:
    return [f"{_UNITS}/{component}.service", *tree.expand(f"{_UNITS}/{component}.service.d/*.conf")]


def _named_by_the_snapshot(host: HostSnapshot) -> Iterator[str]:
    yield from host.written
    yield from host.shared_files
    yield from host.shared_settings
    yield from host.hard_links
    yield from (file.key_path for file in host.ca_files if file.key_path)
    yield from (pair.key.path for pair in host.pairs)
    yield from (kubeconfig.path for kubeconfig in host.kubeconfigs)
    yield from (service.manifest for service in host.services if service.manifest)
    if host.kubelet and host.kubelet.config_file:
        yield host.kubelet.config_file


def needed_paths(tree: Tree, host: HostSnapshot) -> list[str]:
    """Returns the existing files that a component is known to need."""
    distribution = distribution_of(host)
    paths = [*_named_by_the_snapshot(host), *distribution.config_files.values(), *_KUBELET_SETTINGS]
    paths += [ROTATION_RECORD, *tree.expand(kept_key("*"))]
    for copies in distribution.copies.values():
        paths += copies
    for component in (KUBELET, *ETCDS):
        paths += _units_of(tree, component)
    existing = [path for path in paths if path not in host.lost_files and os.path.isfile(tree.locate(path))]
    return list(dict.fromkeys(in_real_folder(tree, path) for path in existing))


def _paths_below(tree: Tree, folder: str) -> Iterator[str]:
    """Yields the files, and the links to folders without following them."""
    for name in tree.names_in(folder):
        path = f"{folder}/{name}"
        located = tree.unfollowed(path)
        if path == _KUBEADMS_BACKUPS or name.endswith((".partial", ".lock")):
            continue
        if os.path.isdir(located) and not os.path.islink(located):
            yield from _paths_below(tree, path)
        elif os.path.isfile(tree.locate(path)) or os.path.isdir(tree.locate(path)):
            yield path


def further_paths(tree: Tree, host: HostSnapshot) -> list[str]:
    """Returns all that lies in the installer's folders."""
    paths = [path for folder in (HOME, HOST_ETCD) for path in _paths_below(tree, real_path(tree, folder))]
    return [path for path in paths if path not in host.lost_files]


def with_attributes(tree: Tree, path: str) -> ArchivedFile:
    status = os.stat(tree.locate(path))
    target = real_path(tree, path)
    link = "" if target == path else target
    is_folder = stat.S_ISDIR(status.st_mode)
    size = 0 if is_folder else status.st_size
    return ArchivedFile(path, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, is_folder, size, link)


class Dependencies:
    """Finds out from a file's content which of the cluster's keys and CAs the file belongs to."""

    def __init__(self, tree: Tree, host: HostSnapshot) -> None:
        self._tree = tree
        self._host = host
        ca_files = filter(None, map(host.ca_file, host.authorities.values()))
        self._authorities = {authority for file in ca_files for authority in file.certificates}
        self._key_ids = {authority.key_id for authority in self._authorities}
        self._key_ids.update(key_id for file in host.key_files for key_id in file.ids)

    def _of_block(self, block: embedded.Block, path: str) -> Iterator[str]:
        if block.label != "CERTIFICATE":
            key_id = keys.key_id(keys.public_part_of_block(block.label, block.der, path))
            yield from {key_id} & self._key_ids
            return
        certificate = certificates.from_der(block.der, path)
        for authority in self._authorities:
            if certificate == authority:
                yield from (authority.key_id, authority.fingerprint)
            elif chain.is_issued_by(certificate, authority):
                yield authority.key_id

    def of(self, path: str, data: bytes) -> set[str]:
        found: set[str] = set()
        for part in embedded.parts(data):
            for block in part.blocks:
                with suppress(Problem):  # A block that is no key or certificate depends on nothing.
                    found.update(self._of_block(block, path))
        encryption = self._host.encryption
        if encryption and encryption.path and path == in_real_folder(self._tree, encryption.path):
            found.add(ENCRYPTION)
        names_files_of_rotation = self._host.unfinished_rotation and SIGNER_SUFFIX.encode() in data
        if names_files_of_rotation or path == ROTATION_RECORD or path.startswith(posixpath.dirname(kept_key("any"))):
            found.add(ROTATION)
        return found

    def partners(self, paths: set[str]) -> dict[str, str]:
        """Maps each leaf certificate to its key, and each such key to its certificate."""
        key_paths = {path: key_beside(path) for path in paths if path.endswith((".crt", ".pem"))}
        for pair in self._host.pairs:
            key_paths[in_real_folder(self._tree, pair.location.path)] = in_real_folder(self._tree, pair.key.path)
        for file in self._host.ca_files:
            is_leaf_too = self._host.pair(file.location) is not None
            if not is_leaf_too:
                key_paths.pop(in_real_folder(self._tree, file.location.path), None)
        pairs = {path: key for path, key in key_paths.items() if key != path and {path, key} <= paths}
        return pairs | {key: path for path, key in pairs.items()}
