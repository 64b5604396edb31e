"""Takes one host's snapshot."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from .. import _flags
from .._codes import Code
from .._distributions.distribution import Distribution
from .._findings import WARNING, Finding, Problem, problem
from .._io import machine
from .._io.files import HOST, Tree
from .._kubeconfig.model import Material
from .._location import BACKUP_RECORD, ROTATION_RECORD, Location, kept_key
from .._model.components import (
    API_SERVER,
    COMPONENTS,
    ENCRYPTION,
    ETCDS,
    KUBELET,
    TOKEN_SIGNER_FLAG,
    Channel,
    Loading,
    Purpose,
    Role,
)
from .._model.snapshot import ApiServer, HostSnapshot, Kubelet, Service, Superseded, UnfinishedRotation, Use
from .._x509 import certificates, names
from . import copies, etcd_flags, flag_files, key_access, kubeadm_flags, static_pods
from .configuration import Configuration, Configured
from .kubeconfigs import Kubeconfigs
from .local_server import LocalServer
from .material import Reader

if TYPE_CHECKING:
    from .outside_trust import OutsideTrust

_ISSUER_PREFIX = "https://kubernetes.default.svc."
_MAX_SUPERSEDED = 500


class Scope(NamedTuple):
    """What to collect, and from where."""

    layout: str = "auto"
    root: str = "/"
    live: bool = True
    kubeconfigs: tuple[str, ...] = ()
    ca_cert: str | None = None
    service_cidr: str | None = None
    cluster_domain: str | None = None
    request_timeout: float = 10
    search_paths: tuple[str, ...] = ()
    tries_access: bool = True
    """Whether to ask the API about rights and copied tokens. A repair needs neither."""
    audit: bool = False


def _cluster_domain_in_issuer(api_server: Configured) -> str | None:
    """Returns the cluster's DNS domain, if the issuer of its tokens is the API's usual name within that domain."""
    for word in api_server.arguments:
        if f"-issuer={_ISSUER_PREFIX}" in word:
            return word.partition(_ISSUER_PREFIX)[2]
    return None


def _read_api_server(reader: Reader, server: LocalServer, scope: Scope, distribution: Distribution) -> ApiServer:
    from . import encryption  # This is here so that a worker does not compile it.

    configured = server.configured
    service_range = scope.service_cidr or configured.flag("service-cluster-ip-range")
    cluster_domain = scope.cluster_domain or _cluster_domain_in_issuer(configured)
    own_names = list(names.service_names(service_range, cluster_domain))
    if server.advertised:
        own_names.append(server.advertised)
    token_issuers = _flags.values(configured.arguments, "service-account-issuer")
    address_types = configured.flag("kubelet-preferred-address-types", distribution.kubelet_address_type)
    return ApiServer(
        local=server.endpoint,
        url=server.url,
        advertised=server.advertised,
        own_names=tuple(own_names),
        is_service_range_known=bool(service_range),
        etcd_servers=etcd_flags.servers(configured),
        encryption=encryption.read(reader, configured),
        etcd_overrides=etcd_flags.overrides(configured),
        etcd_prefix=configured.flag("etcd-prefix", "/registry"),
        token_issuer=token_issuers[0] if token_issuers else "",
        token_signer_socket=configured.flag(TOKEN_SIGNER_FLAG),
        dials_kubelets_by=address_types.partition(",")[0],
    )


def _superseded_in(tree: Tree, folder: str) -> Iterator[Superseded]:
    """Yields the kubelet's dated certificate files to which no "current" link points."""
    current_files = {tree.locate(path) for path in tree.expand(f"{folder}/kubelet-*-current.pem")}
    for path in tree.expand(f"{folder}/kubelet-*-2*.pem")[:_MAX_SUPERSEDED]:
        with suppress(Problem):
            if tree.locate(path) not in current_files:
                leaf = certificates.parse(tree.read(path), path)[0]
                yield Superseded(path, leaf.issuer)


def _node_name(configuration: Configuration, kubelet: Configured) -> str | None:
    name = kubelet.flag("hostname-override")
    is_named_by_host = configuration.tree == HOST and not kubelet.flag("cloud-provider") and not kubelet.is_assumed
    if not name and is_named_by_host and configuration.names:
        name = configuration.names[0]
    return names.canonical(name) or None


def _node_ips(kubelet: Configured) -> Iterator[str]:
    for value in kubelet.flag("node-ip").split(","):
        address = names.as_ip(value)
        if address and address not in ("0.0.0.0", "::"):
            yield address


def _read_kubelet(configuration: Configuration, configured: Configured) -> Kubelet:
    node_kubeconfigs = [file.path for file in configuration.kubeconfig_files if file.purpose is Purpose.NODE]
    usual_config_files = [path for name, path in configuration.distribution.config_files.items() if name == KUBELET]
    kubelet = Kubelet(
        node_name=_node_name(configuration, configured),
        kubeconfig=node_kubeconfigs[0] if node_kubeconfigs else "",
        rotating_client="",
        rotating_server="",
        asks_for_serving=configured.flag("rotate-server-certificates") == "true",
        folder=configured.flag("root-dir", "/var/lib/kubelet"),
        node_ips=tuple(_node_ips(configured)),
        config_file=configured.file("config") or next(filter(configuration.tree.exists, usual_config_files), ""),
    )
    pki_folder = configured.flag("cert-dir", configuration.distribution.kubelet_pki).rstrip("/")
    if not pki_folder:
        return kubelet
    return kubelet._replace(
        rotating_client=f"{pki_folder}/kubelet-client-current.pem",
        rotating_server=f"{pki_folder}/kubelet-server-current.pem",
        superseded=tuple(_superseded_in(configuration.tree, pki_folder)),
    )


def _with_load_time(service: Service, kubelet: Kubelet, tree: Tree) -> Service:
    """Notes when a running kubelet loaded its kubeconfig.

    A bootstrapping kubelet writes that file itself after its process has started. It makes its pod-resources socket
    after that, so the socket's age tells the time. A kubelet that has not made the socket yet is still starting.
    """
    if service.component != KUBELET or service.started is None:
        return service
    socket_made = tree.written(f"{kubelet.folder}/pod-resources/kubelet.sock") or 0
    if socket_made > service.started:
        return service._replace(loaded=socket_made)
    return service._replace(loaded=time.time())


def _with_recorded_rotation(host: HostSnapshot, tree: Tree) -> HostSnapshot:
    """Adds what the rotation's record on this host says. Raises a Problem if the record cannot be read."""
    from .._model.records import Rotation  # This is here so that a worker does not compile it.

    rotation = Rotation.load(tree.read(ROTATION_RECORD), ROTATION_RECORD)
    if rotation.is_finished:
        old_cas = [succession.old for succession in rotation.successions]
        retired_cas = tuple(ca for ca in old_cas if ca.key_id in rotation.retired_keys)
        return replace(host, retired_keys=rotation.retired_keys, retired_cas=retired_cas)
    cross_certificates = tuple(succession.cross for succession in rotation.successions if succession.cross)
    unfinished = UnfinishedRotation(rotation.id, str(rotation.phase), tuple(rotation.names), cross_certificates)
    return replace(host, unfinished_rotation=unfinished)


def _authorities_with_keys_set_aside(host: HostSnapshot, tree: Tree) -> tuple[str, ...]:
    authorities = [posixpath.basename(path).partition(".")[0] for path in tree.expand(kept_key("*.old"))]
    new_key_path = kept_key(f"{ENCRYPTION}.new")
    if host.encryption and tree.exists(new_key_path):
        from .keyring import key_in_file  # This is here so that a worker does not compile it.

        new_key = key_in_file(tree, new_key_path)
        if new_key and new_key.id in host.encryption.all_keys:
            authorities.append(ENCRYPTION)
    return tuple(authorities)


def _with_rotation(host: HostSnapshot, tree: Tree) -> HostSnapshot:
    """Adds the state of the last rotation. Without a readable record, only the keys that it set aside show it."""
    if tree.exists(ROTATION_RECORD):
        try:
            return _with_recorded_rotation(host, tree)
        except Problem as failure:
            host = replace(host, file_problems=(*host.file_problems, failure.finding.softened(WARNING)))
    return replace(host, keys_set_aside=_authorities_with_keys_set_aside(host, tree))


def _with_last_backup(host: HostSnapshot, tree: Tree) -> HostSnapshot:
    """A record that cannot be read counts as none, and the next backup replaces it."""
    if not tree.exists(BACKUP_RECORD):
        return host
    from .._model.records import load_last_backup  # This is here so that a worker does not compile it.

    with suppress(Problem):
        return replace(host, last_backup=load_last_backup(tree.read(BACKUP_RECORD), BACKUP_RECORD))
    return host


def _last_changes(reader: Reader, distribution: Distribution) -> dict[str, float]:
    """Returns when each file last changed. An installer's older copy with the same content moves that time back."""
    tree = reader.tree
    changed_at = dict(reader.written)
    for path in changed_at.keys() & distribution.copies.keys():
        for copy_path in distribution.copies[path]:
            copied_at = tree.written(copy_path)
            if copied_at and tree.text(copy_path) == tree.text(path):
                changed_at[path] = min(changed_at[path], copied_at)
    return changed_at


def _read_given_ca(reader: Reader, ca_cert: str) -> Location:
    """Reads the option ca_cert, which is either PEM text or a path."""
    if "-----BEGIN CERTIFICATE" in ca_cert:
        source = Material(Location("ca_cert"), ca_cert.encode())
    else:
        source = reader.at(ca_cert)
    location = reader.ca_file(source)
    reader.uses.append(Use("", "ca_cert", Channel.API_SERVER, Role.VERIFIES, Loading.AT_ONCE, location))
    return location


def _with_pod_faults(
    host: HostSnapshot, configuration: Configuration, pods: Sequence[Configured], server_files: Mapping[str, str]
) -> HostSnapshot:
    """`server_files` maps each file that the API server's configuration files name to the file that names it."""
    if not configuration.manifests:
        return host
    from . import pod_faults  # This is here so that a host without static pods does not compile it.

    problems: list[Finding] = []
    unmounted_files = {}
    for pod in pods:
        component = pod.service.component
        problems += pod_faults.duplicates(configuration, pod)
        if pod.service.is_foreign:
            continue
        indirect_files = server_files if component == API_SERVER else {}
        findings = list(pod_faults.unmounted_files(configuration.tree, pod, indirect_files))
        if findings:
            problems += findings
            unmounted_files[component] = tuple(finding.subject for finding in findings)
    return replace(host, pod_problems=tuple(problems), unmounted_files=unmounted_files)


def _read_outside_trust(reader: Reader, api_server: Configured) -> OutsideTrust:
    from .outside_trust import OutsideTrust  # This is here so that a worker does not compile it.

    outside = OutsideTrust(reader, api_server)
    outside.read()
    return outside


def _components_on_host(configuration: Configuration) -> dict[str, Configured]:
    components = {}
    for name in COMPONENTS:
        configured = configuration.component(name)
        if configured:
            components[name] = configured
    return components


def _read_control_plane_files(reader: Reader, components: Mapping[str, Configured], distribution: Distribution) -> None:
    for name, configured in components.items():
        if name != KUBELET:
            flag_files.read_component(reader, configured, distribution)
    if API_SERVER in components:
        flag_files.read_named_serving(reader, components[API_SERVER], distribution)


def _has_rotating_client(tree: Tree, kubelet: Kubelet) -> bool:
    return bool(kubelet.rotating_client) and tree.exists(kubelet.rotating_client)


def _is_node(tree: Tree, kubelet: Kubelet, kubeconfigs: Kubeconfigs) -> bool:
    """Returns False if the kubelet is at most installed, so that its files are still to come."""
    if any(file.purpose in (Purpose.NODE, Purpose.BOOTSTRAP) for file in kubeconfigs.facts):
        return True
    if kubelet.kubeconfig and tree.exists(kubelet.kubeconfig):
        return True
    return _has_rotating_client(tree, kubelet)


def _read_kubelet_files(reader: Reader, kubelet: Kubelet, configured: Configured, distribution: Distribution) -> None:
    if _has_rotating_client(reader.tree, kubelet):
        reader.pair(reader.at(kubelet.rotating_client), authority="client", usage="client")
    flag_files.read_component(reader, configured, distribution)
    flag_files.read_kubelet_serving(reader, kubelet, configured)


def _with_client_ca_as_fallback(authorities: dict[str, Location], reader: Reader) -> dict[str, Location]:
    """On a host with a certificatesDir of its own, only --client-ca-file shows where kubeadm's CA is."""
    for use in reader.uses:
        if use.flag == "client-ca-file" and use.location in reader.ca_files:
            return {"cluster": use.location, "client": use.location, **authorities}
    return authorities


def _read_pod_files(reader: Reader, pods: Sequence[Configured]) -> dict[str, dict[str, str]]:
    """Returns the snapshot's `pod_files` for these static pods, and notes when each of the files was written."""
    pod_files = {}
    for pod in pods:
        files = static_pods.trust_files(reader.tree, pod)
        if files:
            pod_files[pod.service.component] = files
        for path in files.values():
            reader.written[path] = reader.tree.written(path) or 0
    return pod_files


def _with_facts_for_a_join(
    host: HostSnapshot, components: Mapping[str, Configured], configuration: Configuration
) -> HostSnapshot:
    can_be_joined = host.api_server and configuration.distribution.has_kubeadm_pki
    if host.services and not can_be_joined:
        return host
    from . import shared_files  # This is here so that a worker does not compile it.

    if can_be_joined:
        return shared_files.with_shared_files(host, components, configuration.distribution, configuration.tree)
    return replace(host, bare=shared_files.bare_host(configuration.tree))


def read_files(scope: Scope, tree: Tree) -> tuple[HostSnapshot, Kubeconfigs]:
    """Takes the part of a snapshot that needs no connection to a component and no search of the disk.

    The order of reading matters: the reader keeps a file's first name, and the traits with which it was first read.
    """
    configuration = Configuration(tree, scope.layout)
    distribution = configuration.distribution
    server = LocalServer(configuration)
    components = _components_on_host(configuration)
    kubelet = _read_kubelet(configuration, components[KUBELET])
    reader = Reader(tree)
    kubeconfigs = Kubeconfigs(configuration, server, reader, kubelet)

    authorities = flag_files.read_authorities(reader, distribution)
    _read_control_plane_files(reader, components, distribution)
    kubeconfigs.read(scope.kubeconfigs)
    is_node = _is_node(tree, kubelet, kubeconfigs)
    if is_node:
        _read_kubelet_files(reader, kubelet, components[KUBELET], distribution)
    flag_files.read_other_leaves(reader, distribution)

    if distribution.has_kubeadm_pki:
        authorities = _with_client_ca_as_fallback(authorities, reader)
    if scope.ca_cert:
        given_ca = _read_given_ca(reader, scope.ca_cert)
        if given_ca in reader.ca_files:
            authorities["cluster"] = given_ca

    pod_files = _read_pod_files(reader, kubeconfigs.other_pods)
    services = []
    for name, configured in components.items():
        if name != KUBELET or is_node:
            services.append(_with_load_time(configured.service, kubelet, tree))
    for pod in kubeconfigs.other_pods:
        if pod.service.component in pod_files:
            services.append(configuration.with_process(pod.service))

    api_server = None
    outside = None
    if API_SERVER in components:
        api_server = _read_api_server(reader, server, scope, distribution)
        outside = _read_outside_trust(reader, components[API_SERVER])
        if outside.host_paths:
            pod_files[API_SERVER] = outside.host_paths

    snapshot = HostSnapshot(
        layout=distribution.name,
        taken=time.time(),
        is_copy=tree != HOST,
        names=tuple(configuration.names),
        addresses=tuple(server.addresses),
        pairs=tuple(reader.pairs.values()),
        ca_files=tuple(reader.ca_files.values()),
        key_files=tuple(reader.key_files.values()),
        kubeconfigs=tuple(kubeconfigs.facts),
        uses=tuple(dict.fromkeys(reader.uses)),
        authorities=authorities,
        written=_last_changes(reader, distribution),
        services=tuple(services),
        flags=tuple(kubeadm_flags.in_manifests(components)) if distribution.has_kubeadm_pki else (),
        pod_files=pod_files,
        outside_certificates=tuple(dict.fromkeys(outside.certificates)) if outside else (),
        api_server=api_server,
        etcds={name: etcd_flags.member(components[name]) for name in ETCDS if name in components},
        kubelet=kubelet if is_node else None,
        file_problems=tuple(dict.fromkeys((*configuration.problems, *reader.problems))),
        kubeconfig_problems=tuple(kubeconfigs.problems),
    )
    all_pods = [*components.values(), *kubeconfigs.other_pods]
    snapshot = _with_pod_faults(snapshot, configuration, all_pods, outside.named_by if outside else {})
    if distribution.has_kubeadm_pki and (snapshot.file_problems or snapshot.kubeconfig_problems):
        from .lost_files import with_lost_files  # This is here so that a healthy host does not compile it.

        snapshot = with_lost_files(snapshot, distribution, tree)
    snapshot = _with_facts_for_a_join(snapshot, components, configuration)
    return _with_last_backup(_with_rotation(snapshot, tree), tree), kubeconfigs


def _with_live_facts(snapshot: HostSnapshot, kubeconfigs: Kubeconfigs, scope: Scope) -> HostSnapshot:
    if snapshot.api_server or snapshot.etcds:
        from . import running  # This is here so that a worker does not compile it.

        snapshot = running.observe(
            snapshot, kubeconfigs.selections, scope.request_timeout, asks_rights=scope.tries_access
        )
    if scope.tries_access and any(holder.readers for holder in snapshot.holders):
        from . import access

        snapshot = access.with_refusals(snapshot, scope.request_timeout)
    return replace(snapshot, is_live=True)


def with_move(host: HostSnapshot, tree: Tree) -> HostSnapshot:
    """Notes an address that the node must listen on, and that the host does not have. An advertised one may be a NAT's."""
    configured = [url.host for etcd in host.etcds.values() for url in etcd.listening]
    if host.kubelet and host.kubelet.node_name:  # A cloud provider may give a node an address that is not the host's.
        configured += host.kubelet.node_ips
    configured = [address for address in configured if names.as_ip(address) and not names.is_loopback(address)]
    absent = [address for address in configured if address not in (*host.addresses, "0.0.0.0", "::")]
    if not absent or not host.addresses:
        return host
    from . import former_address  # This is here so that a healthy host does not compile it.

    return former_address.with_move(host, absent[0], tree, machine.default_address())


def collect(scope: Scope) -> HostSnapshot:
    if not os.path.isdir(scope.root):
        fix = "Set root to the folder that holds the copy's etc and var."
        raise problem(Code.UNREADABLE, scope.root, "The path in the option root is not a folder.", fix)
    tree = Tree(os.path.realpath(scope.root))
    snapshot, kubeconfigs = read_files(scope, tree)
    snapshot = copies.with_copies(with_move(snapshot, tree), tree, scope.search_paths)
    if API_SERVER in snapshot.pod_files:
        from . import outside_trust

        snapshot = outside_trust.without_webhook_logins(snapshot)
    if not snapshot.is_copy:  # In a copy of a host's files, the modes and owners come from whoever made the copy.
        snapshot = key_access.with_key_access(snapshot, tree)
    if scope.audit:
        from . import key_search  # This is here so that only an audit compiles it.

        snapshot = key_search.with_found_keys(snapshot, tree, scope.search_paths)
    if scope.live and not snapshot.is_copy:
        snapshot = _with_live_facts(snapshot, kubeconfigs, scope)
    return snapshot
