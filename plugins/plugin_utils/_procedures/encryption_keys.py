"""Puts encryption keys that etcd needs back into the API servers' files, for the repair and for a rotation."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence

from ...module_utils import _commands
from ...module_utils._checks.encryption import unreadable_data
from ...module_utils._distributions.catalog import distribution_of
from ...module_utils._findings import listed
from ...module_utils._key_material.encryption_ids import IDENTITY, digest_of, is_local, shown
from ...module_utils._location import Location
from ...module_utils._model.components import API_SERVER, ENCRYPTION, ENCRYPTION_FLAG
from ...module_utils._model.encryption import Encryption, StoredData
from ...module_utils._model.snapshot import HostSnapshot
from ...module_utils._model.steps import ChangeKeys, Edit, SetFlag, Step, Write
from . import changing, delivery, turns
from .state import Round, State, round_of


def file_of(host: HostSnapshot) -> str:
    """Returns the path of the host's EncryptionConfiguration. A new one goes beside the CA, since kubeadm mounts that folder."""
    if host.encryption and host.encryption.path:
        return host.encryption.path
    folder = posixpath.dirname(host.authorities["cluster"].path)
    return f"{folder}/{distribution_of(host).encryption_file_name}"


def flag_edit(host: HostSnapshot, path: str) -> SetFlag:
    """Returns the edit that makes the API server use this file. With an empty path, it will use no file."""
    service = host.service(API_SERVER)
    return SetFlag(Location(service.manifest if service else ""), ENCRYPTION_FLAG, path)


def has_no_file(host: HostSnapshot) -> bool:
    return not host.encryption or host.encryption.path not in host.written


def keeper_of(state: State, key_id: str) -> str | None:
    """Returns the first control-plane node that has this encryption key."""
    for name in state.cluster.api_server_hosts:
        if key_id in state.host_records[name].encryption_keys:
            return name
    return None


def parcels_for(state: State, name: str, key_ids: Iterable[str]) -> Iterator[delivery.Parcel]:
    """Yields a parcel for each of the keys that this host lacks and another host has."""
    for key_id in key_ids:
        source = keeper_of(state, key_id)
        if source and key_id not in state.host_records[name].encryption_keys:
            yield delivery.Parcel(key_id, key_id.encode(), source, name)


def _keys_found_elsewhere(state: State, lost: Sequence[StoredData]) -> list[str]:
    """Returns the keys with which other hosts decrypt the data of which this host knows only the key's name."""
    key_names = {data.key for data in lost if not digest_of(data.key)}
    found = []
    for host in state.cluster.api_server_hosts.values():
        for data in host.stored or ():
            if digest_of(data.key) and shown(data.key) in key_names:
                found.append(data.key)
    return found


def _retired_keys(state: State) -> set[str]:
    retired: set[str] = set()
    for records in state.host_records.values():
        if records.rotation:
            retired.update(records.rotation.retired_encryption_keys)
    return retired


def _writer_after(
    host: HostSnapshot, encryption: Encryption, lost: Sequence[StoredData], retired: Collection[str]
) -> str:
    """Returns the lost key that should write again, or "" if the file's present first key should go on writing.

    Servers that have not restarted since the file was replaced may be unable to read what its first key writes.
    """
    most_used = max(lost, key=lambda data: data.objects)
    if not is_local(most_used.key):
        return ""
    present_writer = encryption.writer_of(most_used.resource)
    # Of two keys with one name the first is tried first, and a wrong aescbc key does not always fail.
    has_same_name = shown(present_writer) == shown(most_used.key)
    if has_no_file(host) or has_same_name:
        return most_used.key
    stored = host.stored or ()
    has_written = any(data.key == present_writer and data.resource == most_used.resource for data in stored)
    may_have_leaked = most_used.key in retired
    if has_written or may_have_leaked:
        return ""
    return most_used.key


def _is_kept_apart(state: State, resource: str, lost: Sequence[StoredData]) -> bool:
    """Whether a control-plane node has a lost key for its own data, and not for this resource."""
    for host in state.cluster.api_server_hosts.values():
        if not host.encryption:
            continue
        for data in lost:
            reads_the_data = data.key in host.encryption.keys_for(data.resource)
            if reads_the_data and data.key not in host.encryption.keys_for(resource):
                return True
    return False


def _edits(
    state: State, host: HostSnapshot, encryption: Encryption, lost: Sequence[StoredData], retired: Collection[str]
) -> list[Edit]:
    """Returns the edits that add the lost keys.

    Resources that share their keys now go on sharing them, unless another node could then not read what this one writes.
    """
    by_present_keys: dict[tuple[str, ...], list[StoredData]] = {}
    for data in lost:
        by_present_keys.setdefault(encryption.keys_for(data.resource), []).append(data)
    location = Location(file_of(host))
    edits: list[Edit] = []
    for present_keys, group in by_present_keys.items():
        needed = {encryption.rule_for(data.resource) for data in group}
        sharing = [resource for resource, keys in encryption.keys.items() if keys == present_keys]
        resources = [
            resource for resource in sharing if resource in needed or not _is_kept_apart(state, resource, group)
        ]
        resources += [data.resource for data in group if not encryption.rule_for(data.resource)]
        edit = ChangeKeys(
            location,
            resources=tuple(dict.fromkeys(resources)),
            added=tuple(dict.fromkeys(data.key for data in group)),
            writer=_writer_after(host, encryption, group, retired),
            is_new_file=has_no_file(host),
        )
        edits.append(edit)
    if not encryption.path:
        edits.append(flag_edit(host, location.path))
    return edits


def _can_put_back(state: State, name: str, lost: Sequence[StoredData]) -> bool:
    host = state.cluster.hosts[name]
    if "cluster" not in host.authorities:
        return False
    # A file that is there and cannot be parsed is left for its owner, since it may hold keys that we do not have.
    if host.encryption and host.encryption.is_broken and not has_no_file(host):
        return False
    return all(data.key == IDENTITY or data.key in state.host_records[name].encryption_keys for data in lost)


def edits_to_read(state: State, name: str, stored: Sequence[StoredData]) -> list[Edit]:
    """Returns the edits with which a host could read a snapshot. The host's own key is newer, so that goes on writing."""
    host = state.cluster.hosts[name]
    if not host.encryption or host.encryption.is_broken:
        return []
    lost = [data for data in stored if data.key not in host.encryption.keys_for(data.resource)]
    if not lost or not _can_put_back(state, name, lost):
        return []
    return _edits(state, host, host.encryption, lost, retired=[data.key for data in lost])


def put_back_round(state: State) -> Round | None:
    """Returns the next round towards putting lost keys back.

    Every host's file is written in one round, since no API server may restart before all have the key.
    """
    parcels: list[delivery.Parcel] = []
    writes: list[tuple[str, Step]] = []
    for name in state.present:
        host = state.cluster.hosts[name]
        lost = unreadable_data(host)
        if not lost or not host.encryption:
            continue
        if name in state.failures or not distribution_of(host).has_kubeadm_pki:
            continue
        parcels += parcels_for(state, name, _keys_found_elsewhere(state, lost))
        if _can_put_back(state, name, lost):
            edits = _edits(state, host, host.encryption, lost, _retired_keys(state))
            was_running = changing.in_order(turns.working_components(state, name))
            writes.append((name, Write(tuple(edits), (API_SERVER,), was_running)))
    if parcels:
        return delivery.next_round(state, parcels)
    return round_of(writes)


def notes_on_keys_put_back(state: State) -> Iterator[str]:
    key_names: set[str] = set()
    for name in state.present:
        for edit in state.edits_made(name):
            if isinstance(edit, ChangeKeys):
                key_names.update(shown(key) for key in edit.added if key != IDENTITY)
    if not key_names:
        return
    if len(key_names) == 1:
        status = "which is in use again. If that key has leaked"
    else:
        status = "which are in use again. If one of those keys has leaked"
    command = _commands.rotate(f"after-{int(state.now)}", [ENCRYPTION], "retire")
    yield f"etcd holds data under {listed(sorted(key_names))}, {status}, run: {command}"
