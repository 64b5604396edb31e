"""The snapshot that a host would have after an edit of its files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from ...module_utils._location import SIGNER_SUFFIX, Location, key_beside
from ...module_utils._model import steps
from ...module_utils._model.components import API_SERVER, CONTROLLERS, ROOT_CA_FLAG, Channel, Loading, Role
from ...module_utils._model.encryption import Encryption
from ...module_utils._model.host_records import HostRecords
from ...module_utils._model.snapshot import CaFile, Flag, HostSnapshot, KeyFile, KubeconfigFacts, Pair, Use
from ...module_utils._model.steps import Edit, assert_never
from ...module_utils._x509 import keys
from ...module_utils._x509.certificates import Certificate
from ...module_utils._x509.names import Endpoint, is_loopback
from . import predicted_certificates
from .parents import CHAIN_FILE

_File = TypeVar("_File", Pair, CaFile, KeyFile)


def _with_file(files: Iterable[_File], new: _File) -> tuple[_File, ...]:
    """The new file takes the place of the one at its location, or else comes last."""
    by_location = {file.location: file for file in files}
    by_location[new.location] = new
    return tuple(by_location.values())


def _without_file(files: Iterable[_File], location: Location | None) -> tuple[_File, ...]:
    return tuple(file for file in files if file.location != location)


def _with_uses_moved(
    host: HostSnapshot, old: Location | None, new: Location, is_moved: Callable[[Use], bool]
) -> HostSnapshot:
    uses = []
    for use in host.uses:
        if use.location == old and is_moved(use):
            uses.append(use._replace(location=new))
        else:
            uses.append(use)
    return replace(host, uses=tuple(uses))


def _without_problems(host: HostSnapshot, subject: str) -> HostSnapshot:
    return replace(
        host,
        file_problems=tuple(finding for finding in host.file_problems if finding.subject != subject),
        kubeconfig_problems=tuple(finding for finding in host.kubeconfig_problems if finding.subject != subject),
    )


def _as_found_again(host: HostSnapshot, path: str) -> HostSnapshot:
    """Takes a file that has been written out of the lost ones."""
    if path not in host.lost_files:
        return host
    for finding in (*host.file_problems, *host.kubeconfig_problems):
        if finding.subject.partition(" (")[0] == path:
            host = _without_problems(host, finding.subject)
    return replace(host, lost_files={other: key for other, key in host.lost_files.items() if other != path})


def _with_flag(host: HostSnapshot, flag: Flag) -> HostSnapshot:
    """A flag with no value is taken out."""
    flags = [other for other in host.flags if other.name != flag.name]
    if flag.value:
        flags.append(flag)
    return replace(host, flags=tuple(flags))


def _with_encryption(host: HostSnapshot, encryption: Encryption) -> HostSnapshot:
    if not host.api_server:
        return host
    return replace(host, api_server=host.api_server._replace(encryption=encryption))


def _holds(file: CaFile | None, authority: Certificate) -> bool:
    return file is not None and authority in file.certificates


def _after_reissue(name: str, host: HostSnapshot, edit: steps.Reissue) -> HostSnapshot:
    leaf = predicted_certificates.leaf_of(edit, name, host.taken)
    old = host.pair(edit.location)
    if not old and edit.order.identity:
        roles = (role for role, at in host.authorities.items() if _holds(host.ca_file(at), edit.issuer.certificate))
        is_used = any(use.location == edit.location for use in host.uses)
        old = Pair(edit.location, (), edit.key, None, authority=next(roles, None), is_spare=not is_used)
    elif not old:  # The pair is a kubelet's rotating client certificate.
        old = Pair(edit.location, (), edit.key, None, authority="client", usage="client", rotates=True)
    new = old._replace(chain=(leaf, *edit.intermediates), key_id=leaf.key_id)
    host = _without_problems(host, str(edit.location))
    host = _as_found_again(_as_found_again(host, edit.key.path), key_beside(edit.location.path))
    return replace(host, pairs=_with_file(host.pairs, new))


def _after_set_chain(host: HostSnapshot, edit: steps.SetChain) -> HostSnapshot:
    pairs = [pair._replace(chain=edit.chain) if pair.location == edit.location else pair for pair in host.pairs]
    return replace(host, pairs=tuple(pairs))


def _after_set_bundle(host: HostSnapshot, edit: steps.SetBundle) -> HostSnapshot:
    path = edit.location.path
    old = host.ca_file(edit.location) or CaFile(edit.location, ())
    new = old._replace(certificates=edit.certificates)
    if path in host.lost_files:
        if key_id := host.lost_files[path]:
            new = new._replace(key_path=key_beside(path), key_id=key_id)
        roles = [role for role, lost in host.lost_authorities.items() if lost == path]
        host = replace(host, authorities={**dict.fromkeys(roles, edit.location), **host.authorities})
    return replace(host, ca_files=_with_file(host.ca_files, new))


def _after_receive_file(host: HostSnapshot, edit: steps.ReceiveFile) -> HostSnapshot:
    path = edit.location.path
    if edit.encryption:
        return _with_encryption(replace(host, written={**host.written, path: host.taken}), edit.encryption)
    if any(use.channel is Channel.TOKENS and use.location == edit.location for use in host.uses):
        return replace(host, key_files=_with_file(host.key_files, KeyFile(edit.location, (edit.public_key,))))
    ca_files = []
    for file in host.ca_files:
        is_its_ca = path.removesuffix(SIGNER_SUFFIX) == key_beside(file.location.path) or path == file.key_path
        ca_files.append(file._replace(key_path=path, key_id=keys.key_id(edit.public_key)) if is_its_ca else file)
    return replace(host, ca_files=tuple(ca_files))


def _after_move_key(host: HostSnapshot, edit: steps.MoveKey) -> HostSnapshot:
    path = edit.location.path
    ca_files = [file._replace(key_path=path) if file.key_path == edit.source else file for file in host.ca_files]
    written = {other: time for other, time in host.written.items() if other != edit.source}
    return replace(host, ca_files=tuple(ca_files), written={**written, path: host.taken})


def _after_replace_address(host: HostSnapshot, edit: steps.ReplaceAddress) -> HostSnapshot:
    """The edits of one move are made together, so the first of them stands for all."""

    def moved(url: Endpoint) -> Endpoint:
        return replace(url, host=edit.new) if url.host == edit.old else url

    kubeconfigs = []
    for kubeconfig in host.kubeconfigs:
        if kubeconfig.server.host == edit.old:
            kubeconfigs.append(kubeconfig._replace(server=moved(kubeconfig.server), server_name=edit.new))
        else:
            kubeconfigs.append(kubeconfig)
    etcds = {}
    for component, etcd in host.etcds.items():
        own = etcd.own._replace(peer_urls=tuple(map(moved, etcd.own.peer_urls)))
        etcds[component] = etcd._replace(own=own._replace(client_urls=tuple(map(moved, own.client_urls))))
    server = host.api_server
    if server and server.advertised == edit.old:
        own_names = tuple(edit.new if name == edit.old else name for name in server.own_names)
        server = server._replace(advertised=edit.new, own_names=own_names, local=moved(server.local))
    return replace(host, kubeconfigs=tuple(kubeconfigs), etcds=etcds, api_server=server, move=None)


def _after_new_kubeconfig(host: HostSnapshot, edit: steps.NewKubeconfig) -> HostSnapshot:
    path = edit.location.path
    server = edit.server
    is_local = is_loopback(server.host) or (host.api_server is not None and server.host == host.api_server.advertised)
    components = (edit.component,) if edit.component else ()
    facts = KubeconfigFacts(path, edit.purpose, components, server, server.host, (), is_local, True, edit.pair)
    trust = CaFile(Location(path, "certificate-authority-data"), edit.authorities)
    verifies = Use(edit.component, "kubeconfig", Channel.API_SERVER, Role.VERIFIES, Loading.AT_START, trust.location)
    verifies = verifies._replace(kubeconfig=path)
    presents = verifies._replace(channel=Channel.API_CLIENT, role=Role.PRESENTS, location=edit.pair)
    return replace(
        host,
        kubeconfigs=(*(other for other in host.kubeconfigs if other.path != path), facts),
        ca_files=(*(file for file in host.ca_files if file.location.path != path), trust),
        pairs=tuple(pair for pair in host.pairs if pair.location.path != path),
        uses=(*(use for use in host.uses if use.kubeconfig != path), verifies, presents),
        written={**host.written, path: host.taken},
    )


def _after_set_public_keys(host: HostSnapshot, edit: steps.SetPublicKeys) -> HostSnapshot:
    public_keys = edit.public_keys
    if not edit.replaces:
        old = next(file for file in host.key_files if file.location == edit.location)
        public_keys = (*old.public_keys, *public_keys)
    return replace(host, key_files=_with_file(host.key_files, KeyFile(edit.location, public_keys)))


def _after_install_key(host: HostSnapshot, edit: steps.InstallKey) -> HostSnapshot:
    is_service_account_key = any(file.location == edit.location for file in host.key_files)
    if is_service_account_key:
        return replace(host, key_files=_with_file(host.key_files, KeyFile(edit.location, (edit.public_key,))))
    key_id = keys.key_id(edit.public_key)
    ca_files = [file._replace(key_id=key_id) if file.key_path == edit.location.path else file for file in host.ca_files]
    return replace(host, ca_files=tuple(ca_files))


def _retargeted(host: HostSnapshot, kubeconfig: KubeconfigFacts, edit: steps.Retarget) -> KubeconfigFacts:
    if edit.server and edit.server != kubeconfig.server:
        return kubeconfig._replace(server=edit.server, server_name=edit.server.host, resolved=(), is_local=False)
    if not edit.server and host.api_server:
        return kubeconfig._replace(server=host.api_server.local, server_name="kubernetes", resolved=(), is_local=True)
    return kubeconfig


def _after_kubeconfig_edit(host: HostSnapshot, edit: steps.UseRotating | steps.Retarget) -> HostSnapshot:
    path = edit.location.path
    host = _without_problems(host, path)
    old = host.kubeconfig(path)
    if not old:
        return host
    if isinstance(edit, steps.UseRotating):
        rotating = Location(edit.rotating)
        host = _with_uses_moved(host, old.pair, rotating, lambda use: use.kubeconfig == path)
        host = replace(host, pairs=_without_file(host.pairs, old.pair))
        new = old._replace(pair=rotating)
    else:
        new = _retargeted(host, old, edit)
    kubeconfigs = [new if kubeconfig == old else kubeconfig for kubeconfig in host.kubeconfigs]
    return replace(host, kubeconfigs=tuple(kubeconfigs))


def _with_same_key(host: HostSnapshot, old: Location, new: Location) -> HostSnapshot:
    """When the signer's certificate moves to a new file, its flag for the key still names the same key."""
    old_file = host.ca_file(old)
    new_file = host.ca_file(new)
    if not old_file or not new_file or new_file.key_path:
        return host
    with_key = new_file._replace(key_path=old_file.key_path, key_id=old_file.key_id)
    return replace(host, ca_files=_with_file(host.ca_files, with_key))


def _after_move_flags(host: HostSnapshot, edit: steps.MoveFlags) -> HostSnapshot:
    if edit.prefix != ROOT_CA_FLAG:
        signing_uses = [use for use in host.uses if use.role is Role.SIGNS]
        is_certificate = any(use.location == edit.old for use in signing_uses)
        value = edit.new.path if edit.new.path.endswith(SIGNER_SUFFIX) else ""
        for use in signing_uses:
            flag_name = use.flag if is_certificate else use.flag.replace("-cert-file", "-key-file")
            host = _with_flag(host, Flag(CONTROLLERS, flag_name, value))
        host = _with_same_key(host, edit.old, edit.new)
        return _with_uses_moved(host, edit.old, edit.new, lambda use: use.role is Role.SIGNS)
    host = _with_uses_moved(host, edit.old, edit.new, lambda use: use.flag == ROOT_CA_FLAG)
    # A snapshot leaves this flag out while it names ca.crt, as kubeadm's own does.
    value = edit.new.path if edit.new.path.endswith(CHAIN_FILE) else ""
    return _with_flag(host, Flag(CONTROLLERS, ROOT_CA_FLAG, value))


def _after_set_flag(host: HostSnapshot, edit: steps.SetFlag) -> HostSnapshot:
    host = _with_flag(host, Flag(API_SERVER, edit.name, edit.path))
    if edit.path:
        return host
    return _with_encryption(host, Encryption("", {}))


def _after_change_keys(host: HostSnapshot, edit: steps.ChangeKeys) -> HostSnapshot:
    path = edit.location.path
    host = _without_problems(host, path)
    host = replace(host, written={**host.written, path: host.taken})
    return _with_encryption(host, edit.applied_to(host.encryption or Encryption("", {})))


def _after_remove(host: HostSnapshot, edit: steps.Remove) -> HostSnapshot:
    location = edit.location
    host = _without_problems(host, str(location))
    if host.kubelet:
        superseded = tuple(file for file in host.kubelet.superseded if file.path != location.path)
        host = replace(host, kubelet=host.kubelet._replace(superseded=superseded))
    host = replace(host, written={path: time for path, time in host.written.items() if path != location.path})
    return replace(host, pairs=_without_file(host.pairs, location), ca_files=_without_file(host.ca_files, location))


def after_edit(name: str, host: HostSnapshot, records: HostRecords, edit: Edit) -> HostSnapshot:
    host = _with_edit(name, host, records, edit)
    return host if isinstance(edit, steps.PutBack) else _as_found_again(host, edit.location.path)


def _with_edit(name: str, host: HostSnapshot, records: HostRecords, edit: Edit) -> HostSnapshot:
    # The edit of a copy is not predicted, since no gate judges a copy and no copy is edited twice.
    if isinstance(edit, steps.ChangeTrust):
        return host
    if isinstance(edit, (steps.Reissue, steps.SetChain)) and edit.is_copy:
        return host

    if isinstance(edit, steps.PutBack):
        return records.undone.snapshot if records.undone else host
    if isinstance(edit, (steps.UseRotating, steps.Retarget)):
        return _after_kubeconfig_edit(host, edit)
    if isinstance(edit, steps.ReceiveFile):
        return _after_receive_file(host, edit)
    if isinstance(edit, steps.MoveKey):
        return _after_move_key(host, edit)
    if isinstance(edit, steps.AskForServing):
        return replace(host, kubelet=host.kubelet._replace(asks_for_serving=edit.is_on) if host.kubelet else None)
    if isinstance(edit, steps.ReplaceAddress):
        return _after_replace_address(host, edit)
    if isinstance(edit, steps.NewKubeconfig):
        return _after_new_kubeconfig(host, edit)
    if isinstance(edit, steps.InstallKey):
        return _after_install_key(host, edit)
    if isinstance(edit, steps.Reissue):
        return _after_reissue(name, host, edit)
    if isinstance(edit, steps.SetChain):
        return _after_set_chain(host, edit)
    if isinstance(edit, steps.SetBundle):
        return _after_set_bundle(host, edit)
    if isinstance(edit, steps.SetPublicKeys):
        return _after_set_public_keys(host, edit)
    if isinstance(edit, steps.MoveFlags):
        return _after_move_flags(host, edit)
    if isinstance(edit, steps.SetFlag):
        return _after_set_flag(host, edit)
    if isinstance(edit, steps.ChangeKeys):
        return _after_change_keys(host, edit)
    if isinstance(edit, steps.Remove):
        return _after_remove(host, edit)
    return assert_never(edit)
