"""Reads one node's part of an archive."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..._collect import keyring, member_settings, node_files
from ..._io.files import MAX_BYTES, Tree
from ..._key_material.encryption_keys import Key
from ..._model import archive, codec
from ..._model.archive import MAX_NODE_BYTES, MAX_NODE_FILES, ArchivedFile, ArchivedNode
from ..._model.components import COMPONENTS
from ..._model.snapshot import HostSnapshot

_decode = codec.Decoder(archive)


class Pack(NamedTuple):
    """A pack holds private keys, so it leaves its host only sealed."""

    node: ArchivedNode
    content_by_path: Mapping[str, bytes]
    encryption_keys: tuple[Key, ...]

    def dump(self) -> bytes:
        return codec.encode((self.node, self.content_by_path, [key.dump() for key in self.encryption_keys])).encode()

    @classmethod
    def load(cls, data: bytes) -> Pack:
        node, content_by_path, keys = _decode(data.decode())
        return cls(node, content_by_path, tuple(map(Key.load, keys)))


def _folders_above(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        folder = posixpath.dirname(path)
        while folder != "/":
            yield folder
            folder = posixpath.dirname(folder)


def _advertised_addresses(host: HostSnapshot) -> tuple[str, ...]:
    advertised = {url.host for etcd in host.etcds.values() for url in etcd.own.peer_urls}
    if host.api_server and host.api_server.advertised:
        advertised.add(host.api_server.advertised)
    return tuple(address for address in host.addresses if address in advertised)


def _read_files(tree: Tree, host: HostSnapshot) -> tuple[dict[str, bytes], list[str], list[str]]:
    """Returns the files' contents, the links to folders, and the files that are left out."""
    content_by_path = {path: tree.read(path) for path in node_files.needed_paths(tree, host)}
    total_size = sum(map(len, content_by_path.values()))
    folder_links = []
    left_out = []
    for path in node_files.further_paths(tree, host):
        if path in content_by_path:
            continue
        size = os.path.getsize(tree.locate(path))
        if os.path.isdir(tree.locate(path)):
            folder_links.append(path)
        elif size > MAX_BYTES or total_size + size > MAX_NODE_BYTES or len(content_by_path) >= MAX_NODE_FILES:
            left_out.append(path)
        else:
            content_by_path[path] = tree.read(path)
            total_size += size
    return content_by_path, folder_links, left_out


def _described(tree: Tree, host: HostSnapshot, content_by_path: Mapping[str, bytes]) -> Iterator[ArchivedFile]:
    """A leaf's key depends on the CA of its certificate."""
    dependencies = node_files.Dependencies(tree, host)
    partners = dependencies.partners(set(content_by_path))
    by_path = {path: dependencies.of(path, content) for path, content in content_by_path.items()}
    for path in content_by_path:
        partner = partners.get(path, "")
        depends_on = by_path[path] | by_path.get(partner, set())
        yield node_files.with_attributes(tree, path)._replace(partner=partner, depends_on=tuple(sorted(depends_on)))


def pack(tree: Tree, host: HostSnapshot, name: str) -> Pack:
    content_by_path, folder_links, left_out = _read_files(tree, host)
    files = list(_described(tree, host, content_by_path))
    folders = sorted({*_folders_above(file.link or file.path for file in files), *folder_links})
    manifests = {}
    for service in host.services:
        if service.manifest and service.component in COMPONENTS:
            manifests[service.component] = node_files.in_real_folder(tree, service.manifest)
    node = ArchivedNode(
        name=name,
        host_name=host.names[0] if host.names else "",
        addresses=_advertised_addresses(host),
        files=(*(node_files.with_attributes(tree, folder) for folder in folders), *files),
        members=member_settings.members(tree),
        manifests=manifests,
        kubernetes_version=member_settings.kubernetes_version(tree),
        left_out=tuple(left_out[:MAX_NODE_FILES]),
    )
    keys = keyring.all_keys(tree, host) if host.api_server else []
    return Pack(node, content_by_path, tuple(keys))
