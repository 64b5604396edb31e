"""All that is known about a host.

A snapshot holds only public facts, so it can leave the host, be saved and be judged again. Times are in epoch seconds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from shlex import quote
from typing import NamedTuple

from .._findings import Finding
from .._location import Location
from .._x509 import keys
from .._x509.certificates import Bundle, Certificate
from .._x509.names import Endpoint
from .._x509.policy import Policy
from .components import COMPONENTS, ETCD, Channel, Loading, Purpose, Role
from .encryption import Encryption, StoredData
from .holders import Holder
from .storage import EtcdStore
from .trials import Trials

Chain = tuple[Certificate, ...]


class Pair(NamedTuple):
    """A leaf certificate, its intermediates, and where its key is."""

    location: Location
    chain: Chain
    key: Location
    key_id: str | None
    """The ID of the key that is stored at `key`. It is None if that key could not be read."""
    authority: str | None = None
    """The role, in the host's `authorities`, of the CA that judges this certificate if no component verifies it."""
    usage: str = "any"
    """What the certificate must be good for in that case: server, client or any."""
    rotates: bool = False
    """Whether something renews the certificate automatically, as a kubelet does."""
    is_spare: bool = False
    """Whether no component uses the certificate."""
    is_self_signed: bool = False
    """Whether the certificate is self-signed by design, and so needs no CA."""

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]


class CaFile(NamedTuple):
    """A bundle of CA certificates, in a file, a kubeconfig or a ConfigMap."""

    location: Location
    certificates: Chain
    unparsed: tuple[bytes, ...] = ()
    """The DER of the certificates that the host's cryptography library cannot parse."""
    key_path: str | None = None
    """The CA's private key, if the host has it."""
    key_id: str | None = None
    """The ID of the key in `key_path`."""

    @property
    def bundle(self) -> Bundle:
        return Bundle(str(self.location), self.certificates, self.unparsed)

    def has_expired(self, at: float) -> bool:
        """Whether every CA in the bundle is known to have expired by that time."""
        if not self.certificates or self.unparsed:
            return False
        return all(certificate.not_after < at for certificate in self.certificates)


class OutsideCertificate(NamedTuple):
    """A CA or client certificate with which the API server calls a server outside the cluster's PKI."""

    location: Location
    certificate: Certificate
    """The client certificate, or the CA of the bundle that expires last."""
    peer: str
    """The server that is called, such as "the OIDC provider"."""
    is_client: bool = False


class KeyFile(NamedTuple):
    """A file of service-account keys, reduced to their public halves in DER."""

    location: Location
    public_keys: tuple[bytes, ...]

    @property
    def ids(self) -> list[str]:
        return [keys.key_id(public_key) for public_key in self.public_keys]


class KeyAccess(NamedTuple):
    """The mode and the numeric owners of a file that holds a private key."""

    path: str
    mode: int
    user: int
    group: int
    reader: int = 0
    """The user ID of a running component that must read the key, if that is not root."""


class FoundKey(NamedTuple):
    """A private key that the audit found, and that no component of the host uses."""

    access: KeyAccess
    key_id: str
    certificate: Certificate | None
    """The key's certificate, if that was found too."""


class KeySearch(NamedTuple):
    """The result of the audit's search of a host for private keys."""

    folders: tuple[str, ...]
    found: tuple[FoundKey, ...]
    problem: Finding | None = None
    """Why the search is incomplete, if it is."""


class Use(NamedTuple):
    """One way in which a component uses a certificate, a key or a bundle of CAs."""

    component: str
    """The component's name. It is empty for a kubeconfig that only people use."""
    flag: str
    """The name of the flag that points at the file, without its dashes."""
    channel: Channel
    role: Role
    loading: Loading
    location: Location
    names: tuple[str, ...] = ()
    """The names for which SNI chooses this certificate or, for a verifier, the only CNs that it allows."""
    kubeconfig: str = ""
    """The path of the kubeconfig through which the component uses the file, if there is one."""
    only_as: str = ""
    """Is "client" or "server" if the channel needs both usages, and another file serves the other one."""
    is_gateways_client: bool = False
    """Whether etcd's JSON gateway also presents this server certificate, as a client of etcd itself."""
    key_path: str = ""
    """The private key that a flag names for this certificate."""

    @property
    def usages(self) -> tuple[str, ...]:
        """The extended key usages that the certificate needs for this use."""
        return (self.only_as,) if self.only_as else self.channel.usages


class KubeconfigFacts(NamedTuple):
    """What the current context of a kubeconfig says, without its secrets."""

    path: str
    purpose: Purpose
    components: tuple[str, ...]
    """The components and other static pods that read this file."""
    server: Endpoint
    server_name: str
    """The name that the server's certificate must cover: tls-server-name, or else the server's host."""
    resolved: tuple[str, ...]
    """The addresses to which the server's name resolves on this host."""
    is_local: bool
    """Whether the server is this host's own API server."""
    is_in_use: bool
    """False for whichever of a kubelet's two kubeconfigs, its own or the bootstrap one, is idle."""
    pair: Location | None = None
    """Where the client certificate is, if the user has one."""


class Service(NamedTuple):
    """How a component is run on this host, and its process, if it has one."""

    component: str
    program: str
    manifest: str = ""
    """The path of the component's manifest, if it runs as a static pod."""
    unit: str = ""
    """The component's systemd unit, if it runs as one."""
    pid: int | None = None
    started: float | None = None
    """When the process started."""
    loaded: float | None = None
    """When the process read its kubeconfig, if that was later than its start."""
    listens_at: Endpoint | None = None
    container: str = ""
    """The name of the component's container in the manifest."""
    pod_uid: str = ""
    """The pod's UID, if the manifest sets one."""
    differing_flags: tuple[str, ...] = ()
    """The names of the flags in which the process differs from the manifest."""
    manifest_changed: float = 0
    """When the manifest or its folder last changed. It is set only if there are `differing_flags`."""
    has_duplicate: bool = False
    """Whether a second file describes the same pod."""

    @property
    def is_foreign(self) -> bool:
        """Whether this is a static pod that does not belong to the control plane."""
        return self.component not in COMPONENTS

    def where_to_look(self, host: str) -> str:
        """Returns a sentence with the command that shows the component's log."""
        if self.manifest:
            return f"On {host}, run: tail -n 50 /var/log/pods/*/{quote(self.container)}/*.log"
        return f"On {host}, run: journalctl -u {quote(self.unit or self.component)} -n 50"


class Listener(NamedTuple):
    """What a new connection to a component showed."""

    failure: Finding | None = None
    """Why the connection failed, if it did."""
    served: Chain = ()
    """The certificates that the component sent."""
    client_authorities: tuple[bytes, ...] | None = None
    """The raw subjects of the CAs from which the component accepts clients. None if it named none."""
    is_healthy: bool | None = None
    """The answer of the component's health check. None if there was no answer."""


class ApiServer(NamedTuple):
    """The settings of a host's API server and, in a live snapshot, what the running server showed."""

    local: Endpoint
    """The address at which the host itself reaches the server."""
    url: str | None
    """The URL at which other hosts reach the server."""
    advertised: str | None = None
    """The address that the server advertises to the cluster."""
    own_names: tuple[str, ...] = ()
    """The names that the server's certificate must cover, whatever the shared endpoint is."""
    is_service_range_known: bool = False
    """Whether `own_names` could include the address of the Service `kubernetes`."""
    etcd_servers: tuple[Endpoint, ...] = ()
    encryption: Encryption | None = None
    listener: Listener | None = None
    loopback: Certificate | None = None
    """The certificate that the server made in memory at its start, for its calls to itself."""
    loaded_keys: tuple[str, ...] | None = None
    """The IDs of the service-account keys that the running server trusts. None if they were not read."""
    etcd_overrides: tuple[EtcdStore, ...] = ()
    """Every entry of --etcd-servers-overrides, in order."""
    etcd_prefix: str = "/registry"
    stored: tuple[StoredData, ...] | None = None
    """What etcd holds under each encryption key. None if etcd could not be read with this server's certificate."""
    why_unread: Finding | None = None
    """Why `stored` is None, in etcd's own words if it gave any."""
    dials_kubelets_by: str = ""
    """The type of Node address that the server tries first to reach a kubelet, if that is known."""
    token_issuer: str = ""
    """The first --service-account-issuer."""
    token_signer_socket: str = ""
    """The value of --service-account-signing-endpoint. If set, an outside signer holds the service-account keys."""
    admin_kubeconfig: str = ""
    """The path of the first administrator's kubeconfig that worked with this server."""
    without_rights: tuple[Location, ...] = ()
    """The client certificates that the server accepts, but whose identities lack the rights that they need."""
    trials: Trials | None = None
    """The results of trying the cluster's jobs through this server. None if they were not tried."""

    @property
    def other_etcd_servers(self) -> tuple[Endpoint, ...]:
        """The URLs of the etcd overrides that are in force. The last entry for a resource counts."""
        in_force = {store.resource: store.urls for store in self.etcd_overrides}
        return tuple(dict.fromkeys(url for urls in in_force.values() for url in urls))


class Member(NamedTuple):
    """A member of an etcd cluster. A field that is None was not tested."""

    name: str
    peer_urls: tuple[Endpoint, ...]
    client_urls: tuple[Endpoint, ...] = ()
    answers: bool | None = None
    """Whether the member answers at its client URL."""
    is_healthy: bool | None = None
    answers_peers: bool | None = None
    """Whether the member answers at its peer URLs."""
    id: str = ""
    """The member's ID in hexadecimal, as etcdctl takes it. It is known only from a live list of members."""

    def is_known_as(self, node_name: str, addresses: Collection[str]) -> bool:
        """A member that has never started has no name, and kubespray does not name members after their nodes."""
        return self.name == node_name or any(url.host in addresses for url in self.peer_urls)


class Etcd(NamedTuple):
    """A host's member of one etcd cluster, and that member's view of the cluster."""

    own: Member
    """The host's member, as its flags describe it."""
    members: tuple[Member, ...]
    """The voting members, as this member lists them or, if it does not answer, as it was first configured."""
    local: Endpoint | None = None
    """The client URL at which the host itself reaches the member."""
    metrics: Endpoint | None = None
    """The plain HTTP address from --listen-metrics-urls."""
    listener: Listener | None = None
    is_list_live: bool = False
    """Whether `members` came from the running member, and not from its flags."""
    listening: tuple[Endpoint, ...] = ()
    """The URLs of --listen-client-urls."""
    http: Endpoint | None = None
    """The address from --listen-client-http-urls. With that flag, the client URLs serve only gRPC."""
    why_unhealthy: str = ""
    """The reason that this member's health check gives."""
    why_unlisted: Finding | None = None
    """The setting that keeps us from this member's list of members."""
    etcdctl: str = ""
    """The command, with its flags, that reaches this member from its own host."""
    learners: tuple[Member, ...] = ()
    """The members that do not vote yet."""


class Superseded(NamedTuple):
    """A file with a certificate and key that a kubelet has replaced. A kubelet never removes such files."""

    path: str
    issuer: str


class Kubelet(NamedTuple):
    """The settings of a host's kubelet."""

    node_name: str | None
    """The Node's name. It is None if a cloud provider or an unknown host name decides it."""
    kubeconfig: str
    rotating_client: str
    """The path of kubelet-client-current.pem."""
    rotating_server: str
    """The path of kubelet-server-current.pem."""
    asks_for_serving: bool = False
    """Whether the kubelet requests its serving certificate from the cluster, by a CSR."""
    folder: str = "/var/lib/kubelet"
    """The value of --root-dir."""
    node_ips: tuple[str, ...] = ()
    """The addresses in --node-ip."""
    superseded: tuple[Superseded, ...] = ()
    config_file: str = ""

    @property
    def client_location(self) -> Location:
        return Location(self.rotating_client)


class Flag(NamedTuple):
    """A flag that trust depends on, and that kubeadm writes into a manifest only if kubeadm-config has it."""

    component: str
    name: str
    value: str
    mount: tuple[str, ...] = ()
    """The host path and the container path of a volume, if the flag's file is in none of kubeadm's own volumes."""


class ClusterObject(NamedTuple):
    """What one of the cluster's own ConfigMaps says about the CAs, the endpoint and the names."""

    name: str
    """The ConfigMap's namespace/name."""
    server: Endpoint | None = None
    """The API endpoint that the ConfigMap names."""
    bundles: tuple[CaFile, ...] = ()
    names: tuple[str, ...] = ()
    """The certSANs of kubeadm-config, or the CNs that a front proxy may have."""
    is_restart_pending: bool = False
    """Whether a run changed the ConfigMap, and has not yet restarted the pods that read it."""
    is_unreadable: bool = False
    policy: Policy | None = None
    """The key type and lifetime with which kubeadm issues certificates. None if this ConfigMap cannot hold them."""
    key_types: tuple[str, ...] = ()
    """The key types that the cluster's version of kubeadm knows."""
    flags: tuple[Flag, ...] = ()
    version: str = ""
    """The kubernetesVersion of kubeadm-config."""


class Move(NamedTuple):
    """A node's address that its host no longer has."""

    old: str
    new: str
    """The address that has taken its place. It is empty if that is not clear."""
    paths: tuple[str, ...]
    """The manifests, kubeconfigs and files of flags that name the old address."""


class BareHost(NamedTuple):
    """What a host that runs no component has towards joining the control plane."""

    files: tuple[str, ...]
    """The paths below /etc/kubernetes."""
    missing_programs: tuple[str, ...]


class LastBackup(NamedTuple):
    """What last-backup.json says of the newest archive that the controller has saved."""

    cluster_id: str
    taken: float


class Loaded(NamedTuple):
    """A client certificate that a process still holds, though its kubeconfig now has another."""

    component: str
    path: str
    """The kubeconfig's path."""
    former: Certificate


class UnfinishedRotation(NamedTuple):
    """What the checks need to know about a rotation that is under way."""

    id: str
    phase: str
    authorities: tuple[str, ...]
    """The names of the authorities that the rotation replaces."""
    cross_certificates: Chain = ()
    """Each new CA's key, signed by the old CA, which servers send during `switch`."""


@dataclass(frozen=True)
class HostSnapshot:
    layout: str
    """The name of the host's distribution."""
    taken: float
    """When the snapshot was taken, by the host's clock."""
    is_copy: bool = False
    """Whether the files were read from a copy of the host's file tree."""
    is_live: bool = False
    """Whether the host's processes and servers were examined too."""
    names: tuple[str, ...] = ()
    """The host's own host names."""
    addresses: tuple[str, ...] = ()
    pairs: tuple[Pair, ...] = ()
    ca_files: tuple[CaFile, ...] = ()
    key_files: tuple[KeyFile, ...] = ()
    kubeconfigs: tuple[KubeconfigFacts, ...] = ()
    uses: tuple[Use, ...] = ()
    authorities: Mapping[str, Location] = field(default_factory=dict)
    """Where the CA of each role is, such as `cluster` or `etcd`."""
    written: Mapping[str, float] = field(default_factory=dict)
    """When each file that was read last changed, by its path."""
    services: tuple[Service, ...] = ()
    flags: tuple[Flag, ...] = ()
    loaded: tuple[Loaded, ...] = ()
    api_server: ApiServer | None = None
    etcds: Mapping[str, Etcd] = field(default_factory=dict)
    """The host's member of each etcd cluster, by component."""
    kubelet: Kubelet | None = None
    objects: tuple[ClusterObject, ...] | None = None
    """The cluster's own ConfigMaps, as this host's API server gave them. None if they were not read."""
    unfinished_rotation: UnfinishedRotation | None = None
    keys_set_aside: tuple[str, ...] = ()
    """The authorities whose keys a rotation has left on this host, if the rotation's record is missing."""
    retired_keys: tuple[str, ...] = ()
    """The IDs of the CA keys and service-account keys that the last rotation retired."""
    retired_cas: Chain = ()
    """The CAs that the last rotation retired."""
    holders: tuple[Holder, ...] = ()
    """The other files that hold a copy of the cluster's CAs, certificates or tokens."""
    hard_links: Mapping[str, str] = field(default_factory=dict)
    """Maps each further hard link to the path under which the snapshot lists that file."""
    pod_files: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each other static pod, the host's files that it reads trust from, by their paths in its container.

    The API server is here too, with the files by which it calls other people's servers.
    """
    outside_certificates: tuple[OutsideCertificate, ...] = ()
    pod_problems: tuple[Finding, ...] = ()
    """Duplicate manifests, and files that a component's container cannot see."""
    unmounted_files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each component, the files that it needs and its container cannot see."""
    key_access: tuple[KeyAccess, ...] = ()
    key_search: KeySearch | None = None
    """The result of the search for private keys, which only an audit makes."""
    copy_problems: tuple[Finding, ...] = ()
    """What went wrong in the search for `holders`."""
    file_problems: tuple[Finding, ...] = ()
    """The faults that were found while reading certificates, keys and configuration."""
    kubeconfig_problems: tuple[Finding, ...] = ()
    """The faults that were found while reading kubeconfigs."""
    lost_files: Mapping[str, str] = field(default_factory=dict)
    """The files that are missing, empty or cut. A certificate's path maps to the ID of the key that is still beside it."""
    lost_authorities: Mapping[str, str] = field(default_factory=dict)
    """The path of each role's CA that is among the lost files."""
    shared_files: tuple[str, ...] = ()
    """On a control-plane node, the CAs and keys that a joining node needs from it."""
    shared_settings: tuple[str, ...] = ()
    """The other files without which the control plane would not start on a joining node."""
    bare: BareHost | None = None
    move: Move | None = None
    last_backup: LastBackup | None = None

    @property
    def etcd(self) -> Etcd | None:
        return self.etcds.get(ETCD)

    @property
    def encryption(self) -> Encryption | None:
        return self.api_server.encryption if self.api_server else None

    @property
    def stored(self) -> tuple[StoredData, ...] | None:
        return self.api_server.stored if self.api_server else None

    @property
    def found_keys(self) -> tuple[FoundKey, ...]:
        return self.key_search.found if self.key_search else ()

    def pair(self, location: Location | None) -> Pair | None:
        return next((pair for pair in self.pairs if pair.location == location), None)

    def ca_file(self, location: Location | None) -> CaFile | None:
        return next((file for file in self.ca_files if file.location == location), None)

    def kubeconfig(self, path: str) -> KubeconfigFacts | None:
        return next((file for file in self.kubeconfigs if file.path == path), None)

    def service(self, component: str) -> Service | None:
        return next((service for service in self.services if service.component == component), None)

    def uses_on(self, channel: Channel, role: Role) -> list[Use]:
        return [use for use in self.uses if use.channel is channel and use.role is role]

    def pairs_on(self, channel: Channel) -> Iterator[tuple[Use, Pair]]:
        """Yields the certificates that the host presents on that channel."""
        for use in self.uses_on(channel, Role.PRESENTS):
            if pair := self.pair(use.location):
                yield use, pair

    def token_keys(self, role: Role) -> list[KeyFile]:
        """Returns the files of the keys that sign tokens (Role.PRESENTS) or verify them (Role.VERIFIES)."""
        files = {file.location: file for file in self.key_files}
        locations = dict.fromkeys(use.location for use in self.uses_on(Channel.TOKENS, role))
        return [files[location] for location in locations if location in files]

    @property
    def trusted_keys(self) -> list[str]:
        """The IDs of the service-account keys that the API server's files trust."""
        return [key for file in self.token_keys(Role.VERIFIES) for key in file.ids]

    @property
    def shared_secrets(self) -> list[str]:
        """The paths of the secret files that are the same on all control-plane nodes."""
        paths = [file.key_path for file in self.ca_files if file.key_path and file.key_id]
        paths += [file.location.path for file in self.token_keys(Role.PRESENTS)]
        if self.encryption and self.encryption.path and not self.encryption.is_broken:
            paths.append(self.encryption.path)
        return list(dict.fromkeys(paths))

    @property
    def serving(self) -> list[Pair]:
        """The API server's certificates, the default one first."""
        return [pair for _use, pair in self.pairs_on(Channel.API_SERVER)]

    @property
    def is_empty(self) -> bool:
        """Whether the host has no Kubernetes files, not even unreadable ones."""
        return not any((self.pairs, self.ca_files, self.kubeconfigs, self.file_problems, self.kubeconfig_problems))
