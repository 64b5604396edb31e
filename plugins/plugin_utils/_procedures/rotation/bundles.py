"""What the CA bundles in files and cluster objects must hold in each phase. One bundle may hold several rotated CAs."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator

from ....module_utils._location import SIGNER_SUFFIX, Location
from ....module_utils._model.cluster import EXTENSION_AUTHENTICATION, ROOT_CA
from ....module_utils._model.components import CONTROLLERS, ROOT_CA_FLAG, Role
from ....module_utils._model.records import Phase, Rotation, Succession
from ....module_utils._model.snapshot import CaFile, Chain, HostSnapshot
from ....module_utils._model.steps import Edit, MoveFlags, Publish, Remove, SetBundle
from ....module_utils._x509 import chain
from ....module_utils._x509.certificates import Certificate
from .. import parents
from ..parents import CHAIN_FILE
from ..state import State
from .phases import DEMANDS, NEW

SIGNING_FLAGS = "cluster-signing"


def signer_and_other(succession: Succession, phase: Phase) -> tuple[Certificate, Certificate]:
    """Returns the CA that signs in this phase, and the CA that does not."""
    if DEMANDS[phase].signer == NEW:
        return succession.new, succession.old
    return succession.old, succession.new


def trusted_cas(succession: Succession, phase: Phase) -> Chain:
    """The signing CA comes first, since kubeadm takes the first CA of a file for the one whose key is beside it."""
    signer, other = signer_and_other(succession, phase)
    return (signer, other) if DEMANDS[phase].trusts_both else (signer,)


def _with_parents(state: State, succession: Succession, trusted: Chain, others: Collection[Certificate]) -> Chain:
    """Returns the bundle for a client of the API, with the new CA's parents.

    The parents of a CA that leaves go too, unless a certificate that the API servers present still needs them.
    """
    pool = (*others, *succession.parents)
    added = succession.parents if succession.new in trusted else ()
    needed = set(added)
    for authority in trusted:
        if authority != succession.new:
            needed.update(chain.parents_of(authority, pool))
    for host in state.cluster.api_server_hosts.values():
        for pair in host.serving:
            if not chain.is_issued_by(pair.leaf, succession.old) and not chain.is_issued_by(pair.leaf, succession.new):
                needed.update(chain.parents_of(pair.leaf, (*pool, *pair.chain[1:])))
    leaving = {*chain.parents_of(succession.old, pool), *succession.parents} - needed
    staying = [authority for authority in others if authority not in leaving]
    return tuple(dict.fromkeys((*trusted, *staying, *added)))


def _wanted(state: State, bundle: Chain, rotation: Rotation, *, only_signs: bool = False, has_parents: bool) -> Chain:
    """Returns what a bundle must hold in the recorded phase. CAs that are not rotated stay."""
    for succession in rotation.successions:
        rotated = {succession.old.identity, succession.new.identity}
        if not any(authority.identity in rotated for authority in bundle):
            continue
        trusted = trusted_cas(succession, rotation.phase)
        if only_signs:
            trusted = trusted[:1]
        others = [authority for authority in bundle if authority.identity not in rotated]
        if has_parents:
            bundle = _with_parents(state, succession, trusted, others)
            continue
        if rotation.phase is Phase.RETIRE:
            # What the retired CA has signed would still be accepted through a root above that CA.
            old_parents = chain.parents_of(succession.old, others)
            others = [authority for authority in others if authority not in old_parents]
        bundle = (*trusted, *others)
    return bundle


def move_flags(host: HostSnapshot, flags: str, source: Location, target: Location) -> MoveFlags:
    """Returns the edit that points flags of the controller-manager at another file."""
    service = host.service(CONTROLLERS)
    return MoveFlags(Location(service.manifest if service else ""), flags, source, target)


def _root_ca_file_edits(state: State, host: HostSnapshot, file: CaFile, rotation: Rotation) -> list[Edit]:
    """Gives --root-ca-file a file of its own while the cluster's CA has parents, and takes that away afterwards."""
    if not any(use.flag == ROOT_CA_FLAG and use.location == file.location for use in host.uses):
        return []
    wanted = _wanted(state, file.certificates, rotation, has_parents=True)
    folder, name = posixpath.split(file.location.path)
    if name == CHAIN_FILE:
        usual_file = host.ca_file(Location(f"{folder}/ca.crt"))
        if usual_file and set(wanted) == set(_wanted(state, usual_file.certificates, rotation, has_parents=False)):
            return [move_flags(host, ROOT_CA_FLAG, file.location, usual_file.location), Remove(file.location)]
        return []
    needs_parents = any(succession.parents and succession.new in wanted for succession in rotation.successions)
    if needs_parents and not parents.may_be_in(host, file):
        chain_file = Location(f"{folder}/{CHAIN_FILE}")
        return [SetBundle(chain_file, wanted), move_flags(host, ROOT_CA_FLAG, file.location, chain_file)]
    return []


def _file_edits(state: State, host: HostSnapshot, file: CaFile, rotation: Rotation) -> Iterator[Edit]:
    path = file.location.path
    if path.endswith(SIGNER_SUFFIX) and not DEMANDS[rotation.phase].trusts_both:
        yield move_flags(host, SIGNING_FLAGS, file.location, Location(path.removesuffix(SIGNER_SUFFIX)))
        yield Remove(file.location)
        return
    roles = {use.role for use in host.uses if use.location == file.location}
    has_parents = parents.may_be_in(host, file)
    wanted = _wanted(state, file.certificates, rotation, only_signs=roles == {Role.SIGNS}, has_parents=has_parents)
    if Role.SIGNS in roles and len(wanted) > 1:
        # The controller-manager exits if its signing file holds several CAs, so the signer gets a file of its own.
        signer_file = Location(path + SIGNER_SUFFIX)
        yield SetBundle(signer_file, wanted[:1])
        yield move_flags(host, SIGNING_FLAGS, file.location, signer_file)
    root_ca_edits = _root_ca_file_edits(state, host, file, rotation)
    yield from root_ca_edits
    if Remove(file.location) in root_ca_edits:
        return
    if set(wanted) != set(file.certificates):
        yield SetBundle(file.location, wanted, is_reordering=False)
    elif file.key_id and wanted != file.certificates:
        yield SetBundle(file.location, wanted, is_reordering=True)


def edits(state: State, name: str, rotation: Rotation) -> list[Edit]:
    host = state.cluster.hosts[name]
    return [edit for file in host.ca_files for edit in _file_edits(state, host, file, rotation)]


def _without_new_expired_cas(state: State, wanted: Chain, present: Chain) -> Chain:
    """Each API server takes expired CAs out of extension-apiserver-authentication, so none is put back."""
    lasting = tuple(authority for authority in wanted if authority in present or authority.not_after > state.now)
    return lasting or present


def publications(state: State, rotation: Rotation) -> Iterator[Publish]:
    """Yields a step for each cluster object whose bundles are not as the phase demands."""
    for stored in state.cluster.objects.values():
        changed = []
        for bundle in stored.bundles:
            wanted = _wanted(state, bundle.certificates, rotation, has_parents=stored.name == ROOT_CA)
            if stored.name == EXTENSION_AUTHENTICATION:
                wanted = _without_new_expired_cas(state, wanted, bundle.certificates)
            if set(wanted) != set(bundle.certificates):
                changed.append(bundle._replace(certificates=wanted))
        if changed:
            yield Publish(stored.name, bundles=tuple(changed))
