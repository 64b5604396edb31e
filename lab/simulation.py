"""A cluster on file trees, for the real driver, collector and executor.

Only the processes and the API are simulated. The rules of the API are in simulated_api.py.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ansible_collections.kubetrust.pki.plugins.module_utils._checks.identity import node_name_of
from ansible_collections.kubetrust.pki.plugins.module_utils._codes import Code
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.copies import with_copies
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.host import Scope, read_files
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.key_access import with_key_access
from ansible_collections.kubetrust.pki.plugins.module_utils._collect.keyring import keys_by_id
from ansible_collections.kubetrust.pki.plugins.module_utils._executor.executor import Executor
from ansible_collections.kubetrust.pki.plugins.module_utils._executor.host import Host
from ansible_collections.kubetrust.pki.plugins.module_utils._findings import Finding, Problem
from ansible_collections.kubetrust.pki.plugins.module_utils._io.files import Tree
from ansible_collections.kubetrust.pki.plugins.module_utils._key_material.encryption_ids import IDENTITY, shown
from ansible_collections.kubetrust.pki.plugins.module_utils._location import STATE
from ansible_collections.kubetrust.pki.plugins.module_utils._model import census, control_plane_steps, steps
from ansible_collections.kubetrust.pki.plugins.module_utils._model import cluster as names
from ansible_collections.kubetrust.pki.plugins.module_utils._model.calls import Call
from ansible_collections.kubetrust.pki.plugins.module_utils._model.components import Channel
from ansible_collections.kubetrust.pki.plugins.module_utils._model.encryption import SECRETS, StoredData
from ansible_collections.kubetrust.pki.plugins.module_utils._model.snapshot import (
    ApiServer,
    HostSnapshot,
    Listener,
    Member,
    Pair,
    Service,
)
from ansible_collections.kubetrust.pki.plugins.module_utils._model.trials import NodeFacts
from ansible_collections.kubetrust.pki.plugins.module_utils._x509.names import Endpoint

from lab import pki, simulated_api
from lab.simulated_api import parsed
from lab.trees import KUBELET_PKI, Trees

__all__ = ["Process", "SimulatedCluster", "failure", "parsed"]

_API_SERVER, _CONTROLLER_MANAGER = "kube-apiserver", "kube-controller-manager"
_REWRITES_PER_STEP = 3
"""A Rewrite stops after this many objects, as if its half minute were then over."""


def failure(code: str = "refused") -> Finding:
    return Finding(Code(code), "error", "somewhere", "It does not answer.", "Start it.")


class Process(NamedTuple):
    started: float
    loaded: HostSnapshot
    """The host's files as they were when the process started."""


class _Executor(Executor):
    def __init__(self, cluster: SimulatedCluster, name: str, call: Call) -> None:
        super().__init__(cluster.tree(name), call, Scope())
        self._cluster = cluster
        self._name = name

    def take(self, planned: Sequence[steps.Step]) -> dict[str, object]:
        if self._cluster.skips_waits and isinstance(planned[0], steps.SaveRotation):
            self._cluster.clock += 70
        return super().take([self._without_proofs(step) if isinstance(step, steps.Write) else step for step in planned])

    def _without_proofs(self, step: steps.Write) -> steps.Write:
        """Turns off the proof of each changed kubeconfig, because no server would answer it."""
        local_server = Endpoint(self._cluster.site.addresses[self._name], 6443)
        edits: list[steps.Edit] = []
        for edit in step.edits:
            if isinstance(edit, steps.Retarget):
                edits.append(steps.Retarget(edit.location, edit.server or local_server, "none"))
            else:
                edits.append(edit)
        return replace(step, edits=tuple(edits))

    def ask_etcd(self, host: HostSnapshot) -> tuple[StoredData, ...]:
        stored = self._cluster.snapshot(self._name).stored
        if stored is None:
            raise Problem(failure())
        return stored

    def restart(self, step: steps.Restart) -> None:
        for component in step.components:
            self._cluster.start(self._name, component)
            self._cluster.restarts.append((self._name, component))

    def not_working(self, step: steps.Confirm, was_running: Sequence[str]) -> dict[str, str]:
        running = self._cluster.running[self._name]
        return {component: "is down." for component in step.restarted if component not in running}

    def regenerate_trust_stores(self, changed: Sequence[str]) -> None:
        """Does nothing, because the real program would change the trust store of the machine that runs the tests."""

    def on_control_plane(self, step: control_plane_steps.ControlPlaneStep) -> object:
        """Only the steps that read, or that hand files over, are simulated. So no node really leaves or joins."""
        site = self._cluster.site
        if isinstance(step, control_plane_steps.ListNodes):
            return tuple(map(self._cluster.node_facts, self._cluster.census.nodes))
        if isinstance(step, control_plane_steps.CheckNewcomer):
            leftovers = tuple(self.tree.expand("/etc/kubernetes/kubelet.conf"))
            return control_plane_steps.Newcomer(self._name, site.addresses[self._name], leftovers=leftovers)
        assert isinstance(step, (control_plane_steps.SealSharedFiles, control_plane_steps.ReceiveSharedFiles))
        return super().on_control_plane(step)

    def on_cluster(self, step: steps.ClusterStep) -> object:
        """Copies in API objects, workloads and bindings are not simulated, so the steps for those change nothing."""
        cluster = self._cluster
        if isinstance(step, steps.TakeCensus):
            return cluster.census
        if isinstance(step, steps.UpdateCopy) and step.user_id:
            return super().on_cluster(step)
        if isinstance(step, steps.Publish):
            cluster.publish(step)
        elif isinstance(step, steps.MoveMember):
            cluster.former_peer_urls.pop(step.name, None)
        elif isinstance(step, steps.Rewrite):
            cluster.rewrite(self._name, step.key)
        elif isinstance(step, steps.Evict):
            remaining = tuple(pod for pod in cluster.census.pods if pod.name not in step.pods)
            cluster.census = cluster.census._replace(pods=remaining)
        return None


class _Host(Host):
    def __init__(self, cluster: SimulatedCluster, name: str) -> None:
        super().__init__(cluster.tree(name), Scope())
        self._cluster = cluster
        self._name = name

    def snapshot(self, call: Call) -> HostSnapshot:
        return self._cluster.snapshot(self._name)

    def executor(self, call: Call) -> Executor:
        return _Executor(self._cluster, self._name, call)


def _have_not_expired(pairs: Iterable[Pair]) -> bool:
    return all(pair.leaf.not_after > time.time() for pair in pairs)


def _pairs_needed_to_start(files: HostSnapshot, component: str) -> Iterator[Pair]:
    for use in files.uses:
        if use.component != component or use.channel is Channel.KUBELET_SERVER:
            continue
        if pair := files.pair(use.location):
            yield pair


class SimulatedCluster:
    def __init__(self, site: Trees) -> None:
        self.site = site
        self.away: set[str] = set()
        self.out_of_reach_only = False
        """Whether the hosts that are away still run."""
        self.restarts: list[tuple[str, str]] = []
        self.clock = 0.0
        """The seconds by which all hosts' clocks are ahead."""
        self.clocks: dict[str, float] = {}
        """The further seconds by which single hosts' clocks are ahead."""
        self.skips_waits = False
        """Whether the clocks jump after each phase, past the minute in which pods read their new tokens."""
        self.crashes: Callable[[str, str], object] = lambda _host, _component: False
        self.running: dict[str, dict[str, Process]] = {}
        self.former_peer_urls: dict[str, Endpoint] = {}
        """The former address of each member that has moved, but that etcd still lists there."""
        self.lists_members = False
        """Whether the members of --initial-cluster count as etcd's own list."""
        self.census = census.Census(tuple(host for host in site.hosts if host[0] != "e"))
        self.objects = simulated_api.config_maps_after_init(site)
        self.stored = {(SECRETS, f"default/secret{number}"): IDENTITY for number in range(5)}
        """By resource and name, the ID of the key that each object in etcd is written with."""
        self.unwritable: set[str] = set()
        """The objects whose updates a webhook refuses."""
        self._read: dict[str, tuple[object, HostSnapshot]] = {}
        for host in site.hosts:
            self.boot(host)

    def tree(self, host: str) -> Tree:
        return Tree(str(self.site.folder / host))

    def node_facts(self, host: str) -> NodeFacts:
        is_control_plane = host in self.site.masters
        is_ready = not self._is_off(host) and "kubelet" in self.running[host]
        return NodeFacts(host, (self.site.addresses[host], host), is_ready, *[is_control_plane] * 3)

    def answer(self, host: str, call: str, *, check_mode: bool) -> str:
        return _Host(self, host).answer(call, check_mode=check_mode)

    def files_of(self, host: str) -> HostSnapshot:
        """Returns a snapshot of the host's files. They are read again only if one of them has changed."""
        root = self.site.folder / host
        paths = [path for top in ("etc", "home", "usr/local", "var/lib/kubelet") for path in (root / top).rglob("*")]
        paths += (root / STATE[1:]).glob("rot*")
        paths += (root / STATE[1:]).glob("last-backup.json")
        stamp = [(path, path.lstat().st_ctime_ns) for path in paths]
        if host not in self._read or self._read[host][0] != stamp:
            tree = self.tree(host)
            files = read_files(Scope(), tree)[0]
            files = with_key_access(with_copies(files, tree), tree)
            self._read[host] = stamp, files
        return self._read[host][1]

    def boot(self, host: str) -> None:
        self.running[host] = {}
        self.supervise(host)

    def supervise(self, host: str) -> None:
        """Tries to start each component that is down, as systemd and the kubelet do in time."""
        for service in self.files_of(host).services:
            if service.component not in self.running[host]:
                self.start(host, service.component)

    def start(self, host: str, component: str) -> None:
        self.running[host].pop(component, None)
        files = self.files_of(host)
        can_start = _have_not_expired(_pairs_needed_to_start(files, component))
        if component == _API_SERVER and not self.can_read_all(files):
            can_start = False
        if not self.crashes(host, component) and can_start:
            self.running[host][component] = Process(time.time(), files)
            if component == _CONTROLLER_MANAGER:
                self._sync_root_ca()
            elif component == _API_SERVER:
                self._sync_client_cas(host)
        time.sleep(0.005)  # File times are coarse, and a later write must be seen as later.

    def _hosts_running(self, component: str) -> list[str]:
        return [host for host, running in self.running.items() if component in running and not self._is_off(host)]

    def _is_off(self, host: str) -> bool:
        return host in self.away and not self.out_of_reach_only

    def _sync_root_ca(self) -> None:
        """The leading controller-manager publishes the CAs that it loaded. Here the one that started last leads."""
        processes = [self.running[host][_CONTROLLER_MANAGER] for host in self._hosts_running(_CONTROLLER_MANAGER)]
        if not processes:
            return
        leader = max(processes, key=lambda process: process.started)
        if authorities := simulated_api.authorities_in_flag(leader.loaded, _CONTROLLER_MANAGER, "root-ca-file"):
            self.objects[names.ROOT_CA] = simulated_api.root_ca(authorities)

    def _sync_client_cas(self, host: str) -> None:
        """An API server reloads its client CAs, so it publishes those that its files hold now."""
        name = names.EXTENSION_AUTHENTICATION
        self.objects[name] = simulated_api.with_client_cas_of(self.objects[name], self.files_of(host))

    def publish(self, step: steps.Publish) -> None:
        """Patches a ConfigMap, and lets the controllers that watch it react."""
        self.objects[step.name] = simulated_api.patched(self.objects[step.name], step)
        if step.name == names.ROOT_CA:
            self._sync_root_ca()
        elif step.name == names.EXTENSION_AUTHENTICATION:
            for host in self._hosts_running(_API_SERVER):
                self._sync_client_cas(host)

    def can_read_all(self, files: HostSnapshot) -> bool:
        """Whether an API server with these files could decrypt everything in etcd."""
        if files.encryption and files.encryption.is_broken:
            return False
        return all(
            key in simulated_api.encryption_keys(files, resource) for (resource, _name), key in self.stored.items()
        )

    def _loaded_keys(self, host: str, resource: str) -> tuple[str, ...]:
        return simulated_api.encryption_keys(self.running[host][_API_SERVER].loaded, resource)

    def store(self, host: str, resource: str, name: str) -> None:
        """Writes an object to etcd through that host's API server."""
        self.stored[resource, name] = self._loaded_keys(host, resource)[0]

    def rewrite(self, host: str, key: str) -> None:
        """Stores some objects again, of those that the host's API server would then encrypt with that key."""
        due = []
        for (resource, name), stored_key in self.stored.items():
            would_move = stored_key != key and self._loaded_keys(host, resource)[0] == key
            if would_move and name not in self.unwritable:
                due.append((resource, name))
        for resource, name in due[:_REWRITES_PER_STEP]:
            self.store(host, resource, name)

    def _stored_data(self, host: str) -> Iterator[StoredData]:
        groups: dict[tuple[str, str], list[str]] = {}
        for (resource, name), key in self.stored.items():
            groups.setdefault((resource, key), []).append(name)
        is_encrypted = set(self.stored.values()) != {IDENTITY}
        keys_on_host = keys_by_id(self.tree(host), self.files_of(host)) if is_encrypted else {}
        for (resource, key), object_names in groups.items():
            is_served = None
            if _API_SERVER in self.running[host]:
                is_served = key in self._loaded_keys(host, resource)
            key_as_seen = key if key in keys_on_host else shown(key)
            yield StoredData(resource, key_as_seen, len(object_names), object_names[-1], is_served)

    def approve(self, host: str, signing_host: str) -> None:
        """Gives the host's kubelet a serving certificate, if that control-plane node has the CA's key."""
        folder = self.site.path(signing_host, self.site.pki)
        if not list(folder.glob("ca.key*")):
            return
        signer = pki.Pair.load(folder / "ca.crt")
        node = node_name_of(self.files_of(host))
        pair = pki.issue(f"system:node:{node}", signer, names=[node, self.site.addresses[host]], purposes=[pki.SERVER])
        current = self.site.path(host, f"{KUBELET_PKI}/kubelet-server-current.pem")
        name = current.readlink().name if current.is_symlink() else current.name
        self.site.save(host, f"{KUBELET_PKI}/{name}", pair)

    def _has_quorum(self, etcd: str) -> bool:
        members = [host for host in self.site.members if not self._is_off(host) and etcd in self.running[host]]
        return 2 * len(members) > len(self.site.members)

    def _listener(self, host: str, files: HostSnapshot, component: str, channel: Channel) -> Listener:
        if component not in self.running[host]:
            return Listener(failure(), is_healthy=False)
        served = next((pair.chain for _use, pair in files.pairs_on(channel)), ())
        return Listener(None, served, None, self._has_quorum(component if component in files.etcds else "etcd"))

    def _as_listed(self, member: Member) -> Member:
        former = self.former_peer_urls.get(member.name)
        return member._replace(peer_urls=(former,), answers_peers=False) if former else member

    def _with_process(self, host: str, service: Service) -> Service:
        process = self.running[host].get(service.component)
        return service._replace(pid=1, started=process.started) if process else service

    def _live_api_server(self, host: str, files: HostSnapshot, server: ApiServer) -> ApiServer:
        listener = self._listener(host, files, _API_SERVER, Channel.API_SERVER)
        loaded_keys = None
        if listener.is_healthy:
            loaded_keys = tuple(self.running[host][_API_SERVER].loaded.trusted_keys)
        etcd_clients = [pair for _use, pair in files.pairs_on(Channel.ETCD_CLIENT)]
        stored = None
        if files.encryption and self._has_quorum("etcd") and _have_not_expired(etcd_clients):
            stored = tuple(self._stored_data(host))
        return server._replace(listener=listener, loaded_keys=loaded_keys, stored=stored)

    def snapshot(self, host: str) -> HostSnapshot:
        files = self.files_of(host)
        services = tuple(self._with_process(host, service) for service in files.services)
        etcds = {
            name: etcd._replace(
                listener=self._listener(host, files, name, Channel.ETCD_SERVER),
                members=tuple(map(self._as_listed, etcd.members)),
                is_list_live=bool(self.former_peer_urls) or self.lists_members,
            )
            for name, etcd in files.etcds.items()
        }
        server = None
        objects = None
        if files.api_server:
            server = self._live_api_server(host, files, files.api_server)
            if server.listener and server.listener.is_healthy:
                objects = tuple(self.objects.values())
        now = time.time() + self.clock + self.clocks.get(host, 0)
        return replace(
            files, taken=now, is_live=True, services=services, etcds=etcds, api_server=server, objects=objects
        )
