"""Writes an archive on a control-plane node. The data goes from etcd through tar into age, and is never in a clear file."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress

from ... import _commands
from ..._checks.encryption import in_words
from ..._codes import Code
from ..._collect import etcd_clients, etcd_contents
from ..._findings import Problem, problem
from ..._io import age, large_files, tar_streams, transfer_folder
from ..._io.etcd import Store
from ..._io.etcd_snapshot import SnapshotReader
from ..._io.tar_streams import TarWriter
from ..._key_material.encryption_ids import is_local
from ..._key_material.encryption_keys import Key
from ..._model import archive
from ..._model.archive import ArchivedSnapshot, Contents
from ..._model.archive_steps import WriteArchive, WrittenArchive
from ..._model.encryption import StoredData
from ..._model.snapshot import HostSnapshot
from ..._model.steps import transport_label
from ..means import Means
from .packing import Pack, pack

_REQUEST_SECONDS = 30
_MOST_SECONDS = 3600
_READABLE_BY_ALL = 0o644


def _cluster_id(means: Means, host: HostSnapshot) -> str:
    """A backup is worth most when the API is down, and the last backup's record then says which cluster this is."""
    with suppress(Problem):
        return str(means.connect().call("/api/v1/namespaces/kube-system")["metadata"]["uid"])
    if host.last_backup:
        return host.last_backup.cluster_id
    message = "The first backup of a cluster needs its API, to learn the cluster's ID."
    raise problem(Code.API_ERROR, "the API", message, _commands.RUN_PREFLIGHT)


def _readable_data(host: HostSnapshot, keys: Sequence[Key]) -> list[StoredData]:
    """Returns what etcd holds at this moment. Raises if these keys do not decrypt all that an API server reads."""
    stored = [data for data in etcd_contents.summary(host, _REQUEST_SECONDS, keys) if not data.is_left_over]
    key_ids = {key.id for key in keys}
    if unreadable := [data for data in stored if is_local(data.key) and data.key not in key_ids]:
        message = f"No archive was kept, since no control-plane node has the key for {in_words(unreadable)}."
        raise problem(Code.ENCRYPTION_KEY_MISSING, "etcd", message, _commands.RUN_PREFLIGHT)
    return stored


class _Filling:
    """Adds members to the archive, and keeps their digests for the list of contents."""

    def __init__(self, tar: TarWriter) -> None:
        self._tar = tar
        self._digests: dict[str, str] = {}

    def _add(self, name: str, data: bytes) -> None:
        self._tar.add(name, data)
        self._digests[name] = hashlib.sha256(data).hexdigest()

    def add_snapshot(self, name: str, store: Store) -> ArchivedSnapshot:
        store.cluster_id(b"/")  # This read needs a quorum, so a member that has fallen behind is passed over.
        status = store.call("maintenance/status", {})
        reader = SnapshotReader(store.stream("maintenance/snapshot"), name)
        self._tar.add_stream(archive.snapshot_name(name), reader.size, reader)
        self._digests[archive.snapshot_name(name)] = reader.hash.hexdigest()
        return ArchivedSnapshot(name, status["version"], int(status["header"]["revision"]), reader.size)

    def add_files(self, packs: Sequence[Pack], keys: Sequence[Key]) -> None:
        for node, content_by_path, _keys in packs:
            for path, content in content_by_path.items():
                self._add(node.name_of(path), content)
        for key in keys:
            self._add(archive.key_name(key.id), key.dump())

    def add_contents(self, contents: Contents) -> None:
        self._tar.add(archive.CONTENTS, archive.dump(contents, self._digests))


def _fill(
    tar: TarWriter, heading: Contents, host: HostSnapshot, packs: Sequence[Pack], stores: Mapping[str, Store]
) -> Contents:
    """etcd is asked for its keys before and after the snapshots, since objects may be rewritten in between."""
    keys = list({key.id: key for packed in packs for key in packed.encryption_keys}.values())
    filling = _Filling(tar)
    stored_before = _readable_data(host, keys)
    taken = time.time()
    snapshots = [filling.add_snapshot(name, store) for name, store in stores.items()]
    stored = {(data.resource, data.key): data for data in (*stored_before, *_readable_data(host, keys))}
    filling.add_files(packs, keys)
    contents = heading._replace(
        taken=taken,
        nodes=tuple(packed.node for packed in packs),
        snapshots=tuple(snapshots),
        encryption_keys=tuple(key.id for key in keys),
        stored=tuple(stored.values()),
    )
    filling.add_contents(contents)
    return contents


def write(means: Means, step: WriteArchive) -> WrittenArchive:
    host = means.read_host()
    name = means.call.host
    packs = [pack(means.tree, host, name)]
    packs += [Pack.load(means.private_keys.opened(sealed, transport_label(name))) for sealed in step.packs]
    heading = step.heading._replace(cluster_id=_cluster_id(means, host))
    login = etcd_clients.as_api_server(host)
    path = transfer_folder.new_path(means.tree)
    with ExitStack() as stack:
        stores = {}
        for store_name, urls in step.stores.items():
            store = Store(etcd_clients.gateways(host, urls), login.context, _REQUEST_SECONDS, _MOST_SECONDS)
            stores[store_name] = stack.enter_context(closing(store))
        database_size = sum(int(store.call("maintenance/status", {})["dbSize"]) for store in stores.values())
        # The disk is often etcd's own, so the archive takes at most half of what is free.
        large_files.require_room(os.path.dirname(path), 2 * database_size, "The archive")
        try:
            with large_files.creating(path) as file:
                with age.encrypting(step.recipients, file.stream) as clear, tar_streams.writing(clear) as tar:
                    contents = _fill(tar, heading, host, packs, stores)
                os.fchmod(file.stream.fileno(), _READABLE_BY_ALL)  # The controller fetches it as the login user.
        except age.AgeFailed as failure:
            fix = "Check cert_backup_recipients, and the free space on this host."
            raise problem(Code.WRITE_FAILED, "the archive", f"age failed: {failure}.", fix) from None
    return WrittenArchive(path, os.path.getsize(path), contents)
