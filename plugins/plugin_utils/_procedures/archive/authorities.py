"""Which keys a host holds for each of the cluster's authorities, in the terms of an archive's list of contents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ....module_utils._key_material.encryption_ids import IDENTITY
from ....module_utils._model.archive import ROTATION
from ....module_utils._model.components import CA_ROLES, ENCRYPTION, SERVICE_ACCOUNT, Role
from ....module_utils._model.snapshot import Chain, HostSnapshot
from ..state import State

ByAuthority = dict[str, set[str]]


def _certificates(host: HostSnapshot, name: str) -> Chain:
    """Where the cluster's CA file is lost, the kubeconfigs in use still show that CA."""
    if file := host.ca_file(host.authorities.get(CA_ROLES[name])):
        return file.certificates
    if name != "cluster":
        return ()
    in_use = {kubeconfig.path for kubeconfig in host.kubeconfigs if kubeconfig.components}
    return tuple(ca for file in host.ca_files if file.location.path in in_use for ca in file.certificates)


def _without_empty(found: ByAuthority) -> ByAuthority:
    return {name: values for name, values in found.items() if values}


def fingerprints_of(state: State, name: str) -> ByAuthority:
    host = state.cluster.hosts[name]
    return _without_empty({ca: {found.fingerprint for found in _certificates(host, ca)} for ca in CA_ROLES})


def ca_keys_of(host: HostSnapshot) -> ByAuthority:
    found = {}
    for name, role in CA_ROLES.items():
        found[name] = {authority.key_id for authority in _certificates(host, name)}
        if key_beside_lost_file := host.lost_files.get(host.lost_authorities.get(role, "")):
            found[name].add(key_beside_lost_file)
    return _without_empty(found)


def keys_of(state: State, name: str) -> ByAuthority:
    host = state.cluster.hosts[name]
    found = ca_keys_of(host)
    found[SERVICE_ACCOUNT] = {*host.trusted_keys, *(key for file in host.token_keys(Role.PRESENTS) for key in file.ids)}
    found[ENCRYPTION] = host.encryption.all_keys - {IDENTITY} if host.encryption else set()
    if rotation := state.host_records[name].rotation:
        found[ROTATION] = {f"{rotation.id} {rotation.serial}"}
    return _without_empty(found)


def retired_keys_of(state: State, names: Iterable[str]) -> set[str]:
    retired: set[str] = set()
    for name in names:
        if rotation := state.host_records[name].rotation:
            retired.update(rotation.retired_keys, rotation.retired_encryption_keys)
    return retired


def merged(of_hosts: Iterable[Mapping[str, set[str]]]) -> ByAuthority:
    together: ByAuthority = {}
    for of_host in of_hosts:
        for name, values in of_host.items():
            together.setdefault(name, set()).update(values)
    return together
